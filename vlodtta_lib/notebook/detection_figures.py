"""Figures of single images, chosen by their position or their true boxes, never for their result."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from vlodtta_lib.data import DetectionSet, prompt_pool
from vlodtta_lib.detection.registry import DETECTORS
from vlodtta_lib.detection.tuned_settings import get_default_min_score
from vlodtta_lib.errors import MissingError
from vlodtta_lib.escaping import escape_plot_label
from vlodtta_lib.experiments.cells import DetectionCell
from vlodtta_lib.notebook.grid import Grid, GridEntry
from vlodtta_lib.notebook.grid_results import GridResults
from vlodtta_lib.notebook.probes import inspect_first_pass
from vlodtta_lib.report import style
from vlodtta_lib.report.gallery import Box, Panel, make_boxes, plot_gallery

MAX_LABELS, MAX_CLUSTERS, MAX_MEMBERS, MAX_CLASSES = 5, 3, 10, 5

type Reference = Literal["truth", "clusters"]


class Example(NamedTuple):
    """One image of one set, with the grid's entries on that set."""

    results: GridResults
    grid: Grid
    image_index: int

    @property
    def dataset(self) -> DetectionSet:
        return self.results.results.get_dataset(cast(DetectionCell, self.grid.cells[0]))

    def inspect_first_pass(self) -> dict[str, np.ndarray]:
        sample = self.dataset.samples[self.image_index]
        return inspect_first_pass(self.grid.cells[0], sample, *self.results.execution.resolve_local_runtime())

    def make_detection_boxes(self, entry: GridEntry, min_score: float | None) -> list[Box]:
        """Return every detection from `min_score`, by default `detect`'s. Only the best few have a label."""
        if min_score is None:
            min_score = get_default_min_score(DETECTORS[str(entry.cell.model)], entry.cell.method)
        detections = self.results.results.predictions(cast(DetectionCell, entry.cell))[
            self.image_index
        ].filter_by_score(min_score)
        boxes = make_boxes(detections.boxes, detections.labels, self.dataset.classes, detections.scores)
        return [*boxes[:MAX_LABELS], *(box._replace(text="") for box in boxes[MAX_LABELS:])]

    def make_truth_boxes(self) -> list[Box]:
        """Return the ground truth, with one label per class."""
        truth = self.dataset.truths[self.image_index]
        boxes = make_boxes(truth.boxes, truth.labels, self.dataset.classes)
        categories = [box.category for box in boxes]
        return [
            box if categories.index(box.category) == i else box._replace(text="")
            for i, box in enumerate(boxes)
        ]

    def compute_median_box_area(self) -> float:
        """Return the median area of the true boxes in square pixels, or infinity if there is none."""
        boxes = self.dataset.truths[self.image_index].boxes
        return float(np.median((boxes[:, 2:] - boxes[:, :2]).prod(axis=1))) if len(boxes) else np.inf

    def list_clusters(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the index of each cluster's best proposal, and its size, from the largest cluster down."""
        leaders, sizes = np.unique(self.inspect_first_pass()["clusters"], return_counts=True)
        order = np.argsort(-sizes, kind="stable")
        return leaders[order], sizes[order]

    def make_cluster_boxes(self) -> list[Box]:
        """Return each large cluster's best box, labelled with its score and size, then their members."""
        proposals = self.inspect_first_pass()
        leaders, sizes = self.list_clusters()
        labelled, members = [], []
        for leader, size in zip(leaders[:MAX_CLUSTERS], sizes, strict=False):
            label = int(proposals["labels"][leader])
            text = f"{self.dataset.classes[label]} {proposals['scores'][leader]:.2f} ({size})"
            labelled.append(Box(proposals["boxes"][leader], label, text))
            best_members = proposals["boxes"][proposals["clusters"] == leader][:MAX_MEMBERS]
            members += [Box(box, label, thin=True) for box in best_members]
        return labelled + members


def plot_detections(
    results: GridResults,
    images: slice = slice(None),
    references: Sequence[Reference] = ("truth",),
    min_score: float | None = None,
    smallest_objects_first: bool = False,
) -> Figure:
    """Draw one row per image: its `references`, then each variant's detections."""
    examples = _select_examples(results, images, smallest_objects_first)
    panels = _make_panels(examples, references, min_score)
    return plot_gallery(panels, len(panels) // len(examples))


def plot_cluster_weights(
    results: GridResults, images: slice = slice(None), min_score: float | None = None
) -> Figure:
    """Draw one row per image: its clusters and each variant's detections, then the weights of Eq. 2 and 3."""
    gammas = [entry.settings["gamma"] for entry in results.grid.entries if entry.cell.method == "iwe"]
    if not gammas:
        raise MissingError("The figure needs `iwe`.")
    examples = _select_examples(results, images)
    figure = Figure(figsize=(style.PAGE_WIDTH, 3.1 * len(examples)))
    for row, example in zip(figure.subfigures(len(examples), squeeze=False).flat, examples, strict=True):
        upper, lower = row.subfigures(2, height_ratios=[1.7, 1.2], squeeze=False).flat
        panels = _make_panels([example], ["clusters"], min_score)
        plot_gallery(panels, len(panels), target=upper)
        _draw_weights(lower.subplots(), example, gammas[0])
    return figure


def plot_prompt_selection(
    results: GridResults, image_index: int = 0, min_score: float | None = None
) -> Figure:
    """Draw one image's detections under each variant, above the relevance of each prompt to that image."""
    (example,) = _select_examples(results, slice(image_index, image_index + 1))
    if "ips" not in [cell.method for cell in example.grid.cells]:
        raise MissingError("The figure needs `ips`, and a detector with a text encoder.")
    image = example.dataset.samples[example.image_index].load()
    panels = [
        Panel(image, example.make_detection_boxes(entry, min_score), entry.method)
        for entry in example.grid.entries
    ]
    height = 0.25 + min(1.9, style.PAGE_WIDTH / len(panels) * image.height / image.width)
    figure = Figure(figsize=(style.PAGE_WIDTH, height + 1.6))
    upper, lower = figure.subfigures(2, 1, height_ratios=[height, 1.6], squeeze=False).flat
    plot_gallery(panels, len(panels), target=upper)
    _draw_relevance(lower.subplots(), example)
    return figure


def _select_examples(
    results: GridResults, images: slice, smallest_objects_first: bool = False
) -> list[Example]:
    """Indices run through all sets of the first model. A slice past their end gives the last image."""
    first_model = next(iter(results.grid.group_by("model").values()))
    examples = [
        Example(results, group, index)
        for group in first_model.group_by("data").values()
        for index in range(len(results.results.get_dataset(group.cells[0]).samples))
    ]
    examples = [example for example in examples if example.make_truth_boxes()] or examples
    if smallest_objects_first:
        examples.sort(key=Example.compute_median_box_area)
    return examples[images] or examples[-1:]


def _make_panels(
    examples: Sequence[Example], references: Sequence[Reference], min_score: float | None
) -> list[Panel]:
    panels: list[Panel] = []
    for example in examples:
        columns = {}
        if "truth" in references:
            heading = "model-labelled boxes" if "model-labelled" in example.dataset.note else "true boxes"
            columns[heading] = example.make_truth_boxes()
        if "clusters" in references:
            columns["largest clusters (size)"] = example.make_cluster_boxes()
        for (method, size), group in example.results.grid.group_by("method", "value").items():
            entries = [entry for entry in group.entries if entry in example.grid.entries]
            heading = f"{method}, {size} px" if size else method
            columns[heading] = example.make_detection_boxes(entries[0], min_score) if entries else []
        image, is_first_row = example.dataset.samples[example.image_index].load(), not panels
        panels += [Panel(image, boxes, heading * is_first_row) for heading, boxes in columns.items()]
    return panels


def compute_weight_fractions(cluster_sizes: np.ndarray, gamma: float) -> np.ndarray:
    """Return each cluster's fraction of the total weight in Eq. 3. With `gamma=0` that is Eq. 2."""
    weights = cluster_sizes ** (1.0 + gamma)
    return weights / weights.sum()


def _draw_weights(axes: Axes, example: Example, gamma: float) -> None:
    first_pass, (leaders, sizes) = example.inspect_first_pass(), example.list_clusters()
    names = [
        f"{example.dataset.classes[first_pass['labels'][leader]]} ({size})"
        for leader, size in zip(leaders[:MAX_CLUSTERS], sizes, strict=False)
    ]
    names.append(f"{len(sizes) - len(names)} other clusters ({sizes[MAX_CLUSTERS:].sum()})")
    positions = np.arange(len(names))
    for method, label, exponent, offset in (
        ("adapter", "plain entropy (adapter)", 0, -0.2),
        ("iwe", "IoU-weighted entropy (iwe)", gamma, 0.2),
    ):
        fractions = compute_weight_fractions(sizes, exponent)
        percentages = 100 * np.append(fractions[:MAX_CLUSTERS], fractions[MAX_CLUSTERS:].sum())
        bars = axes.bar(
            positions + offset, percentages, 0.4, color=style.get_method_color(method), label=label
        )
        axes.bar_label(bars, fmt="%.0f", size=7)
    axes.set_xticks(positions, map(escape_plot_label, names))
    axes.set(ylabel="weight (%)", ylim=(0, 115), yticks=[0, 50, 100])
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5))


def _draw_relevance(axes: Axes, example: Example) -> None:
    first_pass, classes = example.inspect_first_pass(), example.dataset.classes
    labels = list(dict.fromkeys(first_pass["labels"].tolist()))[:MAX_CLASSES]
    relevance = first_pass["relevance"][labels]
    heat_map = axes.imshow(relevance - np.nanmean(relevance, axis=1, keepdims=True), aspect="auto")
    rows, columns = np.nonzero(first_pass["selected"][labels])
    axes.plot(columns, rows, "o", mfc="white", mec="black", mew=0.7, ms=5)
    axes.set_yticks(range(len(labels)), [escape_plot_label(classes[label]) for label in labels])
    axes.set_xticks(range(relevance.shape[1]), map(str, range(1, relevance.shape[1] + 1)))
    axes.set(xlabel="prompt in the class's pool", title="relevance to this image; dots are selected")
    pools = prompt_pool(classes)
    best_prompts = []
    for label, row in zip(labels, relevance, strict=True):
        pool = pools[classes[label]]
        is_listed = len(pool) == np.isfinite(row).sum()  # a detector may substitute its templates
        best_prompts.append(f'best: "{pool[np.nanargmax(row)]}"' if is_listed else "")
    axes.secondary_yaxis("right").set_yticks(range(len(labels)), map(escape_plot_label, best_prompts))
    axes.figure.colorbar(heat_map, label="logit - row mean", aspect=12, pad=0.02)
