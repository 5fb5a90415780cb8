"""Runs a grid of cells: computes what the store lacks, and reads the rest."""

import functools
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from vlodtta_lib.errors import MissingError
from vlodtta_lib.experiments.cache.keys import compute_key
from vlodtta_lib.experiments.cache.records import get_load_error
from vlodtta_lib.experiments.cache.speeds import read_seconds_per_image
from vlodtta_lib.experiments.cache.store import Arrays, Store
from vlodtta_lib.experiments.cells import Cell, Data, Dataset, get_data_key
from vlodtta_lib.experiments.executors import Executor, choose_executor, get_target
from vlodtta_lib.experiments.outcome import Outcome
from vlodtta_lib.experiments.results import Results
from vlodtta_lib.experiments.tasks.base import AnyTask, LoadData, Target
from vlodtta_lib.experiments.tasks.registry import TASK_TYPES, get_task_type
from vlodtta_lib.runtime.device import choose_runtime


class WorkEstimate(NamedTuple):
    not_run: str  # why the cell cannot run; empty if it can
    stored_count: int = 0  # images that need no pass through the network
    pending_count: int = 0
    seconds_per_image: float | None = None  # from the last run of this model and method, if there was one


def run(
    cells: Iterable[Cell],
    device: str = "auto",
    precision: str = "auto",
    executor: str | Executor | None = None,
) -> Results:
    """Compute the cells that the store lacks. A cell whose weights or data are missing is "not run".

    Args:
        cells: The experiments. Their data need no labels until a metric is requested.
        device: "auto", "cpu", "cuda" or "cuda:N".
        precision: "auto", "bf16", "fp32" or "fp64".
        executor: None for this process, "local" for this machine's GPUs, "slurm", or an `Executor`.

    Returns:
        The `Results` of every cell, in order.

    Example:
        run([DetectionCell(DetectionData("demo-photos"), "zero-shot")]).frame()
    """
    executor = choose_executor(executor)
    device, precision = executor.resolve_runtime(device, precision)
    store = Store()
    outcomes = _resolve_cells(cells, get_target(device, precision), store)
    tasks = _select_pending_tasks([outcome.task for outcome in outcomes if outcome.task], store)
    if tasks:
        store.remove_stale_files()
        jobs = [
            job
            for task_type in TASK_TYPES.values()
            for job in task_type.create_jobs([task for task in tasks if isinstance(task, task_type)])
        ]
        reasons = executor.run(jobs, device, precision, store)
        for outcome in outcomes:
            if outcome.task and outcome.task.key in reasons:
                outcome.not_run = reasons[outcome.task.key]
    return Results(outcomes)


def missing(cells: Iterable[Cell]) -> list[str]:
    """Find the missing weights and data of cells. Nothing is computed.

    Args:
        cells: The experiments to check.

    Returns:
        Each distinct reason why a cell cannot run, with the remedy.

    Example:
        for reason in missing(cells):
            print(reason)
    """
    reasons: list[str | None] = []
    checked_data: dict[Hashable, Data] = {}
    for cell in cells:
        if get_data_key(cell.data) not in checked_data:
            checked_data[get_data_key(cell.data)] = cell.data
            reasons.append(cell.data.missing())
        try:
            get_task_type(cell).locate(cell)
        except MissingError as error:
            reasons.append(str(error))
    return [reason for reason in dict.fromkeys(reasons) if reason]


def estimate_work(
    cells: Iterable[Cell],
    device: str = "auto",
    precision: str = "auto",
    executor: str | Executor | None = None,
) -> list[WorkEstimate]:
    """Report what `run` would still compute. No model is loaded.

    Args:
        cells: The experiments.
        device: As for `run`.
        precision: As for `run`.
        executor: As for `run`.

    Returns:
        One `WorkEstimate` per cell.

    Example:
        sum(estimate.pending_count for estimate in estimate_work(cells))
    """
    store = Store()
    target = get_target(*choose_executor(executor).resolve_runtime(device, precision))
    estimates = []
    for outcome in _resolve_cells(cells, target, store):
        if task := outcome.task:
            pending_count = task.count_pending_passes(store)
            seconds_per_image = read_seconds_per_image(store, task.speed_key)
            estimates.append(
                WorkEstimate("", len(task.samples) - pending_count, pending_count, seconds_per_image)
            )
        else:
            estimates.append(WorkEstimate(outcome.not_run))
    return estimates


def resolve_task(cell: Cell, device: str = "auto", precision: str = "auto") -> AnyTask:
    """Return the cell with its defaults, images and keys for this process, or raise MissingError."""
    return get_task_type(cell).resolve(cell, _create_data_loader(), get_target(device, precision))


def load_cell_components(cell: Cell, device: str = "auto", precision: str = "auto") -> tuple[Any, ...]:
    """Return (detector, vocabulary, method) for a detection cell, and (context, method) for a stream."""
    return resolve_task(cell, device, precision).load_components(choose_runtime(device, precision))


def cache_arrays(
    cell: Cell,
    name: str,
    compute: Callable[[], Mapping[str, np.ndarray]],
    device: str = "auto",
    precision: str = "auto",
) -> Arrays:
    """Return the arrays that `compute` derives from a cell, stored until the cell or that code changes.

    `name` must identify whatever else they depend on, such as the chosen image.
    """
    key = compute_key(resolve_task(cell, device, precision).key, name, compute)
    return Store().get_or_compute(f"derived/{key}", compute)


def _resolve_cells(cells: Iterable[Cell], target: Target, store: Store) -> list[Outcome]:
    load = _create_data_loader()
    outcomes = []
    for cell in cells:
        try:
            task = get_task_type(cell).resolve(cell, load, target)
            outcomes.append(Outcome(cell, store, task, load(cell.data)))
        except MissingError as error:
            outcomes.append(Outcome(cell, store, not_run=str(error)))
    return outcomes


def _create_data_loader() -> LoadData:
    """Return a function that loads equal data once."""
    datasets: dict[Hashable, tuple[Data, Dataset]] = {}  # holds the data, so that its id is not reused

    def load(data: Data) -> Dataset:
        key = get_data_key(data)
        if key not in datasets:
            if reason := data.missing():
                raise MissingError(reason)
            datasets[key] = data, data.load()
        return datasets[key][1]

    return load


def _select_pending_tasks(tasks: Sequence[AnyTask], store: Store) -> list[AnyTask]:
    """Return the distinct tasks that have not started, or that lack the result of a readable image."""
    is_readable = functools.cache(lambda sample: get_load_error(sample) is None)
    pending_tasks = []
    for task in {task.key: task for task in tasks}.values():
        indices = task.find_pending_indices(store)
        if 0 < len(indices) == len(task.samples) or any(
            is_readable(task.samples[index]) for index in indices
        ):
            pending_tasks.append(task)
    return pending_tasks
