"""Every baseline on a stream, with tiny random models."""

import dataclasses
import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image

from tests.openworld import tiny
from vlodtta_lib.errors import MissingError, UserError
from vlodtta_lib.openworld import loop
from vlodtta_lib.openworld.context import Batch
from vlodtta_lib.openworld.registry import make_method

pytestmark = pytest.mark.usefixtures("tiny_data")

FAST_SETTINGS = {
    "bn": {},
    "tent": {},
    "shot": {},
    "ostta": {},
    "eata": {"margin": 1, "epsilon": 1},
    "cotta": {"views": 2},
    "unient": {},
    "owt3": {},
    "owttt": {},
    "c-tpt": {"views": 4, "confident": 0.5},
    "neglabel": {"groups": 2},
    "watt": {"rounds": 2, "templates": 2, "steps": 1},
    "clipn": {},
}
VARIANTS = [
    *((name, {}) for name in FAST_SETTINGS),
    ("cotta", {"rejected": "in-statistics"}),
    ("unient", {"rejected": "in-loss", "soft": True}),
    ("owt3", {"statistics": "batch"}),
    ("c-tpt", {"per": "batch"}),
    ("neglabel", {"adaptive": True, "candidates": 1}),
]
every_variant = pytest.mark.parametrize(("name", "settings"), VARIANTS, ids=str)


def make_context(clip_path, precision="fp32", device="cpu"):
    """Its source model sees each class in one of the source images, as `owttt` demands."""
    context = tiny.context(clip_path, precision, device=device)
    features, _ = context.source(Batch(context, context.source_images).pixels)
    centre = features.mean(dim=0)
    context.source.head.weight.copy_(3 * torch.linalg.pinv(features[:3] - centre).T)
    context.source.head.bias.copy_(-context.source.head.weight @ centre)
    return context


@pytest.fixture(scope="module")
def context(clip_path):
    return make_context(clip_path)


def start(name, context, **settings):
    return make_method(
        name, "cifar10-resnet32", {"batch_size": 8} | FAST_SETTINGS.get(name, {}) | settings
    ).start(context)


def predict(learner, images, extras=()):
    predictions = list(loop.run(learner, images, extras))
    columns = [
        {"labels": prediction.labels, "scores": prediction.scores} | prediction.extras
        for prediction in predictions
    ]
    return {name: np.concatenate([prediction[name] for prediction in columns]) for name in columns[0]}


def assert_sound(learner, images):
    result = predict(learner, images)
    assert result["labels"].shape == result["scores"].shape == (len(images),)
    assert set(result["labels"]) <= {-1, 0, 1, 2}
    assert np.isfinite(result["scores"]).all()
    assert all(tensor.isfinite().all() for tensor in learner.get_state().values())


RECORDED = json.loads((Path(__file__).parents[1] / "recorded_predictions.json").read_text())


@pytest.fixture(scope="module")
def fp64_context(clip_path):
    return make_context(clip_path, "fp64")


@pytest.mark.parametrize("case", RECORDED, ids=lambda case: case["method"])
def test_method_reproduces_recorded_predictions(case, fp64_context):
    """Two batches of each paper method and baseline, recorded at commit 22267d8."""
    actual = predict(start(case["method"], fp64_context, **case["settings"]), tiny.images(16))
    assert actual["labels"].tolist() == case["labels"]
    np.testing.assert_allclose(actual["scores"], case["scores"], atol=1e-4)


@every_variant
def test_baseline_handles_degenerate_batches(name, settings, context):
    noise = np.random.default_rng(0).integers(0, 256, (4, 16, 16, 3), dtype=np.uint8)
    kinds = {
        "one image": tiny.images(1),
        "equal scores": [Image.new("RGB", (16, 16))] * 4,
        "two images": tiny.images(2),
        "all known": context.source_images[:4],
        "all outliers": [Image.fromarray(pixels) for pixels in noise],
    }
    for order in (kinds.values(), reversed(kinds.values())):
        learner = start(name, context, **settings)
        for images in order:
            assert_sound(learner, images)


@every_variant
def test_baseline_restore_resumes_stream_exactly(name, settings, context):
    images, unbroken = tiny.images(32), start(name, context, **settings)
    expected = predict(unbroken, images)

    stopped = start(name, context, **settings)
    predict(stopped, images[:16])
    saved = safetensors.torch.save(stopped.get_state())
    torch.manual_seed(123)
    resumed = start(name, context, **settings)
    resumed.restore(safetensors.torch.load(saved))
    for column, values in predict(resumed, images[resumed.seen :]).items():
        np.testing.assert_array_equal(values, expected[column][16:])
    torch.testing.assert_close(resumed.get_state(), unbroken.get_state(), rtol=0, atol=0)


@pytest.mark.parametrize("precision", ["bf16", "fp64"])
def test_baselines_leave_shared_models_unchanged_in_other_precisions(precision, clip_path):
    context = make_context(clip_path, precision)
    networks = torch.nn.ModuleList([context.source, context.clip.network])
    before = {name: tensor.clone() for name, tensor in networks.state_dict().items()}
    for name in FAST_SETTINGS:
        assert_sound(start(name, context, batch_size=4), tiny.images(8))
    torch.testing.assert_close(dict(networks.state_dict()), before, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("bn", set()),
        *((name, {"norm"}) for name in ("tent", "ostta", "eata", "unient")),
        *((name, {"norm", "convolution"}) for name in ("shot", "owt3", "owttt")),
        ("cotta", {"norm", "convolution", "head"}),
    ],
)
def test_baseline_trains_expected_parameters(name, expected, context):
    learner = start(name, context)
    predict(learner, tiny.images(16))
    pairs = zip(learner.model.named_parameters(), context.source.parameters(), strict=True)
    updated = [(key, now) for (key, now), before in pairs if not now.equal(before)]
    kinds = {"head" if "head" in key else "norm" if now.ndim == 1 else "convolution" for key, now in updated}
    assert kinds == expected


def test_bn_and_tent_logits_equal_training_mode_pass(context):
    images, model = tiny.images(8), context.copy_source_model().train()
    mean, std = (
        torch.tensor(values)[:, None, None] for values in dataclasses.astuple(model.preprocessing)[3:]
    )
    expected = model.head(model.encoder((model.pixels(images) - mean) / std)).numpy()
    for name in ("bn", "tent"):
        logits = predict(start(name, context, rejected="in-statistics"), images, ["source_logits"])[
            "source_logits"
        ]
        np.testing.assert_allclose(logits, expected, rtol=1e-4, atol=1e-3)


def test_bn_dropped_images_do_not_affect_accepted_logits(context):
    images = tiny.images(8)
    result = predict(start("bn", context, rejected="dropped"), images, ["source_logits"])
    accepted = result["labels"] >= 0
    subset = [images[index] for index in np.flatnonzero(accepted)]
    alone = predict(start("bn", context, rejected="in-statistics"), subset, ["source_logits"])
    assert 0 < accepted.sum() < 8
    np.testing.assert_array_equal(result["source_logits"][accepted], alone["source_logits"])


def test_cotta_updates_teacher_and_restores_student(context):
    moved, restored = (
        start("cotta", context, teacher_momentum=0.75, restore=fraction) for fraction in (0, 1)
    )
    for learner in (moved, restored):
        predict(learner, tiny.images(8))
    source = context.source.head.weight
    torch.testing.assert_close(moved.teacher.head.weight, 0.75 * source + 0.25 * moved.model.head.weight)
    assert not restored.teacher.head.weight.equal(source)
    assert restored.model.head.weight.equal(source)


def test_eata_fisher_penalty_limits_drift(context):
    def measure_drift(beta):
        learner = start("eata", context, beta=beta)
        predict(learner, tiny.images(64))
        now = torch.cat([parameter.detach() for parameter in learner.trained])
        return (learner.fisher * (now - learner.anchor) ** 2).sum()

    assert measure_drift(1e8) < measure_drift(0) / 4


@pytest.mark.parametrize("name", ["eata", "owttt"])
def test_baseline_without_source_images_names_parameter(name, context):
    with pytest.raises(MissingError, match="`source_images`"):
        start(name, dataclasses.replace(context, source_images=None))


def test_owttt_skips_unreadable_source_image(context):
    class LastIsBroken(list):
        def __getitem__(self, index):
            if index == len(self) - 1:
                raise UserError("broken.jpg is not an image.")
            return super().__getitem__(index)

    with pytest.warns(UserWarning, match="broken.jpg"):
        learner = start(
            "owttt", dataclasses.replace(context, source_images=LastIsBroken([*context.source_images, None]))
        )
    torch.testing.assert_close(learner.prototypes, start("owttt", context).prototypes)


def test_owttt_rejects_source_images_with_missing_class(context):
    with pytest.raises(MissingError, match="'ship'"):
        start("owttt", dataclasses.replace(context, source_images=context.source_images[:2]))


@pytest.mark.parametrize(
    ("name", "model", "expected"),
    [
        ("tent", "cifar10-resnet32", {"optimizer": "adam", "rate": 1e-3, "batch_size": 256}),
        ("tent", "resnet50", {"optimizer": "sgd", "rate": 2.5e-4, "batch_size": 128}),
        ("shot", "cifar10-resnet32", {"optimizer": "sgd", "rate": 1e-3, "beta": 1e-3}),
        ("cotta", "cifar100-resnet56", {"optimizer": "adam", "confident": 0.72, "symmetric": False}),
        ("cotta", "resnet50", {"optimizer": "nesterov", "rate": 0.01, "confident": 0.1}),
        ("owttt", "cifar10-resnet50", {"rate": 0.01, "clustering": 0.2, "alignment": 1}),
        ("owttt", "cifar100-resnet50", {"rate": 1e-3, "clustering": 0.2, "alignment": 1}),
        ("owttt", "resnet50", {"rate": 1e-3, "clustering": 0.05, "alignment": 0.1, "statistics": "stored"}),
    ],
)
def test_make_method_defaults_follow_model_family(name, model, expected):
    assert expected.items() <= dataclasses.asdict(make_method(name, model)).items()
