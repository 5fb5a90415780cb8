import numpy as np
import pytest
import torch

from vlodtta_lib.detection.iwe import cluster_weights
from vlodtta_lib.notebook.detection_figures import compute_weight_fractions


@pytest.mark.parametrize("gamma", [0, 1.1])
def test_plotted_weight_fractions_are_those_of_the_loss(gamma):
    sizes = np.array([5, 2, 1])
    cluster_indices = torch.arange(3).repeat_interleave(torch.from_numpy(sizes))
    boxes = torch.tensor([0.0, 0, 10, 10]) + 100 * cluster_indices[:, None]
    weights = cluster_weights(boxes[None], torch.zeros(1, 8, 2), 0.5, gamma)[0]
    expected = torch.zeros(3).index_add(0, cluster_indices, weights / weights.sum())
    assert compute_weight_fractions(sizes, gamma) == pytest.approx(expected.numpy())
