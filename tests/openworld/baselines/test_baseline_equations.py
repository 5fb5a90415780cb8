"""Each baseline's equations, against values worked out by hand."""

from math import exp, log, sqrt

import pytest
import torch
from pytest import approx

from vlodtta_lib.openworld.baselines import (
    c_tpt,
    clipn,
    cotta,
    eata,
    neglabel,
    ostta,
    owt3,
    owttt,
    shot,
    unient,
    watt,
)
from vlodtta_lib.openworld.baselines.tent import Tent
from vlodtta_lib.runtime.entropy import confident_entropy


def to_tensor(values):
    return torch.tensor(values, dtype=torch.float64)


def make_binary_logits(*first):
    """Logits of two classes, from the first one's probabilities."""
    return to_tensor([[p, 1 - p] for p in first]).log()


def binary_entropy(p):
    return -p * log(p) - (1 - p) * log(1 - p)


def test_tent_loss_is_mean_entropy():
    assert Tent().loss(None, make_binary_logits(0.5, 0.9)) == approx((0.693147 + 0.325083) / 2, abs=1e-6)


# The third image sits on the first two, though the classifier leans the other way.
SHOT_FEATURES, SHOT_LOGITS = (
    to_tensor([[9, 0], [9, 0], [9, 0], [0, 9], [0, 9]]),
    make_binary_logits(0.9, 0.9, 0.4, 0.1, 0.1),
)


def test_shot_cluster_labels_follow_neighbors():
    assert shot.cluster_labels(SHOT_FEATURES, SHOT_LOGITS).tolist() == [0, 0, 0, 1, 1]


def test_shot_cluster_labels_skip_unpredicted_class():
    logits = to_tensor([[0.6, 0.39, 0.01], [0.01, 0.01, 0.98], [0.6, 0.01, 0.39]]).log()
    assert shot.cluster_labels(to_tensor([[9, 0, 0], [0, 9, 0], [0, 0, 9]]), logits).tolist() == [0, 2, 0]


def test_shot_loss_matches_formula():
    expected = (
        (4 * binary_entropy(0.9) + binary_entropy(0.4)) / 5
        - binary_entropy(0.48)
        - 0.3 * (4 * log(0.9) + log(0.4)) / 5
    )
    assert shot.Shot(beta=0.3).loss(SHOT_FEATURES, SHOT_LOGITS) == approx(expected)


def test_ostta_loss_selects_by_source_class():
    now, before = make_binary_logits(0.8, 0.6, 0.05, 0.3), make_binary_logits(0.7, 0.7, 0.7, 0.3)
    assert ostta.select_by_confidence_gain(now, before).tolist() == [True, False, False, True]
    assert ostta.ostta_loss(now, before, 0.5) == approx(
        (binary_entropy(0.8) + binary_entropy(0.3)) / 2 - 0.5 * binary_entropy(0.4375)
    )


def test_ostta_loss_without_selection_is_diversity_term():
    assert ostta.ostta_loss(make_binary_logits(0.6), make_binary_logits(0.9), 0.5) == approx(
        -0.5 * binary_entropy(0.6)
    )


def test_eata_select_samples_requires_low_entropy_and_novelty():
    logits, margin = make_binary_logits(0.99, 0.01, 0.2), 0.4 * log(2)
    assert eata.select_samples(logits, None, margin, 0.4).tolist() == [True, True, False]
    assert eata.select_samples(logits, to_tensor([0.9, 0.1]), margin, 0.4).tolist() == [False, True, False]


def test_eata_weighted_entropy_detaches_weight():
    logits, weight = make_binary_logits(0.9).requires_grad_(), exp(0.5 - binary_entropy(0.9))
    loss = eata.weighted_entropy(logits, 0.5)
    loss.backward()
    assert loss.item() == approx(binary_entropy(0.9) * weight)
    assert logits.grad[0, 0] == approx(-0.9 * 0.1 * log(9) * weight)


def test_eata_epsilon_depends_on_class_count():
    assert [eata.get_published_epsilon(k) for k in (7, 10, 100, 200, 1000)] == [0.4, 0.4, 0.1, 0.05, 0.05]


def test_cotta_consistency_loss_matches_formula():
    forward, backward = -0.8 * log(0.6) - 0.2 * log(0.4), -0.6 * log(0.8) - 0.4 * log(0.2)
    assert cotta.consistency_loss(
        make_binary_logits(0.6), make_binary_logits(0.8), symmetric=False
    ) == approx(forward)
    assert cotta.consistency_loss(make_binary_logits(0.6), make_binary_logits(0.8), symmetric=True) == approx(
        (forward + backward) / 2
    )


def test_cotta_augment_leaves_no_black_corners():
    torch.manual_seed(0)
    for _ in range(10):
        view = cotta.augment_pixels(torch.full((2, 3, 32, 32), 0.5))
        assert view.shape == (2, 3, 32, 32)
        assert view.std() == approx(0.005, rel=0.1)
        assert 0.3**1.3 - 0.01 < view.mean() < 0.5**0.7 * 1.4 + 0.01


def test_unient_posterior_marks_upper_component_known():
    assert unient.estimate_known_posterior(to_tensor([0.11, 0.8, 0.1, 0.82, 0.79])).tolist() == approx(
        [0, 1, 0, 1, 1]
    )
    assert unient.estimate_known_posterior(to_tensor([0.3, 0.3])).tolist() == [1, 1]


def test_unient_loss_matches_formula():
    logits, known = make_binary_logits(0.9, 0.7, 0.2), to_tensor([1, 0.75, 0])
    hard = (
        (binary_entropy(0.9) + binary_entropy(0.7)) / 2
        - 0.2 * binary_entropy(0.2)
        - 0.5 * binary_entropy(0.6)
    )
    soft = (
        (binary_entropy(0.9) + 0.75 * binary_entropy(0.7)) / 3
        - 0.2 * (0.25 * binary_entropy(0.7) + binary_entropy(0.2)) / 3
        - 0.5 * binary_entropy(0.6)
    )
    assert unient.unient_loss(logits, known, 0.2, 0.5, soft=False) == approx(hard)
    assert unient.unient_loss(logits, known, 0.2, 0.5, soft=True) == approx(soft)


def test_owt3_clustering_loss_uses_confident_halves():
    to_classes, to_pool = (
        to_tensor([[0.6, 0.5], [0.7, 0.9], [0.1, 0.0], [0.3, 0.2]]),
        to_tensor([0.9, 0.9, 0.2, 0.9]),
    )
    known, outlier = log(1 + exp(-2)), log(exp(1) + exp(0) + exp(2)) - 2
    accepted = torch.tensor([True, True, False, False])
    assert owt3.clustering_loss(to_classes, to_pool, accepted) == approx((known + outlier) / 2)
    assert owt3.clustering_loss(to_classes[:2], to_pool[:2], accepted[:2]) == approx(known / 2)


@pytest.mark.parametrize(("size", "expected"), [(9, [[0, 0, 2], [0, 2, 0]]), (1, [[0, 2, 0]])])
def test_owt3_expand_pool_adds_novel_outliers_and_drops_oldest(size, expected):
    like_the_pool, novel, like_the_novel, like_a_class = [0, 0.1, 1], [0, 2, 0], [0.1, 1, 0], [1, 0.2, 0]
    outliers = to_tensor([like_the_novel, like_the_pool, novel, like_a_class])
    pool = owt3.expand_pool(to_tensor([[0, 0, 1]]), outliers, to_tensor([[1, 0, 0]]), size, "weighted")
    assert (2 * pool).tolist() == expected


def test_owttt_update_gaussian_is_exact_within_window():
    mean, covariance = owttt.update_gaussian(to_tensor([0]), to_tensor([[0]]), to_tensor([[1], [3]]), 2)
    assert (mean.item(), covariance.item()) == (2, 1)
    mean, covariance = owttt.update_gaussian(mean, covariance, to_tensor([[5], [7]]), 4)
    assert (mean.item(), covariance.item()) == (4, 5)
    mean, _ = owttt.update_gaussian(mean, covariance, to_tensor([[1284]]), 10_000)
    assert mean.item() == 5


def test_owttt_alignment_loss_matches_formula():
    # The ridge is 30 / 30, so the variances are 31 and 62; the logarithms of the two directions cancel.
    expected = (31 / 62 + 62 / 31 + 9 / 31 + 9 / 62) / 2 - 1
    assert owttt.alignment_loss(
        (to_tensor([0]), to_tensor([[30]])), (to_tensor([3]), to_tensor([[61]]))
    ) == approx(expected)


def test_confident_entropy_averages_views_before_entropy():
    views = make_binary_logits(0.5, 0.9, 0.6, 0.2)
    assert confident_entropy(views, 0.5) == approx(binary_entropy(0.55))
    assert confident_entropy(views, 0.1) == approx(binary_entropy(0.9))


def test_c_tpt_dispersion_matches_formula():
    assert c_tpt.dispersion(to_tensor([[1, 0], [0, 1]])) == approx(sqrt(0.5))


def test_watt_loss_matches_formula(monkeypatch):
    monkeypatch.setattr(watt, "LOGIT_SCALE", 1.0)
    images, text = to_tensor([[1, 0], [0.6, 0.8]]), to_tensor([[0, 1], [1, 0]])
    diagonal = 1 / (1 + exp(0.3 - 1))  # the targets are softmax(1, (0.6 + 0) / 2)
    first = diagonal * log(1 + exp(-1)) + (1 - diagonal) * log(1 + exp(1))  # the two texts give it 1 and 0
    second = diagonal * log(1 + exp(-0.2)) + (1 - diagonal) * log(1 + exp(0.2))  # and 0.6 and 0.8
    assert watt.transductive_loss(images, text) == approx((first + second) / 2)


def test_neglabel_mine_negatives_uses_cosine_quantile():
    candidates, text = to_tensor([[0.9, 0.0], [0.5, 0.5], [0.6, 0.7]]), to_tensor([[1, 0], [0, 1]])
    assert neglabel.mine_negatives(candidates, text, 0.34, quantile=0.95).tolist() == [[0.5, 0.5]]
    assert neglabel.mine_negatives(candidates, text, 0.34, quantile=0.5).tolist() == [[0.9, 0.0]]


def test_neglabel_class_mass_averages_groups():
    mass = neglabel.compute_class_mass(to_tensor([[1, 3]]).log(), to_tensor([[[2, 2], [5, 7]]]).log())
    assert mass.tolist() == approx([(4 / 8 + 4 / 16) / 2])


def test_clipn_rules_match_formula():
    yes, no = to_tensor([[3, 1], [3, 1], [3, 1]]).log(), to_tensor([[1, 1], [6, 1], [27, 9]]).log()
    scores, accepted = clipn.competing_to_win(yes, no)
    assert scores.tolist() == approx([3 / 4, 1 / 3, 0.1])
    assert accepted.tolist() == [True, False, False]
    scores, accepted = clipn.agreeing_to_differ(yes, no)
    assert scores.tolist() == approx([0.6875, 0.375, 0.1])
    assert accepted.tolist() == [True, True, False]
