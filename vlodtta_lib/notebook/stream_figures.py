"""Figures of one stream: its images, its scores and its features."""

import textwrap
from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from scipy.special import softmax
from sklearn.metrics import roc_auc_score

from vlodtta_lib.data import ClassificationData
from vlodtta_lib.errors import MissingError
from vlodtta_lib.escaping import escape_plot_label
from vlodtta_lib.experiments.cells import OpenWorldCell
from vlodtta_lib.notebook import frames
from vlodtta_lib.notebook.grid import GridEntry
from vlodtta_lib.notebook.grid_results import GridResults
from vlodtta_lib.report import plots, style
from vlodtta_lib.report.gallery import Panel, plot_gallery

# The per-image arrays that these figures read. `final_features` come from the model after the last batch.
EXTRAS = (
    *("source_score", "clip_score", "fused_score", "source_logits", "product_logits"),
    *("final_features", "prototypes"),
)
MAX_POINTS, MAX_HEAT_MAP_CLASSES, EXAMPLE_COUNT = 600, 12, 6


class StreamTail(NamedTuple):
    """The last MAX_POINTS images of one variant's first stream."""

    entry: GridEntry
    labels: np.ndarray
    extras: dict[str, np.ndarray]
    classes: list[str]


def plot_open_world(results: GridResults) -> Figure:
    """Draw source images, then the stream's first images with each variant's answer."""
    cells = {
        name: cast(OpenWorldCell, group.cells[0]) for name, group in results.grid.split_by("variant").items()
    }
    cell = next(iter(cells.values()))
    source = cast(ClassificationData, cell.source_images).load()
    stream = results.results.get_dataset(cell)
    answers = {name: results.results.predictions(cell).labels for name, cell in cells.items()}

    source_panels = [
        Panel(source.samples[index].load(), title=_get_class_name(source.classes, source.labels[index]))
        for index in np.unique(source.labels, return_index=True)[1][:EXAMPLE_COUNT]
    ]
    stream_panels = []
    for index, sample in enumerate(stream.samples[:EXAMPLE_COUNT]):
        lines = [
            f"{name}: {_get_class_name(stream.classes, labels[index])}" for name, labels in answers.items()
        ]
        title = _get_class_name(stream.classes, stream.labels[index], "outlier")
        stream_panels.append(Panel(sample.load(), title=title, caption="\n".join(lines)))

    figure = Figure(figsize=(style.PAGE_WIDTH, 3.6))
    upper, lower = figure.subfigures(2, 1, height_ratios=[1, 1.4], squeeze=False).flat
    for subfigure, panels, title in (
        (upper, source_panels, "Source domain: known classes, clean"),
        (lower, stream_panels, "Test stream, seen once: shifted, with outliers. Below, each method's answer"),
    ):
        subfigure.suptitle(title, x=0.01, ha="left", size=8, weight="normal")
        plot_gallery(panels, EXAMPLE_COUNT, target=subfigure)
    return figure


def plot_observations(results: GridResults) -> Figure:
    """Draw `test`'s features, both models' accuracy, and `clip`'s scores."""
    source, clip = _read_tail(results, "test"), _read_tail(results, "clip")
    figure = Figure(figsize=(style.PAGE_WIDTH, 2.6))
    features, accuracy, scores = figure.subplots(1, 3, width_ratios=[1.15, 1, 1])
    stream_name = escape_plot_label(f"{source.entry.data} + {source.entry.outliers}")
    _draw_embedding(features, source, f"(a) source model's features\n{stream_name}")
    features.legend(loc="upper center", bbox_to_anchor=(0.5, 0), ncols=2, handletextpad=0, columnspacing=0.5)
    frame = frames.tabulate_scores(results, ["accuracy"], mean=False)
    plots.plot_intervals(
        frame, {"accuracy": "known images correct (%)"}, rows="data", hue="method", axes=accuracy
    )
    accuracy.set_title("(b) accuracy, none rejected")
    accuracy.legend(loc="upper center", bbox_to_anchor=(0.5, -0.25), ncols=2, handletextpad=0)
    _draw_histogram(scores, clip, "clip_score", f"(c) CLIP's confidence\n{stream_name}")
    scores.legend(loc="upper center", bbox_to_anchor=(0.5, -0.25), ncols=2)
    return figure


def plot_before_and_after(results: GridResults) -> Figure:
    """Draw `test` against `vlbo` on the same images: scores, features and class probabilities."""
    before, after = _read_tail(results, "test"), _read_tail(results, "vlbo")
    figure = Figure(figsize=(style.PAGE_WIDTH, 6.0))
    upper, middle, lower = figure.subfigures(3, 1, height_ratios=[1.7, 2, 2.3], squeeze=False).flat
    scores = upper.subplots(1, 4)
    _draw_histogram(scores[0], before, "source_score", "source model, before")
    _draw_histogram(scores[1], after, "source_score", "source model, adapted")
    _draw_histogram(scores[2], after, "clip_score", "CLIP")
    _draw_histogram(scores[3], after, "fused_score", "boosted (Eq. 9)")
    upper.legend(*scores[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    embeddings = middle.subplots(1, 2)
    _draw_embedding(embeddings[0], before, "t-SNE of the source model's features")
    _draw_embedding(embeddings[1], after, "t-SNE under the final adapted model")
    middle.legend(*embeddings[0].get_legend_handles_labels(), loc="outside right center", handletextpad=0)
    heat_maps = lower.subplots(1, 2)
    _draw_probabilities(heat_maps[0], before, "source_logits", "source model, before")
    image = _draw_probabilities(heat_maps[1], after, "product_logits", "product of experts, adapted")
    lower.colorbar(image, label="mean probability", aspect=15, shrink=0.75)
    return figure


def _read_tail(results: GridResults, variant: str) -> StreamTail:
    first_stream = next(iter(results.grid.group_by("model", "data", "outliers").values()))
    entries = first_stream[variant].entries
    if not entries:
        raise MissingError(f"The figure needs {variant}.")
    cell = cast(OpenWorldCell, entries[0].cell)
    stream = results.results.get_dataset(cell)
    extras = results.results.predictions(cell).extras
    tails = {name: array if name == "prototypes" else array[-MAX_POINTS:] for name, array in extras.items()}
    return StreamTail(entries[0], stream.labels[-MAX_POINTS:], tails, stream.classes)


def _draw_histogram(axes: Axes, tail: StreamTail, score_name: str, title: str) -> None:
    scores, is_known = tail.extras[score_name], tail.labels >= 0
    bins = np.histogram_bin_edges(scores, int(np.clip(len(scores) // 8, 8, 30))).tolist()
    axes.hist(scores[is_known], bins, color=style.KNOWN, alpha=0.6, lw=0, label="known")
    axes.hist(scores[~is_known], bins, color=style.OUTLIER, histtype="step", hatch="////", label="outlier")
    auroc = 100 * roc_auc_score(is_known, scores)
    axes.set(title=title, xlabel=f"confidence (AUROC {auroc:.0f})", ylabel="images")
    axes.locator_params(nbins=4)


def _draw_embedding(axes: Axes, tail: StreamTail, title: str) -> None:
    """t-SNE by cosine, as Eq. 4 compares. With few classes each has a colour, and its prototype is drawn."""
    from sklearn.manifold import TSNE

    has_few_classes = len(tail.classes) <= len(style.CATEGORIES)
    prototypes = tail.extras["prototypes"][: len(tail.classes) * has_few_classes]
    features = np.concatenate([tail.extras["final_features"], prototypes])
    perplexity = min(30, (len(features) - 1) / 3)
    tsne = TSNE(perplexity=perplexity, metric="cosine", max_iter=500, random_state=tail.entry.cell.seed)
    points, prototype_points = np.split(tsne.fit_transform(features), [len(tail.labels)])

    x, y = points.T
    is_known, size = tail.labels >= 0, float(np.clip(1500 / len(points), 4, 14))
    colors = [
        style.get_category_color(label) if has_few_classes else style.KNOWN for label in tail.labels[is_known]
    ]
    axes.scatter(x[~is_known], y[~is_known], s=size, c="#555555", marker="x", lw=0.5, label="outlier")
    axes.scatter(
        x[is_known], y[is_known], s=size, c=colors, lw=0, label="known" + ", by class" * has_few_classes
    )
    if has_few_classes:
        colors = list(style.CATEGORIES[: len(tail.classes)])
        x, y = prototype_points.T
        axes.scatter(x, y, s=45, c=colors, marker="*", ec="black", lw=0.4, label="prototype")
    axes.set(title=title, xticks=[], yticks=[])
    axes.spines[:].set(visible=True, color="#BBBBBB")


def _draw_probabilities(axes: Axes, tail: StreamTail, logits_name: str, title: str) -> AxesImage:
    """Draw the mean class probabilities per true class, for the classes with the most images."""
    labels, counts = np.unique(tail.labels[tail.labels >= 0], return_counts=True)
    labels = np.sort(labels[np.argsort(-counts, kind="stable")[:MAX_HEAT_MAP_CLASSES]])
    probabilities = softmax(tail.extras[logits_name], axis=1)[:, labels]
    means = [probabilities[tail.labels == label].mean(axis=0) for label in labels]
    names = [escape_plot_label(_get_class_name(tail.classes, label)) for label in labels]
    axes.set(title=title, xlabel="predicted class", ylabel="true class")
    axes.set_xticks(range(len(names)), names, rotation=45, ha="right", rotation_mode="anchor", size=6)
    axes.set_yticks(range(len(names)), names, size=6)
    return axes.imshow(means, vmin=0, vmax=1, interpolation="none", aspect="auto")


def _get_class_name(classes: Sequence[str], label: int, default: str = "unknown") -> str:
    return textwrap.shorten(classes[label], 16, placeholder="...") if label >= 0 else default
