"""Python files that register a user's methods and detectors."""

import hashlib
import os
import sys
import traceback
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType

from vlodtta_lib.errors import UserError


def load_plugins(paths: str | Path | Iterable[str | Path] | None) -> list[Path]:
    """Execute each file as a module, so that its `register` calls take effect, and return the absolute paths.

    Raises:
        UserError: A file cannot be read, or raises an exception. The message names the line.
    """
    names = [paths] if isinstance(paths, str | Path) else paths or []
    absolute_paths = list(dict.fromkeys(Path(name).expanduser().absolute() for name in names))
    for path in absolute_paths:
        _execute_file(path)
    return absolute_paths


def _execute_file(path: Path) -> None:
    try:
        source = path.read_bytes()
    except OSError as error:
        raise UserError(f"The plugin {path} cannot be read: {error.strerror}.") from None
    # The name depends on the file name alone, so that store keys survive a move to another directory.
    module = ModuleType(f"vlodtta_plugin_{hashlib.sha256(os.fsencode(path.name)).hexdigest()[:8]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # dataclasses and cloudpickle look the module up
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # a plugin may import the files beside it
    try:
        exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    except Exception as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        location = f" at line {frames[-1].lineno}" if frames else ""  # a SyntaxError names its own line
        raise UserError(f"The plugin {path} failed{location}: {type(error).__name__}: {error}") from error
