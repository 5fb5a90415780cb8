"""COCO's metrics on random detections near random objects."""

import contextlib

from tests.experiments.test_detection_metrics import create_random_dataset, evaluate_with_pycocotools
from vlodtta_lib.detection.metrics import match_detections
from vlodtta_lib.experiments.statistics import compute_bootstrap_draws

CLASS_COUNT = 80
METRICS = ("mAP", "AP50", "AP75")


def set_up_library(image_count: int):
    truths, detections = create_random_dataset(0, image_count, CLASS_COUNT, objects=7, detections=100)

    def compute_with_bootstrap():
        draws = compute_bootstrap_draws(
            match_detections(truths, detections, CLASS_COUNT).weighted,
            [str(index) for index in range(image_count)],
        )
        return [draws[metric][0] for metric in METRICS]

    return compute_with_bootstrap


def set_up_pycocotools(image_count: int):
    truths, detections = create_random_dataset(0, image_count, CLASS_COUNT, objects=7, detections=100)

    def compute_once():
        with contextlib.redirect_stdout(None):
            return list(
                100 * evaluate_with_pycocotools(truths, detections, CLASS_COUNT).stats[: len(METRICS)]
            )

    return compute_once
