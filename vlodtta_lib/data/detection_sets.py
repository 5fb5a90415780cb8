"""Images with their ground-truth boxes, whatever the layout on disk."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count

from vlodtta_lib.data.classes import validate_class_names
from vlodtta_lib.data.corruptions import CORRUPTIONS
from vlodtta_lib.data.discovery import normalize_dataset_name, resolve_manifest
from vlodtta_lib.data.images import describe_unread_frames
from vlodtta_lib.data.labels import (
    IGNORED,
    LabelIndex,
    list_distinct_labels,
    sort_labels,
    validate_required_labels,
)
from vlodtta_lib.data.manifests import Manifest
from vlodtta_lib.data.names import format_label
from vlodtta_lib.data.readers import coco, demo, driving, exdark, voc, yolo
from vlodtta_lib.data.readers.base import DetectionLabels
from vlodtta_lib.data.samples import Sample, parse_corruption
from vlodtta_lib.data.splits import reject_pooled_splits
from vlodtta_lib.data.summary import Summary
from vlodtta_lib.data.truths import EXCLUDED, GroundTruth, GroundTruthBuilder
from vlodtta_lib.errors import MissingError, UserError
from vlodtta_lib.validation import PositiveInt, validate_value

READERS = {
    "voc": voc.read_voc,
    "peopleart": voc.read_peopleart,
    "coco": coco.read_coco,
    "cityscapes": driving.read_cityscapes,
    "bdd100k": driving.read_bdd100k,
    "exdark": exdark.read_exdark,
}


@dataclass(frozen=True, eq=False)
class DetectionSet:
    name: str
    classes: list[str]
    samples: list[Sample]
    truths: list[GroundTruth]  # per sample
    note: str  # goes with every result
    skipped: list[str]  # a message per image that cannot be used
    summary: Summary
    image_ids: list[int | str]  # per sample: COCO's id, or else the rank of the image's name, from 1
    category_ids: list[int | str]  # per class: COCO's id, or else the class index plus 1


@dataclass(frozen=True)
class DetectionData:
    """A request for labelled detection images. `load()` returns a DetectionSet.

    Args:
        name: A manifest's name, or the path of a labelled data set.
        split: The split to read.
        corruptions: Each image occurs once per entry: "snow:5", or "all:4" for all 15.
        per_image: Apply only this many of `corruptions` to each image, in rotation.
        limit: The number of source images. A smaller limit gives a prefix of a larger one.
        merge: Pairs such as ("rider", "person"), whose first class is relabelled as the second.
        seed: Seeds the corruptions' noise.
        only: Of the samples that the rotation gives, keep those with these corruptions.

    Example:
        >>> len(DetectionData("demo-photos", corruptions=("fog:3", "snow:3"), limit=2).load().samples)
        4
    """

    name: str
    split: str = "report"
    corruptions: tuple[str, ...] = ()
    per_image: int | None = None
    limit: int | None = None
    merge: tuple[tuple[str, str], ...] = ()
    seed: int = 0
    only: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        pairs = list(self.merge.items() if isinstance(self.merge, Mapping) else self.merge)
        normalized = {
            "name": normalize_dataset_name(self.name),
            "corruptions": _expand_corruptions(self.corruptions),
            "only": _expand_corruptions(self.only),
            "per_image": validate_value("per_image", self.per_image, PositiveInt | None),
            "limit": validate_value("limit", self.limit, PositiveInt | None),
            "merge": validate_value("merge", pairs, tuple[tuple[str, str], ...]),
        }
        for field, value in normalized.items():
            object.__setattr__(self, field, value)

    def missing(self) -> str | None:
        """Return why the data set is not on this machine, or None."""
        return resolve_manifest(self.name).describe_missing(self.split)

    def load(self) -> DetectionSet:
        manifest = resolve_manifest(self.name)
        if manifest.task != "detection":
            raise UserError(f"{self.name} has no boxes. Pass a COCO, VOC or YOLO data set.")
        if message := manifest.describe_missing(self.split):
            raise MissingError(message)
        labels = _read_labels(manifest, self.split)
        _validate_images(labels, manifest, self.split)
        class_map = _ClassMap(manifest, labels, self.merge)
        builder = GroundTruthBuilder(labels.images, class_map.find_label)
        ranks = dict(zip(sorted(image.name for image in labels.images), count(1)))
        prefix = "demo" if manifest.kind == "demo" else manifest.directory.name
        images = manifest.select_split(labels.images, self.split)[: self.limit]
        samples, truths, image_ids, skipped = [], [], [], []
        for position, image in enumerate(images):
            if not (corruptions := self._select_corruptions(position)):
                continue
            truth = builder.build(image)
            if isinstance(truth, UserError):
                skipped.append(str(truth))
                continue
            for corruption in corruptions:
                samples.append(
                    Sample(image.name, image.path, f"{prefix}/{image.name}", corruption, self.seed)
                )
                truths.append(truth)
                image_ids.append(ranks[image.name] if image.id is None else image.id)
        if not samples and self.only and not skipped:
            raise MissingError(f"No image of {self.name} has {', '.join(self.only)}. Raise `limit`.")
        if not samples:
            causes = " ".join([*skipped[:1], *labels.notes])
            raise UserError(
                f"{self.name} has no usable image in {manifest.get_split_label(self.split)!r}. {causes}"
            )
        notes = manifest.describe_split(self.split)
        notes += [*manifest.describe_count_mismatch(self.split, len(labels.images)), *labels.notes]
        counts, count_notes = builder.counts, []
        if manifest.is_user_defined:  # A published data set is scored as its makers labelled it.
            builder.validate_convention(manifest.get_split_path(self.split))
            notes += builder.list_notes() + describe_unread_frames(image.path for image in images)
            count_notes = [f"boxes {key}: {counts[key]:,}" for key in ("clipped", "dropped") if counts[key]]
        summary = Summary(
            name=manifest.name,
            split=manifest.get_split_label(self.split),
            classes=class_map.classes,
            image_count=len({sample.name for sample in samples}),
            box_count=counts["boxes"],
            clipped_count=counts["clipped"],
            dropped_count=counts["dropped"],
            skipped=skipped,
            notes=notes,
        )
        note = "; ".join(notes + count_notes)
        category_ids = class_map.list_category_ids(labels.category_ids)
        return DetectionSet(
            manifest.name, class_map.classes, samples, truths, note, skipped, summary, image_ids, category_ids
        )

    def _select_corruptions(self, position: int) -> Sequence[str | None]:
        if not self.corruptions:
            return [None]
        total = len(self.corruptions)
        per_image = min(self.per_image or total, total)
        selected = [self.corruptions[(position * per_image + step) % total] for step in range(per_image)]
        return [corruption for corruption in selected if corruption in self.only or not self.only]


def _expand_corruptions(corruptions: str | Sequence[str] | None) -> tuple[str, ...]:
    expanded = []
    for text in corruptions.split(",") if isinstance(corruptions, str) else corruptions or ():
        name, _, severity = text.partition(":")
        names = CORRUPTIONS if name.strip().lower() == "all" else [name]
        expanded += [parse_corruption(f"{name}:{severity}") for name in names]
    return tuple(dict.fromkeys(expanded))


def _read_labels(manifest: Manifest, split: str) -> DetectionLabels:
    if manifest.layout == "demo-photos":
        return demo.read_photos()
    if manifest.layout == "yolo":
        paths = manifest.get_split_paths(split)
        labels = yolo.read_yolo(manifest.directory, paths, manifest.classes, manifest.keypoint_shape)
    else:
        labels = READERS[manifest.layout](manifest.directory, manifest.get_split_path(split))
    return labels._replace(images=list(manifest.select_listed(labels.images, split)))


def _validate_images(labels: DetectionLabels, manifest: Manifest, split: str) -> None:
    path_counts = Counter(image.path for image in labels.images)
    for path, entry_count in path_counts.items():
        if entry_count > 1 and path.exists():
            raise UserError(
                f"{manifest.directory}: {entry_count} label entries or files mean {path.name}. Keep one."
            )
    if manifest.is_discovered and manifest.splits == ["report"] and manifest.layout != "coco":
        reject_pooled_splits((image.name for image in labels.images), manifest.directory)
    has_tuning_files = "tune" in manifest.split_paths and not manifest.describe_missing("tune")
    if manifest.is_user_defined and split == "report" and has_tuning_files:
        tuning_images = manifest.select_split(_read_labels(manifest, "tune").images, "tune")
        report_paths = {image.path for image in manifest.select_split(labels.images, "report")}
        if overlap := [image.name for image in tuning_images if image.path in report_paths]:
            raise UserError(
                f"{manifest.name}: {overlap[0]} is in both `tune` and `report`. Separate the `parts`."
            )


def _iterate_label_names(manifest: Manifest) -> Iterator[str]:
    """Yield the labels of every split that is on this machine."""
    yield from manifest.classes
    for split in manifest.split_paths:
        if not manifest.describe_missing(split):
            labels = _read_labels(manifest, split)
            yield from labels.category_ids
            yield from (box.label for image in labels.images for box in image.read_annotation().boxes)


class _ClassMap:
    """Maps labels to the classes that remain after the manifest's fields and a request's `merge`."""

    def __init__(self, manifest: Manifest, labels: DetectionLabels, merge: Sequence[tuple[str, str]]) -> None:
        validate_required_labels(manifest, _iterate_label_names(manifest))
        box_labels = (box.label for image in labels.images for box in image.read_annotation().boxes)
        names = [*map(format_label, manifest.classes)] or list_distinct_labels(
            labels.classes or sort_labels(box_labels)
        )
        if not names:
            raise UserError(f"{manifest.directory} has no labelled box. {' '.join(labels.notes)}")
        self._index = LabelIndex(
            validate_class_names(names, manifest.name), manifest.aliases, manifest.ignore
        )
        targets = list(range(len(self._index.classes)))
        for pair in merge:
            old, new = (targets[self._index.find_index(name, "`merge`")] for name in pair)
            targets = [new if target == old else target for target in targets]
        selected = (
            self._index.select_classes(manifest.keep, manifest.name) if manifest.keep else range(len(targets))
        )
        self._class_indices = sorted({targets[index] for index in selected})
        self.classes = validate_class_names(
            [self._index.classes[i] for i in self._class_indices], manifest.name
        )
        positions = {index: position for position, index in enumerate(self._class_indices)}
        self._labels = {index: positions[targets[index]] for index in selected} | {IGNORED: IGNORED}

    def find_label(self, label: str, source: object) -> int:
        return self._labels.get(self._index.find_index(label, source), EXCLUDED)

    def list_category_ids(self, ids_by_name: Mapping[str, int | str]) -> list[int | str]:
        """A class that the label file lacks gets an id after the file's largest."""
        known_ids = {self._index.get_index(name): category_id for name, category_id in ids_by_name.items()}
        unused_ids = count(
            1 + max((value for value in ids_by_name.values() if isinstance(value, int)), default=0)
        )
        return [known_ids[index] if index in known_ids else next(unused_ids) for index in self._class_indices]
