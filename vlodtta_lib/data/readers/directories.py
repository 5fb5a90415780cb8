"""Classification sets stored as image files: one directory per class, and Tiny-ImageNet."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from vlodtta_lib.data.documents import read_lines, wrap_parse_errors
from vlodtta_lib.data.files import find_files
from vlodtta_lib.data.readers.base import LabelledImage
from vlodtta_lib.data.splits import get_split_kind, reject_pooled_splits
from vlodtta_lib.errors import UserError

GENERIC_DIRECTORY_NAMES = frozenset(
    {"images", "imgs", "jpegimages", "data", "labels", "annotations", "masks"}
)
# Split names that are also plausible class names, as `train` is beside `car`.
CLASS_LIKE_SPLIT_NAMES = ("train", "valid", "default")


def read_class_directories(directory: Path) -> list[LabelledImage]:
    """An image's class is its first directory. An image outside any has the label ""."""
    return [
        LabelledImage(name, path, name.partition("/")[0] if "/" in name else "")
        for name, path in find_files(directory).items()
    ]


def validate_class_directories(images: Sequence[LabelledImage], directory: Path) -> None:
    """Refuse a tree whose first directories look like splits or domains, and not like classes."""
    reject_pooled_splits((image.name for image in images), directory)
    subdirectories: dict[str, set[str]] = defaultdict(set)
    for image in images:
        label, *inner_names, _ = image.name.lower().split("/")
        subdirectories[label].update(set(inner_names[:1]) - GENERIC_DIRECTORY_NAMES)
    labels = ", ".join(sorted({str(image.label) for image in images})[:5])
    advice = "Pass a directory with one subdirectory per class, or write a manifest with `layout: folders`."
    if subdirectories.keys() <= GENERIC_DIRECTORY_NAMES:
        raise UserError(f"{directory} has no COCO, VOC or YOLO labels, and {labels} is not a class. {advice}")
    for label, inner in subdirectories.items():
        if get_split_kind(label) and (len(inner) > 1 or label not in CLASS_LIKE_SPLIT_NAMES):
            raise UserError(f"{directory}: {label}/ looks like a split among the classes {labels}. {advice}")
    common = set.intersection(*subdirectories.values())
    if common and len(set.union(*subdirectories.values())) > 1:
        names = ", ".join(sorted(common)[:5])
        raise UserError(f"{directory}: {labels} look like splits, since each contains {names}. {advice}")


def read_tiny_imagenet(directory: Path) -> list[LabelledImage]:
    """`train/` has class directories; `val/` has one directory of images and a list."""
    label_file = directory / "val_annotations.txt"
    if not label_file.exists():
        return read_class_directories(directory)
    with wrap_parse_errors(label_file, "lines of an image and its WordNet id"):
        labels = {row[0]: row[1] for row in map(str.split, read_lines(label_file))}
        return [
            LabelledImage(name, path, labels[name]) for name, path in find_files(directory / "images").items()
        ]
