"""The public names of detectors and detection methods."""

import dataclasses
import math
from collections.abc import Mapping

from PIL import Image

from vlodtta_lib.detection.detectors.base import Detector
from vlodtta_lib.detection.episode import Episode, Method
from vlodtta_lib.detection.tuned_settings import get_paper_settings
from vlodtta_lib.detection.vocabulary import Vocabulary
from vlodtta_lib.errors import MissingError
from vlodtta_lib.registry import Registry, configure_method

_PACKAGE = "vlodtta_lib.detection"

DETECTORS: Registry[type[Detector]] = Registry(
    "detector",
    {
        "owl-vit": f"{_PACKAGE}.detectors.owl_vit:OwlVit",
        "owlv2": f"{_PACKAGE}.detectors.owl_vit:OwlV2",
        "yolov5n": f"{_PACKAGE}.detectors.yolo.closed:YoloV5n",
        "yolo": f"{_PACKAGE}.detectors.yolo.closed:Yolo",
        "yolo-world-s": f"{_PACKAGE}.detectors.yolo.world:YoloWorldS",
        "yolo-world-l": f"{_PACKAGE}.detectors.yolo.world:YoloWorldL",
        "grounding-dino-t": f"{_PACKAGE}.detectors.grounding_dino.transformers_backend:GroundingDinoT",
        "grounding-dino-b": f"{_PACKAGE}.detectors.grounding_dino.transformers_backend:GroundingDinoB",
        "mmdet": f"{_PACKAGE}.detectors.grounding_dino.mmdet_backend:Mmdet",
    },
)

METHODS: Registry[type[Method]] = Registry(
    "detection method",
    {
        "zero-shot": f"{_PACKAGE}.episode:Method",
        "tpt": f"{_PACKAGE}.baselines.prompt_tuning:Tpt",
        "vpt": f"{_PACKAGE}.baselines.prompt_tuning:Vpt",
        "dpe": f"{_PACKAGE}.baselines.dpe:Dpe",
        "adapter": f"{_PACKAGE}.methods:Adapter",
        "iwe": f"{_PACKAGE}.methods:Iwe",
        "ips": f"{_PACKAGE}.methods:Ips",
        "prompt-average": f"{_PACKAGE}.baselines.prompt_average:PromptAverage",
        "pseudo-label": f"{_PACKAGE}.baselines.mean_teacher:PseudoLabel",
        "iwpl": f"{_PACKAGE}.baselines.mean_teacher:Iwpl",
        "vlod-tta": f"{_PACKAGE}.methods:VlodTta",
        "vlod-tta-plus": f"{_PACKAGE}.plus:VlodTtaPlus",
    },
)


def make_method(name: str, detector_name: str, settings: Mapping[str, object] | None = None) -> Method:
    """Build a detection method with a detector's defaults.

    Args:
        name: The method's name in `METHODS`.
        detector_name: The detector's name in `DETECTORS`.
        settings: Values that override the defaults. With `preset="as-printed"`, the defaults are the paper's
            instead of those tuned for the detector.

    Returns:
        The method. MissingError is raised if it needs a text encoder that the detector lacks.

    Example:
        method = make_method("vlod-tta", "owl-vit", {"top_m": 100})
    """
    method_class, detector_class = METHODS[name], DETECTORS[detector_name]
    tuned = {**detector_class.defaults.get("*", {}), **detector_class.defaults.get(name, {})}
    field_names = {field.name for field in dataclasses.fields(method_class)}
    presets = {
        "tuned": {**detector_class.paper_defaults, **tuned},
        "as-printed": {**get_paper_settings(name), **detector_class.paper_defaults},
    }
    for preset, values in presets.items():
        presets[preset] = {key: value for key, value in values.items() if key in field_names}
    method = configure_method(method_class, presets, settings)
    if method.requires_text_encoder and not detector_class.has_text_encoder:
        raise MissingError(
            f"{name}{' with these settings' if settings else ''} needs a text encoder, "
            f"and {detector_name} has a closed vocabulary."
        )
    return method


def trainable_parameters(method: Method, detector: Detector, vocabulary: Vocabulary) -> int:
    """Count the parameters that a method tunes.

    As in the paper, an adapter counts whole, although one step moves only its up-projection.

    Args:
        method: A method from `make_method`.
        detector: A loaded detector.
        vocabulary: The classes, which set the size of text sites and residuals.

    Returns:
        The number of scalar parameters.

    Example:
        trainable_parameters(make_method("vlod-tta", "owl-vit"), detector, vocabulary)
    """
    if not hasattr(method, "rate"):
        return 0
    episode = Episode(detector, vocabulary, [Image.new("RGB", (640, 640))])
    sites = detector.get_sites(getattr(method, "sites", "")).values()
    variable_shapes = method.variables(episode.initial_proposals).values()
    return sum(site.count_parameters() for site in sites) + sum(map(math.prod, variable_shapes))
