"""The size of each cache, and its removal. Only files with the names that this package gives are touched."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from vlodtta_lib.digests import get_digest_cache_directory
from vlodtta_lib.errors import UserError
from vlodtta_lib.experiments.cache.store import Store
from vlodtta_lib.paths import get_cache_root

_KEY = "[0-9a-f]{32,64}"
_RESULT_FILES = (
    rf"images/{_KEY}/((shards/)?{_KEY}\.npz|index/[^/]+)",
    rf"(runs|snapshots|metrics|derived|costs|speeds|weights)/{_KEY}\.npz",
    rf"unfinished/\.?{_KEY}(\.npz)?",
    r"slurm/\d{8}-\d{6}-\w+/[^/]+\.(out|err|sh|pkl)",
)


class CacheUsage(NamedTuple):
    name: str
    path: Path
    file_count: int
    byte_count: int


class _Cache(NamedTuple):
    name: str
    directory: Path
    file_pattern: str  # matches paths relative to `directory`
    is_recursive: bool = False


def get_cache_usage() -> list[CacheUsage]:
    """Return the size of the result store, the first passes, the embeddings and the file digests."""
    return [_measure_usage(cache, list(_find_files(cache))) for cache in _list_caches()]


def clear_cache() -> list[CacheUsage]:
    """Delete what `get_cache_usage` counts, and return it. Data, weights and trained models stay."""
    usages = []
    for cache in _list_caches():
        paths = list(_find_files(cache))
        usages.append(_measure_usage(cache, paths))
        try:
            for path in paths:
                path.unlink(missing_ok=True)
        except OSError as error:
            raise UserError(f"{error.filename} cannot be deleted ({error.strerror}).") from error
        directories = {
            parent
            for path in paths
            for parent in path.parents
            if get_cache_root().absolute() in parent.parents
        }
        for directory in sorted(directories, reverse=True):
            with contextlib.suppress(OSError):  # it holds other files
                directory.rmdir()
    return usages


def _list_caches() -> list[_Cache]:
    store_root = Store().root
    return [
        _Cache("results", store_root, "|".join(_RESULT_FILES), is_recursive=True),
        _Cache("first passes", store_root / "first-passes", rf"{_KEY}-.+\.npz"),
        _Cache("embeddings", store_root.parent, r"embeddings-v\d+\.sqlite(-journal)?"),
        _Cache("file digests", get_digest_cache_directory().absolute(), _KEY),
    ]


def _find_files(cache: _Cache) -> Iterator[Path]:
    for directory, _, file_names in os.walk(cache.directory):  # does not follow symbolic links
        for path in (Path(directory, name) for name in file_names):
            if re.fullmatch(cache.file_pattern, path.relative_to(cache.directory).as_posix()):
                yield path
        if not cache.is_recursive:
            return


def _measure_usage(cache: _Cache, paths: list[Path]) -> CacheUsage:
    byte_count = 0
    for path in paths:
        with contextlib.suppress(FileNotFoundError):  # a running process has replaced it
            byte_count += path.lstat().st_size
    return CacheUsage(cache.name, cache.directory, len(paths), byte_count)
