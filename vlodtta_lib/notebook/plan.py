"""What each table of a notebook needs, found by running its code with a workbook that computes nothing."""

import contextlib
import io
import re
from collections.abc import Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any

import pandas as pd

from vlodtta_lib.errors import UserError
from vlodtta_lib.experiments.cells import Cell, Data
from vlodtta_lib.experiments.runner import WorkEstimate
from vlodtta_lib.notebook.grid import Grid, GridEntry
from vlodtta_lib.notebook.grid_results import Execution
from vlodtta_lib.report.catalog import read_code_cells

SKIP_TAG = "no-plan"
SET_MESSAGE_START = re.compile(r"(?<=\.) (?=\S+ is not on this machine:)")  # a stream joins one per set
ADVICE = (
    "To use a file from another directory, name it in a profile: as `weights` of a detector or stream, or in "
    "a row's `settings`, such as {clipn: {checkpoint: PATH}}. See docs/notebooks.md."
)


def collect_outputs(notebook: Path, parameters: Mapping[str, object]) -> dict[str, Grid]:
    """Return the grid of each table and figure. The notebook must use `Workbook.from_parameters`."""
    namespace: dict[str, Any] = {"__name__": "__main__", "dry_run": True}
    for index, cell in enumerate(read_code_cells(notebook), 1):
        tags = cell.metadata.get("tags", ())
        if SKIP_TAG in tags:
            continue
        code = "\n".join(line for line in cell.source.splitlines() if not line.startswith(("%", "!")))
        try:
            with contextlib.redirect_stdout(io.StringIO()):
                exec(compile(code, notebook.name, "exec"), namespace)
        except UserError:
            raise
        except Exception as error:
            raise UserError(
                f"Code cell {index} of {notebook.name} fails without results "
                f"({type(error).__name__}: {error}). Tag it `{SKIP_TAG}`."
            ) from error
        if "parameters" in tags:
            namespace |= parameters
    books = [value for value in namespace.values() if hasattr(value, "planned_outputs")]
    return {name: grid for book in books for name, grid in book.planned_outputs.items()}


def format_plan(outputs: Mapping[str, Grid], execution: Execution) -> str:
    """Return, per output, the image passes stored and left, a time estimate, and what is missing."""
    # Tables share cells, and each is computed once.
    entries = {repr(e.cell): e for grid in outputs.values() for e in grid.entries if not e.not_run}
    estimates, missing_inputs = _estimate_entries(entries, execution)
    reason_numbers: dict[str, int] = {}
    rows = []
    for name, grid in outputs.items():
        keys = dict.fromkeys(map(repr, grid.cells))
        reasons = (
            [reason for key in keys for reason in missing_inputs[key]] if grid.entries else [grid.absent]
        )
        numbers = {reason_numbers.setdefault(reason, len(reason_numbers) + 1) for reason in reasons}
        missing = ", ".join(map(str, sorted(numbers)))
        rows.append(
            {
                "table or figure": name,
                **_summarize_estimates([estimates[key] for key in keys]),
                "missing": missing,
            }
        )
    rows.append(
        {
            "table or figure": "all, shared cells once",
            **_summarize_estimates(list(estimates.values())),
            "missing": "",
        }
    )

    lines = [pd.DataFrame(rows).to_markdown(index=False, tablefmt="simple", disable_numparse=True), ""]
    lines += [
        '"stored" and "left" count image passes, one per method and image. A missing set is not counted.',
        'Times are from earlier runs in this store; "?" marks a method that it has not timed on that model.',
        "",
    ]
    if not reason_numbers:
        return "\n".join([*lines, "Nothing is missing."])
    lines += ["Missing:", *(f"{number:3}. {reason}" for reason, number in reason_numbers.items())]
    return "\n".join([*lines, ADVICE])


def _summarize_estimates(estimates: Sequence[WorkEstimate]) -> dict[str, str]:
    runnable = [estimate for estimate in estimates if not estimate.not_run]
    pending = [estimate for estimate in estimates if estimate.pending_count]
    seconds = sum(estimate.pending_count * (estimate.seconds_per_image or 0) for estimate in pending)
    time = str(timedelta(seconds=round(seconds))) if seconds else ""
    if any(estimate.seconds_per_image is None for estimate in pending):
        time = f"{time} + ?" if time else "?"
    return {
        "cells ready": f"{len(runnable):,} of {len(estimates):,}",
        "stored": f"{sum(estimate.stored_count for estimate in runnable):,}",
        "left": f"{sum(estimate.pending_count for estimate in pending):,}",
        "time": time,
    }


def _estimate_entries(
    entries: Mapping[str, GridEntry], execution: Execution
) -> tuple[dict[str, WorkEstimate], dict[str, list[str]]]:
    """Return each entry's work, and the messages on its missing data and weights."""
    missing_data = {data: data.missing() for data in {entry.cell.data for entry in entries.values()}}
    # Without data only the weights can be checked, and one cell does that for all of its model and method.
    probe_keys = {
        key: _get_weights_key(entry.cell) if missing_data[entry.cell.data] else key
        for key, entry in entries.items()
    }
    probes = {probe_key: entries[key].cell for key, probe_key in probe_keys.items()}
    probe_estimates = dict(zip(probes, execution.estimate_work(list(probes.values())), strict=True))

    estimates, messages = {}, {}
    image_counts: dict[Data, int] = {data: 0 for data, reason in missing_data.items() if reason}
    for key, entry in entries.items():
        data, estimate = entry.cell.data, probe_estimates[probe_keys[key]]
        is_about_data = estimate.not_run == missing_data[probes[probe_keys[key]].data]
        weights_message = "" if is_about_data else _describe_missing_weights(entry, estimate.not_run)
        messages[key] = list(
            filter(None, [weights_message, *SET_MESSAGE_START.split(missing_data[data] or "")])
        )
        if estimate.not_run:  # its passes are left too, once the weights are there
            if data not in image_counts:
                image_counts[data] = len(data.load().samples)
            estimate = estimate._replace(pending_count=image_counts[data])
        estimates[key] = estimate
    return estimates, messages


def _get_weights_key(cell: Cell) -> str:
    return repr([value for name, value in vars(cell).items() if name not in ("data", "settings")])


def _describe_missing_weights(entry: GridEntry, reason: str) -> str:
    weights = entry.cell.weights
    if not reason or not weights or Path(weights).exists():
        return reason
    if entry.trained_on:
        return f"{entry.model} is not trained yet; a run trains it."
    return f"{weights} does not exist. {entry.hint}".strip()
