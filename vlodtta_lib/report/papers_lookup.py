"""Find the number that a paper prints for the same data and method as one of our cells."""

from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

import pandas as pd

from vlodtta_lib.data import DetectionData, StreamData
from vlodtta_lib.experiments.cells import Cell, DetectionCell, OpenWorldCell
from vlodtta_lib.report.papers import read_tables

# Our samples and splits, and the data set that the papers name for each.
PAPER_DATA_NAMES = {
    "exdark-sample": "exdark",
    "voc2012-val-sample": "voc2007",
    "voc2012-sample": "voc2007",
    "coco-sample": "coco",
    "cifar10": "cifar10-c",
    "cifar100": "cifar100-c",
    "imagenet-sample": "imagenet-c",
    "mnist-test": "mnist",
    "mnist-train": "mnist",
    "svhn-train": "svhn",
    "svhn-crops": "svhn",
    "tiny-imagenet-train": "tiny-imagenet",
}
PAPER_CLASSIFIERS = {"cifar10-c": "cifar10-resnet50", "cifar100-c": "cifar100-resnet50"}  # else resnet50
DEFAULT_DETECTOR = "yolo-world-s"
PASCAL_C_SEVERITY = 4  # the paper gives none; docs/paper-profile.md has the reason for this one
STREAM_CORRUPTION = "snow:5"

# AP50 of zero-shot on clean images, from the headings of VLOD-TTA's Tables 12 and 13.
CLEAN_SCORES = [
    ("voc2007", False, 78.6),
    ("voc2007", True, 82.3),
    ("coco", False, 51.9),
    ("coco", True, 57.8),
]

# (model, data, corruption or outliers, method, the settings that differ from the method's defaults)
Key = tuple[str, str, str, str, frozenset[tuple[str, object]]]


class PaperScore(NamedTuple):
    """A printed value, the paper's model for it, and whether our cell has that model."""

    value: float
    model: str
    same_model: bool


def find_paper_score(
    cell: Cell, changes: Mapping[str, object], metric: str, fine_tuned: bool = False
) -> PaperScore | None:
    """Return the paper's `metric` for the cell's data and method, or None if it prints none.

    Args:
        cell: Our cell. Its data may be a sample of the paper's set, and its model may differ.
        changes: What the variant changes from the method's defaults, such as `{"sites": "norm"}`.
        metric: A metric's name, such as "mAP".
        fine_tuned: Whether the cell's detector was fine-tuned, as in VLOD-TTA's Tables 12 and 13.
    """
    conditions = {name: value for name, value in changes.items() if name != "extras"}
    if isinstance(cell, DetectionCell):
        conditions |= {"fine_tuned": True} if fine_tuned else {}
        return _find_detection_score(cell, conditions, metric)
    return _find_stream_score(cell, conditions, metric)


def _find_detection_score(cell: DetectionCell, conditions: dict, metric: str) -> PaperScore | None:
    data = cell.data
    if not isinstance(data, DetectionData):
        return None
    corruption = ",".join(data.only or data.corruptions)
    conditions |= {"merged": True} if data.merge else {}
    scores = _index_detection_scores()
    detector = cell.detector if cell.detector in {key[0] for key in scores} else DEFAULT_DETECTOR
    key = (detector, _get_paper_name(data.name), corruption, cell.method, frozenset(conditions.items()))
    value = scores.get(key, {}).get(metric)
    return None if value is None else PaperScore(value, detector, detector == cell.detector)


def _find_stream_score(cell: OpenWorldCell, conditions: dict, metric: str) -> PaperScore | None:
    data = cell.data
    if not isinstance(data, StreamData) or not isinstance(data.outliers, str):
        return None
    if data.corruption != (STREAM_CORRUPTION if data.known in PAPER_DATA_NAMES else None):
        return None
    known = _get_paper_name(data.known)
    conditions.pop("ratio", None)
    conditions |= {} if data.ratio == 1 else {"ratio": data.ratio}
    key = (cell.clip, known, _get_paper_name(data.outliers), cell.method, frozenset(conditions.items()))
    value = _index_stream_scores().get(key, {}).get(metric)
    model = PAPER_CLASSIFIERS.get(known, "resnet50")
    return None if value is None else PaperScore(value, model, model == cell.model)


def _get_paper_name(name: str) -> str:
    return PAPER_DATA_NAMES.get(name, name)


@cache
def _index_detection_scores() -> dict[Key, dict[str, float]]:
    scores: dict[Key, dict[str, float]] = {}
    rows = read_tables("vlod-tta", 1, 2, 3, 4, 6, 7, 8, 11, 12, 13, 14, 15, 16, 17, 18, 19)
    for row in _list_records(rows):
        conditions: dict[str, object] = {name: True for name in ("merged", "fine_tuned") if row.get(name)}
        conditions |= {"sites": "norm"} if row.get("sites") == "norm" else {}
        conditions |= {"size": row["size"]} if "size" in row else {}
        if row["method"] == "clip-style prompts":
            row["method"], conditions["prompts"] = "ips", "clip"
        severity = int(row.get("severity", PASCAL_C_SEVERITY))
        corruption = f"{row['corruption']}:{severity}" if "corruption" in row else ""
        key = (row["detector"], row["data"], corruption, row["method"], frozenset(conditions.items()))
        scores[key] = row | scores.get(key, {})  # where tables disagree, the first one stands
    for data, fine_tuned, value in CLEAN_SCORES:
        clean_conditions = frozenset([("fine_tuned", True)] if fine_tuned else [])
        scores[DEFAULT_DETECTOR, data, "", "zero-shot", clean_conditions] = {"AP50": value}
    return scores


@cache
def _index_stream_scores() -> dict[Key, dict[str, float]]:
    scores: dict[Key, dict[str, float]] = {}
    rows = read_tables("vlbo", 1, 2, 3, 4, 5, 6, 9, 10, 11, 12, 13, 14, 15, 16, 21, 22, 23, 24, 25)
    for row in _list_records(rows):
        conditions: dict[str, object] = {}
        conditions |= {} if row.get("AF", True) else {"filter": "source"}
        conditions |= {} if row.get("SA", True) else {"experts": "source"}
        conditions |= {} if row.get("MSE", True) else {"mse_weight": 0}
        conditions |= {} if row.get("ratio", 1) == 1 else {"ratio": row["ratio"]}
        clip = "rn50" if 12 <= row["table"] <= 16 else "vit-b-16"
        key = (clip, row["known"], row["outliers"], row.get("method", "vlbo"), frozenset(conditions.items()))
        scores[key] = row | scores.get(key, {})
    return scores


def _list_records(rows: pd.DataFrame) -> list[dict]:
    """Return each row as a dictionary, without the columns that its own table lacks."""
    records = rows.to_dict("records")
    return [{name: value for name, value in record.items() if pd.notna(value)} for record in records]
