"""`detect` and `evaluate` on a YOLO11 that ultralytics trains and saves."""

import json
import os
import socket
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import torch
from torchvision.ops import box_convert

from tests.detection import shapes, tiny
from vlodtta_lib import cli

TRAINING_SETTINGS = {
    **{"epochs": 5, "batch": 16, "nbs": 16, "optimizer": "AdamW", "lr0": 3e-3, "warmup_epochs": 0},
    **{"mosaic": 0, "val": False, "plots": False, "amp": False, "deterministic": False},
}


def write_yolo_dataset(directory):
    for split, seeds in (("train", range(64)), ("val", range(100, 104))):
        for kind in ("images", "labels"):
            (directory / kind / split).mkdir(parents=True)
        for seed in seeds:
            image, truth = shapes.draw_shapes(seed)
            boxes = box_convert(torch.from_numpy(truth.boxes / shapes.SIZE), "xyxy", "cxcywh")
            image.save(directory / "images" / split / f"{seed}.png")
            np.savetxt(
                directory / "labels" / split / f"{seed}.txt", np.column_stack([truth.labels, boxes]), "%g"
            )
    settings = {"path": str(directory), "train": "images/train", "val": "images/val", "names": shapes.CLASSES}
    (directory / "data.yaml").write_text(json.dumps(settings))
    return directory / "data.yaml"


@pytest.fixture(scope="module")
def training_run(tmp_path_factory):
    """The data set's YAML file, best.pt, and ultralytics' best detection on one validation image."""
    directory = tmp_path_factory.mktemp("yolo11")
    model = tiny.create_yolo("yolo11n")
    from ultralytics import YOLO

    data = write_yolo_dataset(directory / "shapes")
    options = {"imgsz": shapes.SIZE, "device": "cpu", "verbose": False}
    with (
        mock.patch.dict(os.environ, YOLO_OFFLINE="1"),
        mock.patch.object(torch, "set_num_threads"),
        mock.patch.object(socket, "getaddrinfo", side_effect=AssertionError("the network was used")),
    ):
        model.train(data=data, project=directory, **TRAINING_SETTINGS, **options)
        weights = model.trainer.best
        [result] = YOLO(weights).predict(data.parent / "images/val/100.png", conf=0.001, **options)
    return data, weights, result.boxes.data[0].tolist()


def test_detect_uses_classes_and_size_of_checkpoint(training_run, tmp_path):
    data, weights, (left, top, right, bottom, score, label) = training_run
    command = [
        "detect",
        str(data.parent / "images/val/100.png"),
        "--detector",
        "yolo",
        "--weights",
        str(weights),
    ]
    assert (
        cli.main([*command, "--method", "zero-shot", "--min-score", "0.001", "--out", str(tmp_path / "a")])
        == 0
    )
    coco = json.loads((tmp_path / "a" / "detections.json").read_text())
    assert [category["name"] for category in coco["categories"]] == shapes.CLASSES
    best = coco["annotations"][0]
    assert best["category_id"] == label + 1 and best["score"] == pytest.approx(score, rel=1e-4)
    assert best["bbox"] == pytest.approx([left, top, right - left, bottom - top], abs=0.05)

    assert cli.main([*command, "--min-score", "0.001", "--out", str(tmp_path / "b")]) == 0
    assert json.loads((tmp_path / "b" / "detections.json").read_text())["annotations"]


def test_evaluate_scores_checkpoint(training_run, tmp_path):
    data, weights, _ = training_run
    command = ["evaluate", str(data), "--split", "val", "--detector", "yolo", "--weights", str(weights)]
    assert cli.main([*command, "--method", "zero-shot,vlod-tta", "--out", str(tmp_path)]) == 0
    metrics = pd.read_csv(tmp_path / "metrics.csv")
    assert list(metrics["method"]) == ["zero-shot", "vlod-tta"] and metrics["mAP"].between(0, 100).all()
