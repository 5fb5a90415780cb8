"""Lay a frame of results out as a table or a chart."""

from collections.abc import Sequence
from typing import Literal

import pandas as pd
from matplotlib.figure import Figure

from vlodtta_lib.notebook.frames import COSTS, MEAN, SET_KEYS
from vlodtta_lib.notebook.grid import KEYS
from vlodtta_lib.report import plots, tables

ChartKind = Literal["methods", "sets", "sweep"]

ROW_KEYS = (*KEYS, "class")
LOWER_IS_BETTER = ("ECE", *COSTS[1:])
OUTLYING_FACTOR = 4  # a gain this many times larger than all others is written at the edge of its chart


def lay_out_table(
    frame: pd.DataFrame, metrics: Sequence[str], gain: str | None, across: str | None
) -> tables.Table:
    """Show the keys that vary, the metrics, the gain, and the paper's numbers where it has any."""
    keys = [
        key
        for key in ROW_KEYS
        if key in frame and (frame[key].nunique() > 1 or key in ("data", "outliers", across))
    ]
    values = [*metrics, *["gain"] * bool(gain)]
    if {"model", "method", "n", "not_run"} <= set(frame) and not across:
        frame = _collapse_not_run_rows(frame)
    if "paper" in frame and across:
        frame, keys = _stack_paper_rows(frame, metrics[0]), [*keys, "source"]
    elif "paper" in frame:
        headings = {"paper": f"paper's {gain or metrics[0]}", "gain_paper": "gain in the paper"}
        values += [
            headings.get(name, name) for name in ("paper", "difference", "gain_paper") if name in frame
        ]
        frame = frame.rename(columns=headings)
        for column in values[len(metrics) + bool(gain) :]:  # "not run" is about our results only
            frame[column] = frame[column].astype(object).fillna(tables.MISSING)
    return tables.format_table(
        frame,
        keys,
        values,
        across,
        maximize=[metric for metric in metrics if metric not in LOWER_IS_BETTER],
        minimize=[metric for metric in metrics if metric in LOWER_IS_BETTER],
        compare="method" if "method" in keys and across != "value" else "value",
    )


def plot_chart(frame: pd.DataFrame, kind: ChartKind, value: str, axis_label: str) -> Figure:
    """Plot the column `value`.

    "methods" gives each variant a row and each set a panel. "sets" gives each set a row and each detector a
    panel. "sweep" gives each setting a panel of curves.
    """
    frame = frame.assign(set=_label_sets(frame)).dropna(subset=value)
    is_detection = "outliers" not in frame
    has_several_models = is_detection and frame["model"].nunique() > 1
    values = {value: axis_label}
    if kind == "sets":
        panels = "model" if has_several_models else None
        return plots.plot_intervals(frame, values, rows="set", hue="method", panels=panels)
    if has_several_models:
        frame["set"] += ", " + frame["model"]
    if kind == "methods":
        return plots.plot_intervals(frame, values, panels="set", limits=_find_limits(frame, value))
    frame = frame[frame["setting"] != ""]
    if frame["setting"].nunique() == 1 and not is_detection:
        return plots.plot_sweep(frame, values, panels="set")
    return plots.plot_sweep(frame, values, series="set", highlight=MEAN, panels="setting")


def _collapse_not_run_rows(frame: pd.DataFrame) -> pd.DataFrame:
    """Give a method that ran on none of a model's sets one row, below that model's others."""
    blocks = []
    for _, block in frame.groupby("model", sort=False):
        not_run_flags = ((block["not_run"] != "") & (block["n"].fillna(0) == 0)).groupby(block["method"])
        is_collapsed = not_run_flags.transform("all") & (not_run_flags.transform("size") > 1)
        labels = {key: "all" if key == "data" else "" for key in SET_KEYS if key in block}
        blocks += [block[~is_collapsed], block[is_collapsed].drop_duplicates("method").assign(**labels)]
    return pd.concat(blocks, ignore_index=True)


def _label_sets(frame: pd.DataFrame) -> list[str]:
    if "outliers" not in frame:
        return list(frame["data"])
    pairs = zip(frame["data"], frame["outliers"], strict=True)
    return [
        f"{data}, mean" if outliers == MEAN else " + ".join(filter(None, [data, outliers]))
        for data, outliers in pairs
    ]


def _find_limits(frame: pd.DataFrame, value: str) -> tuple[float, float] | None:
    """Return an axis range without the one variant that would compress all the others, if there is one."""
    extents = frame[value].abs().groupby(frame["method"]).max().sort_values()
    if value != "gain" or len(extents) < 3 or extents.iloc[-1] < OUTLYING_FACTOR * max(extents.iloc[-2], 1):
        return None
    others = frame.loc[frame["method"] != extents.index[-1], [value, f"{value}_low", f"{value}_high"]]
    low, high = min(others.min().min(), 0), max(others.max().max(), 0)
    margin = 0.3 * (high - low) + 0.5
    return low - margin, high + margin


def _stack_paper_rows(frame: pd.DataFrame, metric: str) -> pd.DataFrame:
    """Put the paper's value and our difference from it in a row below ours, for a table with few columns."""
    paper_rows = frame.dropna(subset="paper")
    pairs = zip(paper_rows["paper"], paper_rows["difference"], strict=True)
    texts = [
        f"{paper}" if pd.isna(difference) else f"{paper} ({difference:+.1f})" for paper, difference in pairs
    ]
    paper_rows = paper_rows.assign(source="paper (difference)", n=0, **{metric: texts})
    return pd.concat([frame.assign(source="ours"), paper_rows]).sort_index(kind="stable")
