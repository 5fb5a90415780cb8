"""Expand a profile's rows and a notebook's variants into a validated grid of cells."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from vlodtta_lib.data import ClassificationData, DetectionData, StreamData
from vlodtta_lib.detection import registry as detection
from vlodtta_lib.errors import MissingError, UserError
from vlodtta_lib.experiments.cells import Cell, DetectionCell, OpenWorldCell
from vlodtta_lib.notebook.grid import KEYS, GridEntry
from vlodtta_lib.notebook.profiles import DetectionRow, DetectorEntry, Row, StreamRow
from vlodtta_lib.notebook.source_models import get_trained_model_path
from vlodtta_lib.notebook.variants import (
    CELL_FIELDS,
    CONDITIONS,
    DATA_FIELDS,
    DETECTOR_OPTIONS,
    Variant,
    check_setting_name,
    is_detection_method,
    list_setting_names,
)
from vlodtta_lib.openworld import registry as openworld
from vlodtta_lib.paths import get_data_root
from vlodtta_lib.report.style import get_method_label
from vlodtta_lib.validation import make_unknown_name_error

# A baseline with one of these below its default does less work than its authors gave it.
BUDGET_SETTINGS = ("rounds", "templates", "steps", "views", "source_limit")
LEFT_OUT = "The profile leaves the method out on that set."


def validate_row(row: Row) -> None:
    """Check the names in a row. Methods may be registered after the profile is loaded, so this runs later."""
    for method in row.methods or ():
        is_detection_method(method)
    for selector, settings in row.settings.items():
        if "=" in selector:
            check_setting_name(selector.partition("=")[0], "`settings`")
        for name in settings:
            if selector == "*" or "=" in selector:
                check_setting_name(name, "`settings`")
            elif name not in (known_names := [*list_setting_names(selector), "preset"]):
                raise make_unknown_name_error(f"setting of {selector}:", name, known_names)


def expand_detection_row(
    row: DetectionRow, detector: DetectorEntry, seed: int = 0, limit: int | None = None
) -> Iterator[GridEntry]:
    """Yield one entry per set of the row, without a method."""
    weights = _locate_checkpoint(detector.weights)
    limit = min(filter(None, [row.limit, detector.limit, limit]), default=None)
    for severity in row.severities or [0]:
        corruptions = tuple(f"{name}:{severity}" for name in row.corruptions)
        data = DetectionData(row.name, row.split, corruptions, row.per_image, limit, tuple(row.merge))
        sets = {name: replace(data, only=(name,)) for name in data.corruptions} if row.apart else {"": data}
        for corruption, subset in sets.items():
            yield GridEntry(
                DetectionCell(subset, "", detector.name, {}, weights, detector.options, seed=seed),
                model=detector.label or detector.name,
                data=row.label or Path(row.name).name,
                kind=row.kind,
                severity=str(severity) if len(row.severities) > 1 else "",
                corruption=corruption.partition(":")[0].replace("_", " "),
                note=row.note,
                hint=detector.hint,
                is_fine_tuned=detector.fixed and bool(detector.weights),
            )


def expand_stream_row(row: StreamRow, seed: int = 0, limit: int | None = None) -> Iterator[GridEntry]:
    """Yield one entry per stream and order of the row, without a method."""
    source = ClassificationData(row.known, "source", limit=row.source_images)
    weights = _locate_checkpoint(row.weights)
    if row.trained_on:
        weights = get_trained_model_path(row.trained_on, row.model)
    limit = min(filter(None, [row.limit, limit]), default=None)
    for outliers in row.outliers:
        for order_seed in range(seed, seed + row.orders):
            data = StreamData(
                row.known, outliers, row.split, row.corruption, row.ratio, limit=limit, seed=order_seed
            )
            yield GridEntry(
                OpenWorldCell(data, "", row.model, {}, weights, row.clip, source, seed),
                model=f"{row.model} trained on {row.trained_on}" if row.trained_on else row.model,
                data=row.label or Path(row.known).name,
                kind=row.kind,
                outliers=Path(outliers).name if outliers else "none",
                note=row.note,
                hint=row.hint,
                trained_on=row.trained_on or "",
            )


def apply_variants(
    bases: Sequence[tuple[Row, GridEntry]],
    variants: Sequence[Variant],
    unrestricted_methods: Sequence[str],
    sweep: str,
    values: Sequence[Any],
) -> list[GridEntry]:
    """Return each variant on each base, in table order.

    Args:
        bases: Entries without a method, each with its row.
        variants: The control first.
        unrestricted_methods: The methods that run whatever a row's `methods` says.
        sweep: A setting that takes each of `values`, or "".
        values: The sweep's points. A method's own default is always one more.
    """
    entries = []
    for row, base in bases:
        for variant in variants:
            if variant.changes_by_detector:
                if base.cell.model not in variant.changes_by_detector:
                    continue
                variant = replace(variant, changes=variant.changes_by_detector[str(base.cell.model)])
            is_left_out = row.methods is not None and variant.method not in [
                *row.methods,
                *unrestricted_methods,
            ]
            for entry in _sweep_variant(variant, row, base, sweep, values):
                if is_left_out:
                    entry = replace(entry, not_run=LEFT_OUT)
                elif variant.not_on == base.cell.model:
                    entry = replace(entry, not_run=f"{base.cell.model} has no {variant.label}.")
                entries.append(entry)

    # Two rows may divide the methods of one set between them.
    declared = {_get_coordinates(entry) for entry in entries if not entry.not_run}
    entries = [entry for entry in entries if not (entry.not_run and _get_coordinates(entry) in declared)]
    set_ranks: dict[tuple[Any, ...], int] = {}
    for entry in entries:
        set_ranks.setdefault(_get_coordinates(entry)[:5], len(set_ranks))
    labels = [variant.label for variant in variants]
    return sorted(entries, key=lambda e: (set_ranks[_get_coordinates(e)[:5]], labels.index(e.variant)))


def resolve_settings(cell: Cell) -> dict[str, Any]:
    """Return every setting of the cell's method. Raises MissingError if its model cannot run the method."""
    if isinstance(cell, DetectionCell):
        return dict(vars(detection.make_method(cell.method, cell.detector, cell.settings)))
    return dict(vars(openworld.make_method(cell.method, cell.model, cell.settings)))


def _sweep_variant(
    variant: Variant, row: Row, base: GridEntry, sweep: str, values: Sequence[Any]
) -> Iterator[GridEntry]:
    unswept = _apply_variant(variant, row, base)
    if sweep not in CONDITIONS and sweep not in unswept.settings:  # the control, as a rule
        yield unswept
        return
    if (default := unswept.settings.get(sweep)) is not None:
        values = [*values, default]
    entries = {}
    for value in values:
        entry = _apply_variant(replace(variant, changes={**variant.changes, sweep: value}), row, base)
        parsed_value = entry.settings.get(sweep, value)
        entries[parsed_value] = replace(entry, setting=sweep, value=parsed_value)
    is_numeric = all(isinstance(value, int | float) for value in entries)
    yield from (entries[value] for value in (sorted(entries) if is_numeric else entries))


def _apply_variant(variant: Variant, row: Row, base: GridEntry) -> GridEntry:
    def select_changes(names: Sequence[str]) -> dict[str, Any]:
        return {name: value for name, value in variant.changes.items() if name in names}

    is_detection = isinstance(base.cell, DetectionCell)
    other_names = ("prompts", *DETECTOR_OPTIONS) if is_detection else ("extras", "model", *DATA_FIELDS)
    settings = _select_row_settings(variant, row)
    settings |= {name: value for name, value in variant.changes.items() if name not in other_names}
    cell_changes = select_changes([name for name in CELL_FIELDS if name in other_names])
    if isinstance(base.cell, DetectionCell):
        cell_changes["options"] = {**base.cell.options, **select_changes(DETECTOR_OPTIONS)}
    elif isinstance(base.cell.data, StreamData):
        cell_changes["data"] = replace(base.cell.data, **select_changes(DATA_FIELDS))
    cell = replace(base.cell, method=variant.method, settings=settings, **cell_changes)

    label = get_method_label(variant.method) if variant.label == variant.method else variant.label
    entry = replace(base, cell=cell, variant=variant.label, method=label, changes=variant.changes)
    try:
        resolved = resolve_settings(cell)
    except MissingError as error:
        return replace(entry, not_run=str(error))
    except UserError as error:
        raise UserError(f"{variant.label}: {error}") from None
    return replace(entry, settings=resolved, has_reduced_budget=_has_reduced_budget(cell, resolved))


def _select_row_settings(variant: Variant, row: Row) -> dict[str, Any]:
    known_names = [*list_setting_names(variant.method), "preset"]
    selectors = ["*", variant.method, *(f"{name}={value}" for name, value in variant.changes.items())]
    settings = (row.settings.get(selector, {}) for selector in selectors)
    return {name: value for mapping in settings for name, value in mapping.items() if name in known_names}


def _has_reduced_budget(cell: Cell, resolved: Mapping[str, Any]) -> bool:
    names = [name for name in BUDGET_SETTINGS if name in cell.settings]
    defaults = resolve_settings(replace(cell, settings={})) if names else {}
    return any(defaults[name] is None or resolved[name] < defaults[name] for name in names if resolved[name])


def _get_coordinates(entry: GridEntry) -> tuple[Any, ...]:
    return tuple(getattr(entry, key) for key in KEYS)


def _locate_checkpoint(weights: str | None) -> Path | None:
    return get_data_root() / "checkpoints" / Path(weights).expanduser() if weights else None
