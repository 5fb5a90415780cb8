"""The two layouts of stored predictions: per image, or as one run over a sequence of images."""

import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from vlodtta_lib.data import Sample
from vlodtta_lib.detection.proposals import Detections
from vlodtta_lib.errors import UserError
from vlodtta_lib.experiments.cache.store import Arrays, Store

SAVE_INTERVAL_SECONDS = 5.0
SNAPSHOT_INTERVAL_SECONDS = 10.0
SNAPSHOT_INTERVAL_FACTOR = 20  # the interval is at least this multiple of the time that a snapshot takes
IMAGES_PER_SHARD = 256
_DETECTION_FIELDS = ("boxes", "scores", "labels")
_LAST_BATCH_ONLY = ("extras.prototypes",)  # arrays without a row per image


class StoredDetections(NamedTuple):
    detections: Detections
    provenance: bytes  # JSON; empty in entries that predate it


def pack_detections(detections: Sequence[Detections]) -> Arrays:
    """Concatenate several images' detections. `counts` holds the number per image."""
    arrays = {
        name: np.concatenate([getattr(image_detections, name) for image_detections in detections])
        for name in _DETECTION_FIELDS
    }
    return arrays | {"counts": np.array([len(image_detections.scores) for image_detections in detections])}


def unpack_detections(arrays: Arrays) -> Iterator[Detections]:
    counts = arrays.get("counts", np.zeros(0, int))
    for count, end in zip(counts, counts.cumsum(), strict=True):
        yield Detections(*(arrays[name][end - count : end] for name in _DETECTION_FIELDS))


def get_provenance_bytes(arrays: Arrays) -> bytes:
    return arrays["provenance"].tobytes() if "provenance" in arrays else b""


def get_load_error(sample: Sample) -> str | None:
    """Return the reason why the sample's image cannot be read, if there is one."""
    try:
        sample.load()
    except UserError as error:
        return str(error)
    return None


class ImageRecord:
    """One independent method's detections on every image that it has seen, by `Sample.key`.

    Each writer fills a shard of its own, so writers need no lock. `index/<sample key>` points to the image's
    shard, so a lookup opens only the shards that it needs.
    """

    def __init__(self, store: Store, key: str, provenance: bytes = b"") -> None:
        self._store = store
        self._directory = f"images/{key}"
        self._provenance = np.frombuffer(provenance, np.uint8)
        self._save_time = time.monotonic()
        self._saved_count = 0
        self._start_shard()

    def read(self, samples: Sequence[Sample]) -> dict[str, StoredDetections]:
        """Return the stored results among `samples`, by key."""
        results: dict[str, StoredDetections] = {}
        requested_keys = {sample.key for sample in samples}
        opened_names: set[str] = set()

        def read_shard(name: str | None) -> None:
            if name and name not in opened_names:
                opened_names.add(name)
                if arrays := self._store.read(name):
                    provenance = get_provenance_bytes(arrays)
                    for key, detections in zip(
                        arrays["keys"].tolist(), unpack_detections(arrays), strict=True
                    ):
                        if key in requested_keys:
                            results.setdefault(key, StoredDetections(detections, provenance))

        for sample in samples:
            if sample.key not in results:
                read_shard(self._store.read_pointer(f"{self._directory}/index/{sample.key}"))
        for name in self._store.list_names(self._directory):  # shards that predate the index
            read_shard(name)
        return results

    def add(self, key: str, detections: Detections) -> None:
        self._detections.setdefault(key, detections)
        if len(self._detections) >= IMAGES_PER_SHARD:
            self.save()
            self._start_shard()
        elif time.monotonic() - self._save_time >= SAVE_INTERVAL_SECONDS:
            self.save()

    def save(self) -> None:
        keys = list(self._detections)
        if new_keys := keys[self._saved_count :]:
            arrays = pack_detections(list(self._detections.values()))
            self._store.write(
                self._shard_name, arrays | {"keys": np.array(keys), "provenance": self._provenance}
            )
            self._store.write_pointers(
                (f"{self._directory}/index/{key}" for key in new_keys), self._shard_name
            )
        self._saved_count = len(keys)
        self._save_time = time.monotonic()

    def _start_shard(self) -> None:
        self._shard_name = f"{self._directory}/shards/{uuid.uuid4().hex}"
        self._detections: dict[str, Detections] = {}
        self._saved_count = 0


class RunRecord:
    """The predictions of a stateful method. The array `indices` lists the samples that could be read.

    A snapshot holds the predictions so far with the method's state, and is never served as a result.
    """

    def __init__(self, store: Store, key: str, samples: Sequence[Sample]) -> None:
        self._store = store
        self._samples = samples
        self._result_name = f"runs/{key}"
        self._snapshot_name = f"snapshots/{key}"
        self._batches: list[Arrays] = [{"indices": np.zeros(0, int)}]
        self._snapshot_time = time.monotonic() + SNAPSHOT_INTERVAL_SECONDS

    def read_result(self) -> Arrays | None:
        arrays = self._store.read(self._result_name)
        return arrays if arrays and self._are_gaps_unreadable(arrays["indices"], len(self._samples)) else None

    def find_pending_indices(self) -> list[int]:
        return [] if self.read_result() else list(range(len(self._samples)))

    def count_pending_samples(self) -> int:
        """Return the number of samples after the snapshot, or 0 if the run is complete."""
        if self.read_result():
            return 0
        snapshot = self._store.read(self._snapshot_name, only=["indices"])
        return len(self._samples) - (int(snapshot["indices"][-1]) + 1 if snapshot else 0)

    def resume(self) -> tuple[int, bytes | None]:
        """Return the index of the next sample, and the state to continue from."""
        arrays = self._store.read(self._snapshot_name)
        if not arrays or not self._are_gaps_unreadable(arrays["indices"], arrays["indices"][-1]):
            return 0, None
        state = arrays.pop("state").tobytes()
        self._batches = [arrays]
        return int(arrays["indices"][-1]) + 1, state

    def add(self, indices: Sequence[int], predictions: Arrays, get_state: Callable[[], bytes] | None) -> None:
        for name in _LAST_BATCH_ONLY:
            self._batches[-1].pop(name, None)
        self._batches.append(predictions | {"indices": np.array(indices)})
        start_time = time.monotonic()
        if get_state and start_time >= self._snapshot_time:
            state = np.frombuffer(get_state(), np.uint8)
            self._store.write(self._snapshot_name, self.concatenate_batches() | {"state": state})
            end_time = time.monotonic()
            interval = max(SNAPSHOT_INTERVAL_SECONDS, SNAPSHOT_INTERVAL_FACTOR * (end_time - start_time))
            self._snapshot_time = end_time + interval

    def write_result(self, arrays: Arrays, provenance: bytes) -> None:
        self._store.write(self._result_name, arrays | {"provenance": np.frombuffer(provenance, np.uint8)})
        self._store.remove(self._snapshot_name)

    def concatenate_batches(self) -> Arrays:
        arrays = {
            name: np.concatenate([batch[name] for batch in self._batches if name in batch])
            for name in self._batches[-1]
        }
        self._batches = [arrays]
        return arrays

    def _are_gaps_unreadable(self, indices: np.ndarray, end: int) -> bool:
        """A skipped image that can be read now would change every prediction after it."""
        return all(get_load_error(self._samples[index]) for index in np.setdiff1d(np.arange(end), indices))
