"""The default of `classify` on real images, with CLIP ViT-B/16 alone."""

import math

import pytest

from vlodtta_lib import classify
from vlodtta_lib.data import StreamData

pytestmark = pytest.mark.usefixtures("samples")


def classify_stream(data):
    stream = data.load()
    expected = [stream.classes[label] if label >= 0 else "unknown" for label in stream.labels]
    return expected, classify([sample.load() for sample in stream.samples], stream.classes).table.label


def test_classify_accepts_known_stream_and_rejects_digit_stream():
    _, actual = classify_stream(StreamData("cifar10", None, "tune", limit=40))
    assert (actual == "unknown").mean() <= 0.05
    _, actual = classify_stream(StreamData("cifar10", "mnist", "tune", ratio=math.inf, limit=24))
    assert (actual == "unknown").mean() >= 0.9


def test_classify_rejects_two_noise_images_among_ten():
    expected, actual = classify_stream(StreamData("cifar10", "noise", "tune", ratio=0.25, limit=8))
    assert (actual == expected).sum() >= 8
    assert all(
        label == "unknown" for truth, label in zip(expected, actual, strict=True) if truth == "unknown"
    )
