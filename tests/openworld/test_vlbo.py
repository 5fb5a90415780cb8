import copy
import dataclasses
import math
import weakref

import numpy as np
import open_clip
import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision import transforms

from reference import vlbo as reference
from tests.openworld import tiny
from vlodtta_lib.errors import UserError
from vlodtta_lib.openworld import filtering, loop, vlbo
from vlodtta_lib.openworld.learners import GradientMethod
from vlodtta_lib.openworld.registry import METHODS, make_method
from vlodtta_lib.runtime.entropy import entropy, entropy_of_mean

CORE = ["test", "clip", "vlbo"]


@pytest.fixture(scope="module")
def clip_path(tmp_path_factory):
    return tiny.save_clip(tmp_path_factory.mktemp("clip"))


@pytest.fixture(scope="module")
def context(clip_path):
    return tiny.context(clip_path)


def start(name, context, **settings):
    return make_method(name, "cifar10-resnet32", {"batch_size": 16, **settings}).start(context)


@given(
    st.lists(st.floats(-1, 1, width=32), min_size=1, max_size=20), st.sampled_from(["weighted", "unweighted"])
)
def test_two_cluster_split_finds_optimal_threshold(values, criterion):
    scores = torch.tensor(values, dtype=torch.float64)

    def cost(upper):
        clusters = [cluster for cluster in (scores[upper], scores[~upper]) if len(cluster)]
        return float(sum(c.var(correction=0) * (len(c) if criterion == "weighted" else 1) for c in clusters))

    accepted = filtering.two_cluster_split(scores, criterion)
    assert cost(accepted) == pytest.approx(cost(reference.split(scores, criterion == "weighted")), abs=1e-9)
    assert accepted.all() == (len(set(values)) == 1)
    assert (scores[accepted].min() > scores[~accepted]).all()


def test_vlbo_equations_match_hand_computed_values():
    assert filtering.confidence(torch.tensor([[3.0, 4.0]]), 5 * torch.eye(2)).item() == pytest.approx(0.8)
    alpha = filtering.agreement(torch.tensor([True, True, False]), torch.tensor([True, False, True]))
    assert filtering.boosted_confidence(
        torch.tensor([0.8]), torch.tensor([0.2]), alpha
    ).item() == pytest.approx(0.6)
    first, second = torch.tensor([[0.8, 0.2]]).log(), torch.tensor([[0.4, 0.6]]).log()
    assert vlbo.product_of_experts(first, second, 1).softmax(1)[0, 0].item() == pytest.approx(0.32 / 0.44)
    assert vlbo.sum_of_experts(first, second, 1).softmax(1)[0, 0].item() == pytest.approx(0.6)
    assert entropy_of_mean(torch.tensor([[200.0, 0, 0], [0, 200.0, 0]])).item() == pytest.approx(math.log(2))
    features, nearest = torch.tensor([[3.0, 0.0], [1.0, 2.0]]), torch.tensor([0, 0])
    assert vlbo.prototype_mse_loss(features, torch.eye(2), nearest) == 4
    assert vlbo.update_prototypes(torch.eye(2), features, nearest, 0.75).tolist() == [[1.25, 0.25], [0, 1]]


@pytest.mark.parametrize("settings", [{}, {"preset": "as-printed"}])
def test_vlbo_matches_reference(clip_path, settings):
    context = tiny.context(clip_path, "fp64")
    learner = start("vlbo", context, rate=0.05, **settings)
    source, clip = copy.deepcopy(context.source), tiny.create_reference_clip().double()
    for module in clip.modules():  # open_clip's own may round to fp32
        if isinstance(module, torch.nn.LayerNorm):
            module.__class__ = torch.nn.LayerNorm

    def transform(mean, std):
        steps = [transforms.PILToTensor(), lambda pixels: pixels.double() / 255]
        return transforms.Compose([*steps, transforms.Normalize(mean, std)])

    plain = reference.Vlbo(
        source.encoder,
        source.head,
        transform(source.preprocessing.mean, source.preprocessing.std),
        clip,
        transform(open_clip.OPENAI_DATASET_MEAN, open_clip.OPENAI_DATASET_STD),
        reference.class_embeddings(clip, context.classes),
        learner.method,
    )
    images = tiny.images(48)
    for index, prediction in enumerate(loop.run(learner, images)):
        labels, scores = plain.step(images[16 * index : 16 * index + 16])
        assert prediction.labels.tolist() == labels.tolist()
        np.testing.assert_allclose(prediction.scores, scores, atol=1e-8)
    torch.testing.assert_close(learner.prototypes, plain.prototypes)
    torch.testing.assert_close(learner.model.encoder.state_dict(), source.encoder.state_dict())
    assert not torch.equal(learner.model.encoder.conv1.weight, context.source.encoder.conv1.weight)


CHANGES = [
    *[("filter", value) for value in ("source", "clip")],
    *[("experts", value) for value in ("source", "sum", "clip")],
    *[(name, 0) for name in ("ce_weight", "mse_weight", "div_weight", "momentum", "logit_scale")],
    *[("statistics", value) for value in ("batch", "source")],
    *[("trains", "norm"), ("trains", "all"), ("mse", "unit"), ("ema", 0.5), ("bn_momentum", 0.1)],
]


@pytest.mark.parametrize(("name", "value"), CHANGES)
def test_vlbo_setting_changes_learned_features(context, name, value):
    def run_vlbo(**settings):
        *_, last = loop.run(start("vlbo", context, rate=0.05, **settings), tiny.images(48), ["features"])
        return last.extras["features"]

    updated = run_vlbo(**{name: value})
    assert np.isfinite(updated).all()
    assert not np.allclose(updated, run_vlbo())


def test_vlbo_warns_and_completes_the_stream_after_diverging(context):
    learner = start("vlbo", context, rate=1e38, preset="as-printed")
    with pytest.warns(UserWarning, match="diverged"):
        predictions = list(loop.run(learner, tiny.images(64)))
    assert sum(len(prediction.labels) for prediction in predictions) == 64
    assert all(np.isfinite(prediction.scores).all() for prediction in predictions)


@dataclasses.dataclass(frozen=True, kw_only=True)
class NoisyTent(GradientMethod):
    def loss(self, features, logits):
        return entropy(logits + torch.randn_like(logits)).mean()


@pytest.mark.parametrize("name", [*CORE, "noisy-tent"])
def test_restore_resumes_stream_exactly(context, name):
    def create_learner():
        return (
            start(name, context)
            if name in METHODS
            else NoisyTent(batch_size=16, optimizer="adam").start(context)
        )

    images, before = tiny.images(70), copy.deepcopy(context.source.state_dict())
    unbroken = list(loop.run(create_learner(), images))
    stopped, resumed = create_learner(), create_learner()
    first = next(loop.run(stopped, images))
    resumed.restore(safetensors.torch.load(safetensors.torch.save(stopped.get_state())))
    for expected, actual in zip(unbroken, [first, *loop.run(resumed, images[resumed.seen :])], strict=True):
        np.testing.assert_array_equal(actual.labels, expected.labels)
        np.testing.assert_array_equal(actual.scores, expected.scores)
    torch.testing.assert_close(context.source.state_dict(), before, rtol=0, atol=0)


@pytest.mark.parametrize("name", CORE)
@pytest.mark.parametrize("count", [1, 5])
def test_filter_accepts_batch_of_equal_scores(context, name, count):
    with torch.no_grad():  # a caller's mode must not switch adaptation off
        (prediction,) = loop.run(start(name, context), tiny.images(1) * count)
    assert np.isfinite(prediction.scores).all()
    assert (prediction.labels >= 0).all()


@given(st.integers(0, 100), st.integers(1, 40))
def test_split_batches_keeps_order_and_merges_short_remainder(count, size):
    batches = list(loop.split_batches(range(count), size))
    assert [item for batch in batches for item in batch] == list(range(count))
    assert all(len(batch) == size for batch in batches[:-1])
    assert all(min(16, size, count) <= len(batch) < size + 16 for batch in batches)


def test_run_returns_only_requested_extras(context):
    (bare,) = loop.run(start("vlbo", context), tiny.images(16))
    (full,) = loop.run(start("vlbo", context), tiny.images(16), ["product_logits", "prototypes"])
    assert list(bare.extras) == ["label_if_accepted"]
    assert full.extras["prototypes"].shape == (3, 16)
    np.testing.assert_array_equal(full.extras["product_logits"].argmax(1), bare.extras["label_if_accepted"])


@pytest.mark.parametrize("name", CORE)
def test_run_releases_large_images_without_changing_results(context, name, monkeypatch):
    references, live_counts = [], []

    def generate_images():
        for small_image in tiny.images(20):
            live_counts.append(sum(reference() is not None for reference in references))
            image = small_image.resize((600, 500))
            references.append(weakref.ref(image))
            yield image

    (actual,) = loop.run(start(name, context), generate_images())
    assert max(live_counts) <= 1
    monkeypatch.setattr(loop, "MAX_BUFFERED_PIXELS", math.inf)
    (expected,) = loop.run(start(name, context), generate_images())
    np.testing.assert_array_equal(actual.labels, expected.labels)
    np.testing.assert_array_equal(actual.scores, expected.scores)


def test_extract_features_uses_one_model_state(context):
    learner, images = start("vlbo", context, rate=0.05), tiny.images(32)
    initial = loop.extract_features(learner, images)
    list(loop.run(learner, images))
    state = learner.get_state()
    final = loop.extract_features(learner, images)
    assert final.shape == (32, 16) and not np.allclose(final, initial)
    np.testing.assert_allclose(loop.extract_features(learner, images[::-1])[::-1], final, atol=1e-5)
    torch.testing.assert_close(learner.get_state(), state, rtol=0, atol=0)


def test_make_method_applies_paper_defaults_and_rejects_bad_settings():
    cifar, imagenet = make_method("vlbo", "cifar100-resnet56"), make_method("vlbo", "resnet50")
    assert (cifar.rate, cifar.div_weight, cifar.batch_size) == (1e-3, 0.1, 256)
    assert (cifar.bn_momentum, make_method("vlbo", "cifar10-resnet32").bn_momentum) == (0.1, 1)
    assert (imagenet.rate, imagenet.div_weight, imagenet.batch_size) == (1e-4, 1e-3, 128)
    assert (
        make_method("vlbo", "resnet50", {"preset": "as-printed", "fusion": "standardised"}).logit_scale == 1
    )
    with pytest.raises(UserError, match="Did you mean 'rate'"):
        make_method("vlbo", "resnet50", {"rat": "1"})
    with pytest.raises(UserError, match="`model`"):
        make_method("vlbo", None)
