"""A detection cell, resolved: its detector, its method, and the keys of its results."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self, cast

import numpy as np

from vlodtta_lib.data import DetectionSet, prompt_pool
from vlodtta_lib.detection import episode, metrics
from vlodtta_lib.detection.detectors.base import Detector
from vlodtta_lib.detection.episode import Method, State
from vlodtta_lib.detection.proposals import Detections
from vlodtta_lib.detection.registry import DETECTORS, make_method, trainable_parameters
from vlodtta_lib.detection.vocabulary import Vocabulary
from vlodtta_lib.digests import compute_file_digest
from vlodtta_lib.experiments.cache.first_passes import FirstPassCache
from vlodtta_lib.experiments.cache.keys import KeyBuilder, compute_key
from vlodtta_lib.experiments.cache.provenance import encode_provenance
from vlodtta_lib.experiments.cache.records import (
    ImageRecord,
    RunRecord,
    get_provenance_bytes,
    unpack_detections,
)
from vlodtta_lib.experiments.cache.sources import is_package_module
from vlodtta_lib.experiments.cache.store import Store
from vlodtta_lib.experiments.cells import Dataset, DetectionCell
from vlodtta_lib.experiments.models import get_or_load_model, release_models
from vlodtta_lib.experiments.tasks.base import (
    Evaluator,
    Job,
    LoadData,
    StoredResult,
    Target,
    Task,
    Trial,
    digest_pipeline,
)
from vlodtta_lib.runtime.device import Runtime

MAX_CACHED_VOCABULARIES = 8


@dataclass(frozen=True)
class DetectorSetup:
    """How to load a detector and its vocabulary, and the keys of both."""

    detector_class: type[Detector]
    weights: str | Path | None
    options: Mapping[str, object]
    classes: Sequence[str]
    prompts: Mapping[str, Sequence[str]]
    model_key: str
    first_pass_key: str
    key: str

    def load(self, runtime: Runtime) -> tuple[Detector, Vocabulary]:
        def create_detector() -> tuple[Detector, dict[str, Vocabulary]]:
            constructor = cast(Callable[..., Detector], self.detector_class)
            return constructor(runtime, weights=self.weights, **self.options), {}

        detector, vocabularies = get_or_load_model("detector", (self.model_key, runtime), create_detector)
        vocabulary = vocabularies.pop(self.key, None) or detector.vocabulary(self.classes, self.prompts)
        vocabularies[self.key] = vocabulary  # now the most recently used
        if len(vocabularies) > MAX_CACHED_VOCABULARIES:
            del vocabularies[next(iter(vocabularies))]
        return detector, vocabulary


@dataclass(frozen=True, eq=False, kw_only=True)
class DetectionTask(Task[DetectionCell, Method, list[Detections]]):
    setup: DetectorSetup
    method_key: str  # everything that decides a result except the images

    metric_names = metrics.METRICS

    @classmethod
    def locate(cls, cell: DetectionCell) -> tuple[Method, list[Path]]:
        method = make_method(cell.method, cell.detector, cell.settings)
        return method, DETECTORS[cell.detector].locate(cell.weights, **cell.options)

    @classmethod
    def resolve(cls, cell: DetectionCell, load: LoadData, target: Target) -> Self:
        method, files = cls.locate(cell)
        dataset = load(cell.data)
        classes = list(dataset.classes)
        detector_class = DETECTORS[cell.detector]
        detector_class.check_classes(classes, cell.weights, **cell.options)
        prompts = cell.prompts
        if not isinstance(prompts, Mapping):
            prompts = prompt_pool(classes, prompts, getattr(cell.data, "name", None))
        prompts = {name: list(prompts[name]) for name in classes if name in prompts}

        builder = KeyBuilder()
        weight_digests = [compute_file_digest(Path(file)) for file in files]
        options = sorted(cell.options.items())
        model_key = builder.digest_value([detector_class, weight_digests or cell.weights, options, *target])
        classes_key = builder.digest_value(
            [model_key, digest_pipeline(builder, target), episode, ascii(classes)]
        )
        setup_key = compute_key(classes_key, ascii(prompts))
        # The network of a built-in detector reads the class names only. A user's may read the prompts too.
        first_pass_key = classes_key if is_package_module(detector_class.__module__) else setup_key
        method_key = builder.digest_value([setup_key, method, cell.seed])
        key = compute_key(method_key, " ".join(sample.key for sample in dataset.samples))
        setup = DetectorSetup(
            detector_class, cell.weights, cell.options, classes, prompts, model_key, first_pass_key, setup_key
        )
        return cls(
            method=method,
            seed=cell.seed,
            samples=dataset.samples,
            key=key,
            base_key=key,
            speed_key=compute_key(cell.detector, weight_digests, options, cell.method, *target),
            versions=builder.versions,
            weight_digests=weight_digests,
            setup=setup,
            method_key=method_key,
        )

    @classmethod
    def create_jobs(cls, tasks: Sequence[Self]) -> Sequence[Job]:
        from vlodtta_lib.experiments.tasks.detection_jobs import group_tasks  # it imports this module

        return group_tasks(tasks)

    @property
    def uses_first_passes(self) -> bool:
        """A closed-vocabulary detector has no prompts to select, so its first passes are not stored."""
        return (
            self.method.independent
            and self.method.scoring_only
            and self.setup.detector_class.has_text_encoder
        )

    def read(self, store: Store) -> StoredResult[list[Detections]]:
        if not self.method.independent:
            arrays = RunRecord(store, self.key, self.samples).read_result() or {"indices": np.zeros(0, int)}
            detections = list(unpack_detections(arrays))
            return StoredResult(arrays["indices"].tolist(), detections, {get_provenance_bytes(arrays)})
        stored = ImageRecord(store, self.method_key).read(self.samples)
        indices = [index for index, sample in enumerate(self.samples) if sample.key in stored]
        detections = [stored[self.samples[index].key].detections for index in indices]
        return StoredResult(indices, detections, {result.provenance for result in stored.values()})

    def find_pending_indices(self, store: Store) -> list[int]:
        if not self.method.independent:
            return RunRecord(store, self.key, self.samples).find_pending_indices()
        stored = ImageRecord(store, self.method_key).read(self.samples)
        return [index for index, sample in enumerate(self.samples) if sample.key not in stored]

    def count_pending_passes(self, store: Store) -> int:
        if not self.method.independent:
            return RunRecord(store, self.key, self.samples).count_pending_samples()
        indices = self.find_pending_indices(store)
        if not self.uses_first_passes:
            return len(indices)
        first_passes = FirstPassCache(store, self.setup.first_pass_key)
        return sum(not first_passes.contains(self.samples[index].key) for index in indices)

    def load_components(self, runtime: Runtime) -> tuple[Detector, Vocabulary, Method]:
        return *self.setup.load(runtime), self.method

    def encode_provenance(self, runtime: Runtime) -> bytes:
        return encode_provenance(
            runtime,
            self.versions,
            self.method,
            self.weight_digests,
            options=self.setup.options,
            prompts=self.setup.prompts,
        )

    def create_evaluator(self, dataset: Dataset, predictions: list[Detections]) -> Evaluator:
        truths = cast(DetectionSet, dataset).truths
        inputs = [
            array for truth in truths for array in (truth.boxes, truth.labels, truth.crowd, truth.ignore)
        ]
        inputs += [array for image in predictions for array in (image.boxes, image.scores, image.labels)]
        get_matches = functools.cache(
            lambda: metrics.match_detections(truths, predictions, len(dataset.classes))
        )
        return Evaluator(lambda weights: get_matches().weighted(weights), inputs, compute_key(metrics))

    def create_trial(self, runtime: Runtime) -> Trial:
        release_models(except_slot="detector")
        detector, vocabulary = self.setup.load(runtime)
        state: State = {}
        return Trial(
            predict=lambda images: episode.adapt(detector, vocabulary, images, [self.method], [state]),
            batch_size=detector.batch_size if self.method.independent else self.method.images_per_call,
            default_image_count=8,
            count_parameters=lambda: trainable_parameters(self.method, detector, vocabulary),
            needs_warm_up=True,  # the vocabulary is embedded on first use
        )
