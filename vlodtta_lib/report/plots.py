"""The interval plot and the sweep plot, of tidy frames.

A plotted column V comes with V_low and V_high, which are NaN where there is no interval. Colour encodes the
method: the registered name in column "name" if the frame has one, else column "method".
"""

import math
import textwrap
from collections.abc import Mapping
from typing import Any, NamedTuple

import matplotlib
import pandas as pd
import seaborn.objects as so
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from vlodtta_lib.escaping import escape_plot_label
from vlodtta_lib.report import style
from vlodtta_lib.report.inline_figure import create_figure

SETTING_LABELS = {
    "theta": "IoU threshold θ",
    "gamma": "cluster exponent \N{GREEK SMALL LETTER GAMMA}",
    "fusion": "fusion λ",
    "rho": "fraction of prompts \N{GREEK SMALL LETTER RHO}",
    "top_m": "proposals M",
    "rate": "learning rate",
    "div_weight": "diversity weight λ",
    "ratio": "outliers per known image",
}


class _Facet(NamedTuple):
    """The rows of one panel, with the plotted column copied to "estimate", "low" and "high"."""

    frame: pd.DataFrame
    title: str
    axis_label: str
    is_gain: bool


def plot_intervals(
    frame: pd.DataFrame,
    values: str | Mapping[str, str],
    *,
    rows: str = "method",
    hue: str | None = None,
    panels: str | None = None,
    limits: tuple[float, float] | None = None,
    axes: Axes | None = None,
) -> Figure:
    """A point and its interval per row of `frame`.

    Args:
        frame: One row per point.
        values: The column to plot, or a mapping from columns to axis labels. Each gets a panel.
        rows: The column whose values label the vertical axis.
        hue: The column that tells apart the points of one row, with a legend.
        panels: The column whose values each get a panel.
        limits: The range of the value axis. A point outside it is written at the edge.
        axes: Existing axes for a single panel. The caller then calls `axes.legend()`.
    """
    frame = _drop_missing_rows(frame, values)
    facets = _split_facets(frame, values, panels)
    row_labels = list(frame[rows].astype(str).unique())
    levels = list(frame[hue or rows].astype(str).unique())
    colors = _assign_colors(frame, hue or rows, distinct=bool(hue))
    markers = _assign_markers(levels) if hue else dict.fromkeys(levels, "o")
    if axes is None:
        line_count = max(_wrap_label(label, 28).count("\n") + 1 for label in row_labels)
        row_height = max(0.06 + 0.12 * line_count, 0.1 + 0.07 * len(levels) * bool(hue))
        figure, all_axes = _create_panels(len(facets), 0.65 + row_height * len(row_labels), share_y=True)
    else:
        figure, all_axes = axes.figure.figure, [axes]

    for panel, facet in zip(all_axes, facets, strict=True):
        data = facet.frame.assign(
            row=facet.frame[rows].astype(str), level=facet.frame[hue or rows].astype(str)
        )
        dodge = [so.Dodge(by=["color"])] if hue else []
        plot = so.Plot(data, x="estimate", y="row", color="level")
        if data["low"].notna().any():
            plot = plot.add(
                so.Range(linewidth=1.1), *dodge, xmin="low", xmax="high", orient="y", legend=False
            )
        plot = plot.add(so.Dot(pointsize=4), *dodge, marker="level", orient="y", legend=False)
        plot = plot.scale(
            y=so.Nominal(order=row_labels), color=so.Nominal(colors, order=levels), marker=markers
        )
        _render_plot(plot, panel)
        _label_axes(panel, facet.title, facet.axis_label, "")
        panel.set_yticks(range(len(row_labels)), [_wrap_label(label, 28) for label in row_labels])
        panel.set_ylim(len(row_labels) - 0.5, -0.5)
        is_leftmost = axes is not None or panel.get_subplotspec().is_first_col()  # type: ignore[union-attr]
        panel.tick_params(axis="y", length=0, labelleft=is_leftmost)
        panel.locator_params(axis="x", nbins=4, min_n_ticks=3)
        for index in range(0, len(row_labels), 2):
            panel.axhspan(index - 0.5, index + 0.5, color="#F3F3F3", linewidth=0, zorder=0)
        if facet.is_gain:
            panel.axvline(0, color=style.GREY, linewidth=0.7, zorder=0.5)
        if limits:
            _annotate_clipped_points(panel, data, row_labels, limits)

    handles = [_make_handle(level, colors[level], markers[level]) for level in levels if hue]
    if axes is None:
        _add_legend(figure, handles)
    else:
        for handle in handles:
            axes.add_line(handle)
    return figure


def plot_sweep(
    frame: pd.DataFrame,
    values: str | Mapping[str, str],
    *,
    x: str = "value",
    hue: str = "method",
    series: str | None = None,
    highlight: str | None = None,
    panels: str | None = None,
) -> Figure:
    """Curves with intervals over the values of a setting, which are evenly spaced.

    Args:
        frame: One row per point. Its column "setting", if present, labels the horizontal axis.
        values: The column to plot, or a mapping from columns to axis labels. Each gets a panel.
        x: The column of the setting's values. Text values are not joined by lines.
        hue: The column that selects a curve's colour.
        series: The column that selects a curve's marker, such as the data set.
        highlight: A value of `series`. The other curves are then dotted and have no intervals.
        panels: The column whose values each get a panel.
    """
    frame = _drop_missing_rows(frame, values)
    frame = frame.assign(level=frame[hue].astype(str), series=frame[series].astype(str) if series else "")
    facets = _split_facets(frame, values, panels)
    colors = _assign_colors(frame, hue, distinct=True)
    series_names = sorted(frame["series"].unique(), key=lambda name: name != highlight)
    markers = _assign_markers(series_names)
    figure, all_axes = _create_panels(len(facets), 2.0, share_y=False)

    for panel, facet in zip(all_axes, facets, strict=True):
        points = list(facet.frame[x].unique())
        is_numeric = not any(isinstance(point, str | bool) for point in points)
        points = sorted(points) if is_numeric else points
        data = facet.frame.assign(position=facet.frame[x].map(points.index).astype(float))
        is_primary = (data["series"] == highlight) | (highlight not in set(data["series"]))
        primary = data[is_primary].copy()
        # Curves are shifted slightly, so that their intervals do not overlap.
        curves = primary.groupby(["level", "series"], sort=False)
        primary["position"] += (curves.ngroup() - (curves.ngroups - 1) / 2) * 0.25 / max(curves.ngroups, 1)
        variables: dict[str, Any] = {"x": "position", "y": "estimate", "color": "level", "group": "series"}
        plot = so.Plot()
        if not is_primary.all():
            dotted = so.Line(linewidth=0.6, linestyle=":", pointsize=3, fillcolor="white", edgewidth=0.6)
            plot = plot.add(dotted, data=data[~is_primary], marker="series", legend=False, **variables)
        if primary["low"].notna().any():
            plot = plot.add(
                so.Range(linewidth=0.9),
                data=primary,
                ymin="low",
                ymax="high",
                orient="x",
                legend=False,
                **variables,
            )
        line = so.Line(linewidth=1.2 * is_numeric, pointsize=4)
        plot = plot.add(line, data=primary, marker="series", legend=False, **variables)
        _render_plot(plot.scale(color=colors, marker=markers), panel)

        setting = str(data["setting"].iloc[0]) if "setting" in data and len(data) else x
        title = "" if panels == "setting" else facet.title
        _label_axes(panel, title, SETTING_LABELS.get(setting, setting.replace("_", " ")), facet.axis_label)
        ticks = [f"{point:g}" if is_numeric else _wrap_label(str(point), 14) for point in points]
        is_crowded = len("".join(ticks)) > 24
        panel.set_xticks(range(len(points)), ticks, rotation=45 * is_crowded)
        panel.set_xlim(-0.4, len(points) - 0.6)
        if facet.is_gain:
            panel.axhline(0, color=style.GREY, linewidth=0.7, zorder=0.5)

    handles = [_make_handle(level, color, "", "-") for level, color in colors.items()]
    if len(markers) > 1:
        for name, marker in markers.items():
            is_dotted = highlight in markers and name != highlight
            handles.append(_make_handle(name, "black", marker, ":" if is_dotted else ""))
    _add_legend(figure, handles)
    return figure


def _drop_missing_rows(frame: pd.DataFrame, values: str | Mapping[str, str]) -> pd.DataFrame:
    """The rows that have a value. If none has, all rows, so that the empty axes are still labelled."""
    has_value = (
        frame.reindex(columns=[values] if isinstance(values, str) else list(values)).notna().any(axis=1)
    )
    return frame[has_value] if has_value.any() else frame


def _split_facets(frame: pd.DataFrame, values: str | Mapping[str, str], panels: str | None) -> list[_Facet]:
    axis_labels = {values: values} if isinstance(values, str) else values
    groups = frame.groupby(panels, sort=False) if panels else [("", frame)]
    facets = []
    for title, group in groups:
        for column, axis_label in axis_labels.items():
            numbers = group.reindex(columns=[column, f"{column}_low", f"{column}_high"]).astype(float)
            estimate, low, high = numbers.to_numpy().T
            data = group.assign(estimate=estimate, low=low, high=high).dropna(subset="estimate")
            data = data.reset_index(drop=True)
            facets.append(_Facet(data, str(title), axis_label, column.startswith("gain")))
    return facets


def _assign_colors(frame: pd.DataFrame, column: str, distinct: bool) -> dict[str, str]:
    """The method's colour per value of `column`. With `distinct`, a repeated colour is replaced.

    A method with its defaults keeps its colour, wherever its variants stand.
    """
    first_rows = frame.drop_duplicates(column)
    methods = first_rows.get("name", first_rows.get("method", first_rows[column])).astype(str)
    method_by_level = dict(zip(first_rows[column].astype(str), methods, strict=True))
    colors: dict[str, str] = {}
    for level, method in sorted(
        method_by_level.items(), key=lambda item: item[0] != style.get_method_label(item[1])
    ):
        color = style.get_method_color(method)
        unused = (other for other in (color, *style.CATEGORIES) if other not in colors.values())
        colors[level] = next(unused, color) if distinct else color
    return {level: colors[level] for level in method_by_level}


def _assign_markers(levels: list[str]) -> dict[str, str]:
    return {level: style.MARKERS[index % len(style.MARKERS)] for index, level in enumerate(levels)}


def _create_panels(panel_count: int, panel_height: float, share_y: bool) -> tuple[Figure, list[Axes]]:
    column_count = 2 if panel_count == 4 else min(panel_count, 3)
    row_count = math.ceil(panel_count / column_count)
    width = style.PAGE_WIDTH if panel_count > 1 else style.COLUMN_WIDTH
    figure = create_figure(width, row_count * panel_height)
    all_axes = list(figure.subplots(row_count, column_count, squeeze=False, sharey=share_y).flat)
    for unused in all_axes[panel_count:]:
        unused.remove()
    return figure, all_axes[:panel_count]


def _render_plot(plot: so.Plot, axes: Axes) -> None:
    plot.theme(dict(matplotlib.rcParams)).on(axes).plot()  # seaborn would otherwise apply its default theme


def _label_axes(axes: Axes, title: str, x_label: str, y_label: str) -> None:
    axes.set(title=_wrap_label(title, 28), xlabel=_wrap_label(x_label, 30), ylabel=_wrap_label(y_label, 26))


def _wrap_label(text: str, width: int) -> str:
    return escape_plot_label(textwrap.fill(text, width, break_on_hyphens=False))


def _annotate_clipped_points(
    axes: Axes, data: pd.DataFrame, row_labels: list[str], limits: tuple[float, float]
) -> None:
    axes.set_xlim(limits)
    for row, estimate in zip(data["row"], data["estimate"], strict=True):
        if estimate < limits[0]:
            axes.text(limits[0], row_labels.index(row), f"← {estimate:.1f}", va="center", size=7)
        elif estimate > limits[1]:
            axes.text(limits[1], row_labels.index(row), f"{estimate:.1f} →", va="center", ha="right", size=7)


def _make_handle(label: str, color: str, marker: str, linestyle: str = "") -> Line2D:
    fill = "white" if linestyle == ":" else color
    return Line2D([], [], label=_wrap_label(label, 40), color=color, marker=marker, ls=linestyle, mfc=fill)


def _add_legend(figure: Figure, handles: list[Line2D]) -> None:
    """Add one legend below all panels, and grow the figure by its height."""
    if not handles:
        return
    width, height = figure.get_size_inches()
    entry_width = 0.45 + 0.056 * max(len(str(handle.get_label())) for handle in handles)  # inches
    column_count = max(1, int(width / entry_width))
    figure.set_size_inches(width, height + 0.1 + 0.15 * math.ceil(len(handles) / column_count))
    figure.legend(
        handles=handles, loc="outside lower center", ncols=column_count, columnspacing=1, fontsize=7
    )
