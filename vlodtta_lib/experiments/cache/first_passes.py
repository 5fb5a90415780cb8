"""Zero-shot proposals per image, so that a new scoring rule or prompt pool runs no network on the image."""

import contextlib
import dataclasses
import os
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vlodtta_lib.detection.proposals import Proposals
from vlodtta_lib.errors import UserError
from vlodtta_lib.experiments.cache.sources import PACKAGE
from vlodtta_lib.experiments.cache.store import Arrays, Store
from vlodtta_lib.validation import NonNegativeFloat, validate_value

DIRECTORY = "first-passes"
DEFAULT_LIMIT_GB = 2
_MIN_ENTRY_BYTES = 1 << 18  # a smaller entry is counted as this, which bounds the number of files
_EVICTION_FRACTION = 0.1  # of the limit: what is written between two scans of the directory

_free_bytes: Counter[Path] = Counter()  # per store: what this process may write before the next scan


class FirstPassCache:
    """The first passes of one detector and class list. The least recently used entries are evicted."""

    def __init__(self, store: Store, key: str) -> None:
        self._store = store
        self._key = key[:32]
        variable = "VLODTTA_FIRST_PASS_GB"
        limit_gb = validate_value(variable, os.environ.get(variable) or DEFAULT_LIMIT_GB, NonNegativeFloat)
        self._limit_bytes = int(limit_gb * 1e9)
        self._used_bytes = 0

    def read(self, sample_key: str, device: torch.device) -> tuple[Proposals, tuple[int, int]] | None:
        """Return the proposals of a batch of one image, and the image's (height, width)."""
        name = self._get_name(sample_key)
        arrays = self._store.read(name)
        if arrays is None:
            return None
        with contextlib.suppress(OSError):
            self._store.get_path(name).touch()
        self._used_bytes += sum(array.nbytes for array in arrays.values())
        height, width = arrays.pop("image_size").tolist()
        return _unpack_proposals(arrays, device), (height, width)

    def contains(self, sample_key: str) -> bool:
        return self._store.get_path(self._get_name(sample_key)).is_file()

    def write(self, sample_key: str, proposals: Proposals, index: int, image_size: tuple[int, int]) -> None:
        """Store image `index` of a batch. A set larger than the limit keeps its first images."""
        tensors = _select_tensors(proposals, index)
        if tensors is None:
            return
        byte_count = max(sum(tensor.nbytes for tensor in tensors.values()), _MIN_ENTRY_BYTES)
        self._used_bytes += byte_count
        if self._used_bytes > (1 - _EVICTION_FRACTION) * self._limit_bytes or self.contains(sample_key):
            return
        if _free_bytes[self._store.root] < byte_count:
            self._evict_entries(max(byte_count, int(_EVICTION_FRACTION * self._limit_bytes)))
        _free_bytes[self._store.root] -= byte_count
        arrays = {name: _to_array(tensor) for name, tensor in tensors.items()}
        arrays |= {"class_name": np.array(type(proposals).__name__), "image_size": np.array(image_size)}
        with contextlib.suppress(UserError):  # a full disk costs only time here
            self._store.write(self._get_name(sample_key), arrays)

    def _get_name(self, sample_key: str) -> str:
        return f"{DIRECTORY}/{self._key}-{sample_key}"

    def _evict_entries(self, required_bytes: int) -> None:
        entries = []
        for name in self._store.list_names(DIRECTORY):
            with contextlib.suppress(OSError):  # another process may evict at the same time
                status = self._store.get_path(name).stat()
                entries.append((status.st_mtime_ns, max(status.st_size, _MIN_ENTRY_BYTES), name))
        total_bytes = required_bytes
        for _, byte_count, name in sorted(entries, reverse=True):
            total_bytes += byte_count
            if total_bytes > self._limit_bytes:
                self._store.remove(name)
        _free_bytes[self._store.root] = required_bytes


def _get_proposal_classes() -> dict[str, type[Proposals]]:
    """Return the classes that can be restored. A user's subclass may hold anything, so it is not stored."""
    classes: list[type[Proposals]] = [Proposals, *Proposals.__subclasses__()]
    return {cls.__name__: cls for cls in classes if cls.__module__.startswith(f"{PACKAGE}.")}


def _select_tensors(proposals: Proposals, index: int) -> dict[str, Tensor] | None:
    """Return one image's fields, with a tuple's items as "name.0" and so on; None if that is not possible."""
    if type(proposals) is Proposals:
        return {
            name: value[index : index + 1] for name, value in vars(proposals).items() if value is not None
        }
    # Not every field of a subclass has a batch dimension, so only a batch of one image is stored.
    if len(proposals.boxes) > 1 or type(proposals) not in _get_proposal_classes().values():
        return None
    tensors: dict[str, Tensor] = {}
    for name in (field.name for field in dataclasses.fields(proposals) if field.init):
        value = getattr(proposals, name)
        if isinstance(value, tuple):
            tensors |= {f"{name}.{position}": item for position, item in enumerate(value)}
        elif value is not None:
            tensors[name] = value
    return tensors if all(isinstance(value, Tensor) for value in tensors.values()) else None


def _unpack_proposals(arrays: Arrays, device: torch.device) -> Proposals:
    proposal_class = _get_proposal_classes()[arrays.pop("class_name").item()]
    fields: dict[str, Any] = {}
    for key, array in arrays.items():
        name, _, position = key.partition(".")
        tensor = _to_tensor(array).to(device)
        fields[name] = (*fields.get(name, ()), tensor) if position else tensor
    return proposal_class(**fields)


def _to_array(tensor: Tensor) -> np.ndarray:
    """NumPy has no bfloat16, so its bits are stored as int16."""
    tensor = tensor.detach().cpu()
    return (tensor.view(torch.int16) if tensor.dtype == torch.bfloat16 else tensor).numpy()


def _to_tensor(array: np.ndarray) -> Tensor:
    tensor = torch.from_numpy(array)
    return tensor.view(torch.bfloat16) if tensor.dtype == torch.int16 else tensor
