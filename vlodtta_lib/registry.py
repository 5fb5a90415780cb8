"""Registries of methods and detectors, and the construction of a method from its settings."""

import importlib
from collections.abc import Mapping

from vlodtta_lib.validation import configure_dataclass, make_unknown_name_error

DEFAULT_PRESET = "tuned"


class Registry[T]:
    """A mapping from public names to classes. A built-in entry is "module:attribute", imported on use."""

    def __init__(self, kind: str, entries: Mapping[str, T | str]) -> None:
        self.kind = kind
        self._entries = dict(entries)

    def register(self, name: str, entry: T) -> None:
        """Add a class under `name`, replacing any earlier entry of that name.

        Args:
            name: The name that `method=` or `detector=` will accept.
            entry: The class.

        Returns:
            None.

        Example:
            METHODS.register("margin", Margin)
        """
        self._entries[name] = entry

    def names(self) -> list[str]:
        return list(self._entries)

    def __contains__(self, name: str) -> bool:
        return name in self._entries

    def __getitem__(self, name: str) -> T:
        if name not in self._entries:
            raise make_unknown_name_error(self.kind, name, self._entries)
        entry = self._entries[name]
        if isinstance(entry, str):
            module_name, attribute = entry.split(":")
            return getattr(importlib.import_module(module_name), attribute)
        return entry


def configure_method[T](
    method_class: type[T],
    presets: Mapping[str, Mapping[str, object]],
    settings: Mapping[str, object] | None = None,
) -> T:
    """Build a method. `settings` override the preset's values, which override the class's field defaults.

    Args:
        method_class: A dataclass whose fields are the method's settings.
        presets: Default values by preset name; it includes `DEFAULT_PRESET`.
        settings: The user's values, which may be text. The key `preset` selects the preset.
    """
    overrides = dict(settings or {})
    preset = str(overrides.pop("preset", DEFAULT_PRESET))
    if preset not in presets:
        raise make_unknown_name_error("preset", preset, presets)
    return configure_dataclass(method_class, {**presets[preset], **overrides})
