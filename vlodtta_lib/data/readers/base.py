"""The records that readers return."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

from vlodtta_lib.data.files import IMAGE_SUFFIXES, describe_files, get_suffix
from vlodtta_lib.data.images import Origin

METADATA_SUFFIXES = frozenset(
    {".txt", ".xml", ".json", ".yaml", ".yml", ".csv", ".md", ".names", ".data", ".cache"}
)

Corners = tuple[float, float, float, float]


class LabelledBox(NamedTuple):
    label: str
    corners: Sequence[float]  # left, top, right, bottom, counted from 0
    crowd: bool = False
    difficult: bool = False
    area: float | None = None


class Annotation(NamedTuple):
    file: Path
    boxes: list[LabelledBox]
    size: tuple[float, float] | None = None  # the width and height that the file states
    is_normalized: bool = False  # corners are fractions of the image
    is_upright: bool = False  # the format or tool is known to apply the EXIF orientation
    duplicate_count: int = 0  # repeated rows that the reader removed
    polygon_count: int = 0  # rows that the reader converted from polygons


class AnnotatedImage(NamedTuple):
    name: str
    path: Path
    read_annotation: Callable[[], Annotation]  # deferred, since a `limit` may exclude the image
    id: int | str | None = None


class DetectionLabels(NamedTuple):
    images: list[AnnotatedImage]
    classes: Sequence[str] = ()  # if the files list them
    notes: Sequence[str] = ()
    category_ids: Mapping[str, int | str] = MappingProxyType({})


class LabelledImage(NamedTuple):
    name: str
    origin: Origin
    label: str | int  # a directory's name, or an index into the manifest's classes


def convert_xywh(box: Sequence[float | str]) -> Corners:
    left, top, width, height = map(float, box)
    return left, top, left + width, top + height


def enclose_points(coordinates: Sequence[float]) -> Corners:
    """Return the bounding box of `coordinates`: x, y, x, y and so on."""
    return min(coordinates[::2]), min(coordinates[1::2]), max(coordinates[::2]), max(coordinates[1::2])


def enclose_rotated_box(corners: Corners, degrees: float) -> Corners:
    """Return the bounding box of a rectangle that is rotated about its center, as CVAT exports it."""
    if not degrees:
        return corners
    left, top, right, bottom = corners
    cosine, sine = abs(math.cos(math.radians(degrees))), abs(math.sin(math.radians(degrees)))
    width = (right - left) * cosine + (bottom - top) * sine
    height = (right - left) * sine + (bottom - top) * cosine
    return convert_xywh([(left + right - width) / 2, (top + bottom - height) / 2, width, height])


def parse_flag(value: object) -> bool:
    return str(value).strip().lower() in ("1", "1.0", "true", "yes")


def describe_unsupported_files(names: Iterable[str]) -> list[str]:
    """Return a note that counts the files that are neither supported images nor metadata."""
    known_suffixes = IMAGE_SUFFIXES | METADATA_SUFFIXES
    unsupported = (name for name in names if get_suffix(name) not in known_suffixes)
    return describe_files("files that are not in a supported image format", unsupported)
