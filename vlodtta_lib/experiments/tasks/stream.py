"""An open-world cell, resolved, and the job that runs it. Streams of the same images share the decoding."""

import time
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self, cast

import numpy as np
import safetensors.torch
import torch
from PIL.Image import Image

from vlodtta_lib.data import Sample, Stream
from vlodtta_lib.digests import compute_file_digest
from vlodtta_lib.errors import MissingError, UserError
from vlodtta_lib.experiments import statistics
from vlodtta_lib.experiments.cache.keys import KeyBuilder, compute_key
from vlodtta_lib.experiments.cache.provenance import encode_provenance
from vlodtta_lib.experiments.cache.records import RunRecord, get_provenance_bytes
from vlodtta_lib.experiments.cache.speeds import write_speed
from vlodtta_lib.experiments.cache.store import Store
from vlodtta_lib.experiments.cells import Dataset, OpenWorldCell
from vlodtta_lib.experiments.models import get_or_load_model, release_models
from vlodtta_lib.experiments.tasks.base import (
    AdvanceProgress,
    Evaluator,
    LoadData,
    StoredResult,
    Target,
    Task,
    Trial,
    digest_pipeline,
)
from vlodtta_lib.experiments.tasks.images import ImageCache, LazyImages
from vlodtta_lib.openworld import loop, metrics, models, registry
from vlodtta_lib.openworld.context import AdaptationContext
from vlodtta_lib.openworld.method import Learner, Method, Prediction
from vlodtta_lib.runtime.device import Runtime

_EXTRA_PREFIX = "extras."
_MAX_CACHED_CONTEXTS = 3  # the source model alone, CLIP alone, and both


@dataclass(frozen=True, eq=False, kw_only=True)
class StreamTask(Task[OpenWorldCell, Method, Prediction]):
    model: str | None
    weights: str | Path | None
    clip: str
    classes: Sequence[str]
    source_samples: Sequence[Sample]
    extras: Sequence[str]
    context_key: str

    metric_names = (*metrics.METRICS, "ECE")

    @classmethod
    def locate(cls, cell: OpenWorldCell) -> tuple[Method, list[Path]]:
        method = registry.make_method(cell.method, cell.model, cell.settings)
        if method.needs_source_images:
            if cell.source_images is None:
                raise MissingError(f"{cell.method} needs source images. Name a set in `source_images`.")
            if reason := cell.source_images.missing():
                raise MissingError(reason)
        return method, registry.locate(method, cell.model, cell.weights, cell.clip)

    @classmethod
    def resolve(cls, cell: OpenWorldCell, load: LoadData, target: Target) -> Self:
        method, files = cls.locate(cell)
        stream = load(cell.data)
        classes = list(
            stream.classes or (models.get_model_classes(cell.model, cell.weights) if cell.model else ())
        )
        source_samples = (
            load(cell.source_images).samples if method.needs_source_images and cell.source_images else []
        )
        model = cell.model if method.needs_source or method.uses_source else None
        extras = sorted({cell.extras} if isinstance(cell.extras, str) else set(cell.extras))

        builder = KeyBuilder()
        weight_digests = [compute_file_digest(Path(file)) for file in files]
        pipeline = digest_pipeline(builder, target)
        context_key = builder.digest_value(
            [pipeline, loop, models, model, method.needs_clip, weight_digests, ascii(classes)]
        )
        images = [" ".join(sample.key for sample in samples) for samples in (stream.samples, source_samples)]
        base_key = builder.digest_value([context_key, method, cell.seed, *images])
        return cls(
            method=method,
            seed=cell.seed,
            samples=stream.samples,
            key=compute_key(base_key, extras) if extras else base_key,
            base_key=base_key,
            speed_key=compute_key(model, weight_digests, cell.method, *target),
            versions=builder.versions,
            weight_digests=weight_digests,
            model=model,
            weights=cell.weights,
            clip=cell.clip,
            classes=classes,
            source_samples=source_samples,
            extras=extras,
            context_key=context_key,
        )

    @classmethod
    def create_jobs(cls, tasks: Sequence[Self]) -> list["StreamJob"]:
        """A task with extras precedes the same task without them, whose result it also stores."""
        groups: dict[frozenset[str], list[StreamTask]] = defaultdict(list)
        for task in sorted(tasks, key=lambda task: (task.model or "", task.context_key, not task.extras)):
            groups[frozenset(sample.key for sample in task.samples)].append(task)
        return [StreamJob(group) for group in groups.values()]

    def create_context(self, runtime: Runtime, cache: bool = True) -> AdaptationContext:
        images = LazyImages(self.source_samples) or None
        return registry.make_context(
            self.method, runtime, self.model, self.classes, self.weights, self.clip, images, self.seed, cache
        )

    def get_context(self, runtime: Runtime) -> AdaptationContext:
        """The contexts of one label set stay loaded together, since a grid alternates between them."""
        contexts: dict[str, AdaptationContext] = get_or_load_model("contexts", (self.classes, runtime), dict)
        if self.context_key not in contexts:
            if len(contexts) == _MAX_CACHED_CONTEXTS:
                del contexts[next(iter(contexts))]
            contexts[self.context_key] = self.create_context(runtime)
        source_images = LazyImages(self.source_samples) or None
        return replace(contexts[self.context_key], source_images=source_images, seed=self.seed)

    def read(self, store: Store) -> StoredResult[Prediction]:
        arrays = RunRecord(store, self.key, self.samples).read_result() or {}
        extras = {
            name.removeprefix(_EXTRA_PREFIX): array
            for name, array in arrays.items()
            if name.startswith(_EXTRA_PREFIX)
        }
        indices, labels, scores = (
            arrays.get(name, np.zeros(0, int)) for name in ("indices", "labels", "scores")
        )
        prediction = Prediction(labels, scores, extras, arrays.get("probabilities"))
        return StoredResult(indices.tolist(), prediction, {get_provenance_bytes(arrays)})

    def find_pending_indices(self, store: Store) -> list[int]:
        return RunRecord(store, self.key, self.samples).find_pending_indices()

    def count_pending_passes(self, store: Store) -> int:
        return RunRecord(store, self.key, self.samples).count_pending_samples()

    def load_components(self, runtime: Runtime) -> tuple[AdaptationContext, Method]:
        return self.get_context(runtime), self.method

    def create_evaluator(self, dataset: Dataset, predictions: Prediction) -> Evaluator:
        true_labels = np.asarray(cast(Stream, dataset).labels)
        best_labels = predictions.extras.get("label_if_accepted", predictions.labels)
        inputs = [true_labels, predictions.labels, predictions.scores, best_labels]
        evaluator = metrics.OpenSetEvaluator(*inputs)
        probabilities = predictions.probabilities

        def compute_metrics(weights: np.ndarray) -> dict[str, np.ndarray]:
            error = np.full(weights.shape[1], np.nan)
            if probabilities is not None:
                error = statistics.compute_calibration_error(probabilities, true_labels >= 0, weights)
            return evaluator.weighted(weights) | {"ECE": error}

        return Evaluator(
            compute_metrics,
            inputs if probabilities is None else [*inputs, probabilities],
            compute_key(metrics),
        )

    def create_trial(self, runtime: Runtime) -> Trial:
        release_models()  # the context below loads its own
        context = self.create_context(runtime, cache=False)
        if context.clip:  # texts are embedded once per stream, so they may come from the cache
            context.clip.cache = True
            _ = context.text, context.clip.network
        learner = self.method.start(context)
        if context.clip:
            context.clip.cache = False
        return Trial(
            predict=lambda images: list(loop.run(learner, images)),
            batch_size=self.method.batch_size,
            default_image_count=2 * self.method.batch_size,
            count_parameters=lambda: _count_trainable_parameters(learner),
        )


@dataclass(frozen=True)
class StreamJob:
    """Streams of the same images, in any order."""

    tasks: list[StreamTask]

    @property
    def size(self) -> int:
        return sum(len(task.samples) for task in self.tasks)

    def split(self, count: int) -> list["StreamJob"]:
        return [StreamJob(self.tasks[start::count]) for start in range(min(count, len(self.tasks)))]

    def split_by_task(self) -> list["StreamJob"]:
        return self.split(len(self.tasks))

    def run(self, runtime: Runtime, store: Store, advance: AdvanceProgress) -> None:
        image_cache = ImageCache(enabled=len(self.tasks) > 1)
        for task in self.tasks:
            if task.find_pending_indices(store):
                context = task.get_context(runtime)
                try:
                    _run_stream(task, context, store, image_cache, advance)
                except torch.OutOfMemoryError:
                    raise UserError(
                        f"{runtime.device} ran out of memory on the method's own batch of "
                        f"{task.method.batch_size} images. Lower the setting batch_size, or use "
                        "`device=cpu`. Stored results are kept."
                    ) from None
                del context  # or it would stay loaded beside the next task's


def _run_stream(
    task: StreamTask,
    context: AdaptationContext,
    store: Store,
    image_cache: ImageCache,
    advance: AdvanceProgress,
) -> None:
    record = RunRecord(store, task.key, task.samples)
    start, state_bytes = record.resume()
    learner = task.method.start(context)
    if state_bytes:
        learner.restore(safetensors.torch.load(state_bytes))
    queued_indices: deque[int] = deque()  # the loop reads ahead of its predictions

    def iterate_images() -> Iterator[Image]:
        for index, image in image_cache.load_images(task.samples, range(start, len(task.samples))):
            queued_indices.append(index)
            yield image

    start_time = time.perf_counter()
    for prediction in loop.run(learner, iterate_images(), task.extras):
        arrays = {"labels": prediction.labels, "scores": prediction.scores}
        arrays |= {_EXTRA_PREFIX + name: array for name, array in prediction.extras.items()}
        if prediction.probabilities is not None:
            arrays["probabilities"] = prediction.probabilities
        indices = [queued_indices.popleft() for _ in prediction.labels]
        record.add(indices, arrays, lambda: safetensors.torch.save(learner.get_state()))
        advance(len(indices))
    write_speed(store, [task.speed_key], time.perf_counter() - start_time, len(task.samples) - start)

    arrays = record.concatenate_batches()
    if "final_features" in task.extras and len(arrays["indices"]):
        images = (image for _, image in image_cache.load_images(task.samples, arrays["indices"].tolist()))
        arrays[f"{_EXTRA_PREFIX}final_features"] = loop.extract_features(learner, images)
    provenance = encode_provenance(context.runtime, task.versions, task.method, task.weight_digests)
    record.write_result(arrays, provenance)
    if task.extras:
        omitted_names = {_EXTRA_PREFIX + name for name in task.extras if name != "label_if_accepted"}
        base_arrays = {name: array for name, array in arrays.items() if name not in omitted_names}
        RunRecord(store, task.base_key, task.samples).write_result(base_arrays, provenance)


def _count_trainable_parameters(learner: Learner) -> int:
    optimizers = [value for value in vars(learner).values() if isinstance(value, torch.optim.Optimizer)]
    groups = [group for optimizer in optimizers for group in optimizer.param_groups]
    parameters = {parameter for group in groups for parameter in group["params"]}
    return getattr(learner, "trainable_parameters", sum(parameter.numel() for parameter in parameters))
