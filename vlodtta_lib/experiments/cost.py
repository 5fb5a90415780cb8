"""The speed and memory of a method, timed alone: no image embedding is cached and no pass is shared."""

import itertools
import platform
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

from vlodtta_lib.errors import UserError
from vlodtta_lib.experiments.cache.keys import compute_key
from vlodtta_lib.experiments.cache.provenance import get_device_name
from vlodtta_lib.experiments.cache.sources import read_module
from vlodtta_lib.experiments.cache.store import Arrays, Store
from vlodtta_lib.experiments.cells import Cell
from vlodtta_lib.experiments.runner import resolve_task
from vlodtta_lib.experiments.tasks.base import AnyTask
from vlodtta_lib.experiments.tasks.images import load_images
from vlodtta_lib.runtime.device import Runtime, choose_runtime
from vlodtta_lib.runtime.optimizations import TensorMemoryCounter
from vlodtta_lib.runtime.progress import show_progress


class Cost(NamedTuple):
    """From decoded images to predictions, after a warm-up. Loading and text embedding are excluded.

    `peak_memory_mb` is the peak size of one call's tensors, in addition to the weights.
    """

    images_per_second: float
    peak_memory_mb: float
    trainable_parameters: int
    images: int
    device: str
    precision: str

    @property
    def seconds(self) -> float:
        return self.images / self.images_per_second


def cost(
    cell: Cell, device: str = "auto", precision: str = "auto", images: int | None = None, again: bool = False
) -> Cost:
    """Time a cell on its first images. The measurement is stored for this machine.

    Args:
        cell: The experiment. MissingError is raised if its weights or data are missing.
        device: As for `run`.
        precision: As for `run`.
        images: The number of images: by default 8, or two batches of a stream.
        again: Whether to replace a stored measurement.

    Returns:
        The `Cost`.

    Example:
        cost(DetectionCell(DetectionData("demo-photos"), "vlod-tta")).images_per_second
    """
    runtime = choose_runtime(device, precision)
    task = resolve_task(cell, device, precision)
    device_name = get_device_name(runtime.device)
    machine = device_name, platform.node(), torch.get_num_threads()
    name = f"costs/{compute_key(task.key, images, machine, read_module(__name__).digest)}"
    store = Store()
    if again:
        store.remove(name)
    with show_progress(f"Timing {cell.method}"):
        arrays = store.get_or_compute(name, lambda: _measure_cost(task, runtime, images))
    images_per_second, memory_mb, parameter_count, image_count = arrays["cost"].tolist()
    return Cost(
        images_per_second, memory_mb, int(parameter_count), int(image_count), device_name, runtime.precision
    )


def _measure_cost(task: AnyTask, runtime: Runtime, image_count: int | None) -> Arrays:
    trial = task.create_trial(runtime)
    batch_count = max((image_count or trial.default_image_count) // trial.batch_size, 1)
    decoded = load_images(task.samples, range(len(task.samples)))
    images = [image for _, image in itertools.islice(decoded, batch_count * trial.batch_size)]
    if not images:
        raise UserError("None of the images can be read, so there is nothing to time.")
    batches = [list(batch) for batch in itertools.batched(images, trial.batch_size)]
    if trial.needs_warm_up:
        trial.predict(batches[0])
    peak_bytes = _measure_peak_bytes(lambda: trial.predict(batches[0]), runtime.device)
    start_time = time.perf_counter()
    for batch in batches:
        trial.predict(batch)  # predictions are NumPy arrays, so a GPU has finished
    images_per_second = len(images) / (time.perf_counter() - start_time)
    return {"cost": np.array([images_per_second, peak_bytes / 1e6, trial.count_parameters(), len(images)])}


def _measure_peak_bytes(call: Callable[[], object], device: torch.device) -> int:
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        call()
        return torch.cuda.max_memory_allocated(device) - before
    with TensorMemoryCounter() as counter:
        call()
    return counter.peak
