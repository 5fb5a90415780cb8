"""Where jobs run: in this process, on this machine's GPUs, or on a Slurm cluster. All write to one store."""

import sys
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import cloudpickle
import torch

from vlodtta_lib.errors import MissingError, UserError
from vlodtta_lib.experiments import models
from vlodtta_lib.experiments.cache import sources
from vlodtta_lib.experiments.cache.keys import is_library
from vlodtta_lib.experiments.cache.store import Store
from vlodtta_lib.experiments.tasks.base import Job, Target
from vlodtta_lib.runtime.device import choose_runtime
from vlodtta_lib.runtime.optimizations import configure_allocator
from vlodtta_lib.runtime.progress import show_progress
from vlodtta_lib.validation import make_unknown_name_error

Reasons = dict[str, str]  # why a task could not run, by its key


class Executor:
    """Runs jobs sequentially in this process."""

    def resolve_runtime(self, device: str, precision: str) -> tuple[str, str]:
        """Return the device and the precision of the processes that run jobs."""
        return device, choose_runtime(device, precision).precision

    def resolve_local_runtime(self, device: str, precision: str) -> tuple[str, str]:
        """Return a device and a precision for work in this process, such as timing or training."""
        return self.resolve_runtime(device, precision)

    def run(self, jobs: Sequence[Job], device: str, precision: str, store: Store) -> Reasons:
        return run_jobs(jobs, device, precision, store, sum(job.size for job in jobs))


@dataclass(frozen=True)
class Local(Executor):
    """Runs jobs in one process per device. With a single device, that is this process.

    Args:
        devices: Devices of one type; by default every visible GPU.

    Example:
        run(cells, executor=Local(["cuda:0", "cuda:2"]))
    """

    devices: Sequence[str] = ()

    def resolve_runtime(self, device: str, precision: str) -> tuple[str, str]:
        if len({name.partition(":")[0] for name in self.devices}) > 1:
            raise UserError(f"Local's devices {list(self.devices)} must all be of one type, cpu or cuda.")
        return super().resolve_runtime(self.devices[0] if self.devices else device, precision)

    def run(self, jobs: Sequence[Job], device: str, precision: str, store: Store) -> Reasons:
        gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
        devices = self.devices or (gpus if device in ("auto", "cuda") else [])
        if len(devices) < 2:
            return super().run(jobs, device, precision, store)
        from joblib import Parallel, delayed

        split_jobs = [split_job for job in jobs for split_job in job.split(len(devices))]
        serialized = SerializedJobs.create(split_jobs, precision, store)
        with tempfile.TemporaryDirectory() as claim_directory:
            calls = (delayed(serialized.run)(name, Path(claim_directory)) for name in devices)
            results = Parallel(len(devices), backend="loky", batch_size=1)(calls)
        return {key: reason for reasons in results for key, reason in reasons.items()}


def choose_executor(executor: str | Executor | None) -> Executor:
    if isinstance(executor, Executor):
        return executor
    if executor == "slurm":
        from vlodtta_lib.experiments.slurm import Slurm

        return Slurm()
    if executor and executor != "local":
        raise make_unknown_name_error("executor", executor, ["local", "slurm"])
    return Local() if executor else Executor()


def get_target(device: str, precision: str) -> Target:
    """A device that an executor has resolved need not exist on this machine."""
    if "auto" in (device, precision):
        runtime = choose_runtime(device, precision)
        return Target(runtime.device.type, runtime.precision)
    return Target(str(device).partition(":")[0], precision)


def run_jobs(
    jobs: Iterable[Job], device: str, precision: str, store: Store, total: int | None = None
) -> Reasons:
    runtime = choose_runtime(device, precision)
    reasons: Reasons = {}
    previous_type = None
    with show_progress(f"Adapting on {runtime.device}", total, "image") as advance_bar:
        for job in jobs:
            if previous_type not in (None, type(job)):
                models.release_models()  # a grid's detector and its classifiers are never loaded together
            previous_type = type(job)
            counts: list[int] = []

            def advance(count: int, counts: list[int] = counts) -> None:
                counts.append(count)
                advance_bar(count)

            try:
                job.run(runtime, store, advance)
            except torch.OutOfMemoryError:  # a job handles those of its batches
                raise UserError(
                    f"{runtime.device} ran out of memory while loading the model. Use `device=cpu`."
                ) from None
            except MissingError:
                # Raised only when a model is loaded or run, so find which of the job's tasks it concerns.
                for single_job in job.split_by_task():
                    try:
                        single_job.run(runtime, store, advance)
                    except MissingError as error:
                        reasons[single_job.tasks[0].key] = str(error)
            advance_bar(max(job.size - sum(counts), 0))
    return reasons


@dataclass(frozen=True)
class SerializedJobs:
    """Jobs for another process, with any code of the user's that they need."""

    payload: bytes
    precision: str
    store: Store
    code_digests: dict[str, str]
    library_versions: dict[str, str]

    @classmethod
    def create(cls, jobs: Sequence[Job], precision: str, store: Store) -> Self:
        # A user's modules are pickled by value: their files may be missing there, or newer than the key.
        user_modules = [
            module
            for name, module in list(sys.modules.items())
            if module
            and "." not in name
            and name == module.__name__ != sources.PACKAGE
            and not is_library(name)
        ]
        for module in user_modules:
            cloudpickle.register_pickle_by_value(module)
        try:
            payload = cloudpickle.dumps(list(jobs))
        finally:
            for module in user_modules:
                cloudpickle.unregister_pickle_by_value(module)
        versions = {
            name: version for job in jobs for task in job.tasks for name, version in task.versions.items()
        }
        return cls(payload, precision, store, sources.get_loaded_digests(), versions)

    def run(self, device: str, claim_directory: Path | None = None) -> Reasons:
        """Run all jobs in a worker process; with a `claim_directory`, those that no other worker claims."""
        configure_allocator()
        jobs: list[Job] = cloudpickle.loads(self.payload)
        actual = {name: sources.read_module(name).digest for name in self.code_digests}
        actual |= sources.read_versions(self.library_versions)
        for name, expected in (self.code_digests | self.library_versions).items():
            if actual.get(name) != expected:
                raise UserError(f"{name} has changed since this run began. Restart Python and run again.")
        if device.startswith("cuda:"):
            torch.cuda.set_device(device)
        claimed_jobs = (
            job
            for index, job in enumerate(jobs)
            if claim_directory is None or _claim_job(claim_directory / str(index))
        )
        try:
            return run_jobs(claimed_jobs, device, self.precision, self.store)
        finally:
            models.release_models()  # joblib keeps an idle worker for minutes
            torch.cuda.empty_cache()


def _claim_job(path: Path) -> bool:
    try:
        path.mkdir()
    except FileExistsError:
        return False
    return True
