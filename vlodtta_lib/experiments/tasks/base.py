"""The protocol of a task, which detection and open-world streams both implement."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np
from PIL.Image import Image

from vlodtta_lib.data import Sample, corruptions, images
from vlodtta_lib.experiments.cache.keys import KeyBuilder
from vlodtta_lib.experiments.cache.sources import read_module
from vlodtta_lib.experiments.cache.store import Store
from vlodtta_lib.experiments.cells import Cell, Data, Dataset
from vlodtta_lib.runtime.device import Runtime

type AdvanceProgress = Callable[[int], object]
type LoadData = Callable[[Data], Dataset]


class Target(NamedTuple):
    """What a key knows of the process that will compute the result, which may be on another machine."""

    device_type: str
    precision: str


class StoredResult[P](NamedTuple):
    indices: list[int]  # the samples that have a result
    predictions: P
    provenances: set[bytes]


class Evaluator(NamedTuple):
    """`compute` maps image weights [images, draws] to metrics [draws]. `inputs` is all that it depends on."""

    compute: Callable[[np.ndarray], Mapping[str, np.ndarray]]
    inputs: Sequence[np.ndarray]
    code_key: str


class Trial(NamedTuple):
    """A method ready to be timed, with no cached embedding and no shared pass."""

    predict: Callable[[list[Image]], object]
    batch_size: int
    default_image_count: int
    count_parameters: Callable[[], int]
    needs_warm_up: bool = False  # whether the first call does work that later calls do not


class Job(Protocol):
    """Tasks that share work. An executor runs a job in one process."""

    @property
    def tasks(self) -> Sequence["AnyTask"]: ...

    @property
    def size(self) -> int:
        """The number of (image, method) results."""

    def split(self, count: int) -> Sequence["Job"]:
        """Divide the job for about `count` workers."""

    def split_by_task(self) -> Sequence["Job"]: ...

    def run(self, runtime: Runtime, store: Store, advance: AdvanceProgress) -> None: ...


@dataclass(frozen=True, eq=False, kw_only=True)
class Task[C: Cell, M, P](ABC):
    """A cell of type C with its method M and its keys resolved, and without labels. P is its predictions."""

    method: M
    seed: int
    samples: Sequence[Sample]
    key: str
    base_key: str  # equal for tasks that differ only in which extra arrays they store
    speed_key: str  # equal for tasks of one model, method and target
    versions: Mapping[str, str]  # of the libraries that `key` covers
    weight_digests: Sequence[str]

    metric_names: ClassVar[tuple[str, ...]]

    @classmethod
    @abstractmethod
    def locate(cls, cell: C) -> tuple[M, list[Path]]:
        """Return the method and its weight files, or raise MissingError. Loads nothing."""

    @classmethod
    @abstractmethod
    def resolve(cls, cell: C, load: LoadData, target: Target) -> Self:
        """Create the task, or raise MissingError. Loads no model."""

    @classmethod
    @abstractmethod
    def create_jobs(cls, tasks: Sequence[Self]) -> Sequence[Job]: ...

    @abstractmethod
    def read(self, store: Store) -> StoredResult[P]: ...

    @abstractmethod
    def find_pending_indices(self, store: Store) -> list[int]:
        """Return the indices of the samples that have no stored result."""

    @abstractmethod
    def count_pending_passes(self, store: Store) -> int:
        """Return the number of images that a run would still pass through the network."""

    @abstractmethod
    def load_components(self, runtime: Runtime) -> tuple[object, ...]:
        """Return the loaded models, followed by the method."""

    @abstractmethod
    def create_evaluator(self, dataset: Dataset, predictions: P) -> Evaluator: ...

    @abstractmethod
    def create_trial(self, runtime: Runtime) -> Trial: ...


type AnyTask = Task[Any, Any, Any]


def digest_pipeline(builder: KeyBuilder, target: Target) -> str:
    """Digest what every result depends on: the target, and the code and libraries that produce pixels."""
    libraries = builder.describe_libraries("torch", "imagecorruptions-imaug")  # the latter's frost textures
    return builder.digest_value(
        [*target, libraries, images, corruptions, read_module(Sample.__module__).digest]
    )
