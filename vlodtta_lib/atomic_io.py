"""Atomic file writes: a reader sees the previous file or the complete new one, never a partial file."""

import contextlib
import os
import uuid
from collections.abc import Iterator
from pathlib import Path

from vlodtta_lib.errors import UserError


@contextlib.contextmanager
def replace_atomically(path: Path, temporary_directory: Path | None = None) -> Iterator[Path]:
    """Yield a temporary path to write to, which replaces `path` if the block succeeds.

    Args:
        path: The destination. Missing parent directories are created.
        temporary_directory: Where the temporary file is written, on the destination's file system.
            By default it is a hidden file beside `path`, with the same suffix.

    Raises:
        UserError: The operating system refused a write. `path` is unchanged.
    """
    temporary_path = (temporary_directory or path.parent) / f".{uuid.uuid4().hex}{path.suffix}"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary_path.parent.mkdir(parents=True, exist_ok=True)
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        temporary_path.replace(path)
    except OSError as error:
        raise UserError(
            f"{path} cannot be written ({error.strerror or error}). Free some space or choose another "
            "directory, and run again: stored results are kept."
        ) from error
    finally:
        with contextlib.suppress(OSError):
            temporary_path.unlink()


def write_atomically(path: Path, content: str | bytes) -> None:
    """Write `content` to `path`. Text is encoded as UTF-8, with lone surrogates as backslash escapes."""
    data = content.encode("utf-8", "backslashreplace") if isinstance(content, str) else content
    with replace_atomically(path) as temporary_path:
        temporary_path.write_bytes(data)
