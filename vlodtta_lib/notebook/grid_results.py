"""Run a grid, and read its scores and paired gains. `experiments.Results` does the pooling and pairing."""

import contextlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from vlodtta_lib.downloads import disable_downloads
from vlodtta_lib.errors import MissingError
from vlodtta_lib.experiments.cells import Cell
from vlodtta_lib.experiments.executors import choose_executor
from vlodtta_lib.experiments.results import Results, paired_gain, select_pairs
from vlodtta_lib.experiments.runner import WorkEstimate, estimate_work, run
from vlodtta_lib.experiments.statistics import Interval
from vlodtta_lib.notebook.grid import Comparison, Grid, GridEntry
from vlodtta_lib.notebook.source_models import ensure_trained_model
from vlodtta_lib.notebook.variants import CONDITIONS
from vlodtta_lib.runtime.device import choose_runtime

NO_INTERVAL = Interval(math.nan, math.nan, math.nan, 0)


@dataclass(frozen=True)
class Execution:
    """Where cells run."""

    device: str = "auto"
    precision: str = "auto"
    executor: str | None = None

    def resolve_local_runtime(self) -> tuple[str, str]:
        """Return a device and precision that work in this process, which may be a login node's."""
        return choose_executor(self.executor).resolve_local_runtime(self.device, self.precision)

    def estimate_work(self, cells: Sequence[Cell]) -> list[WorkEstimate]:
        with disable_downloads():
            return estimate_work(cells, self.device, self.precision, self.executor)

    def is_stored(self, grid: Grid) -> bool:
        """Return whether running the grid would compute nothing."""
        return not any(work.pending_count and not work.not_run for work in self.estimate_work(grid.cells))

    def run_grid(self, grid: Grid) -> "GridResults":
        """Compute what the store lacks of the grid's cells."""
        trainings = {(entry.trained_on, str(entry.cell.model)) for entry in grid.entries if entry.trained_on}
        for data, architecture in sorted(trainings):
            with contextlib.suppress(MissingError):  # its cells then report their missing weights
                ensure_trained_model(data, architecture, choose_runtime(*self.resolve_local_runtime()))
        return GridResults(grid, run(grid.cells, self.device, self.precision, self.executor), self)


@dataclass(frozen=True)
class GridResults:
    """A grid after its run. A method that takes a `grid` accepts any selection from that one."""

    grid: Grid
    results: Results
    execution: Execution

    def get_results(self, grid: Grid) -> Results:
        return self.results.select(grid.cells)

    def get_not_run_reason(self, entry: GridEntry) -> str:
        return entry.not_run or " ".join(self.results.select([entry.cell]).not_run())

    def drop_not_run(self, grid: Grid) -> Grid:
        return replace(grid, entries=[entry for entry in grid.entries if not self.get_not_run_reason(entry)])

    def keep_finished(self) -> Self:
        return replace(self, grid=self.drop_not_run(self.grid))

    def compute_score(self, grid: Grid, metric: str) -> Interval:
        """Return one variant's mean over the sets or streams on which it ran."""
        finished = self.drop_not_run(grid)
        return self.get_results(finished).interval(metric) if finished.entries else NO_INTERVAL

    def select_pairs(self, comparison: Comparison) -> Comparison:
        """Return both sides without the entries that have no finished partner on the same model and data."""
        treatment, control = comparison
        treatment_cells, control_cells = set(), set()
        for (model, data), group in treatment.group_by("model", "data").items():
            partners = control.select(model=model, data=data)
            paired = select_pairs(self.get_results(group), self.get_results(partners))
            treatment_cells |= set(map(id, paired[0].cells))
            control_cells |= set(map(id, paired[1].cells))
        return Comparison(
            replace(treatment, entries=[e for e in treatment.entries if id(e.cell) in treatment_cells]),
            replace(control, entries=[e for e in control.entries if id(e.cell) in control_cells]),
        )

    def compute_gain(self, comparison: Comparison, metric: str) -> Interval:
        treatment, control = self.select_pairs(comparison)
        if not treatment.entries:
            return NO_INTERVAL
        return paired_gain(self.get_results(treatment), self.get_results(control), metric)

    def select_control(self, row: Grid) -> Grid:
        """Return the control's entries under the same conditions as one row of a table."""
        control, first = self.grid[self.grid.variants[0]], row.entries[0]
        if first.setting in CONDITIONS:
            control = control.select(setting=first.setting, value=first.value)
        coordinates = {key: [value for (value,) in row.group_by(key)] for key in ("outliers", "corruption")}
        return control.select(severity=first.severity, **coordinates)
