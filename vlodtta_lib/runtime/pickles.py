"""Checkpoints that pickle objects as well as tensors, read without running anything that they name."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch


class StandIn:
    """Replaces each class or function that is not allowed, such as a Namespace, a loss or a NumPy scalar.

    `state` is the pickled object's `__dict__`, if it had one.
    """

    state: Any = None

    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        self.state = state


def load_restricted(path: Path, classes: Iterable[type] = ()) -> Any:
    """Read `path` with torch's `weights_only` unpickler, which builds tensors, builtins and `classes`."""
    allowed: dict[str, Callable[..., Any]] = {f"{cls.__module__}.{cls.__name__}": cls for cls in classes}
    allowed["dill._dill._load_type"] = _load_dill_type
    names = torch.serialization.get_unsafe_globals_in_checkpoint(path)
    replacements = [(allowed.get(name, StandIn), name) for name in names]
    with torch.serialization.safe_globals([StandIn, *replacements]):
        return torch.load(path, map_location="cpu", weights_only=True)


def _load_dill_type(name: str) -> type:
    """dill pickles a module's `_non_persistent_buffers_set` as `_load_type("set")([])`."""
    return set if name == "set" else StandIn
