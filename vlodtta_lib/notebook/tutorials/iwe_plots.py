"""The figures of the IWE walkthrough."""

from collections.abc import Mapping, Sequence
from string import ascii_uppercase

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image
from torch import Tensor

from vlodtta_lib.detection.iwe import cluster_weights, compute_reachability, iou_graph
from vlodtta_lib.detection.proposals import Detections
from vlodtta_lib.escaping import escape_plot_label
from vlodtta_lib.report import style
from vlodtta_lib.report.gallery import Box, Panel, draw_panel, make_boxes, plot_gallery
from vlodtta_lib.report.inline_figure import create_figure

MAX_CLUSTERS, MAX_DRAWN_MEMBERS = 6, 12


def plot_toy(canvas: Image.Image, classes: Sequence[str], boxes: Tensor, logits: Tensor) -> Figure:
    """Boxes [M, 4] by letter, each with its most probable class under `logits` [M, K]."""
    probabilities, labels = logits.softmax(-1).max(-1)
    rows = zip(ascii_uppercase, boxes.numpy(), labels.tolist(), probabilities.tolist(), strict=False)
    labelled = [Box(box, label, f"{letter}: {classes[label]} {p:.2f}") for letter, box, label, p in rows]
    figure = create_figure(style.COLUMN_WIDTH, 2)
    draw_panel(figure.subplots(), Panel(canvas, labelled))
    return figure


def plot_clusters(
    image: Image.Image, classes: Sequence[str], boxes: Tensor, logits: Tensor, theta: float, gamma: float
) -> Figure:
    """The largest clusters of boxes [M, 4] with logits [M, K], and each one's fraction of the loss weight."""
    boxes, logits = boxes.detach().cpu()[None], logits.detach().cpu()[None]
    labels = logits.argmax(-1)
    first_members = compute_reachability(iou_graph(boxes, labels, theta))[0].numpy().argmax(-1)
    clusters = [np.flatnonzero(first_members == index) for index in np.unique(first_members)]
    clusters.sort(key=len, reverse=True)
    largest, others = clusters[:MAX_CLUSTERS], clusters[MAX_CLUSTERS:]

    corners, class_indices = boxes[0].numpy(), labels[0].tolist()
    names = [f"{rank}: {classes[class_indices[members[0]]]}" for rank, members in enumerate(largest, 1)]
    drawn_boxes = [Box(corners[largest[rank][0]], rank, name) for rank, name in enumerate(names)]
    for rank, members in enumerate(largest):
        drawn_boxes += [Box(box, rank, thin=True) for box in corners[members[1:MAX_DRAWN_MEMBERS]]]
    figure = create_figure(style.PAGE_WIDTH, 3.3 * min(1, 0.15 + image.height / image.width))
    left, right = figure.subplots(1, 2)
    title = f"proposals: {len(corners)}, clusters: {len(clusters)}"
    is_truncated = len(largest[0]) > MAX_DRAWN_MEMBERS
    caption = f"the {MAX_DRAWN_MEMBERS} best boxes per cluster" if is_truncated else ""
    draw_panel(left, Panel(image, drawn_boxes, title, caption))

    groups = {f"{name} (size {len(members)})": members for name, members in zip(names, largest, strict=True)}
    if others:
        groups[f"the other {len(others)}, not drawn"] = np.concatenate(others)
    _draw_weight_bars(right, groups, cluster_weights(boxes, logits, theta, gamma)[0].numpy())
    return figure


def _draw_weight_bars(axes: Axes, groups: Mapping[str, np.ndarray], weights: np.ndarray) -> None:
    positions = np.arange(len(groups))
    for offset, color, loss_weights, label in (
        (-0.2, style.GREY, np.ones_like(weights), "plain entropy (Eq. 2)"),
        (0.2, style.BLUE, weights, "IoU-weighted (Eq. 3)"),
    ):
        percentages = [100 * loss_weights[members].sum() / loss_weights.sum() for members in groups.values()]
        bars = axes.barh(positions + offset, percentages, 0.4, color=color, label=label)
        axes.bar_label(bars, fmt="%.0f", fontsize=7, padding=2)
    axes.set_yticks(positions, map(escape_plot_label, groups))
    axes.set(xlim=(0, 105), xlabel="weight in the loss (%)")
    axes.invert_yaxis()
    axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2)


def plot_detections(image: Image.Image, classes: Sequence[str], results: Mapping[str, Detections]) -> Figure:
    """One panel per named result, with the scores listed below it."""
    panels = [_make_panel(image, classes, detections, title) for title, detections in results.items()]
    return plot_gallery(panels, len(panels))


def plot_prompts(
    image: Image.Image,
    classes: Sequence[str],
    prompts: Sequence[str],
    relevance: Tensor,
    selected: Tensor,
    detections: Detections,
) -> Figure:
    """One class's `prompts` by `relevance` [T], with the indices `selected` marked, beside `detections`."""
    figure = create_figure(style.PAGE_WIDTH, 3.3)
    left, right = figure.subplots(1, 2)
    order = relevance.argsort().tolist()
    colors = [style.get_method_color("ips") if index in selected else "white" for index in order]
    left.scatter(relevance[order].cpu(), range(len(order)), c=colors, edgecolors=style.GREY, s=25, zorder=2)
    left.set_yticks(range(len(order)), [escape_plot_label(prompts[index]) for index in order])
    left.set(xlabel="relevance r", title="filled: selected")
    left.grid(axis="y")
    draw_panel(right, _make_panel(image, classes, detections, "the best detections by g"))
    return figure


def _make_panel(image: Image.Image, classes: Sequence[str], detections: Detections, title: str) -> Panel:
    boxes = make_boxes(detections.boxes, detections.labels, classes, detections.scores)
    return Panel(image, boxes, title, ", ".join(box.text for box in boxes))
