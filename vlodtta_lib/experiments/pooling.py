"""Which cells are paired with which, and how their bootstrap draws are averaged."""

import dataclasses
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from vlodtta_lib.errors import UserError
from vlodtta_lib.experiments.cells import Data, get_data_key
from vlodtta_lib.experiments.outcome import Outcome
from vlodtta_lib.experiments.statistics import average_repeats

_SAME_IMAGE_FIELDS = ("ratio", "order", "merge")  # data that differ only in these can still be paired
_CORRUPTION_FIELDS = ("corruptions", "per_image", "only")  # of a detection set


def find_pairs(
    treatment: Sequence[Outcome], control: Sequence[Outcome]
) -> list[tuple[Outcome, list[Outcome]]] | None:
    """Return each treatment cell that ran with its controls; None if the two sides share no data.

    A control has equal data, or if no data is equal, data that differs only in `_SAME_IMAGE_FIELDS`.
    Where several models are compared, it has the same model. It has the same seed if one does.
    """
    for ignored_fields in ((), _SAME_IMAGE_FIELDS):
        sides = [
            {_identify_data(outcome.cell.data, ignored_fields) for outcome in side}
            for side in (treatment, control)
        ]
        if not all(sides) or sides[0] & sides[1]:
            break
    else:
        return None
    controls_by_data = defaultdict(list)
    for outcome in select_distinct_runs(control):
        controls_by_data[_identify_data(outcome.cell.data, ignored_fields)].append(outcome)
    shares_model = not set(map(_identify_model, treatment)).isdisjoint(map(_identify_model, control))
    requires_same_model = _has_several_models(control) or (shares_model and _has_several_models(treatment))
    pairs = []
    for outcome in select_distinct_runs(treatment):
        controls = controls_by_data[_identify_data(outcome.cell.data, ignored_fields)]
        if requires_same_model:
            controls = [other for other in controls if _identify_model(other) == _identify_model(outcome)]
        controls = [other for other in controls if other.cell.seed == outcome.cell.seed] or controls
        if controls:
            pairs.append((outcome, controls))
    return pairs


def pool_draws(draws: Iterable[tuple[Outcome, np.ndarray]]) -> np.ndarray:
    """Average over repeated runs, then over a detection set's corruptions, then over sets and models."""
    groups: dict[Hashable, dict[Hashable, list[np.ndarray]]] = defaultdict(lambda: defaultdict(list))
    for outcome, values in sorted(draws, key=lambda pair: get_seeds(pair[0])):
        data = outcome.cell.data
        is_corrupted = bool(getattr(data, "corruptions", ()))
        set_key = _identify_data(data, ("seed", *_CORRUPTION_FIELDS)), is_corrupted, _identify_model(outcome)
        groups[set_key][identify_condition(outcome)].append(values)
    set_means = [
        np.mean([average_repeats(runs) for runs in group.values()], axis=0) for group in groups.values()
    ]
    return np.mean(set_means, axis=0)


def select_distinct_runs(outcomes: Iterable[Outcome]) -> list[Outcome]:
    """Return the cells that ran, each once. A mean over two methods or settings raises UserError."""
    runs: dict[Hashable, Outcome] = {}
    for outcome in outcomes:
        if not outcome.not_run:
            other = runs.setdefault((identify_condition(outcome), get_seeds(outcome)), outcome)
            if other.get_task().base_key != outcome.get_task().base_key:
                raise UserError(
                    f"These results hold more than one method or setting for {outcome.dataset.name} "
                    f"({other.cell.method} and {outcome.cell.method}). Choose one with Results.where."
                )
    return list(runs.values())


def identify_condition(outcome: Outcome) -> Hashable:
    """Return what repeated runs have in common: the data without its seed, and the model."""
    return _identify_data(outcome.cell.data, ["seed"]), _identify_model(outcome)


def get_seeds(outcome: Outcome) -> tuple[int, int]:
    """Return the data's seed and the method's."""
    return getattr(outcome.cell.data, "seed", 0), outcome.cell.seed


def _identify_data(data: Data, ignored_fields: Sequence[str]) -> Hashable:
    if not dataclasses.is_dataclass(data) or get_data_key(data) is not data:
        return get_data_key(data)
    names = [field.name for field in dataclasses.fields(data) if field.name not in ignored_fields]
    return type(data), *(getattr(data, name) for name in names)


def _identify_model(outcome: Outcome) -> Hashable:
    cell = outcome.cell
    return cell.model, str(cell.weights), repr(getattr(cell, "options", None))


def _has_several_models(outcomes: Sequence[Outcome]) -> bool:
    """Whether any data appears with more than one model."""
    models_by_data = defaultdict(set)
    for outcome in outcomes:
        models_by_data[get_data_key(outcome.cell.data)].add(_identify_model(outcome))
    return any(len(models) > 1 for models in models_by_data.values())
