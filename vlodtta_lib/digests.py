"""SHA-256 digests of files, cached while a file is unchanged."""

import contextlib
import functools
import hashlib
import re
import time
from pathlib import Path

from vlodtta_lib.atomic_io import write_atomically
from vlodtta_lib.errors import UserError
from vlodtta_lib.paths import get_cache_root

# File timestamps are coarse: a file modified this recently could change again and keep its timestamps.
TIMESTAMP_RESOLUTION_SECONDS = 3
# The digest of a file of at least this size is also cached on disk, for later processes.
DISK_CACHE_MIN_BYTES = 1 << 24


def get_digest_cache_directory() -> Path:
    return get_cache_root() / "file-digests"


def compute_file_digest(path: Path) -> str:
    """Return the hexadecimal SHA-256 of the file's bytes."""
    status = path.stat()
    if time.time() - status.st_ctime < TIMESTAMP_RESOLUTION_SECONDS:
        return _hash_file(path)
    # No program can set st_ctime, so a file that is rewritten with its old st_mtime is still detected.
    version = status.st_dev, status.st_ino, status.st_mtime_ns, status.st_ctime_ns
    return _get_cached_digest(path, status.st_size, version)


@functools.lru_cache(maxsize=200_000)
def _get_cached_digest(path: Path, size: int, version: tuple[int, ...]) -> str:
    if size < DISK_CACHE_MIN_BYTES:
        return _hash_file(path)
    entry_name = hashlib.sha256(ascii((path.resolve(), size, version)).encode()).hexdigest()
    entry_path = get_digest_cache_directory() / entry_name
    with contextlib.suppress(OSError, UnicodeError):
        if re.fullmatch("[0-9a-f]{64}", cached_digest := entry_path.read_text()):
            return cached_digest
    digest = _hash_file(path)
    with contextlib.suppress(UserError):  # a read-only cache costs only time
        write_atomically(entry_path, digest)
    return digest


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
