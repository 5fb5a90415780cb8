"""Runs detection tasks. All methods that see an image share its first pass."""

import itertools
import math
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace

import safetensors.torch
import torch
from PIL.Image import Image

from vlodtta_lib.detection import episode
from vlodtta_lib.detection.episode import Episode, Method, State
from vlodtta_lib.detection.proposals import Detections, Proposals
from vlodtta_lib.errors import UserError
from vlodtta_lib.experiments.cache.first_passes import FirstPassCache
from vlodtta_lib.experiments.cache.keys import compute_key
from vlodtta_lib.experiments.cache.records import ImageRecord, RunRecord, pack_detections
from vlodtta_lib.experiments.cache.speeds import write_speed
from vlodtta_lib.experiments.cache.store import Store
from vlodtta_lib.experiments.tasks.base import AdvanceProgress
from vlodtta_lib.experiments.tasks.detection import DetectionTask
from vlodtta_lib.experiments.tasks.images import load_images
from vlodtta_lib.runtime.device import Runtime


@dataclass(frozen=True)
class DetectionJob:
    """One pass over the images at `indices`. Every task's samples are a prefix of the first task's."""

    tasks: list[DetectionTask]
    indices: range

    @property
    def size(self) -> int:
        return sum(len(self.indices[: max(len(task.samples) - self.indices.start, 0)]) for task in self.tasks)

    def can_share_passes(self, task: DetectionTask) -> bool:
        first = self.tasks[0]
        return (
            task.setup.key == first.setup.key
            and (task.method.independent or len(task.samples) == len(first.samples))
            and all(a.key == b.key for a, b in zip(first.samples, task.samples, strict=False))
        )

    def split(self, count: int) -> list["DetectionJob"]:
        """A stateful method needs the whole set. Independent methods take any range of it."""
        jobs = [replace(self, tasks=[task]) for task in self.tasks if not task.method.independent]
        if tasks := [task for task in self.tasks if task.method.independent]:
            indices = range(len(tasks[0].samples))
            step = math.ceil(len(indices) / count)
            jobs += [DetectionJob(tasks, indices[start : start + step]) for start in indices[::step]]
        return jobs

    def split_by_task(self) -> list["DetectionJob"]:
        return [replace(self, tasks=[task]) for task in self.tasks]

    def run(self, runtime: Runtime, store: Store, advance: AdvanceProgress) -> None:
        _JobRunner(self, runtime, store, advance).run()


def group_tasks(tasks: Sequence[DetectionTask]) -> list[DetectionJob]:
    """Return as few jobs as possible, with those of one detector and one vocabulary adjacent."""
    jobs: list[DetectionJob] = []
    for task in sorted(tasks, key=lambda task: (task.setup.model_key, task.setup.key, -len(task.samples))):
        if job := next((job for job in jobs if job.can_share_passes(task)), None):
            job.tasks.append(task)
        else:
            jobs.append(DetectionJob([task], range(len(task.samples))))
    return jobs


class _StatelessWorker:
    """An independent method: every image's result is stored separately."""

    def __init__(self, task: DetectionTask, store: Store, runtime: Runtime) -> None:
        self.task = task
        self.pending_indices = set(task.find_pending_indices(store))
        self._record = ImageRecord(store, task.method_key, task.encode_provenance(runtime))

    @property
    def state(self) -> State:
        return {}

    def add(self, indices: Sequence[int], detections: Sequence[Detections]) -> None:
        for index, image_detections in zip(indices, detections, strict=True):
            if index in self.pending_indices:
                self._record.add(self.task.samples[index].key, image_detections)

    def save(self) -> None:
        self._record.save()

    def finish(self) -> None:
        """`save` has stored everything."""


class _StatefulWorker:
    """A method with state between images: it continues from its last snapshot."""

    def __init__(self, task: DetectionTask, store: Store, runtime: Runtime) -> None:
        self.task = task
        self._provenance = task.encode_provenance(runtime)
        self._record = RunRecord(store, task.key, task.samples)
        self._is_stored = self._record.read_result() is not None
        start, state_bytes = (len(task.samples), None) if self._is_stored else self._record.resume()
        self.pending_indices = set(range(start, len(task.samples)))
        state = safetensors.torch.load(state_bytes) if state_bytes else {}
        self.state: State = {name: tensor.to(runtime.device) for name, tensor in state.items()}

    def add(self, indices: Sequence[int], detections: Sequence[Detections]) -> None:
        # A state with anything but tensors cannot be saved, so a stopped run starts again.
        is_serializable = all(isinstance(value, torch.Tensor) for value in self.state.values())
        self._record.add(
            indices, pack_detections(detections), self._serialize_state if is_serializable else None
        )

    def save(self) -> None:
        """An interrupted step may have changed the state partially, so the last snapshot stands."""

    def finish(self) -> None:
        if not self._is_stored:
            self._record.write_result(self._record.concatenate_batches(), self._provenance)

    def _serialize_state(self) -> bytes:
        copies = {name: tensor.detach().cpu().clone().contiguous() for name, tensor in self.state.items()}
        return safetensors.torch.save(copies)


type _Worker = _StatelessWorker | _StatefulWorker


@dataclass(frozen=True)
class _SeededMethod(Method):
    """Makes a method's random numbers independent of the methods that run beside it."""

    method: Method
    seed: int
    first_passes: list[Proposals] | None = field(default=None, compare=False)  # receives the first pass

    def get_probed_sites(self) -> str:
        return self.method.get_probed_sites()

    def detect(self, episode: Episode, state: State) -> list[Detections]:
        if self.first_passes is not None:
            self.first_passes.append(episode.initial_proposals)
        torch.manual_seed(self.seed)
        return self.method.detect(episode, state)


class _JobRunner:
    def __init__(self, job: DetectionJob, runtime: Runtime, store: Store, advance: AdvanceProgress) -> None:
        self.runtime = runtime
        self.store = store
        self.advance = advance
        self.setup = job.tasks[0].setup
        self.samples = job.tasks[0].samples
        self.indices = job.indices
        self.first_passes = FirstPassCache(store, self.setup.first_pass_key)
        self.result_count = 0
        self.start_time = time.perf_counter()
        longest_tasks = {task.method_key: task for task in reversed(job.tasks)}.values()
        self.workers: list[_Worker] = [
            (_StatelessWorker if task.method.independent else _StatefulWorker)(task, store, runtime)
            for task in longest_tasks
        ]

    def run(self) -> None:
        try:
            indices = []
            for index in self.indices:
                workers = [worker for worker in self.workers if index in worker.pending_indices]
                if workers and not self._try_scoring_first_pass(workers, index):
                    indices.append(index)
            for workers, batch in self._create_batches(indices):
                self._detect_within_memory(workers, batch)
        finally:
            for worker in self.workers:
                worker.save()
        for worker in self.workers:
            worker.finish()
        speed_keys = (worker.task.speed_key for worker in self.workers if worker.pending_indices)
        write_speed(self.store, speed_keys, time.perf_counter() - self.start_time, self.result_count)

    def _try_scoring_first_pass(self, workers: Sequence[_Worker], index: int) -> bool:
        """Score an image from its stored first pass, if that serves all `workers`. Return whether it did."""
        if not all(worker.task.uses_first_passes for worker in workers):
            return False
        first_pass = self.first_passes.read(self.samples[index].key, self.runtime.device)
        if first_pass is None:
            return False
        proposals, image_size = first_pass
        detector, vocabulary = self.setup.load(self.runtime)
        with self._fork_rng(), torch.no_grad():
            for worker in workers:
                torch.manual_seed(self._get_seed(worker, index))
                worker.add([index], worker.task.method.score(detector, vocabulary, proposals, [image_size]))
        self.advance(len(workers))
        return True

    def _create_batches(self, indices: list[int]) -> Iterator[tuple[list[_Worker], dict[int, Image]]]:
        """Methods with the same batch size are called together."""
        groups: dict[int, list[_Worker]] = defaultdict(list)
        batches: dict[int, dict[int, Image]] = defaultdict(dict)
        for index, image in load_images(self.samples, indices):
            if not groups:  # the detector is loaded only once an image has been read
                detector, _ = self.setup.load(self.runtime)
                self.start_time = time.perf_counter()
                for worker in self.workers:
                    method = worker.task.method
                    groups[detector.batch_size if method.independent else method.images_per_call].append(
                        worker
                    )
            for batch_size, workers in groups.items():
                if any(index in worker.pending_indices for worker in workers):
                    batches[batch_size][index] = image
                    if len(batches[batch_size]) == batch_size:
                        yield workers, batches.pop(batch_size)
        for batch_size, batch in batches.items():
            yield groups[batch_size], batch

    def _detect_within_memory(self, workers: Sequence[_Worker], batch: dict[int, Image]) -> None:
        """When the GPU runs out of memory, halve the detector's batch size for this and later batches."""
        detector, _ = self.setup.load(self.runtime)
        is_divisible = all(worker.task.method.independent for worker in workers)
        if not is_divisible or len(batch) <= detector.batch_size:
            try:
                self._detect_batch(workers, batch)
                return
            except torch.OutOfMemoryError:
                if len(batch) == 1 or not is_divisible:
                    raise self._make_memory_error(len(batch)) from None
            # Outside the `except` block, whose traceback holds the failed pass's tensors.
            torch.cuda.empty_cache()
            detector.batch_size = len(batch) // 2
        for items in itertools.batched(batch.items(), detector.batch_size):
            self._detect_within_memory(workers, dict(items))

    def _detect_batch(self, workers: Sequence[_Worker], batch: dict[int, Image]) -> None:
        indices = list(batch)
        workers = [worker for worker in workers if not worker.pending_indices.isdisjoint(indices)]
        first_passes: list[Proposals] = []
        methods = [
            _SeededMethod(
                worker.task.method,
                self._get_seed(worker, indices[0]),
                first_passes if worker.task.uses_first_passes else None,
            )
            for worker in workers
        ]
        detector, vocabulary = self.setup.load(self.runtime)
        with self._fork_rng():
            states = [worker.state for worker in workers]
            results = episode.adapt(detector, vocabulary, list(batch.values()), methods, states)
        for worker, detections in zip(workers, results, strict=True):
            worker.add(indices, detections)
        if first_passes:
            for position, (index, image) in enumerate(batch.items()):
                image_size = image.height, image.width
                self.first_passes.write(self.samples[index].key, first_passes[0], position, image_size)
        result_count = sum(len(worker.pending_indices.intersection(indices)) for worker in workers)
        self.result_count += result_count
        self.advance(result_count)

    def _fork_rng(self) -> AbstractContextManager[None]:
        return torch.random.fork_rng([self.runtime.device] if self.runtime.device.type == "cuda" else [])

    def _get_seed(self, worker: _Worker, index: int) -> int:
        return int(compute_key(worker.task.seed, self.samples[index].key)[:15], 16)

    def _make_memory_error(self, image_count: int) -> UserError:
        if image_count == 1:
            cause = "on a single image. Lower `size`, use `precision=bf16`,"
        else:
            cause = f"on the method's own batch of {image_count} images. Lower the setting batch_size,"
        return UserError(
            f"{self.runtime.device} ran out of memory {cause} or use `device=cpu`. Stored results are kept."
        )
