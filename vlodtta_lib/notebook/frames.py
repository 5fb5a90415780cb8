"""A grid's results as tidy frames: one row per result, with intervals, gains and the paper's numbers."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

import pandas as pd
import torch

from vlodtta_lib.data import DetectionData, prompt_pool
from vlodtta_lib.detection import metrics as detection_metrics
from vlodtta_lib.errors import MissingError
from vlodtta_lib.experiments.cells import DetectionCell
from vlodtta_lib.experiments.cost import cost
from vlodtta_lib.experiments.results import paired_gain_difference
from vlodtta_lib.experiments.statistics import Interval
from vlodtta_lib.notebook import captions
from vlodtta_lib.notebook.grid import KEYS, Comparison, Grid
from vlodtta_lib.notebook.grid_results import GridResults
from vlodtta_lib.openworld import metrics as stream_metrics
from vlodtta_lib.report.papers_lookup import PaperScore, find_paper_score
from vlodtta_lib.validation import make_unknown_name_error

SET_KEYS = ("data", "outliers", "corruption")  # what a mean is taken over
MEAN, SHIFTED_LESS_CLEAN = "mean", "corrupted less clean"
CLEAN = "clean"  # the `kind` of a set without shift, which no mean includes
COSTS = ("images per second", "peak memory (MB)", "trainable parameters (millions)")


def check_metric_names(grid: Grid, names: Sequence[str]) -> None:
    """Raise for an unknown metric before the grid is computed."""
    for entry in grid.entries[:1]:
        known_names = (
            detection_metrics.METRICS if isinstance(entry.cell, DetectionCell) else stream_metrics.METRICS
        )
        for name in names:
            if name not in known_names:
                raise make_unknown_name_error("metric", name, known_names)


def tabulate_scores(
    results: GridResults,
    metrics: Sequence[str],
    gain: str | None = None,
    mean: bool = True,
    by_corruption: bool = False,
) -> pd.DataFrame:
    """Return one row per model, set and variant.

    Args:
        results: The grid and its results.
        metrics: The metrics to score. The paper's number is for `gain`, or else for the first of these.
        gain: The metric of the paired gain over the grid's control.
        mean: Whether to add, per model, a row over the shifted sets for each variant that ran on all of them.
        by_corruption: Whether each corruption gets a row. Otherwise a set's corruptions are averaged.
    """
    keys = [key for key in KEYS if by_corruption or key != "corruption"]
    rows = []
    for block in results.grid.group_by("model", "severity").values():
        groups = [
            (dict(zip(keys, values, strict=True)), group) for values, group in block.group_by(*keys).items()
        ]
        if mean:
            groups += _group_means(results, block, keys)
            groups.sort(key=lambda pair: pair[1].entries[0].kind == CLEAN)  # below the mean that omits them
        for coordinates, group in groups:
            rows.append(dict.fromkeys(KEYS, "") | coordinates | _score_row(results, group, metrics, gain))
        if gain:
            rows += _score_shift_specific_gains(results, block, gain)
    frame = pd.DataFrame(rows)
    last_columns = ["settings", "not_run"]
    return frame.reindex(columns=[*frame.columns.drop(last_columns), *last_columns])


def find_paper_mean(grid: Grid, metric: str) -> PaperScore | None:
    """Return the paper's mean over the grid's sets, pooled as ours is, or None if it lacks any of them."""
    set_means: list[float] = []
    scores: list[PaperScore] = []
    for group in grid.group_by("model", "data", "outliers").values():
        matches = [find_paper_score(e.cell, e.changes, metric, e.is_fine_tuned) for e in group.entries]
        if None in matches:
            return None
        scores += filter(None, matches)
        set_means.append(fmean(score.value for score in matches if score))
    if not scores:
        return None
    models = ", ".join(captions.list_distinct(score.model for score in scores))
    return PaperScore(fmean(set_means), models, all(score.same_model for score in scores))


def tabulate_costs(results: GridResults, image_count: int | None = None) -> pd.DataFrame:
    """Time each method by itself on `image_count` images, with nothing cached or shared."""
    if results.execution.executor == "slurm":
        raise MissingError("A login node cannot time the methods. Run this table on a compute node.")
    rows = []
    for (model, data, method), group in results.grid.group_by("model", "data", "method").items():
        entry = group.entries[0]
        row: dict[str, Any] = {"model": model, "data": data, "method": method, "name": entry.cell.method}
        if not (reason := results.get_not_run_reason(entry)):
            measured = cost(entry.cell, *results.execution.resolve_local_runtime(), image_count)
            values = (
                measured.images_per_second,
                measured.peak_memory_mb,
                measured.trainable_parameters / 1e6,
            )
            row |= dict(zip(COSTS, values, strict=True)) | {"n": measured.images}
            row["hardware"] = f"{measured.device}, {measured.precision}"
            if measured.device == "cpu":
                row["hardware"] += f", threads: {torch.get_num_threads()}"
        rows.append(row | {"not_run": captions.summarize_reason(reason, entry)})
    return pd.DataFrame(rows)


def tabulate_merged_classes(results: GridResults) -> pd.DataFrame:
    """Return the AP of each class that some set of the grid merges."""
    merges = [cell.data.merge for cell in results.grid.cells if isinstance(cell.data, DetectionData)]
    names = {name for pairs in merges for pair in pairs for name in pair}
    frames = []
    for entry in results.drop_not_run(results.grid).entries:
        classes = results.results.by_class(entry.cell)
        coordinates = {"model": entry.model, "data": entry.data, "method": entry.method}
        frames.append(classes[classes["class"].isin(names)].assign(**coordinates))
    return pd.concat(frames, ignore_index=True)


def tabulate_prompts(results: GridResults, class_count: int = 3) -> pd.DataFrame:
    """Return the pool of each variant, for the first classes of the first set."""
    first_set = next(iter(results.drop_not_run(results.grid).group_by("model", "data").values()))
    rows = []
    for entry in first_set.entries:
        assert isinstance(entry.cell, DetectionCell) and isinstance(entry.cell.prompts, str)
        dataset = results.results.get_dataset(entry.cell)
        for name, pool in prompt_pool(
            dataset.classes[:class_count], entry.cell.prompts, dataset.name
        ).items():
            rows.append(
                {"data": entry.data, "method": entry.method, "class": name, "prompts": "; ".join(pool)}
            )
    return pd.DataFrame(rows)


def tabulate_along_stream(results: GridResults, span_count: int = 5) -> pd.DataFrame:
    """Return ACC_H in consecutive, equal spans of each stream."""
    rows = []
    for coordinates, group in results.drop_not_run(results.grid).group_by(*KEYS).items():
        for index in range(span_count):
            span = (index / span_count, (index + 1) / span_count)
            row = dict(zip(KEYS, coordinates, strict=True)) | {"name": group.entries[0].cell.method}
            row |= {"setting": "percent of the stream seen", "value": round(100 * span[1])}
            rows.append(row | _make_columns("ACC_H", results.get_results(group).interval("ACC_H", span=span)))
    return pd.DataFrame(rows)


def _score_row(results: GridResults, row: Grid, metrics: Sequence[str], gain: str | None) -> dict[str, Any]:
    first, finished = row.entries[0], results.drop_not_run(row)
    columns: dict[str, Any] = {"name": first.cell.method, "seed": first.cell.seed, "n": 0}
    for metric in metrics:
        columns |= _make_columns(metric, results.compute_score(finished, metric))
    compared_metric = gain or metrics[0]
    paper = find_paper_mean(finished if finished.entries else row, compared_metric)
    if gain:
        columns |= dict.fromkeys(["gain", "gain_low", "gain_high"], float("nan"))
    if gain and first.variant != results.grid.variants[0]:
        treatment, control = results.select_pairs(Comparison(row, results.select_control(row)))
        if len(treatment.entries) < len(finished.entries):  # the gain would cover less than the row's score
            treatment, control = (replace(side, entries=[]) for side in (treatment, control))
        columns |= _make_columns("gain", results.compute_gain(treatment - control, gain)) | {
            "n": columns["n"]
        }
        if paper and (paper_control := find_paper_mean(control, gain)):
            columns["gain_paper"] = paper.value - paper_control.value
    if paper:
        columns["paper"] = round(paper.value, 1 if isinstance(first.cell, DetectionCell) else 2)
        columns["difference"] = results.compute_score(finished, compared_metric).value - paper.value
        columns |= {"paper_model": paper.model, "same_model": paper.same_model}
    columns["settings"] = captions.format_settings(first.settings.items())
    return columns | {"not_run": " ".join(captions.list_not_run_reasons(results, row))}


def _group_means(results: GridResults, block: Grid, keys: Sequence[str]) -> list[tuple[dict[str, Any], Grid]]:
    shifted = replace(block, entries=[e for e in results.drop_not_run(block).entries if e.kind != CLEAN])
    set_keys = [key for key in keys if key in SET_KEYS]
    varying_keys = [key for key in set_keys if len(shifted.group_by(key)) > 1]
    if not varying_keys:
        return []
    labels = {key: getattr(shifted.entries[0], key) for key in set_keys}
    labels |= dict.fromkeys(varying_keys, "") | {varying_keys[0]: MEAN}
    other_keys = [key for key in keys if key not in SET_KEYS]
    return [
        (dict(zip(other_keys, coordinates, strict=True)) | labels, group)
        for coordinates, group in shifted.group_by(*other_keys).items()
        if len(group.group_by(*SET_KEYS)) == len(shifted.group_by(*SET_KEYS))
    ]


def _score_shift_specific_gains(results: GridResults, block: Grid, metric: str) -> list[dict[str, Any]]:
    """Return, per variant, its gain on corrupted images less its gain on the same images clean."""
    names = {_get_set_name(entry.cell.data) for entry in block.entries if entry.kind == CLEAN}
    entries = [e for e in block.entries if e.kind != CLEAN and _get_set_name(e.cell.data) in names]
    clean_names = {_get_set_name(entry.cell.data) for entry in entries}
    clean_entries = [e for e in block.select(kind=CLEAN).entries if _get_set_name(e.cell.data) in clean_names]
    corrupted, clean = replace(block, entries=entries), replace(block, entries=clean_entries)
    control, rows = block.variants[0], []
    for (variant, setting, value), group in corrupted.group_by("variant", "setting", "value").items():
        clean_group = clean.select(variant=variant, setting=setting, value=value)
        shifted_pairs = results.select_pairs(group - corrupted[control])
        clean_pairs = results.select_pairs(clean_group - clean[control])
        if variant == control or not (shifted_pairs.treatment.entries and clean_pairs.treatment.entries):
            continue
        difference = paired_gain_difference(
            (results.get_results(shifted_pairs.treatment), results.get_results(shifted_pairs.control)),
            (results.get_results(clean_pairs.treatment), results.get_results(clean_pairs.control)),
            metric,
        )
        first = group.entries[0]
        row = {key: getattr(first, key) for key in KEYS} | {"data": SHIFTED_LESS_CLEAN, "corruption": ""}
        row |= {"name": first.cell.method, "seed": first.cell.seed, "settings": "", "not_run": ""}
        rows.append(row | _make_columns("gain", difference))
    return rows


def _get_set_name(data: object) -> str | None:
    return data.name if isinstance(data, DetectionData) else None


def _make_columns(name: str, interval: Interval) -> dict[str, float]:
    return {name: interval.value, f"{name}_low": interval.low, f"{name}_high": interval.high, "n": interval.n}
