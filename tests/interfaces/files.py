"""Readers of the files that the commands write."""

import json
from pathlib import Path

DETECT_OPTIONS = "--classes cat,dog --detector quadrants --method vlod-tta"


def read_coco(directory):
    return json.loads(Path(directory, "detections.json").read_text())


def read_image_names(directory):
    return [image["file_name"] for image in read_coco(directory)["images"]]


def read_files(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


def list_visible_files(directory):
    paths = (path.relative_to(directory) for path in Path(directory).rglob("*") if path.is_file())
    return sorted(str(path) for path in paths if not any(name.startswith(".") for name in path.parts))
