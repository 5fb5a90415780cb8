"""Compare methods on a labelled set, with intervals and paired gains."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from vlodtta_lib.api import evaluation_files
from vlodtta_lib.api.options import (
    Prompts,
    Seed,
    Settings,
    assign_settings,
    drop_none_values,
    get_default_prompts,
    parse_names,
    read_prompts,
    reject_options,
    reject_unused_models,
    validate_detector_options,
)
from vlodtta_lib.api.running import (
    list_skipped_images,
    run_required_cells,
    warn_about_failures,
)
from vlodtta_lib.data import ClassificationData, DetectionData, StreamData
from vlodtta_lib.data.discovery import resolve_manifest
from vlodtta_lib.detection import registry as detection
from vlodtta_lib.errors import UserError
from vlodtta_lib.experiments.cache.provenance import strip_local_paths
from vlodtta_lib.experiments.cells import Cell, DetectionCell, OpenWorldCell
from vlodtta_lib.experiments.results import Results, paired_gain
from vlodtta_lib.experiments.statistics import MIN_SOURCE_COUNT
from vlodtta_lib.openworld import registry as openworld
from vlodtta_lib.report.tables import format_table
from vlodtta_lib.runtime.progress import show_progress
from vlodtta_lib.validation import PositiveInt, validate_value

MAIN_METRICS = {"detection": ["mAP", "AP50", "AP75"], "classification": ["ACC_H", "ACC_I", "ACC_O"]}
UNADAPTED_METHODS = ("zero-shot", "test", "clip")
MAX_CELL_LENGTH = 32_767  # characters; Excel splits a longer cell over several rows


@dataclass(frozen=True, eq=False)
class Evaluated:
    """The result of `evaluate`.

    Attributes:
        table: The content of `metrics.csv`, one row per method.
        metrics: The names of the main metrics, the primary one first.
        skipped: A message per image that could not be read.
        results: The experiments, with their predictions.
        description: The set's split, classes and counts, as `vlodtta data check` prints them.
    """

    table: pd.DataFrame
    metrics: list[str]
    skipped: list[str]
    results: Results = field(repr=False)
    description: str = ""

    @property
    def readable(self) -> pd.DataFrame:
        """The main columns as text, every value with its interval."""
        gain_columns = [f"gain_{self.metrics[0]}"] if len(self.table) > 1 else []
        return format_table(self.table, ["method"], self.metrics + gain_columns).text

    @property
    def protocol(self) -> str:
        """The data, image count, model and seed."""
        row = self.table.iloc[0]
        terms = [row.data, row.split, row.corruption, f"{row.n:,} images", row.model, f"seed {row.seed}"]
        return ", ".join(filter(None, terms))

    @property
    def remarks(self) -> str:
        """The unit, the kind of interval, and the control of the gains."""
        row = self.table.iloc[0]
        intervals = "Percent, with 95% intervals."
        if row.n < MIN_SOURCE_COUNT:
            intervals = f"Percent. An interval needs at least {MIN_SOURCE_COUNT} images."
        gains = f" Gains are paired, over {row.gain_over}." if len(self.table) > 1 else ""
        return intervals + gains + (f"\nData: {row.note}." if row.note else "")

    def __str__(self) -> str:
        table = self.readable.to_markdown(index=False, tablefmt="simple", disable_numparse=True)
        lines = [self.description, "", self.protocol, table, self.remarks.splitlines()[0]]
        if "best_f1" in self.table:
            lines += [
                f"{row.method}: best F1 {row.best_f1:.1f}, at a score threshold of {row.best_threshold:g}."
                for row in self.table.dropna(subset="best_threshold").itertuples()
            ]
        return "\n".join(lines)


def evaluate(
    dataset: str | Path,
    method: str | Iterable[str],
    *,
    detector: str | None = None,
    model: str | Path | None = None,
    outliers: str | Path | None = None,
    split: str = "report",
    limit: int | None = None,
    corruption: str | Iterable[str] | None = None,
    out: str | Path | None = None,
    prompts: Prompts | None = None,
    size: int | None = None,
    config: str | Path | None = None,
    clip: str | Path | None = None,
    ratio: float | None = None,
    orders: int | None = None,
    source_images: str | Path | None = None,
    weights: str | Path | None = None,
    device: str = "auto",
    precision: str = "auto",
    executor: str | None = None,
    seed: int = 0,
    set: Settings = None,
) -> Evaluated:
    """Score methods on a labelled set. Gains are over "zero-shot", "test" or "clip", else the first method.

    Args:
        dataset: A manifest's name, or the path of a COCO, VOC, YOLO or class-directory set.
        method: One or several registered methods.
        detector: For a set with boxes. Default: "owl-vit".
        model: The source model, for a set without boxes. None is CLIP alone.
        outliers: Images of no known class: a manifest's name or a directory.
        split: "report", "tune", or a split of the set, such as "test".
        limit: Use this many images, always the same ones.
        corruption: NAME:SEVERITY, such as "snow:5". A set with boxes takes several.
        out: The directory for `metrics.csv` and the other files. None writes nothing.
        prompts: A prompt style, a file, or a mapping from class to prompts. Default: the built-in pool.
        size: The detector's input size in pixels, at most 4096.
        config: The config file of the "mmdet" detector.
        clip: "vit-b-16" (the default), "rn50" or a file; or YOLO-World's text encoder.
        ratio: Outliers per known image. Default: 1.
        orders: The number of shuffles of the stream to pool. Default: 1.
        source_images: Clean images of the classes, for the methods that need them.
        weights: The detector's or source model's weights.
        device: "auto", "cpu", "cuda" or "cuda:N".
        precision: "auto", "bf16", "fp32" or "fp64".
        executor: None for this process, "local" for this machine's GPUs, or "slurm".
        seed: The seed of the methods, the stream's order, and the corruptions of a set with boxes.
        set: Settings, such as {"rate": 1e-3, "iwe.theta": 0.7}. METHOD.NAME applies to one method.

    Returns:
        An `Evaluated`, with `table`, `readable`, `results` and `skipped`.

    Example:
        result = evaluate("demo-photos", ["zero-shot", "vlod-tta"], limit=2)
        print(result)
    """
    manifest = resolve_manifest(dataset)
    methods = parse_names(method)
    _validate_methods(dataset, manifest.task, methods)
    seed = validate_value("seed", seed, Seed)
    output = (
        None if out is None else evaluation_files.open_output(out, manifest.task, methods, [dataset, prompts])
    )
    dataset_name = _get_dataset_name(dataset)
    corruptions = tuple(parse_names(corruption))
    cells: list[Cell]
    if manifest.task == "detection":
        stream_options = {
            "outliers": outliers,
            "ratio": ratio,
            "orders": orders,
            "source_images": source_images,
        }
        reject_options("to a set with boxes", model=model, **stream_options)
        detector = detector or "owl-vit"
        options = validate_detector_options(detector, size, config, clip, prompts)
        data = DetectionData(dataset_name, split, corruptions, limit=limit, seed=seed)
        if isinstance(prompts, Mapping):
            prompts = read_prompts(prompts, data.load().classes)
        prompts = get_default_prompts(detector) if prompts is None else prompts
        cells = [
            DetectionCell(data, name, detector, settings, weights, options, prompts, seed)
            for name, settings in assign_settings(methods, set, detection.METHODS).items()
        ]
    else:
        reject_options("to a set without boxes", detector=detector, prompts=prompts, size=size, config=config)
        reject_options("without `model`", weights=None if model else weights)
        reject_options("without `outliers`", ratio=None if outliers else ratio)
        if len(corruptions) > 1:
            raise UserError("A stream takes one `corruption`. Run again for every other one.")
        model_name = str(model) if model else None
        settings_by_method = assign_settings(methods, set, openworld.METHODS)
        resolved_methods = [
            openworld.make_method(name, model_name, settings_by_method[name]) for name in methods
        ]
        reject_unused_models(methods, resolved_methods, model, clip, source_images)
        stream_fields = drop_none_values(
            outliers=outliers and _get_dataset_name(outliers),
            corruption="".join(corruptions) or None,
            ratio=ratio,
        )
        order_count = validate_value("orders", orders, PositiveInt | None) or 1
        streams = [
            StreamData(dataset_name, split=split, limit=limit, seed=order_seed, **stream_fields)
            for order_seed in range(seed, seed + order_count)
        ]
        # A user's set reserves no source images, and its test images must not replace them.
        source = source_images or (None if manifest.kind == "own" else dataset)
        models = drop_none_values(
            weights=weights,
            clip=clip and str(clip),
            source_images=source and ClassificationData(_get_dataset_name(source), "source"),
        )
        cells = [
            OpenWorldCell(stream, name, model_name, settings, seed=seed, **models)
            for name, settings in settings_by_method.items()
            for stream in streams
        ]
    results = run_required_cells(cells, device, precision, executor)

    metrics = MAIN_METRICS[manifest.task]
    protocol = drop_none_values(split=split, weights=strip_local_paths(weights), size=size, ratio=ratio)
    with show_progress("Scoring"):
        table = _tabulate_results(results, methods, metrics).assign(**protocol)
        if output:
            evaluation_files.write_files(output, table, results)
    defined_metrics = [metric for metric in metrics if table[metric].notna().any()]  # ACC_O needs outliers
    skipped = list_skipped_images(results)
    summary = replace(
        results.get_dataset(cells[0]).summary, skipped=skipped
    )  # also those that fail to decode
    evaluated = Evaluated(table, defined_metrics or metrics, skipped, results, str(summary))
    warn_about_failures(skipped)
    return evaluated


def _get_dataset_name(dataset: str | Path) -> str:
    """Path("coco") is a directory, whereas "coco" is a manifest."""
    return dataset if isinstance(dataset, str) else str(dataset.expanduser().absolute())


def _validate_methods(dataset: str | Path, task: str, methods: Sequence[str]) -> None:
    if not methods:
        raise UserError("`method` names no method.")
    for method in methods:
        if task == "detection" and method in openworld.METHODS and method not in detection.METHODS:
            raise UserError(
                f"{method} classifies whole images, but {dataset} has boxes. "
                f"Choose from: {', '.join(detection.METHODS.names())}."
            )
        if task != "detection" and method in detection.METHODS and method not in openworld.METHODS:
            raise UserError(
                f"{method} is for detection, but {dataset} has no COCO, VOC or YOLO labels. Add them; "
                f"or, with one directory per class, choose from: {', '.join(openworld.METHODS.names())}."
            )


def _tabulate_results(results: Results, methods: Sequence[str], metrics: Sequence[str]) -> pd.DataFrame:
    """Return one row per method: the main metrics, their gains, the other metrics and the provenance."""
    table = results.summary().drop(columns="not_run")
    if len(methods) > 1:
        control_name = next((name for name in UNADAPTED_METHODS if name in methods), methods[0])
        control = results.where(method=control_name)
        for metric in metrics:
            columns = [f"gain_{metric}", f"gain_{metric}_low", f"gain_{metric}_high"]
            for index, name in table.method.items():
                if name != control_name:
                    table.loc[index, columns] = paired_gain(results.where(method=name), control, metric)[:3]
        table["gain_over"] = control_name
    first_cells = [results.where(method=name).cells[0] for name in table.method]
    table = table.assign(**pd.DataFrame([_describe_cell(results, cell) for cell in first_cells]))
    main_columns = [name for name in table if name.startswith((*metrics, "gain_"))]
    return table[list(dict.fromkeys(["method", *metrics, *main_columns, *table]))]


def _describe_cell(results: Results, cell: Cell) -> dict[str, object]:
    """Return the names without local paths, the metrics that have no interval, and the provenance."""
    columns: dict[str, object] = {
        "data": results.get_dataset(cell).name,
        "model": strip_local_paths(
            cell.model if isinstance(cell, DetectionCell) else cell.model or cell.clip
        ),
        "settings": " ".join(f"{name}={strip_local_paths(value)}" for name, value in cell.settings.items()),
    }
    if isinstance(cell, DetectionCell):
        matches = results.get_matches(cell)
        summary, best = matches.summarize_metrics(), matches.find_best_threshold()
        columns |= {name: value for name, value in summary.items() if name not in MAIN_METRICS["detection"]}
        columns |= {f"best_{name}": value for name, value in best._asdict().items()}
        # Rounded down, so that `min_score` at this value keeps the box whose score it is.
        columns["best_threshold"] = np.floor(1e6 * best.threshold) / 1e6
    for name, value in results.get_provenance(cell).items():
        column = "resolved_settings" if name == "settings" else name
        text = value if isinstance(value, str) else json.dumps(value)
        is_too_long = len(text) > MAX_CELL_LENGTH
        columns[column] = f"sha256:{hashlib.sha256(text.encode()).hexdigest()}" if is_too_long else text
    return columns
