"""Each loss against values derived analytically."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.csgraph import connected_components

from reference.vlod_tta import apply_class_wise_nms
from vlodtta_lib.detection import ips, iwe
from vlodtta_lib.detection.baselines.dpe import alignment_loss, compute_affinity
from vlodtta_lib.detection.baselines.mean_teacher import pseudo_label_loss
from vlodtta_lib.detection.postprocess import Postprocessing
from vlodtta_lib.detection.proposals import Proposals
from vlodtta_lib.runtime.entropy import confident_entropy

LN2, LN3, LN9 = math.log(2), math.log(3), math.log(9)
H_75, H_90 = 0.562335, 0.325083  # the entropies of (0.75, 0.25) and (0.9, 0.1)

# A chain of three (neighbours overlap by 2/3, its ends by 3/7), and a box of another class on the first.
CHAIN = torch.tensor([[[0.0, 0, 10, 10], [2, 0, 12, 10], [4, 0, 14, 10], [0, 0, 10, 10]]])
CHAIN_LOGITS = torch.tensor([[[LN3, 0], [LN3, 0], [LN3, 0], [0, LN9]]])


def test_cluster_weights_count_components_per_class():
    assert iwe.cluster_weights(CHAIN, CHAIN_LOGITS, theta=0.5, gamma=2).tolist() == [[9, 9, 9, 1]]
    assert iwe.cluster_weights(CHAIN, CHAIN_LOGITS, theta=0.7, gamma=2).tolist() == [[1, 1, 1, 1]]


@pytest.mark.parametrize(("gamma", "expected"), [(1, (9 * H_75 + H_90) / 10), (0, (3 * H_75 + H_90) / 4)])
def test_iou_weighted_entropy_matches_known_values(gamma, expected):
    assert iwe.iou_weighted_entropy(CHAIN, CHAIN_LOGITS, 0.5, gamma).item() == pytest.approx(
        expected, abs=1e-5
    )


def test_cluster_weights_isolate_zero_area_boxes():
    assert iwe.cluster_weights(torch.zeros(1, 2, 4), torch.zeros(1, 2, 3), 0.5, 1).tolist() == [[1, 1]]


@given(st.integers(1, 70), st.integers(0, 1000), st.booleans())
def test_reachability_matches_scipy_components(size, seed, one_long_path):
    generator = np.random.default_rng(seed)
    graph = np.eye(size, k=1, dtype=bool) if one_long_path else generator.random((size, size)) < 0.8 / size
    graph |= graph.T | np.eye(size, dtype=bool)
    _, components = connected_components(graph)
    for function in (iwe.compute_reachability, iwe.compute_transitive_closure):
        reachable = function(torch.from_numpy(graph)[None])[0].numpy()
        assert (reachable == (components[:, None] == components)).all()


def test_iou_weighted_entropy_avoids_host_synchronization():
    # A meta tensor has no values, so any host synchronisation raises.
    boxes, logits = torch.empty(2, 600, 4, device="meta"), torch.empty(2, 600, 80, device="meta")
    assert iwe.iou_weighted_entropy(boxes, logits, 0.5, 1.1).shape == (2,)


def test_selected_text_averages_most_relevant_prompts():
    prompts = torch.tensor([[[1.0, 0], [0, 1], [0.6, 0.8], [-1, 0]], [[-1, 0], [0, 0], [0, 0], [0, 0]]])
    text = ips.selected_text(torch.tensor([[1.0, 0]]), prompts, prompts.any(-1), torch.zeros(1, 2), rho=0.5)
    torch.testing.assert_close(text, torch.tensor([[[0.8, 0.4], [-1, 0]]]))


def test_shift_prompts_adds_residual_before_normalizing():
    prompts, residual = torch.tensor([[[1.0, 0]]]), torch.tensor([[2.0, 4]])
    torch.testing.assert_close(ips.shift_prompts(prompts, residual), torch.tensor([[[[0.6, 0.8]]]]))
    assert ips.prompt_relevance(torch.tensor([[0.0, 2]]), prompts, residual).item() == pytest.approx(1.6)


def test_fuse_interpolates_prompt_and_class_logits():
    one = torch.ones(1, 1, 1)
    proposals = Proposals(
        torch.zeros(1, 1, 4), torch.tensor([[[2.0, 5]]]), -one, torch.tensor([[[1.0, 0]]]), 3 * one
    )
    fused = ips.fuse(proposals, torch.tensor([[[0.0, 1]]]), fusion=0.25)
    assert proposals.logits().item() == 4
    assert fused.logits().item() == pytest.approx(0.25 * (5 - 1) + 0.75 * 4)
    assert ips.fuse(proposals, torch.tensor([[[0.0, 2]]]), 0.25).logits().item() == pytest.approx(
        0.25 * 9 + 3
    )


def test_confident_entropy_averages_lowest_entropy_rows():
    logits = torch.tensor([[[LN9, 0], [0, 0], [0, LN9], [0.1, 0]]])
    assert confident_entropy(logits, 0.5).item() == pytest.approx(LN2)
    assert confident_entropy(logits, 0.1).item() == pytest.approx(H_90, abs=1e-5)


def test_pseudo_label_loss_matches_known_values():
    logits = torch.tensor(
        [[[LN3, -LN3], [-LN9, 0], [-LN9, -LN9]]]
    )  # the last falls below half the best score
    first, second = -2 * math.log(0.75), -math.log(0.9) - math.log(0.5)
    loss = pseudo_label_loss(logits, torch.tensor([[3.0, 1, 5]]), keep_above=0.5)
    assert loss.item() == pytest.approx((3 * first + second) / 4)


def test_dpe_terms_match_known_values():
    assert compute_affinity(torch.tensor([1, 0.8]), 6, 5).tolist() == pytest.approx([6, 6 / math.e])
    visual, text = torch.tensor([[0.5**0.5, 0.5**0.5, 0], [0, 1, 0], [0, 0, 0]]), torch.eye(3)
    assert alignment_loss(visual, text, torch.tensor([True, True, False])).item() == pytest.approx(LN2 / 2)


@given(st.integers(1, 1500), st.integers(1, 4), st.sampled_from([-12, -7, 0]), st.sampled_from([1, 300]))
def test_postprocessing_matches_nms_over_all_pairs(count, classes, offset, spread):
    generator = torch.Generator().manual_seed(count)
    corners = torch.rand(count, 2, generator=generator, dtype=torch.float64) * spread
    boxes = torch.cat([corners, corners + 40], 1)
    logits = torch.randn(count, classes, generator=generator, dtype=torch.float64) + offset
    ours, plain = Postprocessing()(boxes, logits, (200, 300)), apply_class_wise_nms(boxes, logits, (200, 300))
    for actual, expected in zip((ours.boxes, ours.scores, ours.labels), plain, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-6)
