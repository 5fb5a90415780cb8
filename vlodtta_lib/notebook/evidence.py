"""Measure a claim's comparisons, and find what keeps one from supporting a verdict."""

import math
from collections.abc import Mapping
from dataclasses import replace

from vlodtta_lib.data import DetectionData, StreamData
from vlodtta_lib.experiments.cells import DetectionCell
from vlodtta_lib.notebook import captions
from vlodtta_lib.notebook.frames import find_paper_mean
from vlodtta_lib.notebook.grid import Comparison, Grid, GridEntry
from vlodtta_lib.notebook.grid_results import GridResults
from vlodtta_lib.report.claims import MIN_BATCH_COUNT, PAPER_TOLERANCE, Evidence, Measurement

# Below these a model behaves like one with random weights.
MIN_MAP, MIN_ACCURACY_OVER_CHANCE = 1.0, 1.5


def list_sides(comparison: Grid | Comparison) -> list[Grid]:
    return list(comparison) if isinstance(comparison, Comparison) else [comparison]


def measure_claim(
    results: GridResults, comparisons: Mapping[str, Grid | Comparison], metric: str, template: Evidence
) -> Evidence:
    """Return `template` with the measurements. A comparison is a paired gain; a grid is its own score."""
    measurements: dict[str, Measurement | str] = {}
    measured_sides: list[Grid] = []
    min_batch_count = 0 if template.same_as_paper else MIN_BATCH_COUNT  # the paper's own streams always count
    for label, comparison in comparisons.items():
        if isinstance(comparison, Comparison):
            sides = list(results.select_pairs(comparison))
            interval = results.compute_gain(comparison, metric)
        else:
            sides = [results.drop_not_run(comparison)]
            interval = results.compute_score(comparison, metric)
        if not interval.n:
            reasons = [captions.list_not_run_reasons(results, side) for side in list_sides(comparison)]
            measurements[label] = " ".join(captions.list_distinct(r for side in reasons for r in side))
            continue
        limitations = [
            _find_limitation(results, entry, min_batch_count) for side in sides for entry in side.entries
        ]
        limitation = next(filter(None, limitations), "")
        paper_value = _find_paper_value(sides, metric)
        measurements[label] = Measurement(**interval._asdict(), limitation=limitation, paper=paper_value)
        measured_sides += sides

    measured = replace(results.grid, entries=[entry for side in measured_sides for entry in side.entries])
    update = {
        "parts": measurements,
        "data": captions.describe_data(results, measured),
        "model": captions.describe_models(measured),
        "near_paper": bool(measured_sides)
        and all(_is_near_paper(results, s, metric) for s in measured_sides),
    }
    return template.model_copy(update=update)


def _find_paper_value(sides: list[Grid], metric: str) -> float | None:
    scores = [find_paper_mean(side, metric) for side in sides]
    values = [score.value for score in scores if score]
    return round(values[0] - sum(values[1:]), 2) if len(values) == len(sides) else None


def _is_near_paper(results: GridResults, side: Grid, metric: str) -> bool:
    paper = find_paper_mean(side, metric)
    if paper is None or not paper.same_model:
        return False
    return abs(results.compute_score(side, metric).value - paper.value) <= PAPER_TOLERANCE


def _find_limitation(results: GridResults, entry: GridEntry, min_batch_count: int) -> str:
    cell, cell_results = entry.cell, results.results.select([entry.cell])
    assert isinstance(cell.data, DetectionData | StreamData)
    if (cell.data.name if isinstance(cell.data, DetectionData) else cell.data.known).startswith("demo-"):
        return "the demo's images are no evidence"
    if entry.has_reduced_budget:
        return f"{cell.method} ran with a reduced budget"
    if isinstance(cell, DetectionCell):
        # One heavy corruption can defeat a trained detector, so all of its entries count.
        peers = results.drop_not_run(results.grid.select(model=entry.model)).cells
        is_trained = any(results.results.select([peer]).interval("mAP").value >= MIN_MAP for peer in peers)
        return "" if is_trained else f"{entry.model} scores like random weights"

    stream = cell_results.get_dataset(cell)
    if cell_results.interval("accuracy").value < MIN_ACCURACY_OVER_CHANCE * 100 / len(stream.classes):
        return f"{cell.method} on {entry.model} scores like random weights"
    batch_count = math.ceil(len(stream.samples) / entry.settings["batch_size"])
    if entry.settings.get("rate") and batch_count < min_batch_count:
        return f"needs streams of {min_batch_count} batches"
    return ""
