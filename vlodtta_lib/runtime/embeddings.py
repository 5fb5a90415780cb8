"""A disk cache of embeddings. SQLite makes it safe for concurrent processes, and for one that is killed."""

import contextlib
import functools
import hashlib
import importlib.metadata
import itertools
import sqlite3
import time
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor

from vlodtta_lib.paths import get_cache_root
from vlodtta_lib.runtime.progress import show_progress

FORMAT = 1
LIBRARIES = ("torch", "torchvision", "open_clip_torch", "pillow", "numpy")
LOCK_TIMEOUT_SECONDS = 5.0
RETRY_DELAY_SECONDS = 300.0  # without it, a locked cache would cost the timeout for every batch

_retry_times: dict[Path, float] = {}


def embed[Item: (str, Image.Image)](
    items: Sequence[Item],
    encode: Callable[[list[Item]], Tensor],
    encoder: str | None,
    chunk: int,
    dtype: torch.dtype,
    device_type: str = "cpu",
) -> Tensor:
    """Return `encode(items)` [N, D] on the CPU, computing only the rows that are not cached.

    Args:
        items: Texts or images.
        encode: Maps a list of items to their embeddings.
        encoder: Identifies the weights, precision and preprocessing. None disables the cache.
        chunk: The number of items per call of `encode`, and per transaction.
        dtype: The type of the result.
        device_type: The type of the device that `encode` computes on.
    """
    prefix = f"{encoder} {device_type} {_get_library_versions()}"
    keys = [_compute_key(prefix, item) for item in items]
    rows = _read_rows(keys) if encoder else {}
    pending_items = {key: item for key, item in zip(keys, items, strict=True) if key not in rows}
    with show_progress("Embedding", len(pending_items), "item") as advance:
        for chunk_keys in itertools.batched(pending_items, chunk):
            with torch.no_grad():
                embeddings = encode([pending_items[key] for key in chunk_keys]).to("cpu", dtype).numpy()
            new_rows = {key: row.tobytes() for key, row in zip(chunk_keys, embeddings, strict=True)}
            rows |= new_rows
            if encoder:
                _write_rows(new_rows)
            advance(len(chunk_keys))
    buffer = bytearray().join(rows[key] for key in keys)
    return torch.frombuffer(buffer, dtype=dtype).view(len(keys), -1).clone()


@functools.cache
def _get_library_versions() -> str:
    return " ".join(importlib.metadata.version(name) for name in LIBRARIES)


def _compute_key(prefix: str, item: str | Image.Image) -> bytes:
    digest = hashlib.sha256(prefix.encode())
    if isinstance(item, str):
        digest.update(f"\0text\0{item!a}".encode())
    else:
        digest.update(f"\0image\0{item.width}x{item.height}\0".encode())
        digest.update(item.convert("RGB").tobytes())
    return digest.digest()


def _read_rows(keys: Sequence[bytes]) -> dict[bytes, bytes]:
    query = "SELECT key, row FROM embeddings WHERE key = ?"
    return dict(_run_transaction(query, ((key,) for key in keys)))


def _write_rows(rows: Mapping[bytes, bytes]) -> None:
    _run_transaction("INSERT OR IGNORE INTO embeddings VALUES (?, ?)", rows.items())


def _run_transaction(statement: str, parameters: Iterable[tuple[bytes, ...]]) -> list[tuple[bytes, bytes]]:
    """Execute `statement` once per tuple of `parameters`. An unusable cache gives a warning and no rows.

    The default journal mode is used because WAL does not work on a cluster's network file system.
    """
    path = get_cache_root() / f"embeddings-v{FORMAT}.sqlite"
    if time.monotonic() < _retry_times.get(path, 0):
        return []
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.closing(sqlite3.connect(path, timeout=LOCK_TIMEOUT_SECONDS)) as database, database:
            database.execute("CREATE TABLE IF NOT EXISTS embeddings (key BLOB PRIMARY KEY, row BLOB)")
            return [row for values in parameters for row in database.execute(statement, values)]
    except (sqlite3.Error, OSError) as error:
        _retry_times[path] = time.monotonic() + RETRY_DELAY_SECONDS
        warnings.warn(
            f"The embedding cache {path} cannot be used ({error}), so embeddings are computed without it. "
            "Delete the file if it is damaged, or set VLODTTA_CACHE to a writable directory.",
            stacklevel=2,
        )
        return []
