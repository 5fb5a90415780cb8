"""Post-processing and `Detections`."""

import numpy as np
import pytest
import torch

from reference.vlod_tta import apply_class_wise_nms
from tests.detection import tiny
from vlodtta_lib.detection.postprocess import Postprocessing
from vlodtta_lib.detection.proposals import Detections

DETECTIONS = Detections(np.arange(12.0).reshape(3, 4), np.array([0.75, 0.5, 0.25]), np.array([2, 0, 1]))


def test_process_batch_equals_nms_on_all_candidates():
    """The images have many survivors, mostly duplicates, few candidates, and none."""
    torch.manual_seed(0)
    corners = torch.rand(4, 1500, 2).double() * torch.tensor([400, 30, 400, 400])[:, None, None]
    boxes = torch.cat([corners, corners + 40 + 10 * torch.rand(4, 1500, 2)], -1)
    logits = torch.randn(4, 1500, 3).double() + torch.tensor([0, 0, -9, -20])[:, None, None]
    sizes = [(300, 400), (60, 50), (400, 300), (10, 10)]
    *results, empty = Postprocessing().process_batch(boxes, logits, sizes)
    for index, detections in enumerate(results):
        tiny.assert_same_detections(
            detections, apply_class_wise_nms(boxes[index], logits[index], sizes[index])
        )
    assert len(results[0]) == 300 > len(results[1]) and empty.boxes.shape == (0, 4)


def test_detections_iterate_as_python_values():
    assert len(DETECTIONS) == 3
    assert next(iter(DETECTIONS)) == ([0.0, 1.0, 2.0, 3.0], 0.75, 2)


@pytest.mark.parametrize(
    ("index", "labels"),
    [(-1, [1]), (slice(2), [2, 0]), ([2, 0], [1, 2]), (np.array([True, False, True]), [2, 1]), ([], [])],
)
def test_detections_index_selects_rows(index, labels):
    assert DETECTIONS[index].labels.tolist() == labels


def test_filter_by_score_includes_threshold():
    assert DETECTIONS.filter_by_score(0.5).scores.tolist() == [0.75, 0.5]
    assert DETECTIONS.filter_by_score(0.9).boxes.shape == (0, 4)


def test_detections_error_names_argument_and_shape():
    with pytest.raises(ValueError, match=r"boxes must have shape \(n, 4\), not \(3, 2\)"):
        Detections(np.zeros((3, 2)), np.zeros(3), np.zeros(3))
    with pytest.raises(ValueError, match=r"labels must have shape \(3,\) to match boxes, not \(2,\)"):
        Detections(np.zeros((3, 4)), np.zeros(3), np.zeros(2))
