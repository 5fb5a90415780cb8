"""Open-world methods by name, and the context that each needs. Importing this loads no network library."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from vlodtta_lib.errors import MissingError, UserError
from vlodtta_lib.registry import DEFAULT_PRESET, Registry, configure_method

if TYPE_CHECKING:
    from PIL import Image

    from vlodtta_lib.openworld.context import AdaptationContext
    from vlodtta_lib.openworld.method import Method
    from vlodtta_lib.runtime.device import Runtime

_ENTRIES = {
    "test": "learners:Test",
    "bn": "baselines.bn:Bn",
    "tent": "baselines.tent:Tent",
    "shot": "baselines.shot:Shot",
    "ostta": "baselines.ostta:Ostta",
    "eata": "baselines.eata:Eata",
    "cotta": "baselines.cotta:Cotta",
    "unient": "baselines.unient:Unient",
    "owt3": "baselines.owt3:Owt3",
    "owttt": "baselines.owttt:Owttt",
    "clip": "learners:ZeroShotClip",
    "c-tpt": "baselines.c_tpt:CTpt",
    "clipn": "baselines.clipn:Clipn",
    "neglabel": "baselines.neglabel:Neglabel",
    "watt": "baselines.watt:Watt",
    "vlbo": "vlbo:Vlbo",
    "vlbo-plus": "plus:VlboPlus",
}
METHODS: Registry[type[Method]] = Registry(
    "open-world method", {name: f"vlodtta_lib.openworld.{entry}" for name, entry in _ENTRIES.items()}
)


def make_method(name: str, model_name: str | None, settings: Mapping[str, object] | None = None) -> Method:
    """Build a method. `settings` override the preset, which overrides the source model's defaults."""
    method_class = METHODS[name]
    if method_class.needs_source and model_name is None:
        raise UserError(f"{name} adapts a source model. Name one with `model`, or use clip or vlbo-plus.")
    defaults = method_class.get_model_defaults(model_name)
    presets = {preset: {**defaults, **values} for preset, values in method_class.presets.items()}
    return configure_method(method_class, {DEFAULT_PRESET: defaults, **presets}, settings)


def locate(
    method: Method, model: str | None, weights: str | Path | None = None, clip: str | Path = "vit-b-16"
) -> list[Path]:
    """The weight files that determine this method's results, or a MissingError. Loads nothing."""
    from vlodtta_lib.openworld.models import locate_model
    from vlodtta_lib.runtime.clip import locate_clip

    files = [locate_model(model, weights)] if model and _takes_source(method) else []
    return files + ([locate_clip(clip)] if method.needs_clip else []) + method.files()


def make_context(
    method: Method,
    runtime: Runtime,
    model: str | None,
    classes: Sequence[str] | None = None,
    weights: str | Path | None = None,
    clip: str | Path = "vit-b-16",
    source_images: Sequence[Image.Image] | None = None,
    seed: int = 0,
    cache: bool = True,
) -> AdaptationContext:
    """Load the models that `method` needs. Labels index `classes`, which default to the source model's.

    With a source model, `classes` may name any of its classes in any order. `cache=False` is for timing.
    """
    from vlodtta_lib.openworld.context import AdaptationContext
    from vlodtta_lib.openworld.models import get_model_classes, load_model
    from vlodtta_lib.runtime.clip import load_clip

    if method.needs_source_images and not source_images:
        raise MissingError("This method needs source images. Set `source_images` to a directory of them.")
    source = load_model(model, runtime, weights, classes) if model and _takes_source(method) else None
    classes = classes or (get_model_classes(model, weights) if model else None)
    if not classes:
        raise UserError("There are no classes. Set `classes`, or a `model` that has class names.")
    vlm = load_clip(clip, runtime, cache) if method.needs_clip else None
    return AdaptationContext(runtime, list(classes), source, vlm, source_images, seed)


def _takes_source(method: Method) -> bool:
    return method.needs_source or method.uses_source
