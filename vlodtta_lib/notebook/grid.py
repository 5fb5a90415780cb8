"""A declared experiment: its cells, each with its coordinates in a table, and selections from them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, NamedTuple, Self

from vlodtta_lib.experiments.cells import Cell
from vlodtta_lib.validation import make_unknown_name_error

KEYS = ("model", "data", "outliers", "severity", "corruption", "setting", "value", "method")


@dataclass(frozen=True, eq=False)
class GridEntry:
    """A cell and its coordinates. Entries with equal KEYS differ only in the order of their stream."""

    cell: Cell
    model: str
    data: str
    kind: str = ""
    outliers: str = ""
    severity: str = ""
    corruption: str = ""
    setting: str = ""  # the swept setting
    value: Any = ""
    variant: str = ""  # the label that selects it
    method: str = ""  # the label that a reader sees
    changes: Mapping[str, Any] = field(default_factory=dict)  # what the variant and the sweep set
    settings: Mapping[str, Any] = field(default_factory=dict)  # all of the method's, resolved
    note: str = ""
    hint: str = ""  # how to obtain the model
    trained_on: str = ""
    is_fine_tuned: bool = False
    has_reduced_budget: bool = False
    not_run: str = ""  # a reason known at declaration, such as a method that the profile leaves out


@dataclass(frozen=True)
class Grid:
    """Entries in table order. `absent` says why there may be none.

    A grid is disabled if the notebook's parameters exclude it: its tables are then skipped, not "not run".
    """

    entries: Sequence[GridEntry]
    variants: Sequence[
        str
    ]  # every declared label, also of variants without an entry; the first is the control
    absent: str = ""
    is_enabled: bool = True
    scope: str = ""  # the parameters that narrowed it

    def select(self, **coordinates: Any) -> Self:
        """Return the entries with these coordinates.

        Args:
            **coordinates: `kind`, `data`, `model`, `value` and so on. A list means any of its values.

        Returns:
            A grid with the same control.

        Example:
            headline.select(model="yolov5n", kind=["style", "dark"])
        """
        known_names = [entry_field.name for entry_field in fields(GridEntry)]
        for name in coordinates:
            if name not in known_names:
                raise make_unknown_name_error("coordinate", name, known_names)
        allowed = {name: value if isinstance(value, list) else [value] for name, value in coordinates.items()}
        entries = [e for e in self.entries if all(getattr(e, name) in allowed[name] for name in allowed)]
        return replace(self, entries=entries)

    def exclude(self, **coordinates: Any) -> Self:
        """Return the entries that `select` would not."""
        excluded = set(self.select(**coordinates).entries)
        return replace(self, entries=[entry for entry in self.entries if entry not in excluded])

    def __getitem__(self, variants: str | Sequence[str]) -> Self:
        """Return the variants with these labels. The first becomes the control."""
        labels = [variants] if isinstance(variants, str) else list(variants)
        for label in labels:
            if label not in self.variants:
                raise make_unknown_name_error("variant", label, self.variants)
        return replace(self.select(variant=labels), variants=labels)

    def __add__(self, other: Self) -> Self:
        variants = list(dict.fromkeys([*self.variants, *other.variants]))
        is_enabled = self.is_enabled or other.is_enabled
        return replace(
            self, entries=[*self.entries, *other.entries], variants=variants, is_enabled=is_enabled
        )

    def __sub__(self, control: Self) -> "Comparison":
        return Comparison(self, control)

    def group_by(self, *keys: str) -> dict[tuple[Any, ...], Self]:
        groups: dict[tuple[Any, ...], list[GridEntry]] = {}
        for entry in self.entries:
            groups.setdefault(tuple(getattr(entry, key) for key in keys), []).append(entry)
        return {coordinates: replace(self, entries=entries) for coordinates, entries in groups.items()}

    def split_by(self, *keys: str) -> dict[str, Self]:
        """Return the groups by label. An empty grid is its own group, so that it can say why it is empty."""
        return {", ".join(map(str, values)): group for values, group in self.group_by(*keys).items()} or {
            "": self
        }

    def list_values(self, key: str) -> list[Any]:
        return [value for (value,) in self.group_by(key) if value != ""]

    @property
    def cells(self) -> list[Cell]:
        """The cells to run."""
        return [entry.cell for entry in self.entries if not entry.not_run]


class Comparison(NamedTuple):
    """`treatment - control`, on the sets or streams on which both ran."""

    treatment: Grid
    control: Grid
