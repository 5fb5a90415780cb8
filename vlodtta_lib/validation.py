"""Validation of names and values as users type them."""

import dataclasses
import difflib
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, get_type_hints

from pydantic import Field, NonNegativeInt, PositiveInt, TypeAdapter, ValidationError

from vlodtta_lib.errors import UserError

__all__ = [
    "NonNegativeFloat",
    "NonNegativeInt",
    "PositiveInt",
    "UnitFloat",
    "configure_dataclass",
    "make_unknown_name_error",
    "validate_value",
]

UnitFloat = Annotated[float, Field(ge=0, le=1)]
NonNegativeFloat = Annotated[float, Field(ge=0, allow_inf_nan=False)]  # pydantic's own accepts infinity


def make_unknown_name_error(kind: str, name: str, known_names: Iterable[str]) -> UserError:
    """Return an error that lists `known_names` and suggests the one closest to `name`."""
    choices = list(known_names)
    closest = difflib.get_close_matches(name, choices, n=1)
    hint = f" Did you mean {closest[0]!r}?" if closest else ""
    return UserError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(choices) or 'none'}.")


def validate_value(name: str, value: object, annotation: Any) -> Any:
    """Convert `value`, which may be text from a command line or papermill, to the type `annotation`."""
    try:
        return TypeAdapter(annotation).validate_python(value)
    except ValidationError as error:
        raise UserError(f"{name}={value!r} is not valid: {error.errors()[0]['msg']}.") from None


def configure_dataclass[T](cls: type[T], settings: Mapping[str, object]) -> T:
    """Build the dataclass `cls` from `settings`. An unknown name or an invalid value raises UserError."""
    annotations = get_type_hints(cls, include_extras=True)
    field_names = [field.name for field in dataclasses.fields(cls)]  # type: ignore[arg-type]
    for name in settings:
        if name not in field_names:
            raise make_unknown_name_error("setting", name, field_names)
    return cls(**{name: validate_value(name, value, annotations[name]) for name, value in settings.items()})
