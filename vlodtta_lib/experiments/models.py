"""Keeps the most recently used models loaded."""

import gc
from collections.abc import Callable
from typing import cast

from vlodtta_lib.runtime.clip import get_shared_clip
from vlodtta_lib.runtime.optimizations import trim_allocator

_slots: dict[str, tuple[object, object]] = {}


def get_or_load_model[T](slot: str, key: object, load: Callable[[], T]) -> T:
    """Return the slot's model if it has this `key`. Otherwise the slot is emptied before `load` is called."""
    if slot not in _slots or _slots[slot][0] != key:
        if _slots.pop(slot, None) is not None:
            gc.collect()  # hooks make a network a reference cycle
        trim_allocator()
        _slots[slot] = key, load()
    return cast(T, _slots[slot][1])


def release_models(except_slot: str = "") -> None:
    """Empty every slot other than `except_slot`, and return the memory to the operating system."""
    for slot in _slots.keys() - {except_slot}:
        del _slots[slot]
    get_shared_clip.cache_clear()
    gc.collect()
    trim_allocator()
