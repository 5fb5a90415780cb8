"""COCO's JSON file, and the dialects that labelling tools write."""

from functools import partial
from pathlib import Path
from typing import Any

from vlodtta_lib.data.documents import read_json, read_text, wrap_parse_errors
from vlodtta_lib.data.files import contains_images, describe_files, find_subdirectory, list_files
from vlodtta_lib.data.readers.base import (
    AnnotatedImage,
    Annotation,
    DetectionLabels,
    LabelledBox,
    convert_xywh,
    enclose_points,
    enclose_rotated_box,
    parse_flag,
)
from vlodtta_lib.data.readers.image_index import IMAGE_DIRECTORY_NAMES, ImageIndex, make_split_filter
from vlodtta_lib.data.splits import parse_split_name
from vlodtta_lib.errors import UserError

OTHER_TASK_PREFIXES = ("captions_", "person_keypoints_", "image_info_", "panoptic_", "stuff_")

Record = dict[str, Any]


def get_split_name(path: Path) -> str:
    """Return `val2017` for `instances_val2017.json`, and `val` for `val_annotations.json`."""
    split = parse_split_name(path.stem)
    return split.word if split else path.stem.rpartition("_")[2]


def is_coco_file(path: Path) -> bool:
    if path.suffix.lower() != ".json" or path.name.startswith(OTHER_TASK_PREFIXES):
        return False
    if path.name.startswith("instances_"):  # COCO's own files are large.
        return True
    text = read_text(path)
    return '"annotations"' in text or not text.strip()  # An empty file is a failed export, and is reported.


def holds_predictions(path: Path) -> bool:
    """Return whether every annotation has a score, as in a detector's output."""
    document = read_json(path)
    with wrap_parse_errors(path, "a COCO file"):
        return isinstance(document, dict) and all("score" in entry for entry in document["annotations"])


def read_coco(directory: Path, path: Path) -> DetectionLabels:
    document = read_json(path)
    with wrap_parse_errors(path, "a COCO file"):
        if not isinstance(document, dict):
            raise ValueError("it is not an object with `images`, `annotations` and `categories`")
        if not document["annotations"]:
            raise UserError(f"{path} has no annotations. Export the labels again.")
        categories = _index_by_id(document, "categories", path)
        if any(
            category["name"] is None or not str(category["name"]).strip() for category in categories.values()
        ):
            raise ValueError("a category has no name")
        records = _index_by_id(document, "images", path)
        boxes: dict[str, list[LabelledBox]] = {image_id: [] for image_id in records}
        used_category_ids = set()
        for entry in document["annotations"]:
            image_id = _resolve_id(entry, "image_id", records, path)
            category_id = _resolve_id(entry, "category_id", categories, path)
            boxes[image_id].append(_parse_box(entry, str(categories[category_id]["name"])))
            used_category_ids.add(category_id)
        # Label Studio states the stored size, but its boxes are drawn on the upright image.
        is_upright = "Label Studio" in str(document.get("info"))
        index, image_paths = _resolve_images(
            directory, path, [record["file_name"] for record in records.values()]
        )
        images = []
        for (image_id, record), image_path in zip(records.items(), image_paths, strict=True):
            size = (float(record.get("width") or 0), float(record.get("height") or 0))
            annotation = partial(Annotation, path, boxes[image_id], size, is_upright=is_upright)
            images.append(AnnotatedImage(index.get_name(image_path), image_path, annotation, record["id"]))
    # An unused category, like Roboflow's 0, would compete for detections.
    class_ids = sorted(used_category_ids, key=lambda category_id: (len(category_id), category_id))
    ordered = [categories[category_id] for category_id in (*categories, *reversed(class_ids))]
    category_ids = {
        str(category["name"]): category["id"] for category in ordered
    }  # a used id takes precedence
    notes = describe_files(
        f"images that {path.name} does not list", index.images.keys() - {i.name for i in images}
    )
    return DetectionLabels(images, [str(categories[key]["name"]) for key in class_ids], notes, category_ids)


def _normalize_id(value: object) -> str:
    return str(int(value) if isinstance(value, float) else value)


def _index_by_id(document: Record, key: str, path: Path) -> dict[str, Record]:
    records = {_normalize_id(record["id"]): record for record in document[key]}
    if len(records) < len(document[key]):
        raise UserError(f"{path}: two {key} have the same id. Make the ids unique.")
    return records


def _resolve_id(entry: Record, key: str, records: dict[str, Record], path: Path) -> str:
    if (record_id := _normalize_id(entry[key])) not in records:
        raise UserError(
            f"{path}: annotation {entry.get('id')} refers to the id {record_id}, which is not among the "
            f"{'images' if key == 'image_id' else 'categories'}. Add it there, or remove the annotation."
        )
    return record_id


def _parse_box(entry: Record, label: str) -> LabelledBox:
    if entry.get("bbox") or not entry.get("segmentation"):
        if len(entry["bbox"]) != 4:
            raise ValueError(f"the `bbox` of annotation {entry.get('id')} is not [x, y, width, height]")
        attributes = entry["attributes"] if isinstance(entry.get("attributes"), dict) else {}
        degrees = float(attributes.get("rotation") or entry.get("rotation") or 0)
        corners = enclose_rotated_box(convert_xywh(entry["bbox"]), degrees)
    else:
        corners = enclose_points([float(value) for polygon in entry["segmentation"] for value in polygon])
    area = float(entry.get("area") or 0) or None
    return LabelledBox(
        label, corners, parse_flag(entry.get("iscrowd")), parse_flag(entry.get("ignore")), area
    )


def _resolve_images(directory: Path, path: Path, file_names: list[str]) -> tuple[ImageIndex, list[Path]]:
    """`instances_val2017.json` goes with `val2017/`, `images/val2017/`, `images/` or the images beside it."""
    split = get_split_name(path)
    roots = [path.parent.parent, directory] if path.parent.name.lower() == "annotations" else [path.parent]
    split_names = dict.fromkeys([path.stem.removeprefix("instances_"), split])
    inner_paths = [*(f"{parent}/{name}" for name in split_names for parent in (".", "images")), "images"]
    candidates = (root / inner_path for root in roots for inner_path in inner_paths)
    index = ImageIndex(next(filter(contains_images, candidates), roots[-1]))
    bases = [index.directory, *roots, find_subdirectory(index.directory, *IMAGE_DIRECTORY_NAMES), path.parent]
    other_splits = {get_split_name(file) for file in list_files(path.parent) if file.suffix == path.suffix}
    is_other_split = make_split_filter(split, other_splits)
    return index, index.resolve(file_names, [base for base in bases if base], path, is_other_split)
