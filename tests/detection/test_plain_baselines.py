"""The baselines that the benchmarks time are the library's, written plainly."""

import pytest
import torch

from reference import baselines, owl_vit
from tests.detection import tiny
from vlodtta_lib.detection.episode import adapt
from vlodtta_lib.detection.registry import make_method

SETTINGS = {"rate": 2e-3, "top_m": 20, "confident": 0.25}
CACHE = {"min_score": 0.3, "shots": 2, "alpha": 2.0, "beta": 5.0, "alignment": 0.5}


@pytest.mark.parametrize(
    ("name", "reference_class", "settings"),
    [
        ("tpt", baselines.Tpt, SETTINGS),
        ("vpt", baselines.Vpt, SETTINGS),
        ("dpe", baselines.Dpe, SETTINGS | CACHE),
    ],
)
def test_baseline_matches_reference(
    name, reference_class, settings, tiny_owl_vit, tiny_owl_vit_directory, images
):
    expected = reference_class(
        owl_vit.OwlVit(tiny_owl_vit_directory, torch.float64), tiny.CLASSES, None, **settings
    )
    vocabulary = tiny_owl_vit.vocabulary(tiny.CLASSES)
    methods = [make_method(name, "owl-vit", settings)]
    state = {}
    for image in images:
        [[actual]] = adapt(tiny_owl_vit, vocabulary, [image], methods, [state])
        tiny.assert_same_detections(actual, expected(image), 1e-3)
