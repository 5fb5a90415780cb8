"""Combine a cell's declaration, the profile and the notebook's parameters into one grid."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from vlodtta_lib.detection.registry import DETECTORS
from vlodtta_lib.errors import UserError
from vlodtta_lib.notebook import declare
from vlodtta_lib.notebook.grid import Grid, GridEntry
from vlodtta_lib.notebook.profiles import (
    DetectionExperiment,
    Profile,
    Row,
    StreamExperiment,
    validate_model,
)
from vlodtta_lib.notebook.selection import Selection
from vlodtta_lib.notebook.variants import (
    CONDITIONS,
    Variant,
    check_setting_name,
    is_detection_method,
    list_setting_names,
    make_variant,
)
from vlodtta_lib.validation import PositiveInt, make_unknown_name_error, validate_value

type Entries = str | Mapping[str, Any] | Sequence[str | Mapping[str, Any]] | None


@dataclass(frozen=True)
class Declaration:
    """The arguments of `Workbook.declare_experiment`."""

    name: str
    methods: Sequence[str | Variant]
    data: Entries = None
    detectors: Entries = None
    limit: int | None = None
    sweep: str = ""
    values: Sequence[Any] | None = None
    accepts_extra_methods: bool = False


def build_grid(declaration: Declaration, profile: Profile, selection: Selection, seed: int) -> Grid:
    """Validate every name and setting, and return the cells. Nothing is computed or downloaded."""
    variants, is_detection = _collect_variants(declaration)
    extra_names = [name for name in selection.methods if is_detection_method(name) == is_detection]
    if declaration.accepts_extra_methods:
        declared = {variant.label for variant in variants}
        variants += [make_variant(name) for name in extra_names if name not in declared]
    experiment = _resolve_experiment(declaration, profile, is_detection)
    values = _resolve_sweep_values(declaration, profile, experiment, variants)

    selected = (
        selection.select_variants(variants, is_detection) if selection.includes_task(is_detection) else []
    )
    limit = validate_value("limit", declaration.limit, PositiveInt | None)
    limit = min(filter(None, [limit, profile.limit, selection.limit]), default=None)
    bases = _expand_rows(experiment, profile, selection, seed, limit) if selected else []
    for data in {base.cell.data for _, base in bases}:
        data.missing()  # raises for an unknown name or split
    entries = declare.apply_variants(
        bases, selected, [*extra_names, *selection.method], declaration.sweep, values
    )

    is_enabled = bool(selected) and bool(entries or not experiment.data)
    labels = list(dict.fromkeys(variant.label for variant in [*variants, *selected]))
    return Grid(entries, labels, experiment.absent, is_enabled, selection.describe_scope(is_detection))


def _collect_variants(declaration: Declaration) -> tuple[list[Variant], bool]:
    methods = [declaration.methods] if isinstance(declaration.methods, str | Variant) else declaration.methods
    variants = [make_variant(method) if isinstance(method, str) else method for method in methods]
    tasks = {is_detection_method(variant.method) for variant in variants}
    if len(tasks) != 1:
        raise UserError("`methods` must list detection methods or open-world methods, the control first.")
    for label, count in Counter(variant.label for variant in variants).items():
        if count > 1:
            raise UserError(f"`methods` has the label {label!r} {count} times. Give each variant its own.")
    return variants, tasks.pop()


def _resolve_experiment(
    declaration: Declaration, profile: Profile, is_detection: bool
) -> DetectionExperiment | StreamExperiment:
    """Return the profile's experiment, with the data and detectors that the cell gives in their place."""
    experiment_class: type[DetectionExperiment | StreamExperiment]
    experiment_class = DetectionExperiment if is_detection else StreamExperiment
    experiment = profile.find_experiment(declaration.name)
    if experiment is None and declaration.data is None:
        error = make_unknown_name_error("experiment", declaration.name, profile.list_experiment_names())
        raise UserError(f"{error} Or pass `data`.")
    if experiment is not None and not isinstance(experiment, experiment_class):
        raise UserError(f"The experiment {declaration.name!r} is for the other task's methods.")

    content = experiment.model_dump() if experiment else {}
    if declaration.limit:  # it replaces the profile's sizes, and may exceed them
        for entry in [*content.get("data", []), *content.get("detectors", [])]:
            entry["limit"] = None
    for field, entries in (("data", declaration.data), ("detectors", declaration.detectors)):
        if entries is not None:
            listed = [entries] if isinstance(entries, str | Mapping) else entries
            name_field = "name" if is_detection else "known"
            content[field] = [{name_field: entry} if isinstance(entry, str) else entry for entry in listed]
    resolved = validate_model(experiment_class, content, f"The experiment {declaration.name!r}")
    for row in resolved.data:
        declare.validate_row(row)
    return resolved


def _resolve_sweep_values(
    declaration: Declaration,
    profile: Profile,
    experiment: DetectionExperiment | StreamExperiment,
    variants: Sequence[Variant],
) -> Sequence[Any]:
    points = profile.points | experiment.points
    for name in points:
        check_setting_name(name, "the profile's `points`")
    if not declaration.sweep:
        if declaration.values is not None:
            raise UserError("`values` needs `sweep`, the name of the setting that takes them.")
        return []
    names = [name for variant in variants for name in list_setting_names(variant.method)]
    if declaration.sweep not in (*names, *CONDITIONS):
        raise make_unknown_name_error("setting", declaration.sweep, dict.fromkeys([*names, *CONDITIONS]))
    values = points.get(declaration.sweep, []) if declaration.values is None else declaration.values
    values = validate_value("values", values, list[Any])
    if not values and experiment.data:
        raise UserError(f"The sweep of {declaration.sweep} needs `values`, or `points` in the profile.")
    return values


def _expand_rows(
    experiment: DetectionExperiment | StreamExperiment,
    profile: Profile,
    selection: Selection,
    seed: int,
    limit: int | None,
) -> list[tuple[Row, GridEntry]]:
    if isinstance(experiment, StreamExperiment):
        stream_rows = selection.select_stream_rows(experiment.data)
        return [(row, base) for row in stream_rows for base in declare.expand_stream_row(row, seed, limit)]

    detectors = experiment.detectors or [profile.detector]
    names = [detector.name for detector in detectors]
    for name in [*names, *(name for row in experiment.data for name in row.detectors or ())]:
        if name not in DETECTORS:
            raise make_unknown_name_error("detector", name, DETECTORS.names())
    rows = selection.select_detection_rows(experiment.data)
    restricted_names = [name for row in rows for name in row.detectors or ()]
    bases: list[tuple[Row, GridEntry]] = []
    for detector in selection.select_detectors(detectors, profile.detector.name):
        # A detector that no row names takes the rows of the first one that is named.
        name = (
            detector.name if detector.name in [*restricted_names, *names] else (restricted_names or names)[0]
        )
        for row in rows:
            if row.detectors is None or name in row.detectors:
                bases += [(row, base) for base in declare.expand_detection_row(row, detector, seed, limit)]
    return bases
