"""Everything that depends on the internals of glibc or PyTorch. None of it changes a result."""

import ctypes
import platform
import weakref
from typing import Any

import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

QUICK_GELU_SLOPE = 1.702
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # the option numbers in malloc.h
_RETAINED_BYTES = 1 << 30


def configure_allocator() -> None:
    """Make glibc reuse the memory of freed tensors, which saves the page faults of mapping it again.

    The setting lasts until the process ends, so call it only in a process that this package started:
    the command, a papermill kernel or a worker.
    """
    if _GLIBC:
        _GLIBC.mallopt(_M_MMAP_THRESHOLD, _RETAINED_BYTES)
        _GLIBC.mallopt(_M_TRIM_THRESHOLD, _RETAINED_BYTES)


def trim_allocator() -> None:
    """Return freed memory to the system. Weights are mapped from a file, so a new model reuses none of it."""
    if _GLIBC:
        _GLIBC.malloc_trim(0)


def fold_quick_gelu(first_linear: nn.Linear, second_linear: nn.Linear) -> nn.SiLU:
    """Rescale the layers around a QuickGELU in place, and return the activation that replaces it.

    x sigmoid(1.702 x) equals SiLU(1.702 x) / 1.702, which is one kernel in place of three.
    """
    first_linear.weight.data = first_linear.weight.data * QUICK_GELU_SLOPE
    first_linear.bias.data = first_linear.bias.data * QUICK_GELU_SLOPE
    second_linear.weight.data = second_linear.weight.data / QUICK_GELU_SLOPE
    return nn.SiLU()


class TensorMemoryCounter(TorchDispatchMode):
    """Counts the peak bytes of the tensors created in its block, for which a CPU has no statistic."""

    def __init__(self) -> None:
        super().__init__()
        self.current = self.peak = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        new_storages = _collect_storages(result) - _collect_storages((args, kwargs))  # a view adds none
        for storage in new_storages:
            self._add_bytes(storage.nbytes())
            weakref.finalize(storage, self._add_bytes, -storage.nbytes())
        return result

    def _add_bytes(self, byte_count: int) -> None:
        self.current += byte_count
        self.peak = max(self.peak, self.current)


def _collect_storages(values: object) -> set[torch.UntypedStorage]:
    tensors = (leaf for leaf in tree_leaves(values) if isinstance(leaf, torch.Tensor))
    return {tensor.untyped_storage() for tensor in tensors if tensor.layout == torch.strided}
