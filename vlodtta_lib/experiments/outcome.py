"""One cell after a run. Its predictions stay in the store until requested, and meet the labels only here."""

import copy
import hashlib
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from vlodtta_lib.data import DetectionSet
from vlodtta_lib.errors import MissingError, UserError
from vlodtta_lib.experiments import statistics
from vlodtta_lib.experiments.cache.keys import compute_key
from vlodtta_lib.experiments.cache.provenance import Provenance, merge_provenances
from vlodtta_lib.experiments.cache.records import get_load_error
from vlodtta_lib.experiments.cache.store import Arrays, Store
from vlodtta_lib.experiments.cells import Cell, Dataset
from vlodtta_lib.experiments.tasks.base import AnyTask
from vlodtta_lib.experiments.tasks.registry import get_task_type
from vlodtta_lib.runtime.progress import show_progress
from vlodtta_lib.validation import make_unknown_name_error

type Span = tuple[float, float]  # the start and the end of a range of the images, as fractions of their count
WHOLE_SPAN: Span = (0.0, 1.0)


@dataclass(eq=False)
class Outcome:
    cell: Cell
    store: Store
    task: AnyTask | None = None
    full_dataset: Dataset | None = None  # with its labels and its unreadable images
    not_run: str = ""
    _draws: dict[Span, Arrays] = field(default_factory=dict)

    @property
    def metric_names(self) -> tuple[str, ...]:
        return get_task_type(self.cell).metric_names

    def with_cell(self, cell: Cell) -> "Outcome":
        """Return this outcome for an equal cell, which may have other tags."""
        outcome = copy.copy(self)
        outcome.cell = cell
        return outcome

    def get_task(self) -> AnyTask:
        if self.task is None or self.not_run:
            raise MissingError(self.not_run)
        return self.task

    def read_predictions(self) -> Any:
        """Return the task's predictions, aligned with `dataset.samples`."""
        stored = self.get_task().read(self.store)
        if len(stored.indices) != len(self.dataset.samples):
            raise UserError(f"The store {self.store.root} has changed since this run. Run again.")
        return stored.predictions

    @cached_property
    def provenance(self) -> Provenance | None:
        """None if no image could be read."""
        encoded = self._stored_index[1] - {b""}
        return merge_provenances(encoded) if encoded else None

    @cached_property
    def skipped(self) -> dict[str, str]:
        """The name and the error of each unreadable image."""
        samples = self.get_task().samples
        errors = {}
        for index in sorted(set(range(len(samples))) - set(self._stored_index[0])):
            error = get_load_error(samples[index])
            if error is None:
                raise UserError(
                    f"The store {self.store.root} has no result for {samples[index].name}. Run again."
                )
            errors[samples[index].name] = error
        return errors

    @cached_property
    def dataset(self) -> Dataset:
        """The set or stream without its unreadable images."""
        if self.skipped:
            return _select_images(self._get_full_dataset(), self._stored_index[0])
        return self._get_full_dataset()

    @cached_property
    def sources(self) -> list[str]:
        return [sample.source for sample in self.dataset.samples]

    @property
    def note(self) -> str:
        skipped_count = len(self.skipped) + len(self.dataset.skipped)
        skipped_note = f"unusable images left out: {skipped_count}" if skipped_count else ""
        return "; ".join(filter(None, [self.dataset.note, skipped_note]))

    def get_slice(self, span: Span) -> slice:
        return slice(*(round(fraction * len(self.sources)) for fraction in span))

    def get_draws(self, metric: str, span: Span = WHOLE_SPAN) -> np.ndarray:
        """Return the metric's value on the images in `span`, followed by its bootstrap draws."""
        if metric not in self.metric_names:
            raise make_unknown_name_error("metric", metric, self.metric_names)
        if span not in self._draws:
            self._draws[span] = self._compute_draws(span)
        return self._draws[span][metric]

    def _compute_draws(self, span: Span) -> Arrays:
        evaluator = self.get_task().create_evaluator(self.dataset, self.read_predictions())
        mask = np.zeros((len(self.sources), 1), bool)
        mask[self.get_slice(span)] = True
        content = hashlib.sha256(ascii(self.sources).encode())
        for array in map(np.asarray, [mask, *evaluator.inputs]):
            content.update(f"{array.dtype.str}{array.shape}".encode() + array.tobytes())
        key = compute_key(content.hexdigest(), evaluator.code_key, statistics)
        with show_progress("Computing metrics"):
            return self.store.get_or_compute(
                f"metrics/{key}",
                lambda: statistics.compute_bootstrap_draws(
                    lambda weights: evaluator.compute(weights * mask), self.sources
                ),
            )

    def _get_full_dataset(self) -> Dataset:
        if self.full_dataset is None:
            raise MissingError(self.not_run)
        return self.full_dataset

    @cached_property
    def _stored_index(self) -> tuple[list[int], set[bytes]]:
        indices, _, provenances = self.get_task().read(self.store)
        return indices, provenances


def _select_images(dataset: Dataset, indices: list[int]) -> Dataset:
    subset = copy.copy(dataset)
    for name in ("samples", "truths", "labels", "image_ids"):
        rows = getattr(dataset, name, None)
        if rows is not None and len(rows):
            selected = rows[indices] if isinstance(rows, np.ndarray) else [rows[index] for index in indices]
            object.__setattr__(subset, name, selected)
    if isinstance(subset, DetectionSet):  # a stream's summary is derived from its samples
        box_counts = {
            sample.source: len(truth.boxes)
            for sample, truth in zip(subset.samples, subset.truths, strict=True)
        }
        summary = replace(subset.summary, image_count=len(box_counts), box_count=sum(box_counts.values()))
        return replace(subset, summary=summary)
    return subset
