"""Accuracy with pretrained weights on tuning images of Clipart1k, ExDark and corrupted VOC."""

import numpy as np
import pytest

from vlodtta_lib.data import DetectionData
from vlodtta_lib.detection.episode import adapt
from vlodtta_lib.detection.metrics import match_detections
from vlodtta_lib.detection.registry import DETECTORS, make_method
from vlodtta_lib.runtime.device import choose_runtime


def compute_mean_aps(detector_name, method_names, limit):
    """Each method's mAP under its default settings, averaged over three sets of `limit` images."""
    detector = DETECTORS[detector_name](choose_runtime("cpu", "fp32"))
    methods = [make_method(name, detector_name) for name in method_names]
    mean_aps = {name: [] for name in method_names}
    for data in (
        DetectionData("voc2012-val-sample", "tune", ("all:4",), per_image=1, limit=limit),
        DetectionData("clipart1k", "tune", limit=limit),
        DetectionData("exdark-sample", "tune", limit=limit),
    ):
        dataset = data.load()
        vocabulary = detector.vocabulary(dataset.classes)
        results = [adapt(detector, vocabulary, [sample.load()], methods) for sample in dataset.samples]
        for index, name in enumerate(method_names):
            detections = [result[index][0] for result in results]
            matches = match_detections(dataset.truths, detections, len(dataset.classes))
            mean_aps[name].append(matches.metrics()["mAP"])
    return {name: np.mean(values) for name, values in mean_aps.items()}


@pytest.fixture(scope="module")
def yolov5n_mean_aps(samples):
    return compute_mean_aps("yolov5n", ["zero-shot", "vlod-tta", "vlod-tta-plus"], limit=15)


def test_yolov5n_zero_shot_keeps_its_accuracy(yolov5n_mean_aps):
    assert yolov5n_mean_aps["zero-shot"] > 34  # measured: 35.0


def test_default_step_costs_yolov5n_no_accuracy(yolov5n_mean_aps):
    assert yolov5n_mean_aps["vlod-tta"] > yolov5n_mean_aps["zero-shot"] - 0.5  # measured: +0.1


def test_plus_improves_yolov5n(yolov5n_mean_aps):
    assert yolov5n_mean_aps["vlod-tta-plus"] > yolov5n_mean_aps["zero-shot"] + 2  # measured: +2.8


def test_owl_vit_zero_shot_keeps_its_accuracy(samples):
    assert compute_mean_aps("owl-vit", ["zero-shot"], limit=3)["zero-shot"] > 55  # measured: 56.3
