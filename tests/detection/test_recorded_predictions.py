"""Methods and baselines against predictions recorded with release 22267d8, on a tiny YOLO-World."""

from pathlib import Path

import numpy as np
import pytest

from tests.detection import tiny
from vlodtta_lib.detection.episode import adapt
from vlodtta_lib.detection.registry import DETECTORS, make_method
from vlodtta_lib.runtime.device import choose_runtime

RECORDING = Path(__file__).with_name("recorded_predictions.npz")
DETECTION_COUNT = 12
STEP = {"rate": 1e-3, "top_m": 40}
CASES = {
    "zero-shot": ("zero-shot", {}),
    "ips": ("ips", {"rho": 0.5, "fusion": 0.3}),
    "prompt-average": ("prompt-average", {"fusion": 1}),
    **{name: (name, STEP) for name in ("adapter", "iwe", "vlod-tta", "tpt", "vpt", "pseudo-label", "iwpl")},
    "dpe": ("dpe", STEP | {"min_score": 0.3, "alpha": 6}),
    "augmented": ("vlod-tta", STEP | {"augmentations": 2}),
    "norm": ("vlod-tta", STEP | {"sites": "norm"}),
}


def predict_cases(directory):
    """Rows of (box, score, label) [images, DETECTION_COUNT, 6] per case. State carries between the images."""
    options = {
        "weights": tiny.save_yolo_world(directory, size=64, bias=-1.0),
        "clip": tiny.save_text_encoder(directory),
    }
    detector = DETECTORS["yolo-world-s"](choose_runtime("cpu", "fp64"), size=64, **options)
    detector.antialias = False  # the recorded release shrank images bilinearly
    vocabulary = detector.vocabulary(tiny.CLASSES, tiny.POOLS)
    methods = [make_method(name, "yolo-world-s", settings) for name, settings in CASES.values()]
    states = [{} for _ in methods]
    rows = {case: [] for case in CASES}
    for image in tiny.create_smooth_images([(64, 64), (100, 100)]):
        for case, [result] in zip(CASES, adapt(detector, vocabulary, [image], methods, states), strict=True):
            rows[case].append(np.column_stack([result.boxes, result.scores, result.labels])[:DETECTION_COUNT])
    return {case: np.float32(values) for case, values in rows.items()}


@pytest.fixture(scope="module")
def predictions(tmp_path_factory):
    return predict_cases(tmp_path_factory.mktemp("recorded"))


@pytest.mark.parametrize("case", CASES)
def test_method_matches_recorded_predictions(case, predictions):
    with np.load(RECORDING) as recording:
        expected = recording[case]
        assert case == "zero-shot" or not np.allclose(expected, recording["zero-shot"], atol=1e-3)
    np.testing.assert_allclose(predictions[case][..., :4], expected[..., :4], atol=0.02)
    np.testing.assert_allclose(predictions[case][..., 4:], expected[..., 4:], atol=2e-4)
