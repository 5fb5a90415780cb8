"""Train a source classifier, or fine-tune YOLO-World."""

from pathlib import Path

from vlodtta_lib.api.options import Seed, Settings, parse_settings, reject_options
from vlodtta_lib.api.outputs import validate_output_directory
from vlodtta_lib.data import ClassificationData, DetectionData, get_task
from vlodtta_lib.errors import UserError
from vlodtta_lib.runtime.device import choose_runtime
from vlodtta_lib.validation import configure_dataclass, validate_value


def train(
    dataset: str,
    *,
    out: str | Path,
    model: str | None = None,
    detector: str | None = None,
    split: str | None = None,
    limit: int | None = None,
    weights: str | Path | None = None,
    device: str = "auto",
    precision: str | None = None,
    seed: int = 0,
    set: Settings = None,
) -> Path:
    """Train `model` on a set's `source` split, or fine-tune `detector` on its `train` split; return `out`."""
    path = Path(out).expanduser()
    seed = validate_value("seed", seed, Seed)
    settings = parse_settings(set)
    validate_output_directory(path.parent)
    if get_task(dataset) == "detection":
        from vlodtta_lib.detection.detectors.yolo import fine_tuning
        from vlodtta_lib.detection.detectors.yolo.world import YoloWorld
        from vlodtta_lib.detection.registry import DETECTORS

        reject_options("to fine-tuning a detector", model=model, precision=precision)
        if detector is None or not issubclass(DETECTORS[detector], YoloWorld):
            raise UserError(
                "Only YOLO-World can be fine-tuned. Set `detector` to yolo-world-s or yolo-world-l."
            )
        detector_recipe = configure_dataclass(fine_tuning.Recipe, {"seed": seed} | settings)
        detection_set = DetectionData(dataset, split or "train", limit=limit).load()
        checkpoint_path = DETECTORS[detector].locate(weights)[0]
        return fine_tuning.fine_tune(detection_set, path, checkpoint_path, detector_recipe, device)

    from vlodtta_lib.openworld import training

    reject_options("to training a classifier", detector=detector, weights=weights)
    if not model:
        raise UserError(
            "`model` is required: the architecture to train, such as resnet50 or resnet18.a1_in1k."
        )
    recipe = configure_dataclass(training.Recipe, settings)
    runtime = choose_runtime(device, precision or "auto")
    stream = ClassificationData(dataset, split or "source", limit=limit).load()
    labels = stream.labels.tolist()
    return training.train_source_model(
        stream.samples, labels, stream.classes, model, path, runtime, recipe, seed
    )
