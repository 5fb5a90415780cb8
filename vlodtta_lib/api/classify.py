"""Assign a class, or `unknown`, to a user's images."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from vlodtta_lib.api.options import (
    Seed,
    Settings,
    assign_settings,
    drop_none_values,
    list_setting_names,
    reject_options,
    reject_unused_models,
)
from vlodtta_lib.api.outputs import OutputDirectory, find_csv_with_header
from vlodtta_lib.api.running import (
    UnlabelledSet,
    format_counts,
    format_summary,
    list_skipped_images,
    run_required_cells,
    warn_about_failures,
)
from vlodtta_lib.data import ClassificationData, Sample, find_inputs, read_classes
from vlodtta_lib.data.files import describe_files
from vlodtta_lib.data.inputs import ImageInput
from vlodtta_lib.errors import UserError
from vlodtta_lib.escaping import format_csv
from vlodtta_lib.experiments.cells import OpenWorldCell
from vlodtta_lib.openworld import registry
from vlodtta_lib.openworld.method import Prediction
from vlodtta_lib.openworld.models import get_model_classes
from vlodtta_lib.validation import validate_value

PREDICTIONS_FILE, UNKNOWN = "predictions.csv", "unknown"
DEFAULT_MODEL = "resnet50"


@dataclass(frozen=True, eq=False)
class Classified:
    """The result of `classify`.

    Attributes:
        table: The columns `file`, `label`, `score`, `probability` and `best_class`, in the inputs' order.
        skipped: A message per image that could not be read.
        notes: Counts of the files and pages that were not used.
    """

    table: pd.DataFrame
    skipped: list[str]
    notes: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        summary = f"Images: {len(self.table):,}. Labels: {format_counts(Counter(self.table.label))}."
        return format_summary(summary, self.notes)


def classify(
    images: ImageInput | Iterable[ImageInput],
    classes: str | Path | Iterable[str] | None = None,
    *,
    model: str | Path | None = None,
    method: str = "vlbo-plus",
    min_probability: float | None = None,
    out: str | Path | None = None,
    weights: str | Path | None = None,
    clip: str | Path | None = None,
    source_images: str | Path | None = None,
    device: str = "auto",
    precision: str = "auto",
    seed: int = 0,
    set: Settings = None,
) -> Classified:
    """Classify images as one stream, shuffled by `seed`, and reject those of no known class.

    Args:
        images: An image file, a directory, a PIL image or an RGB array, or a list of them.
        classes: A list of names, "a,b,c", or a file. Without `model`, CLIP alone classifies into any names.
            With `model`, they are a subset of its classes. With neither, resnet50 and ImageNet's are used.
        model: A source model: a timm name, a CIFAR ResNet, or a file that `train` wrote.
        method: A registered open-world method.
        min_probability: An image whose `probability` is lower is labelled "unknown". Default: 0.5.
        out: The directory for `predictions.csv`. None writes nothing.
        weights: The source model's weights.
        clip: "vit-b-16" (the default), "rn50" or a file.
        source_images: Clean images of the classes, for the methods that need them.
        device: "auto", "cpu", "cuda" or "cuda:N".
        precision: "auto", "bf16", "fp32" or "fp64".
        seed: The seed of the stream's order and of the method's random numbers.
        set: The method's settings, such as {"batch_size": 64}.

    Returns:
        A `Classified`, with `table` and `skipped`.

    Example:
        result = classify("photos", ["cat", "dog"], min_probability=0.8)
        print(result.table)
    """
    class_names = None if classes is None else read_classes(classes)
    model_name = str(model) if model else None if class_names else DEFAULT_MODEL
    if model_name is None:
        reject_options("without `model`", weights=weights)
    settings = assign_settings([method], set, registry.METHODS)[method]
    if min_probability is not None:
        if "min_probability" not in list_setting_names(registry.METHODS[method]):
            reject_options(f"to {method}, which gives no probability", min_probability=min_probability)
        if "min_probability" in settings:
            raise UserError("`min_probability` is also in `set`. Remove one.")
        settings["min_probability"] = min_probability
    resolved_method = registry.make_method(method, model_name, settings)
    # Without `classes`, `model` supplies the class names to any method.
    reject_unused_models([method], [resolved_method], model if class_names else None, clip, source_images)
    seed = validate_value("seed", seed, Seed)
    inputs = find_inputs(images)
    if not inputs.samples:
        raise UserError(
            f"{next(iter(inputs.videos))} is a video. classify takes images; detect takes videos."
        )
    notes = [*inputs.notes, *describe_files("videos, which classify does not read", inputs.videos)]
    output = None
    if out is not None:
        find_unindexed = find_csv_with_header(PREDICTIONS_FILE, b"file,label,score\n")
        output = OutputDirectory(out, "classify", [PREDICTIONS_FILE], [classes], find_unindexed)
    class_names = class_names or get_model_classes(str(model_name), weights)
    if UNKNOWN in map(str.casefold, class_names):
        raise UserError(f"{UNKNOWN!r} is the label of images outside every class. Remove it from `classes`.")

    # Directories are sorted by class, which would bias every batch statistic.
    sorted_samples = sorted(inputs.samples, key=lambda sample: sample.name)
    order = np.random.default_rng(seed).permutation(len(sorted_samples))
    stream = UnlabelledSet(class_names, [sorted_samples[index] for index in order])
    models = drop_none_values(
        weights=weights,
        clip=clip and str(clip),
        source_images=source_images and ClassificationData(str(source_images), "source"),
    )
    cell = OpenWorldCell(stream, method, model_name, settings, seed=seed, **models)
    results = run_required_cells([cell], device, precision)

    table = tabulate_prediction(results.get_dataset().samples, results.predictions(), class_names)
    input_indices = {sample.name: index for index, sample in enumerate(inputs.samples)}
    table = table.sort_values("file", key=lambda files: files.map(input_indices), ignore_index=True)
    if output:
        with output:
            output.write_text(PREDICTIONS_FILE, format_csv(table.round(6)))
    classified = Classified(table, list_skipped_images(results), notes)
    warn_about_failures(classified.skipped)
    return classified


def tabulate_prediction(
    samples: Sequence[Sample], prediction: Prediction, classes: Sequence[str]
) -> pd.DataFrame:
    """Return one row per sample. `probability` is NaN for a method that gives none."""
    best_labels = prediction.extras.get("label_if_accepted", prediction.labels)
    return pd.DataFrame(
        {
            "file": [sample.name for sample in samples],
            "label": get_label_names(prediction.labels, classes),
            "score": prediction.scores.astype(float),
            "probability": np.nan
            if prediction.probabilities is None
            else prediction.probabilities.astype(float),
            "best_class": get_label_names(best_labels, classes),
        }
    )


def get_label_names(labels: Iterable[int], classes: Sequence[str]) -> list[str]:
    return [classes[label] if label >= 0 else UNKNOWN for label in labels]
