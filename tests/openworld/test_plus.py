"""vlbo-plus: its formulas by hand, and its decisions on synthetic embeddings."""

import math

import numpy as np
import pytest
import safetensors.torch
import torch
from torch.nn.functional import normalize

from tests.openworld import tiny
from vlodtta_lib.openworld import loop, negative_labels, plus
from vlodtta_lib.openworld.context import Batch
from vlodtta_lib.openworld.domains import split_domains
from vlodtta_lib.openworld.negative_labels import NegativeLabelScorer
from vlodtta_lib.openworld.registry import make_method

AXES = torch.eye(128)


def test_compute_log_ratio_weights_classes_equally_and_negatives_by_prior():
    scorer = NegativeLabelScorer(AXES[:2], torch.stack([AXES[2], -AXES[2]]), AXES[3:4], non_object_prior=0.2)
    likelihoods = torch.tensor([[2.0, 6.0, 1.0, 2.0, 4.0]])
    expected = (2 + 6) / 2 / (0.4 * 1 + 0.4 * 2 + 0.2 * 4)
    assert scorer.compute_log_ratio(likelihoods.log()).item() == pytest.approx(math.log(expected))


def test_scorer_removes_synonyms_of_classes():
    nouns = torch.cat([AXES[:12], -AXES[:12]])
    assert len(NegativeLabelScorer(AXES[:1], nouns, AXES[20:21], 0.1).directions) == 1 + 23 + 1


def test_dictionary_holds_common_nouns_only():
    words = negative_labels.list_negative_labels()
    assert len(words) == 3852
    assert {"guitar", "house"} <= set(words) and "Afghan hound" not in words


def test_estimate_mixed_probability_ignores_unrecognizable_outliers():
    negative_logits = torch.arange(200.0)[:, None]
    unrecognizable, alternating = torch.arange(200) < 100, torch.arange(200) % 2 == 0
    assert plus.estimate_mixed_probability(3 - 6.0 * unrecognizable, negative_logits) < 0.01
    assert plus.estimate_mixed_probability(3 - 6.0 * alternating, negative_logits) > 0.99


def test_estimate_foreign_probability_is_low_with_a_known_minority():
    assert plus.estimate_foreign_probability(torch.full((50,), -0.6)) > 0.99
    assert plus.estimate_foreign_probability(torch.tensor([5.0] * 10 + [-5.0] * 40)) < 0.01


def test_select_logits_by_agreement_prefers_clip_class():
    clip = torch.tensor([[3.0, 0.0], [0.0, 3.0]])
    assert plus.select_logits_by_agreement([-clip, 2 * clip, 0 * clip], clip).equal(2 * clip)


@pytest.mark.parametrize("domain_count", [1, 2, 4])
def test_split_domains_recovers_separated_groups(domain_count):
    torch.manual_seed(0)
    groups = torch.arange(48) % domain_count
    domains = split_domains(normalize(AXES[groups] + 0.05 * torch.randn(48, 128), dim=1))
    expected = [[group] * (48 // domain_count) for group in range(domain_count)]
    assert sorted(groups[indices].tolist() for indices in domains) == expected


@pytest.fixture(scope="module")
def context(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            negative_labels, "list_negative_labels", lambda: [f"word {index}" for index in range(40)]
        )
        yield tiny.context(tiny.save_clip(tmp_path_factory.mktemp("clip")))


def start(context, **settings):
    return make_method("vlbo-plus", "cifar10-resnet32", {"batch_size": 16, **settings}).start(context)


def predict_synthetic(context, concepts, logit=7.0, styles=100, **settings):
    """Axes 0-2 are classes, 3-98 nouns and 100-127 styles. Each image has `logit` on its concept's axis."""
    learner = start(context, **settings)
    learner.scorer, learner.model = NegativeLabelScorer(AXES[:3], AXES[3:99], AXES[99:100], 0.1), None
    learner.features = AXES[:0]
    noise = torch.randn(len(concepts), 128, generator=torch.Generator().manual_seed(0))
    noise[:, 110:] *= 15  # variation that no label describes
    batch = Batch(context, [None] * len(concepts))
    vars(batch)["clip_features"] = AXES[styles] + (logit * AXES[concepts] + 0.3 * noise) / 100
    return learner.step(batch)


@pytest.mark.parametrize("image_count", [1, 10, 30, 300])
@pytest.mark.parametrize("unknown_fraction", [0, 0.5, 1])
def test_plus_rejects_any_number_of_clear_outliers(context, image_count, unknown_fraction):
    indices = torch.arange(image_count)
    is_unknown = indices < unknown_fraction * image_count
    prediction = predict_synthetic(context, torch.where(is_unknown, 3 + indices % 96, indices % 3))
    assert prediction.labels.tolist() == (indices % 3).masked_fill(is_unknown, -1).tolist()


@pytest.mark.parametrize(("concept", "expected"), [(1, 1), (50, -1)])
def test_plus_keeps_the_evidence_of_a_one_class_stream(context, concept, expected):
    assert set(predict_synthetic(context, torch.full((60,), concept)).labels) == {expected}


def test_plus_accepts_weak_known_images_only_with_the_adapted_prior(context):
    concepts = torch.arange(120) % 3
    assert (predict_synthetic(context, concepts, logit=1.0).labels >= 0).all()
    assert (predict_synthetic(context, concepts, logit=1.0, adapt_prior=False).labels < 0).mean() > 0.5


def test_plus_rejects_a_weak_foreign_domain_only_with_split_domains(context):
    is_foreign = torch.arange(160) < 40
    concepts, styles = torch.where(is_foreign, 99, torch.arange(160) % 3), 100 + is_foreign
    prediction = predict_synthetic(context, concepts, 3.5, styles)
    assert (prediction.labels < 0).tolist() == is_foreign.tolist()
    merged = predict_synthetic(context, concepts, 3.5, styles, split_domains=False)
    assert merged.probabilities[is_foreign].mean() > 10 * prediction.probabilities[is_foreign].mean()


def test_plus_probability_of_one_image_is_its_calibrated_log_ratio(context):
    learner, images = start(context), tiny.images(1)
    logits = learner.scorer.compute_logits(Batch(context, images).clip_features)
    expected = torch.sigmoid(1.5 * (learner.scorer.compute_log_ratio(logits) - 0.5))
    (prediction,) = loop.run(learner, images)
    np.testing.assert_allclose(prediction.probabilities, expected, rtol=1e-5)


def test_plus_min_probability_moves_only_the_threshold(context):
    (default,) = loop.run(start(context), tiny.images(16))
    threshold = float(np.median(default.probabilities))
    (moved,) = loop.run(start(context, min_probability=threshold), tiny.images(16))
    np.testing.assert_array_equal(moved.probabilities, default.probabilities)
    expected = np.where(default.probabilities >= threshold, default.extras["label_if_accepted"], -1)
    np.testing.assert_array_equal(moved.labels, expected)


def test_plus_restore_resumes_stream_exactly(context):
    images, stopped, resumed = tiny.images(70), start(context), start(context)
    first = next(loop.run(stopped, images))
    resumed.restore(safetensors.torch.load(safetensors.torch.save(stopped.get_state())))
    predictions = [first, *loop.run(resumed, images[resumed.seen :])]
    for expected, actual in zip(loop.run(start(context), images), predictions, strict=True):
        np.testing.assert_array_equal(actual.labels, expected.labels)
        np.testing.assert_array_equal(actual.scores, expected.scores)


@pytest.mark.parametrize("count", [1, 2, 30])
def test_plus_scores_are_finite_for_equal_images(context, count):
    (prediction,) = loop.run(start(context), tiny.images(1) * count)
    assert np.isfinite(prediction.scores).all() and len(prediction.labels) == count
