"""The figures of the agreement-filtering walkthrough."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL.Image import Image
from torch import Tensor

from vlodtta_lib.openworld.filtering import two_cluster_split
from vlodtta_lib.report import style
from vlodtta_lib.report.gallery import Panel, plot_gallery
from vlodtta_lib.report.inline_figure import create_figure


def plot_batch(images: Sequence[Image], labels: np.ndarray, classes: Sequence[str]) -> Figure:
    """`images` in one row, captioned with the class of their label. An outlier's label is -1."""
    names = [*classes, "outlier"]
    panels = [
        Panel(image, caption=names[label]) for image, label in zip(images, labels.tolist(), strict=True)
    ]
    return plot_gallery(panels, len(panels))


def plot_splits(scores: Mapping[str, Tensor], is_known: Tensor) -> Figure:
    """Per named score [B]: a dot per image, the threshold of Eq. 7, and the accepted range."""
    figure = create_figure(style.PAGE_WIDTH, 1.05 * len(scores) + 0.1)
    all_axes = figure.subplots(len(scores), squeeze=False)[:, 0]
    for axes, (name, values) in zip(all_axes, scores.items(), strict=True):
        values = values.cpu()
        _draw_split(axes, values.numpy(), two_cluster_split(values).numpy(), is_known.cpu().numpy())
        axes.set_title(name, loc="left", fontweight="bold")
    return figure


def _draw_split(axes: Axes, scores: np.ndarray, is_accepted: np.ndarray, is_known: np.ndarray) -> None:
    jitter = 0.3 * np.sin(2.4 * np.arange(len(scores))) * (len(scores) > 10)
    heights = is_known + jitter
    for mask, color, marker in ((is_known, style.KNOWN, "o"), (~is_known, style.OUTLIER, "X")):
        axes.scatter(scores[mask], heights[mask], color=color, marker=marker, s=22, linewidths=0)
    left, right = axes.get_xlim()
    threshold = (scores[is_accepted].min() + scores[~is_accepted].max(initial=left)) / 2
    axes.axvspan(threshold, right, color=style.KNOWN, alpha=0.12, linewidth=0)
    axes.axvline(threshold, color="black", linewidth=0.8)
    axes.set(xlim=(left, right), ylim=(-0.6, 1.6), yticks=[0, 1], yticklabels=["outliers", "known"])
    known, outliers = (f"{(is_accepted & mask).sum()} of {mask.sum()}" for mask in (is_known, ~is_known))
    axes.set_title(f"accepts {known} known images and {outliers} outliers", loc="right")
