"""One classification set: its images in their fixed order, its label set, and its corruption."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from vlodtta_lib.data.classes import validate_class_names
from vlodtta_lib.data.discovery import resolve_manifest
from vlodtta_lib.data.files import PathLike, list_image_directories, walk_files
from vlodtta_lib.data.images import IMAGENET_SIZE, Noise, describe_unread_frames
from vlodtta_lib.data.labels import (
    IGNORED,
    LabelIndex,
    get_imagenet_classes,
    list_distinct_labels,
    read_wordnet_ids,
    sort_labels,
    validate_required_labels,
)
from vlodtta_lib.data.manifests import CORRUPTED_LAYOUTS, Manifest
from vlodtta_lib.data.readers import arrays, demo, directories
from vlodtta_lib.data.readers.base import LabelledImage, describe_unsupported_files
from vlodtta_lib.data.samples import Sample, parse_corruption
from vlodtta_lib.data.splits import parse_split_name, stable_hash
from vlodtta_lib.errors import MissingError, UserError

READERS = {
    "folders": directories.read_class_directories,
    "tiny-imagenet": directories.read_tiny_imagenet,
    "mnist": arrays.read_mnist,
    "svhn": arrays.read_svhn,
    "cifar": arrays.read_cifar,
    "digits": lambda path: arrays.read_digits(),
    "demo-crops": lambda path: demo.read_crops(),
}
DEFAULT_NOISE_COUNT = 1_000  # when noise is requested alone and without a limit


@dataclass(frozen=True)
class LabelSet:
    names: list[str]
    indices: tuple[int, ...] | None  # of each class in the full label set, if this is a subset
    labels: np.ndarray  # per image; -1 for a class that is left out


@dataclass(frozen=True)
class Selection:
    """A split of one data set under one corruption."""

    manifest: Manifest
    split: str
    corruption: str | None

    @classmethod
    def resolve(cls, name: PathLike, split: str, corruption: str | None) -> Self:
        manifest = resolve_manifest(name)
        if manifest.task != "classification":
            raise UserError(f"{name} is a detection set. Pass a directory with one subdirectory per class.")
        if split == "source" and manifest.source_set:
            source_manifest = resolve_manifest(manifest.source_set)
            return cls(source_manifest.model_copy(update={"keep": manifest.keep}), split, corruption)
        if split == "source" and split not in manifest.splits and manifest.is_user_defined:
            # Source images are the training split, or all images of a directory that has no splits.
            split = (
                "report" if manifest.splits == ["report"] else next(_iterate_training_splits(manifest), split)
            )
        default_corruption = parse_corruption(manifest.corruption) if manifest.corruption else None
        return cls(manifest, split, corruption or default_corruption)

    def find_published_files(self) -> Path | None:
        """Return the published corrupted files, if the user has them."""
        if self.manifest.layout not in CORRUPTED_LAYOUTS or not self.corruption:
            return None
        name, severity = self.corruption.split(":")
        inner_path = f"{name}.npy" if self.manifest.layout == "cifar-c" else f"{name}/{severity}"
        path = self.manifest.get_split_path(self.split) / inner_path
        return path if path.exists() else None

    def _resolve_clean_manifest(self) -> Manifest:
        is_corrupted = self.manifest.layout in CORRUPTED_LAYOUTS
        return resolve_manifest(self.manifest.clean_set) if is_corrupted else self.manifest

    def describe_missing(self) -> str | None:
        try:
            if self.find_published_files():
                return None
            clean_manifest = self._resolve_clean_manifest()
            message = clean_manifest.describe_missing(self.split)
        except MissingError as error:
            return str(error)
        if message and clean_manifest is not self.manifest:
            return (
                f"{self.manifest.name} is not on this machine: {self.manifest.directory} lacks "
                f"{self.corruption}. {self.manifest.get_instructions()} Or supply the clean images, to be "
                f"corrupted here. {clean_manifest.get_instructions()}"
            )
        return message

    def read_images(
        self, noise_count: int | None = None, noise_size: int | None = None
    ) -> tuple[list[LabelledImage], list[str]]:
        """Return the split's images in order, and notes on where they came from."""
        if message := self.describe_missing():
            raise MissingError(message)
        manifest, published_path = self.manifest, self.find_published_files()
        if manifest.layout == "noise":
            names = [f"{self.split}/{index:05}" for index in range(noise_count or DEFAULT_NOISE_COUNT)]
            return [
                LabelledImage(name, Noise(stable_hash(name), noise_size or IMAGENET_SIZE), 0)
                for name in names
            ], []
        if published_path is None:
            clean_manifest = self._resolve_clean_manifest()
            images = READERS[clean_manifest.layout](clean_manifest.get_split_path(self.split))
        elif published_path.is_dir():
            images = directories.read_class_directories(published_path)
        else:
            images = arrays.read_cifar_c(published_path, int(str(self.corruption)[-1]))
        listed_images = manifest.select_listed(images, self.split)
        notes = manifest.describe_split(self.split)
        if self.corruption:
            origin = "from the published files" if published_path else "made here from clean images"
            notes.append(f"{manifest.name}: {self.corruption} {origin}")
        notes += manifest.describe_count_mismatch(self.split, len(listed_images))
        if manifest.is_user_defined and manifest.layout == "folders":
            self._reject_tuning_overlap()
            notes += describe_unsupported_files(
                name for name, _ in walk_files(manifest.get_split_path(self.split))
            )
            notes += describe_unread_frames(
                image.origin for image in images if isinstance(image.origin, Path)
            )
        return manifest.select_split(listed_images, self.split), notes

    def _reject_tuning_overlap(self) -> None:
        manifest = self.manifest
        if self.split == "report" and "tune" in manifest.split_paths and not manifest.file_lists:
            paths = [manifest.get_split_path(split).resolve() for split in ("tune", "report")]
            is_divided = paths[0] == paths[1] and "tune" in manifest.split_fractions
            if have_common_files(*paths) and not is_divided:
                raise UserError(
                    f"{manifest.name}: `tune` and `report` have common images. Separate the `parts`."
                )

    def create_samples(self, images: Sequence[LabelledImage], size: int | None) -> list[Sample]:
        corruption = None if self.find_published_files() else self.corruption
        corruption_size = (self.manifest.image_size or size) if corruption else None
        prefix = self.manifest.name.removesuffix("-half").removesuffix("-rest")
        return [
            Sample(image.name, image.origin, f"{prefix}/{image.name}", corruption, 0, corruption_size, size)
            for image in images
        ]

    def build_label_set(self, images: Sequence[LabelledImage]) -> LabelSet:
        manifest, path = self.manifest, self.manifest.get_split_path(self.split)
        if unlabelled := next((image.name for image in images if image.label == ""), None):
            raise UserError(
                f"{path / unlabelled} has no label. Move it to its class's directory, "
                "or add COCO, VOC or YOLO labels."
            )
        if manifest.is_discovered:
            directories.validate_class_directories(images, path)
        label_names = {str(image.label) for image in images} | self._list_other_labels()
        validate_required_labels(manifest, [*label_names, *manifest.classes])
        infers_imagenet = not manifest.classes and _are_wordnet_ids(label_names)
        if infers_imagenet or manifest.classes == ["imagenet"]:
            identifiers, names = map(list, get_imagenet_classes())
        else:
            identifiers = validate_class_names(
                manifest.classes or list_distinct_labels(sort_labels(label_names)), path
            )
            names = identifiers
        if not all(0 <= image.label < len(names) for image in images if isinstance(image.label, int)):
            raise UserError(f"{path} has labels outside its {len(names)} classes. Fetch it again.")
        index = LabelIndex(identifiers, manifest.aliases, manifest.ignore)
        labels = [
            index.find_index(identifiers[image.label] if isinstance(image.label, int) else image.label, path)
            for image in images
        ]
        display_names = dict(zip(identifiers, names, strict=True))
        classes = [display_names.get(identifier, identifier) for identifier in index.classes]
        if not (keep := manifest.keep or (sorted(label_names) if infers_imagenet else [])):
            return LabelSet(classes, None, np.array(labels, np.int64))
        selected = index.select_classes(keep, manifest.name)
        positions = {label: position for position, label in enumerate(selected)}
        subset_labels = np.array([positions.get(label, IGNORED) for label in labels], np.int64)
        return LabelSet([classes[label] for label in selected], tuple(selected), subset_labels)

    def _list_other_labels(self) -> set[str]:
        """Return the classes of the training and tuning images, some of which this split may lack."""
        manifest = self.manifest
        if not manifest.is_user_defined or manifest.layout != "folders":
            return set()
        splits = {
            self.split,
            *_iterate_training_splits(manifest),
            *{"tune", "source"} & manifest.split_paths.keys(),
        }
        if not manifest.is_discovered:
            splits.add("report")
        return {
            path.name for split in splits for path in list_image_directories(manifest.get_split_path(split))
        }


def have_common_files(first: Path, second: Path) -> bool:
    return first.is_relative_to(second) or second.is_relative_to(first)


def _iterate_training_splits(manifest: Manifest) -> Iterator[str]:
    return (name for name in manifest.splits if (split := parse_split_name(name)) and split.kind == "train")


def _are_wordnet_ids(labels: set[str]) -> bool:
    return all(re.fullmatch(r"n\d{8}", label) for label in labels) and labels <= set(read_wordnet_ids())
