"""Ground-truth boxes in the pixels of the upright image, and an account of what was changed to get them."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

import numpy as np

from vlodtta_lib.data.files import describe_files
from vlodtta_lib.data.images import Header, orient_points, read_header
from vlodtta_lib.data.readers.base import AnnotatedImage, Annotation
from vlodtta_lib.errors import UserError

EXCLUDED = -2  # the label of a class that the manifest's `keep` leaves out
ASPECT_RATIO_TOLERANCE = 0.02
COCO_MAX_DETECTIONS = 100
# A box is implausible if its edges are reversed or this fraction of it is outside the image.
IMPLAUSIBLE_OUTSIDE_FRACTION = 0.1
# A data set is refused if it has at least this many such boxes, and they are this fraction of all.
MIN_IMPLAUSIBLE_COUNT = 4
MAX_IMPLAUSIBLE_FRACTION = 0.4


@dataclass(frozen=True, eq=False)
class GroundTruth:
    boxes: np.ndarray  # [G, 4] left, top, right, bottom
    labels: np.ndarray  # [G]; -1 is a region that is ignored for every class
    crowd: np.ndarray  # [G] bool
    ignore: np.ndarray  # [G] bool: difficult, so neither a true positive nor a false negative
    areas: np.ndarray  # [G]


class Evidence(Enum):
    """What a label file shows about whether its boxes follow the image's EXIF orientation."""

    UPRIGHT_SIZE = auto()  # it states the upright size
    UPRIGHT_BOXES = auto()  # its boxes fit only the upright image
    STORED_BOXES = auto()  # its boxes fit only the stored image
    STORED_SIZE = auto()  # it states the stored size, as tools of both kinds do
    NONE = auto()  # a half turn, a flip or a square image


class GroundTruthBuilder:
    """Converts the annotations of one data set, and counts the boxes that it clips, drops or doubts."""

    def __init__(self, images: Sequence[AnnotatedImage], find_label: Callable[[str, object], int]) -> None:
        self._images = images
        self._find_label = find_label
        self.counts: Counter[str] = Counter()
        self._flagged_images: dict[str, list[str]] = {}

    def build(self, image: AnnotatedImage) -> GroundTruth | UserError:
        """An invalid label raises, since it would bias every score. An unusable image returns its error."""
        try:
            if not image.path.exists():
                return UserError(f"{image.path} does not exist, but {image.read_annotation().file} names it.")
            header = read_header(image.path)
        except UserError as error:
            return error
        annotation = image.read_annotation()
        corners = _stack_corners(annotation)
        if not np.isfinite(corners).all():
            raise UserError(f"{annotation.file}: a box of {image.name} is not a number. Correct it.")
        size = np.array(header.size)
        is_stored = self._uses_stored_orientation(image, annotation, header)
        if (label_size := _get_label_size(annotation, header, is_stored)) is None:
            return UserError(
                f"{image.path} is {size[0]} x {size[1]} pixels, but {annotation.file} labels an image "
                f"of another shape. Export the labels again."
            )
        is_reversed = (corners[:, 1] < corners[:, 0]).any(axis=1)
        fractions = (
            orient_points(corners / label_size, header.orientation) if is_stored else corners / label_size
        )
        fractions = np.sort(fractions, axis=1)
        unclipped, boxes = fractions * size, fractions.clip(0, 1) * size
        box_areas = (boxes[:, 1] - boxes[:, 0]).prod(axis=1)
        area_scale = size.prod() / label_size.prod()
        stated_areas = np.array([box.area or 0 for box in annotation.boxes], float) * area_scale
        labels = np.array(
            [self._find_label(box.label, annotation.file) for box in annotation.boxes], np.int64
        )
        has_area = box_areas > 0  # A box without area could only be a false negative.
        selected = has_area & (labels != EXCLUDED)
        truth = GroundTruth(
            boxes=boxes.reshape(-1, 4)[selected].round(6),
            labels=labels[selected],
            crowd=np.array([box.crowd for box in annotation.boxes], bool)[selected],
            ignore=np.array([box.difficult for box in annotation.boxes], bool)[selected],
            areas=np.where(stated_areas > 0, stated_areas, box_areas)[selected],
        )
        unclipped_areas = (unclipped[:, 1] - unclipped[:, 0]).prod(axis=1)
        self.counts.update(
            read=len(corners),
            boxes=len(truth.boxes),
            clipped=int((selected & (np.abs(unclipped - boxes) > 1.001).any(axis=(1, 2))).sum()),
            dropped=int((~has_area).sum()) + annotation.duplicate_count,
            duplicates=annotation.duplicate_count,
            polygons=annotation.polygon_count,
            implausible=int(
                (is_reversed | (box_areas < unclipped_areas * (1 - IMPLAUSIBLE_OUTSIDE_FRACTION))).sum()
            ),
            subpixel=int((corners <= 2).all(axis=(1, 2)).sum()) * (not annotation.is_normalized),
        )
        self._flag_image(image, truth, is_rescaled=not annotation.is_normalized and area_scale != 1)
        return truth

    def validate_convention(self, source: object) -> None:
        """Refuse boxes that, taken together, cannot be in the coordinate convention of their format."""
        total, implausible_count = self.counts["read"], self.counts["implausible"]
        if total and self.counts["subpixel"] == total:
            raise UserError(
                f"{source}: all {total:,} boxes are within 2 pixels of the origin, so they look "
                "normalized to 0-1. Convert them to pixels."
            )
        if implausible_count >= max(MIN_IMPLAUSIBLE_COUNT, MAX_IMPLAUSIBLE_FRACTION * total):
            raise UserError(
                f"{source}: {implausible_count:,} of {total:,} boxes are reversed or extend well outside "
                "their image, as in another convention. COCO has left, top, width, height; VOC has "
                "corners; YOLO has center, width, height. Convert them, or clip them if they are right."
            )

    def list_notes(self) -> list[str]:
        descriptions = {
            "implausible": "boxes that are reversed or well outside their image, as in another convention",
            "subpixel": "boxes within 2 pixels of the origin, as if normalized to 0-1",
            "duplicates": "repeated rows that were dropped",
            "polygons": "polygons or oriented boxes read as their bounding boxes",
        }
        notes = [f"{text}: {self.counts[key]:,}" for key, text in descriptions.items() if self.counts[key]]
        return notes + [
            note for text, names in self._flagged_images.items() for note in describe_files(text, names)
        ]

    def _flag_image(self, image: AnnotatedImage, truth: GroundTruth, is_rescaled: bool) -> None:
        rows = np.column_stack([truth.boxes, truth.labels]).tolist()
        class_counts = Counter(truth.labels[~truth.crowd].tolist())
        conditions = {
            "images whose boxes were rescaled from the size that the labels state": is_rescaled,
            "images with a repeated box": len(set(map(tuple, rows))) < len(rows),
            f"images with over {COCO_MAX_DETECTIONS} boxes of one class, where COCO's metric caps recall": (
                max(class_counts.values(), default=0) > COCO_MAX_DETECTIONS
            ),
        }
        for description, holds in conditions.items():
            if holds:
                self._flagged_images.setdefault(description, []).append(image.name)

    def _uses_stored_orientation(self, image: AnnotatedImage, annotation: Annotation, header: Header) -> bool:
        """Decide by the image's own label file, or else by the data set's other rotated images."""
        if header.orientation == 1 or annotation.is_upright:
            return False
        evidence = _get_evidence(annotation, header)
        if evidence not in (Evidence.STORED_SIZE, Evidence.NONE):
            return evidence is Evidence.STORED_BOXES
        others = self._all_evidence
        if evidence is Evidence.STORED_SIZE:
            is_stored = Evidence.STORED_BOXES in others or Evidence.UPRIGHT_BOXES not in others
        else:
            is_stored = bool(others) and others <= {Evidence.STORED_BOXES, Evidence.STORED_SIZE}
        if annotation.boxes:
            description = (
                "images whose labels do not show whether they follow the EXIF rotation, "
                f"read as drawn on the {'stored' if is_stored else 'upright'} image"
            )
            self._flagged_images.setdefault(description, []).append(image.name)
        return is_stored

    @cached_property
    def _all_evidence(self) -> set[Evidence]:
        """Taken from the whole data set, so that a box does not depend on `limit` or the split."""
        evidence = set()
        for image in self._images:
            with suppress(UserError):
                if (header := read_header(image.path)).orientation != 1:
                    evidence.add(_get_evidence(image.read_annotation(), header))
        return evidence - {Evidence.NONE}


def _stack_corners(annotation: Annotation) -> np.ndarray:
    """Return the corners [G, 2, 2]: (left, top) and (right, bottom)."""
    return np.array([box.corners for box in annotation.boxes], float).reshape(-1, 2, 2)


def _get_stated_size(annotation: Annotation) -> np.ndarray | None:
    is_stated = annotation.size and all(0 < side < np.inf for side in annotation.size)
    return np.array(annotation.size) if is_stated else None


def _has_same_shape(first: np.ndarray, second: np.ndarray) -> bool:
    return bool(abs(first[0] * second[1] / (first[1] * second[0]) - 1) < ASPECT_RATIO_TOLERANCE)


def _get_evidence(annotation: Annotation, header: Header) -> Evidence:
    upright_size, stated_size = np.array(header.size), _get_stated_size(annotation)
    if header.orientation < 5 or _has_same_shape(upright_size, upright_size[::-1]):
        return Evidence.NONE
    if stated_size is not None and _has_same_shape(stated_size, upright_size):
        return Evidence.UPRIGHT_SIZE
    stored_size = upright_size[::-1] if stated_size is None else stated_size
    extent = _stack_corners(annotation).max(axis=(0, 1), initial=0)
    fits_stored, fits_upright = ((extent <= 1.05 * size).all() for size in (stored_size, stored_size[::-1]))
    if fits_stored != fits_upright:
        return Evidence.STORED_BOXES if fits_stored else Evidence.UPRIGHT_BOXES
    return Evidence.NONE if stated_size is None else Evidence.STORED_SIZE


def _get_label_size(annotation: Annotation, header: Header, is_stored: bool) -> np.ndarray | None:
    """Return the width and height in which the boxes were drawn, or None if that is another shape."""
    if annotation.is_normalized:
        return np.ones(2)
    is_swapped = header.orientation >= 5
    size = np.array(header.size[::-1] if is_stored and is_swapped else header.size)
    if (stated_size := _get_stated_size(annotation)) is None:
        return size
    candidates = [stated_size, stated_size[::-1]] if is_swapped else [stated_size]
    return next((candidate for candidate in candidates if _has_same_shape(candidate, size)), None)
