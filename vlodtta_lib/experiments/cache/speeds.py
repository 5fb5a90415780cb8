"""The measured speed of earlier runs, for time estimates."""

import contextlib
from collections.abc import Iterable

import numpy as np

from vlodtta_lib.errors import UserError
from vlodtta_lib.experiments.cache.store import Store

MIN_SECONDS = 1.0  # a shorter run is dominated by one-time costs


def write_speed(store: Store, speed_keys: Iterable[str], seconds: float, result_count: int) -> None:
    """Record the mean time per (image, method) result of methods that ran together."""
    if seconds >= MIN_SECONDS and result_count:
        for key in set(speed_keys):
            with contextlib.suppress(UserError):
                store.write(f"speeds/{key}", {"seconds_per_image": np.array(seconds / result_count)})


def read_seconds_per_image(store: Store, speed_key: str) -> float | None:
    arrays = store.read(f"speeds/{speed_key}")
    return float(arrays["seconds_per_image"]) if arrays else None
