"""Cityscapes and BDD100K."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from vlodtta_lib.data.documents import read_json, wrap_parse_errors
from vlodtta_lib.data.files import find_files
from vlodtta_lib.data.images import open_image
from vlodtta_lib.data.readers.base import AnnotatedImage, Annotation, DetectionLabels, LabelledBox, parse_flag

# Label ids of the classes that are scored. Caravans (29) and trailers (30) are not.
CITYSCAPES_CLASSES = {
    24: "person",
    25: "rider",
    26: "car",
    27: "truck",
    28: "bus",
    31: "train",
    32: "motorcycle",
    33: "bicycle",
}


def read_cityscapes(directory: Path, split_path: Path) -> DetectionLabels:
    """`split_path` is `gtFine/val`; the images are under `leftImg8bit/val`."""
    images = []
    for mask_name, mask_path in find_files(split_path, {".png"}).items():
        if mask_name.endswith("_gtFine_instanceIds.png"):
            name = mask_name.replace("_gtFine_instanceIds", "_leftImg8bit")
            path = directory / "leftImg8bit" / split_path.name / name
            images.append(AnnotatedImage(name, path, partial(_read_instance_mask, mask_path)))
    return DetectionLabels(images)


def _read_instance_mask(path: Path) -> Annotation:
    """A pixel holds label id x 1000 + instance, or the bare label id in a crowd."""
    from scipy.ndimage import find_objects

    with open_image(path) as image:
        instance_ids = np.asarray(image, np.int32)
    areas = np.bincount(instance_ids.ravel())
    boxes = []
    for instance_id, extent in enumerate(find_objects(instance_ids), start=1):
        is_crowd = instance_id < 1000
        if extent and (label := CITYSCAPES_CLASSES.get(instance_id if is_crowd else instance_id // 1000)):
            rows, columns = extent
            corners = (columns.start, rows.start, columns.stop, rows.stop)
            boxes.append(LabelledBox(label, corners, is_crowd, area=float(areas[instance_id])))
    return Annotation(path, boxes, instance_ids.shape[::-1])


def read_bdd100k(directory: Path, split_path: Path) -> DetectionLabels:
    """`split_path` is `100k/val`, with a JSON file beside each image, or one file such as `det_val.json`."""
    images = []
    if split_path.is_dir():
        for name, path in find_files(split_path, {".json"}).items():
            image_name = f"{name.removesuffix('.json')}.jpg"
            images.append(
                AnnotatedImage(image_name, split_path / image_name, partial(_read_image_labels, path))
            )
        return DetectionLabels(images, notes=["BDD100K's labels of 2018"])
    image_directory = directory / "images" / "100k" / split_path.stem.rpartition("_")[2]
    with wrap_parse_errors(split_path, "a BDD100K label file"):
        for frame in read_json(split_path):
            annotation = partial(Annotation, split_path, _parse_boxes(frame.get("labels") or []))
            images.append(AnnotatedImage(frame["name"], image_directory / frame["name"], annotation))
    return DetectionLabels(
        images, notes=[f"BDD100K's labels of {2020 if split_path.name[:4] == 'det_' else 2018}"]
    )


def _read_image_labels(path: Path) -> Annotation:
    with wrap_parse_errors(path, "a BDD100K label file"):
        return Annotation(path, _parse_boxes(read_json(path)["frames"][0]["objects"]))


def _parse_boxes(objects: Iterable[dict[str, Any]]) -> list[LabelledBox]:
    """Lanes and drivable areas have no box."""
    return [
        LabelledBox(
            entry["category"],
            [float(entry["box2d"][edge]) for edge in ("x1", "y1", "x2", "y2")],
            crowd=parse_flag((entry.get("attributes") or {}).get("crowd")),
        )
        for entry in objects
        if entry.get("box2d")
    ]
