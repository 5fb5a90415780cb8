"""The cells of a run as tables, intervals and paired gains."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast, overload

import numpy as np

from vlodtta_lib.data import DetectionSet, Stream
from vlodtta_lib.detection.metrics import Matches, match_detections
from vlodtta_lib.detection.proposals import Detections
from vlodtta_lib.errors import UserError
from vlodtta_lib.experiments.cache.provenance import Environment, Provenance
from vlodtta_lib.experiments.cells import Cell, DetectionCell, OpenWorldCell
from vlodtta_lib.experiments.outcome import WHOLE_SPAN, Outcome, Span
from vlodtta_lib.experiments.pooling import (
    find_pairs,
    get_seeds,
    identify_condition,
    pool_draws,
    select_distinct_runs,
)
from vlodtta_lib.experiments.statistics import (
    Interval,
    average_repeats,
    compute_gain_interval,
    compute_metric_interval,
)
from vlodtta_lib.openworld.method import Prediction
from vlodtta_lib.validation import make_unknown_name_error

if TYPE_CHECKING:
    import pandas as pd

_EMPTY_INTERVAL = Interval(np.nan, np.nan, np.nan, 0)


class Results:
    """What `run` returns. A method's `cell` argument may be omitted if there is only one cell."""

    def __init__(self, outcomes: Iterable[Outcome]) -> None:
        self.outcomes = list(outcomes)

    def __len__(self) -> int:
        return len(self.outcomes)

    def __add__(self, other: "Results") -> "Results":
        return Results([*self.outcomes, *other.outcomes])

    @property
    def cells(self) -> list[Cell]:
        return [outcome.cell for outcome in self.outcomes]

    def select(self, cells: Iterable[Cell]) -> "Results":
        """Return the results of `cells`, in their order and with their tags."""
        return Results(self._get_outcome(cell) for cell in cells)

    def where(self, **columns: object) -> "Results":
        """Select cells by column.

        Args:
            **columns: A tag, `data`, `model`, `method`, `seed` or a setting's name, with the required value.
                A list matches any of its values.

        Returns:
            The matching cells' results.

        Example:
            results.where(method="ips", rho=[0.25, 0.5])
        """
        allowed = {name: value if isinstance(value, list) else [value] for name, value in columns.items()}
        return Results(
            outcome
            for outcome, row in zip(self.outcomes, self._get_rows(columns), strict=True)
            if all(name in row and row[name] in values for name, values in allowed.items())
        )

    def group_by(self, *columns: str) -> dict[tuple[Hashable, ...], "Results"]:
        """Group cells by the columns of `where`, in order of appearance. A missing value is None."""
        groups = defaultdict(list)
        for outcome, row in zip(self.outcomes, self._get_rows(columns), strict=True):
            groups[tuple(row.get(name) for name in columns)].append(outcome)
        return {values: Results(outcomes) for values, outcomes in groups.items()}

    def drop_not_run(self) -> "Results":
        return Results(outcome for outcome in self.outcomes if not outcome.not_run)

    def not_run(self) -> list[str]:
        """Return the distinct reasons why cells did not run."""
        return list(dict.fromkeys(outcome.not_run for outcome in self.outcomes if outcome.not_run))

    @overload
    def get_dataset(self, cell: DetectionCell) -> DetectionSet: ...
    @overload
    def get_dataset(self, cell: OpenWorldCell) -> Stream: ...
    @overload
    def get_dataset(self, cell: Cell | None = None) -> Any: ...
    def get_dataset(self, cell: Cell | None = None) -> object:
        """Return the cell's set or stream, without its unreadable images."""
        return self._get_outcome(cell).dataset

    @overload
    def predictions(self, cell: DetectionCell) -> list[Detections]: ...
    @overload
    def predictions(self, cell: OpenWorldCell) -> Prediction: ...
    @overload
    def predictions(self, cell: Cell | None = None) -> Any: ...
    def predictions(self, cell: Cell | None = None) -> object:
        """Read a cell's predictions from the store.

        Args:
            cell: One of the cells that were run.

        Returns:
            A list of `Detections`, or one `Prediction`, aligned with `get_dataset(cell).samples`.

        Example:
            results.predictions(cell)[0].boxes
        """
        return self._get_outcome(cell).read_predictions()

    def skipped(self, cell: Cell | None = None) -> dict[str, str]:
        """List a cell's unreadable images.

        Args:
            cell: One of the cells that were run.

        Returns:
            The error message by image name.

        Example:
            list(results.skipped(cell))
        """
        return self._get_outcome(cell).skipped

    def get_provenance(self, cell: Cell | None = None) -> Provenance:
        """Read what the process that computed a cell stored about itself.

        Args:
            cell: One of the cells that were run.

        Returns:
            A JSON-compatible dictionary: commit, versions, device, precision, settings and weights_sha256,
            and for a detection cell also options and prompts.

        Example:
            results.get_provenance(cell)["versions"]["torch"]
        """
        provenance = self._get_outcome(cell).provenance
        if provenance is None:
            raise UserError("This cell has no provenance, because none of its images could be read.")
        return provenance

    def list_environments(self) -> list[Environment]:
        """Return the distinct commits, devices and precisions that computed these cells, with versions."""
        environments: list[Environment] = []
        for outcome in self.drop_not_run().outcomes:
            if provenance := outcome.provenance:
                _add_environment(environments, provenance)
        return environments

    def frame(self) -> "pd.DataFrame":
        """Tabulate the metrics, in percent and with 95% intervals.

        Returns:
            One row per cell. `n` counts source images.

        Example:
            results.frame()[["method", "mAP", "mAP_low", "mAP_high"]]
        """
        return _create_frame(
            [_describe_cell(outcome) | _measure_runs([outcome]) for outcome in self.outcomes]
        )

    def summary(self) -> "pd.DataFrame":
        """Tabulate the metrics, averaged over seeds and stream orders.

        Returns:
            The columns of `frame`, and `runs`: the number of cells in the row.

        Example:
            results.summary()[["method", "runs", "ACC_H"]]
        """
        groups = defaultdict(list)
        for outcome in self.outcomes:
            fields = {
                name: value for name, value in vars(outcome.cell).items() if name not in ("data", "seed")
            }
            groups[identify_condition(outcome), repr(fields)].append(outcome)
        rows = [
            _describe_cell(runs[0]) | {"runs": len(runs)} | _measure_runs(runs) for runs in groups.values()
        ]
        return _create_frame(rows).drop(columns="order_seed", errors="ignore")

    def get_matches(self, cell: Cell | None = None) -> Matches:
        """Match a detection cell's boxes to the ground truth.

        Args:
            cell: One of the detection cells that were run.

        Returns:
            `Matches`, which gives AP by object size, AR, precision-recall curves and the best F1.

        Example:
            results.get_matches(cell).find_best_threshold().threshold
        """
        outcome = self._get_outcome(cell)
        if not isinstance(outcome.cell, DetectionCell):
            raise UserError("Only a detection cell has boxes to match.")
        dataset = cast(DetectionSet, outcome.dataset)
        return match_detections(dataset.truths, outcome.read_predictions(), len(dataset.classes))

    def by_class(self, cell: Cell | None = None) -> "pd.DataFrame":
        """Tabulate a detection cell's AP per class.

        Args:
            cell: One of the detection cells that were run.

        Returns:
            The columns class, mAP, AP50 and AP75. A class without a true box has NaN.

        Example:
            results.by_class(cell).sort_values("mAP")
        """
        return _create_frame({"class": self.get_dataset(cell).classes} | self.get_matches(cell).by_class())

    def interval(self, metric: str, span: Span = WHOLE_SPAN) -> Interval:
        """Average one method's metric over the sets or streams on which it ran.

        Args:
            metric: A metric's name, such as "mAP" or "ACC_H".
            span: The range of each stream to score, as fractions of its length.

        Returns:
            The mean and its 95% interval.

        Example:
            results.where(method="vlbo").interval("ACC_H", span=(0.5, 1.0))
        """
        runs = select_distinct_runs(self.outcomes)
        if not runs:
            return _EMPTY_INTERVAL
        draws = pool_draws((outcome, outcome.get_draws(metric, span)) for outcome in runs)
        return compute_metric_interval(draws, _count_sources(runs, span))

    def _get_rows(self, required_columns: Iterable[str]) -> list[dict[str, Any]]:
        rows = [_get_settings(outcome) | _describe_cell(outcome) for outcome in self.outcomes]
        known_columns = dict.fromkeys(name for row in rows for name in row)
        for name in required_columns:
            if rows and name not in known_columns:
                raise make_unknown_name_error("column", name, known_columns)
        return rows

    @cached_property
    def _outcomes_by_cell_id(self) -> dict[int, Outcome]:
        return {id(outcome.cell): outcome for outcome in self.outcomes}

    def _get_outcome(self, cell: Cell | None) -> Outcome:
        if id(cell) in self._outcomes_by_cell_id:
            return self._outcomes_by_cell_id[id(cell)]
        matches = [outcome for outcome in self.outcomes if cell is None or outcome.cell == cell]
        if not matches or any(outcome.cell != matches[0].cell for outcome in matches):
            raise UserError(
                f"{len(matches)} of these {len(self)} results match. Pass one `cell` that was run."
            )
        return matches[0] if cell is None else matches[0].with_cell(cell)


def select_pairs(treatment: Results, control: Results) -> tuple[Results, Results]:
    """Return the cells of both sides that `paired_gain` compares. Both are empty if nothing pairs."""
    pairs = find_pairs(treatment.outcomes, control.outcomes) or []
    controls = dict.fromkeys(outcome for _, outcomes in pairs for outcome in outcomes)
    return Results(outcome for outcome, _ in pairs), Results(controls)


def paired_gain(treatment: Results, control: Results, metric: str) -> Interval:
    """Compute treatment minus control on the same images, averaged over the sets where both ran.

    Args:
        treatment: One method's results.
        control: Another method's results on the same data.
        metric: A metric's name, such as "mAP" or "ACC_H".

    Returns:
        The gain and its 95% interval. `n` is 0 if no pair of cells ran.

    Example:
        paired_gain(results.where(method="vlod-tta"), results.where(method="zero-shot"), "mAP")
    """
    draws, source_count = _compute_gain_draws(treatment, control, metric)
    return compute_gain_interval(draws, source_count)


def paired_gain_difference(
    first: tuple[Results, Results], second: tuple[Results, Results], metric: str
) -> Interval:
    """Compute one paired gain minus another. A source image has the same weight in all four results.

    Args:
        first: A (treatment, control) pair, such as two methods on corrupted images.
        second: The pair whose gain is subtracted, such as the same methods on the clean images.
        metric: A metric's name.

    Returns:
        The difference and its 95% interval. `n` is the smaller of the two gains' source image counts.

    Example:
        paired_gain_difference((adapted_snow, zero_shot_snow), (adapted_clean, zero_shot_clean), "mAP")
    """
    first_draws, first_count = _compute_gain_draws(*first, metric)
    second_draws, second_count = _compute_gain_draws(*second, metric)
    return compute_gain_interval(first_draws - second_draws, min(first_count, second_count))


def _compute_gain_draws(treatment: Results, control: Results, metric: str) -> tuple[np.ndarray, int]:
    pairs = find_pairs(treatment.outcomes, control.outcomes)
    if pairs is None:
        raise UserError("These results share no data, so they cannot be paired. Run both on the same images.")
    if not pairs:
        return np.array([np.nan]), 0
    gains = [
        (
            outcome,
            outcome.get_draws(metric) - average_repeats([other.get_draws(metric) for other in controls]),
        )
        for outcome, controls in pairs
    ]
    return pool_draws(gains), _count_sources(outcome for outcome, _ in pairs)


def _count_sources(outcomes: Iterable[Outcome], span: Span = WHOLE_SPAN) -> int:
    return len({source for outcome in outcomes for source in outcome.sources[outcome.get_slice(span)]})


def _add_environment(environments: list[Environment], provenance: Provenance) -> None:
    """Cells use different libraries, so an environment's versions are the union of its cells'."""
    versions = provenance["versions"]
    for environment in environments:
        is_same = all(environment[name] == provenance[name] for name in ("commit", "device", "precision"))  # type: ignore[literal-required]
        if is_same and environment["versions"] | versions == versions | environment["versions"]:
            environment["versions"] |= versions
            return
    environments.append(
        Environment(
            commit=provenance["commit"],
            versions=dict(versions),
            device=provenance["device"],
            precision=provenance["precision"],
        )
    )


def _get_settings(outcome: Outcome) -> dict[str, Any]:
    return {**(vars(outcome.task.method) if outcome.task else {}), **outcome.cell.settings}


def _describe_cell(outcome: Outcome) -> dict[str, Any]:
    cell, data = outcome.cell, outcome.cell.data
    data_names = filter(None, (getattr(data, name, None) for name in ("name", "known", "outliers")))
    corruptions = getattr(data, "corruptions", None) or filter(None, [getattr(data, "corruption", None)])
    columns = {
        "data": " + ".join(map(str, data_names)) or getattr(outcome.full_dataset, "name", ""),
        "corruption": ",".join(corruptions),
        "model": cell.model_label,
        "method": cell.method,
        "settings": " ".join(f"{name}={value}" for name, value in cell.settings.items()),
        "seed": cell.seed,
        "order_seed": get_seeds(outcome)[0],
    }
    return {**cell.tags, **columns} | dict(cell.tags)  # tags come first, and override a column


def _measure_runs(outcomes: Sequence[Outcome]) -> dict[str, Any]:
    runs = select_distinct_runs(outcomes)
    row: dict[str, Any] = {"n": 0, "images": len(runs[0].sources) if runs else 0}
    for metric in outcomes[0].metric_names:
        value, low, high, row["n"] = Results(runs).interval(metric)
        row |= {metric: value, f"{metric}_low": low, f"{metric}_high": high}
    return row | {"note": runs[0].note if runs else "", "not_run": "" if runs else outcomes[0].not_run}


def _create_frame(content: Sequence[Mapping[str, object]] | Mapping[str, object]) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame(content)
