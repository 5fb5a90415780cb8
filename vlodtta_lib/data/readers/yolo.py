"""YOLO's label files: one row per object, in fractions of the image, with the class names listed apart."""

import math
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path

from vlodtta_lib.data.documents import read_lines, read_text, wrap_parse_errors
from vlodtta_lib.data.files import (
    IMAGE_SUFFIXES,
    describe_files,
    find_files,
    find_subdirectory,
    get_suffix,
    list_files,
    walk_files,
)
from vlodtta_lib.data.readers.base import (
    AnnotatedImage,
    Annotation,
    DetectionLabels,
    LabelledBox,
    describe_unsupported_files,
    enclose_points,
)
from vlodtta_lib.data.readers.image_index import ImageIndex, make_split_filter, normalize_path_key
from vlodtta_lib.data.splits import get_split_kind
from vlodtta_lib.errors import UserError

METADATA_PREFIXES = ("classes", "_classes", "readme", "license")


def read_yolo(
    directory: Path, split_paths: Sequence[Path], classes: Sequence[str], keypoint_shape: Sequence[int] | None
) -> DetectionLabels:
    """Each of `split_paths` is a directory, an image or a list of images. No label file means no objects."""
    image_paths: dict[Path, str] = {}
    notes, label_files = [], set()
    for split_path in split_paths:
        if split_path.is_dir():
            files = dict(sorted(walk_files(split_path)))
            prefix = f"{_get_relative_name(split_path, directory)}/" if len(split_paths) > 1 else ""
            image_paths |= {
                path: prefix + name for name, path in files.items() if get_suffix(name) in IMAGE_SUFFIXES
            }
            notes += describe_unsupported_files(files)
            for label_directory in list_label_directories(split_path):
                label_files |= set(filter(_is_label_file, find_files(label_directory, {".txt"}).values()))
        else:
            image_paths |= {
                path: _get_relative_name(path, directory) for path in _list_images(split_path, directory)
            }
    index_label_files = cache(_index_label_files)
    images, unlabelled = [], []
    image_by_label: dict[Path, Path] = {}
    for path, name in image_paths.items():
        by_stem = index_label_files(path.parent)
        keys = (path.name, path.stem, normalize_path_key(path.name), normalize_path_key(path.stem))
        if (label_file := next((by_stem[key] for key in keys if key in by_stem), None)) is None:
            unlabelled.append(name)
            images.append(
                AnnotatedImage(name, path, partial(Annotation, split_paths[0], [], is_upright=True))
            )
            continue
        if (other := image_by_label.setdefault(label_file, path)) != path:
            raise UserError(f"{label_file} could mean {other.name} or {path.name}. Rename or move one.")
        images.append(
            AnnotatedImage(name, path, partial(read_annotation, label_file, classes, keypoint_shape))
        )
    unmatched = {path.resolve() for path in label_files} - {path.resolve() for path in image_by_label}
    notes += describe_files("label files that match no image", (path.name for path in unmatched))
    if any(path.exists() for path in image_paths) and not image_by_label:
        raise UserError(
            f"{split_paths[0]}: no image has a label file. Put NAME.txt beside each, or under labels/. "
            + "; ".join(notes)
        )
    return DetectionLabels(
        images, notes=notes + describe_files("images without a label file, read as empty", unlabelled)
    )


def _get_relative_name(path: Path, directory: Path) -> str:
    return (path.relative_to(directory) if path.is_relative_to(directory) else path).as_posix()


def _list_images(path: Path, directory: Path) -> list[Path]:
    if get_suffix(path.name) in IMAGE_SUFFIXES:
        return [path]
    index = ImageIndex(directory)
    # Ultralytics resolves `./` against the list, and other relative paths against the working directory.
    lines = read_lines(path)
    bases = [path.parent, index.directory]
    if not any(line.startswith("./") for line in lines):
        bases.append(Path.cwd())
    return index.resolve(lines, bases, path, make_split_filter(path.stem))


def _is_label_file(path: Path) -> bool:
    return not (
        path.name.lower().startswith(METADATA_PREFIXES) or (get_split_kind(path.stem) and path.stem.isalpha())
    )


def list_label_directories(image_directory: Path) -> list[Path]:
    """Return `image_directory`, then its counterpart with `labels` for the last `images` in the path."""
    for directory in (image_directory, image_directory.resolve()):
        image_root = next(
            (path for path in (directory, *directory.parents) if path.name.lower() == "images"), None
        )
        if image_root and (label_root := find_subdirectory(image_root.parent, "labels")):
            return [image_directory, label_root / directory.relative_to(image_root)]
    return [image_directory]


def _index_label_files(image_directory: Path) -> dict[str, Path]:
    directories = list_label_directories(image_directory)
    paths = [
        path for directory in directories for path in list_files(directory) if get_suffix(path.name) == ".txt"
    ]
    return {normalize_path_key(path.stem): path for path in paths} | {path.stem: path for path in paths}


def read_annotation(path: Path, classes: Sequence[str], keypoint_shape: Sequence[int] | None) -> Annotation:
    boxes: dict[tuple[float, ...], LabelledBox] = {}
    row_count = 0
    for line_number, line in enumerate(read_text(path).splitlines(), start=1):
        if cells := line.partition("#")[0].split():
            with wrap_parse_errors(f"{path}, line {line_number},", "`class x y width height`"):
                row = tuple(map(float, cells))
                if keypoint_shape and len(row) != 5:
                    row = _remove_keypoints(row, keypoint_shape)
                boxes[row] = _parse_row(row, classes)
            row_count += 1
    return Annotation(
        path,
        list(boxes.values()),
        is_normalized=True,
        is_upright=True,
        duplicate_count=row_count - len(boxes),  # Ultralytics removes them too.
        polygon_count=sum(len(row) > 5 for row in boxes),
    )


def _remove_keypoints(row: tuple[float, ...], keypoint_shape: Sequence[int]) -> tuple[float, ...]:
    if len(row) != (expected_length := 5 + math.prod(keypoint_shape)):
        raise ValueError(
            f"it has {len(row)} numbers, but the keypoints of `kpt_shape` make {expected_length}"
        )
    return row[:5]


def _parse_row(row: tuple[float, ...], classes: Sequence[str]) -> LabelledBox:
    class_index, *values = row
    if not (class_index.is_integer() and 0 <= class_index < len(classes)):
        raise ValueError(f"class {class_index:g} is not among the {len(classes)} listed, counted from 0")
    hint = "; for pose keypoints, set `kpt_shape` in data.yaml" * (len(values) > 5)
    if len(values) != 4 and (len(values) < 6 or len(values) % 2):
        cause = ", and an extra column could be a confidence, a track id or an angle" * (len(values) > 4)
        raise ValueError(f"it has {len(row)} numbers{cause}{hint}")
    if not all(-0.5 <= value <= 1.5 for value in values):
        raise ValueError(f"coordinates must be fractions of the image, from 0 to 1{hint}")
    if len(values) > 4:  # a polygon or an oriented box
        return LabelledBox(classes[int(class_index)], enclose_points(values))
    x, y, width, height = values
    return LabelledBox(
        classes[int(class_index)], (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
    )
