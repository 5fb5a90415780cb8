"""Figures of the results of `evaluate` and `detect`. Jupyter displays them as images."""

import itertools
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from vlodtta_lib.api.classify import get_label_names
from vlodtta_lib.api.detect import Detected
from vlodtta_lib.api.evaluate import Evaluated
from vlodtta_lib.api.outputs import OutputDirectory
from vlodtta_lib.atomic_io import write_atomically
from vlodtta_lib.data.files import OUTPUT_MARKER
from vlodtta_lib.detection.proposals import Detections
from vlodtta_lib.detection.registry import DETECTORS
from vlodtta_lib.detection.tuned_settings import get_default_min_score
from vlodtta_lib.escaping import escape_file_name, escape_plot_label
from vlodtta_lib.experiments.cells import DetectionCell
from vlodtta_lib.report import style
from vlodtta_lib.report.gallery import Box, Panel, make_boxes, plot_gallery
from vlodtta_lib.report.plots import plot_intervals
from vlodtta_lib.validation import PositiveInt, UnitFloat, validate_value

MAX_CLASSIFIED_COLUMNS = 5


def intervals(result: Evaluated) -> Figure:
    """Plot each method's main metric and, beside it, its paired gain.

    Args:
        result: What `evaluate` returned.

    Returns:
        A figure with 95% intervals, titled with the data, model and seed.

    Example:
        intervals(evaluate("demo-photos", "zero-shot,vlod-tta")).savefig("intervals.png")
    """
    table, metric = result.table, result.metrics[0]
    axis_labels = {metric: metric}
    if len(table) > 1:
        axis_labels[f"gain_{metric}"] = f"{metric} gain over {table.gain_over.iloc[0]}"
    frame = table.assign(name=table.method, method=table.method.map(style.get_method_label))
    with _use_style():
        figure = plot_intervals(frame, axis_labels)
        figure.set_size_inches(style.PAGE_WIDTH, figure.get_figheight() + 0.7)
        figure.suptitle(escape_plot_label(result.protocol), wrap=True)
        figure.supxlabel(escape_plot_label(result.remarks), wrap=True, fontsize=7)
    return figure


def examples(result: Evaluated, count: int = 3, min_score: float | None = None) -> Figure:
    """Show the first images of the set, in its seeded order, with ground truth and each method's prediction.

    Args:
        result: What `evaluate` returned.
        count: The number of images.
        min_score: The lowest score of a box that is drawn. Default: as in `detect`, per method.

    Returns:
        For detection, a row per image and a column per method. For classification, captioned images.

    Example:
        examples(evaluate("demo-photos", "zero-shot,vlod-tta"), count=2).savefig("examples.png")
    """
    count = validate_value("count", count, PositiveInt)
    min_score = validate_value("min_score", min_score, UnitFloat | None)
    results = result.results
    first_cells = {cell.method: cell for cell in reversed(results.cells)}
    first_cell = results.cells[0]
    dataset: Any = results.get_dataset(first_cell)  # a DetectionSet or a Stream
    predictions: dict[str, Any] = {  # lists of Detections, or Predictions
        method: results.predictions(first_cells[method]) for method in result.table.method
    }
    images = [sample.load() for sample in dataset.samples[:count]]
    panels = []
    if isinstance(first_cell, DetectionCell):
        for index, image in enumerate(images):
            truth = dataset.truths[index]
            panels.append(
                Panel(image, make_boxes(truth.boxes, truth.labels, dataset.classes), "ground truth")
            )
            for method, detections in predictions.items():
                default = get_default_min_score(DETECTORS[first_cell.detector], method)
                drawn = detections[index].filter_by_score(default if min_score is None else min_score)
                panels.append(
                    Panel(image, _make_boxes(drawn, dataset.classes), style.get_method_label(method))
                )
        return plot_gallery(panels, 1 + len(predictions))

    true_names = get_label_names(dataset.labels, dataset.classes)
    names = {
        method: get_label_names(output.labels, dataset.classes) for method, output in predictions.items()
    }
    for index, image in enumerate(images):
        lines = [f"{style.get_method_label(method)}: {names[method][index]}" for method in predictions]
        title = f"ground truth: {true_names[index]}"
        panels.append(Panel(image, title=title, caption="\n".join(lines)))
    return plot_gallery(panels, min(len(panels), MAX_CLASSIFIED_COLUMNS))


def plot_detections(results: Mapping[str, Detected], count: int) -> Figure:
    """The first `count` images of `detect`'s results by method name: a row per image, a column per method."""
    panels = []
    first_result = next(iter(results.values()))
    for name, sample in itertools.islice(first_result.samples.items(), count):
        image = sample.load()
        for method, result in results.items():
            boxes = _make_boxes(result.detections[name], result.classes)
            panels.append(Panel(image, boxes, style.get_method_label(method), name))
    return plot_gallery(panels, len(results))


def save_figures(figures: Mapping[str, Figure], directory: Path) -> None:
    """Write each figure as NAME.png and NAME.pdf, replacing all figures of the previous call."""
    files = {
        f"{escape_file_name(name)}.{suffix}": figure
        for name, figure in figures.items()
        for suffix in ("png", "pdf")
    }

    def find_unindexed(path: Path) -> list[str]:
        return list(files) if (path / OUTPUT_MARKER).exists() else []

    with OutputDirectory(directory, "figures", list(files), find_unindexed=find_unindexed) as output:
        for file_name, figure in files.items():
            with output.stage_file(file_name) as path, _use_style():
                figure.savefig(path)
    write_atomically(directory / OUTPUT_MARKER, "")  # so that no reader takes the figures for input images


def _make_boxes(detections: Detections, classes: list[str]) -> list[Box]:
    return make_boxes(detections.boxes, detections.labels, classes, detections.scores)


@contextmanager
def _use_style() -> Iterator[None]:
    """Apply the project's style without changing the caller's `rcParams`."""
    with matplotlib.rc_context():
        style.apply_style()
        yield
