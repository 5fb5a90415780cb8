"""Detections in the formats that other tools read."""

import csv
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import yaml

from vlodtta_lib.api.outputs import OutputDirectory
from vlodtta_lib.detection.proposals import Detections
from vlodtta_lib.errors import UserError
from vlodtta_lib.escaping import escape_csv_cell

COCO_FILE, COCO_RESULTS_FILE, CSV_FILE = "detections.json", "coco-results.json", "detections.csv"
COCO_DESCRIPTION = "vlodtta detect"
# Ultralytics trains on rows of five columns and refuses a sixth, which it writes for predictions.
YOLO_DIRECTORY, SCORED_YOLO_DIRECTORY = "labels", "labels-with-scores"
YOLO_CLASSES_FILE = f"{YOLO_DIRECTORY}/data.yaml"
# The names of supervision's CSVSink.
CSV_COLUMNS = (
    "file",
    "frame",
    "time",
    "class_name",
    "class_id",
    "confidence",
    "x_min",
    "y_min",
    "x_max",
    "y_max",
)
FORMATS = ("coco", "coco-results", "yolo", "csv")
MAX_NAME_BYTES = 255


class ImageResult(NamedTuple):
    """The detections of an image or a video frame. `file` is the video's name for a frame."""

    name: str
    size: tuple[int, int]  # width, height
    detections: Detections
    file: str
    frame_index: int | None = None
    time: float | None = None


def list_export_files(formats: Sequence[str], image_names: Sequence[str]) -> list[str]:
    """Return the names of the files that `write_exports` writes, the COCO file first."""
    names = [COCO_FILE]
    if "coco-results" in formats:
        names.append(COCO_RESULTS_FILE)
    if "csv" in formats:
        names.append(CSV_FILE)
    if "yolo" in formats:
        _validate_label_names(image_names)
        names.append(YOLO_CLASSES_FILE)
        for directory in (YOLO_DIRECTORY, SCORED_YOLO_DIRECTORY):
            names += [f"{directory}/{_get_label_name(name)}" for name in image_names]
    return names


def write_exports(
    output: OutputDirectory,
    formats: Sequence[str],
    images: Sequence[ImageResult],
    classes: Sequence[str],
    info: Mapping[str, object],
) -> None:
    """Write the COCO file, which every other format refers to, and the files of `formats`."""
    # Ids start at 1, because pycocotools reads an annotation id of 0 as "unmatched".
    category_ids = range(1, len(classes) + 1)
    results = [
        result
        for image_id, image in enumerate(images, 1)
        for result in make_coco_results(image.detections, image_id, category_ids)
    ]
    coco = {
        "info": {"description": COCO_DESCRIPTION, "version": "1", **info},
        "licenses": [],
        "images": [_make_coco_image(image_id, image) for image_id, image in enumerate(images, 1)],
        "categories": [{"id": category_id, "name": name} for category_id, name in enumerate(classes, 1)],
        "annotations": [
            {"id": index, **result, "area": round(result["bbox"][2] * result["bbox"][3], 3), "iscrowd": 0}
            for index, result in enumerate(results, 1)
        ],
    }
    output.write_text(COCO_FILE, json.dumps(coco, default=str))
    if "coco-results" in formats:
        output.write_text(COCO_RESULTS_FILE, json.dumps(results))
    if "csv" in formats:
        _write_csv(output, images, classes)
    if "yolo" in formats:
        _write_yolo_labels(output, images, classes)


def make_coco_results(
    detections: Detections, image_id: object, category_ids: Sequence[object]
) -> Iterator[dict[str, Any]]:
    """Yield one image's entries of a COCO results list. `category_ids` is indexed by label."""
    for (left, top, right, bottom), score, label in detections:
        box = [round(value, 3) for value in (left, top, right - left, bottom - top)]
        yield {"image_id": image_id, "category_id": category_ids[label], "bbox": box, "score": score}


def _make_coco_image(image_id: int, image: ImageResult) -> dict[str, object]:
    width, height = image.size
    entry = {"id": image_id, "file_name": image.name, "width": width, "height": height}
    if image.frame_index is not None:
        entry |= {"video": image.file, "frame": image.frame_index, "time": image.time}
    return entry


def _write_csv(output: OutputDirectory, images: Sequence[ImageResult], classes: Sequence[str]) -> None:
    with (
        output.stage_file(CSV_FILE) as path,
        path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(CSV_COLUMNS)
        for image in images:
            for box, score, label in image.detections:
                corners = [round(value, 3) for value in box]
                row = [
                    image.file,
                    image.frame_index,
                    image.time,
                    classes[label],
                    label,
                    round(score, 6),
                    *corners,
                ]
                writer.writerow(map(escape_csv_cell, row))


def _write_yolo_labels(
    output: OutputDirectory, images: Sequence[ImageResult], classes: Sequence[str]
) -> None:
    output.write_text(
        YOLO_CLASSES_FILE, yaml.safe_dump({"names": dict(enumerate(classes))}, allow_unicode=True)
    )
    for image in images:
        width, height = image.size
        lines, scored_lines = [], []
        for (left, top, right, bottom), score, label in image.detections:
            centre = (left + right) / 2 / width, (top + bottom) / 2 / height
            extent = (right - left) / width, (bottom - top) / height
            row = " ".join([str(label), *(f"{value:g}" for value in (*centre, *extent))])
            lines.append(f"{row}\n")
            scored_lines.append(f"{row} {score:g}\n")
        output.write_text(f"{YOLO_DIRECTORY}/{_get_label_name(image.name)}", "".join(lines))
        output.write_text(f"{SCORED_YOLO_DIRECTORY}/{_get_label_name(image.name)}", "".join(scored_lines))


def _get_label_name(image_name: str) -> str:
    return str(PurePosixPath(image_name).with_suffix(".txt"))


def _validate_label_names(image_names: Sequence[str]) -> None:
    """YOLO finds a label file by the image's stem, so a label file cannot be renamed."""
    image_by_label: dict[str, str] = {}
    for image_name in image_names:
        label_name = _get_label_name(image_name)
        other_name = image_by_label.setdefault(label_name.casefold(), image_name)
        if other_name != image_name:
            raise UserError(
                f"{other_name} and {image_name} would share the YOLO label file {label_name}. Rename one."
            )
        if len(os.fsencode(PurePosixPath(label_name).name)) > MAX_NAME_BYTES:
            raise UserError(f"The name of {image_name} is too long for a YOLO label file. Shorten it.")
