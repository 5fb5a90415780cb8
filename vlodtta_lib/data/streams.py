"""Open-world streams: images of known classes mixed with outliers."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field

from vlodtta_lib.data.classification_sets import Selection, have_common_files
from vlodtta_lib.data.discovery import normalize_dataset_name
from vlodtta_lib.data.files import PathLike
from vlodtta_lib.data.samples import Sample, parse_corruption
from vlodtta_lib.data.summary import Summary
from vlodtta_lib.errors import UserError
from vlodtta_lib.validation import PositiveInt, make_unknown_name_error, validate_value

ORDERS = ("shuffled", "by-class", "known-first", "outliers-first")
OUTLIER = -1
MAX_RATIO = 100


@dataclass(frozen=True, eq=False)
class Stream:
    name: str
    classes: list[str]
    samples: list[Sample]
    labels: np.ndarray  # [n] indices into `classes`; -1 is an outlier
    note: str  # goes with every result
    skipped: list[str]
    class_indices: tuple[int, ...] | None = None  # for a subset, each class's index in the full label set
    split: str = "report"

    @property
    def summary(self) -> Summary:
        return Summary(
            name=self.name,
            split=self.split,
            classes=self.classes,
            image_count=len(self.samples),
            outlier_count=int((self.labels == OUTLIER).sum()),
            skipped=self.skipped,
            notes=self.note.split("; ") if self.note else (),
        )


def _normalize_fields(data: "ClassificationData | StreamData", **values: object) -> None:
    values["corruption"] = parse_corruption(data.corruption) if data.corruption else None
    values["limit"] = validate_value("limit", data.limit, PositiveInt | None)
    for field, value in values.items():
        object.__setattr__(data, field, value)


@dataclass(frozen=True)
class ClassificationData:
    """One data set's images in their fixed, shuffled order. The split "source" is its training data."""

    name: str
    split: str = "report"
    corruption: str | None = None
    limit: int | None = None

    def __post_init__(self) -> None:
        _normalize_fields(self, name=normalize_dataset_name(self.name))

    def missing(self) -> str | None:
        """Return why the data set is not on this machine, or None."""
        return Selection.resolve(self.name, self.split, self.corruption).describe_missing()

    def load(self) -> Stream:
        selection = Selection.resolve(self.name, self.split, self.corruption)
        manifest = selection.manifest
        images, notes = selection.read_images(self.limit)
        if not images:
            raise UserError(f"{self.name} has no images in {self.split!r}. Pass one directory per class.")
        note, split = "; ".join(notes), manifest.get_split_label(selection.split)
        if self.split == "source" and all(
            image.label == "" for image in images
        ):  # Statistics need no labels.
            samples = selection.create_samples(images[: self.limit], manifest.image_size)
            return Stream(manifest.name, [], samples, np.full(len(samples), OUTLIER), note, [], split=split)
        label_set = selection.build_label_set(images)
        indices = np.flatnonzero(label_set.labels >= 0)[: self.limit]
        if not len(indices):
            raise UserError(f"{self.name} has no images of the classes that `keep` and `ignore` leave.")
        samples = selection.create_samples([images[index] for index in indices], manifest.image_size)
        labels = label_set.labels[indices]
        return Stream(manifest.name, label_set.names, samples, labels, note, [], label_set.indices, split)


@dataclass(frozen=True)
class StreamData:
    """A request for a stream of known images and outliers. `load()` returns a Stream.

    Args:
        known: A manifest's name, or a directory with one subdirectory per class.
        outliers: A name or directory, or several joined by "+", which contribute equally. Outliers are
            resized to the known set's image size.
        split: The split of both.
        corruption: NAME:SEVERITY.
        ratio: Outliers per known image. Infinity gives outliers alone.
        order: One of ORDERS.
        limit: The number of known images. A smaller limit gives a subset of a larger one.
        seed: Changes only the order, never the images or their pixels.

    Example:
        >>> StreamData("demo-crops", "noise+digits", ratio=0.5, limit=8).load().summary.outlier_count
        4
    """

    known: str
    outliers: str | None = None
    split: str = "report"
    corruption: str | None = None
    ratio: float = 1.0
    order: str = "shuffled"
    limit: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        if self.order not in ORDERS:
            raise make_unknown_name_error("order", self.order, ORDERS)
        outlier_names = [normalize_dataset_name(name) for name in _split_outliers(self.outliers)]
        separator = " + " if any("+" in name for name in outlier_names) else "+"
        _normalize_fields(
            self,
            known=normalize_dataset_name(self.known),
            outliers=separator.join(outlier_names) or None,
            ratio=validate_value("ratio", self.ratio, Annotated[float, Field(ge=0)]),
            seed=validate_value("seed", self.seed, int),
        )
        if MAX_RATIO < self.ratio < math.inf:
            raise UserError(
                f"ratio={self.ratio:g} counts outliers per known image; the limit is {MAX_RATIO}."
            )
        if self.known in outlier_names:
            raise UserError(f"{self.known} cannot be its own outliers. Name another set, such as noise.")
        if len(set(outlier_names)) < len(outlier_names):
            raise UserError(f"outliers={self.outliers!r} names a data set twice.")

    def missing(self) -> str | None:
        """Return why a data set is not on this machine, or None."""
        known = Selection.resolve(self.known, self.split, self.corruption)
        messages = [selection.describe_missing() for selection in (known, *self._resolve_outliers(known))]
        return " ".join(filter(None, messages)) or None

    def load(self) -> Stream:
        stream = ClassificationData(self.known, self.split, self.corruption, self.limit).load()
        known = Selection.resolve(self.known, self.split, self.corruption)
        if selections := self._resolve_outliers(known):
            stream = self._add_outliers(stream, known, selections)
        order = _compute_order(stream.labels, self.order, self.seed)
        return replace(
            stream, samples=[stream.samples[index] for index in order], labels=stream.labels[order]
        )

    def _resolve_outliers(self, known: Selection) -> list[Selection]:
        selections = []
        for name in _split_outliers(self.outliers) if self.ratio else []:
            selection = Selection.resolve(name, "report", known.corruption)
            if self.split == "tune" or self.split in selection.manifest.splits:
                selection = replace(selection, split=self.split)
            selections.append(
                replace(selection, corruption=None) if selection.manifest.outliers_stay_clean else selection
            )
        return selections

    def _add_outliers(self, stream: Stream, known: Selection, selections: list[Selection]) -> Stream:
        known_count = 0 if self.ratio == math.inf else len(stream.samples)
        outlier_count = max(round(known_count * self.ratio), 1) if known_count else len(stream.samples)
        notes, groups = [stream.note], []
        for selection in selections:
            samples, selection_notes = _load_outliers(
                selection, known, math.ceil(outlier_count / len(selections))
            )
            groups.append(samples)
            notes += selection_notes
        # The sets alternate until one is exhausted, so that they stay in equal proportion.
        outliers = [sample for row in zip(*groups, strict=False) for sample in row][:outlier_count]
        if known_count and len(outliers) < outlier_count:
            known_count = max(round(len(outliers) / self.ratio), 1)
            notes.append(f"cut to {known_count:,} known images, as there are only {len(outliers):,} outliers")
        return replace(
            stream,
            name=" + ".join([stream.name, *(selection.manifest.name for selection in selections)]),
            samples=stream.samples[:known_count] + outliers,
            labels=np.concatenate([stream.labels[:known_count], np.full(len(outliers), OUTLIER)]),
            note="; ".join(filter(None, notes)),
        )


def _split_outliers(outliers: PathLike | None) -> list[PathLike]:
    if not outliers:
        return []
    if not isinstance(outliers, str) or Path(outliers).expanduser().exists():
        return [outliers]
    return [name.strip() for name in outliers.split(" + " if " + " in outliers else "+")]


def _load_outliers(selection: Selection, known: Selection, limit: int) -> tuple[list[Sample], list[str]]:
    manifest, size = selection.manifest, known.manifest.image_size
    if (
        manifest.is_user_defined
        and known.manifest.is_user_defined
        and not (known.manifest.keep or known.manifest.ignore)
    ):
        first, second = (side.manifest.get_split_path(side.split).resolve() for side in (selection, known))
        if have_common_files(first, second):
            raise UserError(f"{first} and {second} share images. Keep outliers in a separate directory.")
    images, notes = selection.read_images(limit, size)
    if manifest.keep or manifest.ignore:  # Otherwise outliers need no labels.
        labels = selection.build_label_set(images).labels
        images = [image for image, label in zip(images, labels, strict=True) if label >= 0]
    if not images:
        raise UserError(f"{manifest.name} has no images in {selection.split!r}. Name other outliers.")
    return selection.create_samples(images[:limit], size), notes


def _compute_order(labels: np.ndarray, order_name: str, seed: int) -> np.ndarray:
    rng = np.random.default_rng(seed % 2**64)
    order = rng.permutation(len(labels))
    is_known = labels[order] != OUTLIER
    if order_name == "by-class":  # The classes come in a seeded order, with outliers spread among them.
        class_ranks = rng.permutation(max(labels.max(), 0) + 1)
        order[is_known] = order[is_known][np.argsort(class_ranks[labels[order[is_known]]], kind="stable")]
    elif order_name != "shuffled":
        order = order[np.argsort(~is_known if order_name == "known-first" else is_known, kind="stable")]
    return order
