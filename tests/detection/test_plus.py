"""The components of vlod-tta-plus against values derived analytically, and the method on a tiny OWL-ViT."""

import math

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.ops import box_iou

from tests.detection import tiny
from vlodtta_lib.detection.episode import adapt
from vlodtta_lib.detection.plus import VlodTtaPlus
from vlodtta_lib.detection.proposals import Detections
from vlodtta_lib.detection.registry import DETECTORS, make_method
from vlodtta_lib.detection.tuned_settings import get_default_min_score, get_plus_ablations
from vlodtta_lib.detection.views import MAX_STRETCHED_SIDE, View, parse_views
from vlodtta_lib.errors import UserError

EQUAL_WEIGHTS = {"confidence_exponent": 0, "scale_exponent": 0, "min_box_size": 0}
NO_DECAY = {"soft_nms_decay": 0, "class_exponent": 0, "duplicate_cap": 0}
SQUARE = (0, 0, 50, 50)


def create_detections(*rows):
    """Each row is (left, top, right, bottom, score, label)."""
    table = np.float32(rows).reshape(-1, 6)
    return Detections(table[:, :4], table[:, 4], table[:, 5].astype(np.int64))


def fuse_rows(*rows_per_view, scales=None, **settings):
    """Fuse views of a 100-pixel image with only the steps in `settings` enabled."""
    method = VlodTtaPlus(**EQUAL_WEIGHTS | NO_DECAY | settings)
    detections = [create_detections(*rows) for rows in rows_per_view]
    return method.fuse_views(detections, torch.tensor(scales or [1.0] * len(detections)), 100, 300)


@pytest.mark.parametrize("view", [View(mirror=True), View(stretch=True), View(mirror=True, stretch=True)])
@pytest.mark.parametrize("size", [(60, 40), (40, 60), (2 * MAX_STRETCHED_SIDE, 40)])
def test_view_restores_boxes_to_original_pixels(view, size):
    image = Image.new("RGB", size)
    image.paste("red", (4, 10, 24, 30))
    transformed = view.transform_image(image)
    rows, columns = np.nonzero(np.asarray(transformed)[..., 0] > 127)
    box = np.float32([[columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]])
    assert not view.stretch or transformed.width == transformed.height <= MAX_STRETCHED_SIDE
    np.testing.assert_allclose(view.restore_boxes(box, transformed.size, size), [[4, 10, 24, 30]], atol=0.1)


def test_parse_views_reads_scales_and_transforms():
    assert parse_views("1, .5 + stretch+mirror") == [View(), View(0.5, mirror=True, stretch=True)]


@pytest.mark.parametrize("views", ["", "mirror", "0", "3", "nan", "1+rotate", "1,,0.5"])
def test_make_method_rejects_invalid_views(views):
    with pytest.raises(UserError, match="views="):
        make_method("vlod-tta-plus", "owl-vit", {"views": views})


def test_fuse_views_averages_scores_and_boxes():
    fused = fuse_rows([(50, 50, 60, 60, 0.7, 0), (0, 0, 10, 10, 0.6, 0)], [(0, 0, 10, 8, 0.2, 0)])
    assert fused.scores.tolist() == pytest.approx([0.4, 0.35])
    np.testing.assert_allclose(fused.boxes, [[0, 0, 10, 9.5], [50, 50, 60, 60]], rtol=1e-6)


def test_fuse_views_keeps_classes_separate():
    assert fuse_rows([(*SQUARE, 0.6, 1)], [(*SQUARE, 0.2, 0)]).labels.tolist() == [1, 0]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"confidence_exponent": 1}, (0.6 * 0.6 + 0.2 * 0.2) / 0.8),
        ({"scale_exponent": 1}, (0.6 + 0.5 * 0.2) / 1.5),
        ({"min_box_size": 0.25}, 0.4),
        ({"min_box_size": 0.5}, (0.6 + 0.2 / 16) / (1 + 1 / 16)),
    ],
)
def test_fuse_views_weights_views(settings, expected):
    fused = fuse_rows([(*SQUARE, 0.6, 0)], [(*SQUARE, 0.2, 0)], scales=[1, 0.5], **settings)
    assert fused.scores.tolist() == pytest.approx([expected])


def test_soft_nms_decays_overlapping_box_of_same_class():
    fused = fuse_rows([(*SQUARE, 0.8, 0), (0, 0, 50, 25, 0.5, 0), (0, 0, 25, 50, 0.1, 1)], soft_nms_decay=2)
    assert fused.scores.tolist() == pytest.approx([0.8, 0.5 * math.exp(-0.5), 0.1])


def test_class_exponent_penalizes_competing_classes():
    fused = fuse_rows([(*SQUARE, 0.6, 0), (*SQUARE, 0.2, 1), (60, 60, 90, 90, 0.1, 1)], class_exponent=1)
    assert fused.scores.tolist() == pytest.approx([0.45, 0.1, 0.05])


def test_duplicate_cap_leaves_one_box_above_it_even_for_ties():
    fused = fuse_rows([(*SQUARE, 1, 0), (*SQUARE, 1, 1), (*SQUARE, 0.5, 2)], duplicate_cap=0.1)
    assert fused.scores[0] == 1 and 0.1 > fused.scores[1] > fused.scores[2]


@pytest.mark.parametrize("rows", [[], [(5, 5, 5, 5, 0.5, 0)], [(*SQUARE, 0, 0)]])
def test_fuse_views_stays_finite_on_degenerate_input(rows):
    fused = VlodTtaPlus().fuse_views([create_detections(), create_detections(*rows)], torch.ones(2), 100, 300)
    assert len(fused) == len(rows) and np.isfinite(fused.boxes).all() and np.isfinite(fused.scores).all()


def test_plus_with_one_view_and_no_pools_keeps_zero_shot_scores(tiny_owl_vit, images):
    methods = [
        make_method("zero-shot", "owl-vit"),
        make_method("vlod-tta-plus", "owl-vit", {"views": "1"} | NO_DECAY),
    ]
    [expected], [actual] = adapt(tiny_owl_vit, tiny_owl_vit.vocabulary(tiny.CLASSES), images[1:2], methods)
    np.testing.assert_allclose(actual.scores[:5], expected.scores[:5], rtol=1e-5)
    np.testing.assert_array_equal(actual.labels[:5], expected.labels[:5])


def test_plus_reports_one_box_per_object_at_default_threshold(tiny_owl_vit, images):
    vocabulary = tiny_owl_vit.vocabulary(tiny.CLASSES)
    [results] = adapt(tiny_owl_vit, vocabulary, images, [make_method("vlod-tta-plus", "owl-vit")])
    for result in results:
        min_score = get_default_min_score(DETECTORS["owl-vit"], "vlod-tta-plus")
        boxes = torch.from_numpy(result.filter_by_score(min_score).boxes)
        assert len(boxes) and box_iou(boxes, boxes).nan_to_num().triu(1).max() <= 0.7


def test_plus_rejects_scale_on_fixed_size_detector(tiny_owl_vit, images, monkeypatch):
    monkeypatch.setattr(tiny_owl_vit, "is_resizable", False)
    with pytest.raises(UserError, match="one input size"):
        adapt(tiny_owl_vit, tiny_owl_vit.vocabulary(["cat"]), images[:1], [VlodTtaPlus(views="0.5")])


@pytest.mark.parametrize("detector_name", DETECTORS.names())
def test_tuned_settings_are_consistent_with_plus(detector_name):
    method = make_method("vlod-tta-plus", detector_name)
    assert get_default_min_score(DETECTORS[detector_name], "vlod-tta-plus") == method.duplicate_cap
    for settings in get_plus_ablations(DETECTORS[detector_name]).values():
        assert make_method("vlod-tta-plus", detector_name, settings) != method
