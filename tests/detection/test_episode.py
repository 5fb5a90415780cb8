"""The episode against the plain reference, and its promises, on a tiny OWL-ViT in float64."""

import numpy as np
import pytest
import torch

from reference import owl_vit
from reference import vlod_tta as reference
from vlodtta_lib.detection.detectors.owl_vit import OwlVit
from vlodtta_lib.detection.episode import adapt
from vlodtta_lib.detection.registry import METHODS, make_method
from vlodtta_lib.detection.sites import ConvAdapter, MlpAdapter, NormAffine, Offset
from vlodtta_lib.errors import UserError
from vlodtta_lib.runtime.device import choose_runtime

CLASSES = ["cat", "dog", "hot dog"]
POOLS = {name: [name, f"a {name}", f"a small {name}", f"{name} in the rain"] for name in CLASSES}
SETTINGS = {"rate": 5e-3, "top_m": 20}
IPS = {"rho": 0.5, "fusion": 0.3}
SGD = {"optimizer": "sgd"}
AUTOMATIC = {"rate": None, "target_decrease": 0.1}


def create_method(name, **settings):
    return make_method(name, "owl-vit", settings)


def detections_match(one, other, tolerance=1e-5):
    return one.labels.tolist() == other.labels.tolist() and all(
        np.allclose(a, b, atol=tolerance, rtol=tolerance)
        for a, b in [(one.scores, other.scores), (one.boxes, other.boxes)]
    )


@pytest.fixture(scope="module")
def vocabulary(tiny_owl_vit):
    return tiny_owl_vit.vocabulary(CLASSES, POOLS)


@pytest.mark.parametrize(
    ("name", "settings", "reference_settings"),
    [
        ("zero-shot", {}, {"rate": 0, "fusion": 0}),
        ("adapter", SETTINGS, SETTINGS | {"gamma": 0, "fusion": 0}),
        ("iwe", SETTINGS, SETTINGS | {"fusion": 0}),
        ("ips", IPS, IPS | {"rate": 0}),
        ("vlod-tta", SETTINGS | IPS, SETTINGS | IPS),
        ("vlod-tta", SETTINGS | IPS | SGD, SETTINGS | IPS | SGD),
        ("vlod-tta", SETTINGS | IPS | AUTOMATIC, SETTINGS | IPS | AUTOMATIC),
        ("vlod-tta", SETTINGS | IPS | SGD | AUTOMATIC, SETTINGS | IPS | SGD | AUTOMATIC),
        ("prompt-average", {"fusion": 0.3, "normalize": False}, {"rate": 0, "fusion": 0.3, "rho": 1}),
    ],
)
def test_method_matches_reference(
    name, settings, reference_settings, tiny_owl_vit, tiny_owl_vit_directory, vocabulary, images
):
    model = owl_vit.OwlVit(tiny_owl_vit_directory, torch.float64)
    for adapter, site in zip(model.adapters, tiny_owl_vit.get_sites("adapters").values(), strict=True):
        adapter.down.weight.data.copy_(site.down)
    expected = reference.VlodTta(model, CLASSES, POOLS, **reference_settings)
    [results] = adapt(tiny_owl_vit, vocabulary, images, [create_method(name, **settings)])
    for actual, image in zip(results, images, strict=True):
        assert detections_match(actual, type(actual)(*(tensor.numpy() for tensor in expected(image))), 1e-4)


def test_iwe_differs_from_unweighted_entropy(tiny_owl_vit, vocabulary, images):
    [plain], [weighted] = adapt(
        tiny_owl_vit, vocabulary, images[:1], [create_method(n, **SETTINGS) for n in ("adapter", "iwe")]
    )
    assert not detections_match(plain, weighted, 1e-4)


def test_adapt_shares_passes_bit_exactly(tiny_owl_vit_directory, images):
    detector = OwlVit(choose_runtime("cpu", "bf16"), tiny_owl_vit_directory)
    vocabulary = detector.vocabulary(CLASSES, POOLS)
    methods = [create_method(name) for name in METHODS.names()]
    methods += [
        create_method("vlod-tta", sites=sites) for sites in ("norm", "adapters:text", "adapters:head")
    ]
    methods += [
        create_method("vlod-tta", **settings) for settings in ({"adapter_seed": 1}, {"rate": 0.01}, SGD)
    ]
    batched_results = adapt(detector, vocabulary, images[:1], methods)
    for method, [shared] in zip(methods, batched_results, strict=True):
        [[alone]] = adapt(detector, vocabulary, images[:1], [method])
        assert detections_match(shared, alone, 0), method


def test_adapt_leaks_no_state_between_images(tiny_owl_vit, vocabulary, images):
    weights = {name: value.clone() for name, value in tiny_owl_vit.model.state_dict().items()}
    methods = [method for method in map(create_method, METHODS.names()) if method.independent]
    before = adapt(tiny_owl_vit, vocabulary, images[1:2], methods)
    adapt(tiny_owl_vit, vocabulary, images[:1], methods)
    after = adapt(tiny_owl_vit, vocabulary, images[1:2], methods)
    batched = adapt(tiny_owl_vit, vocabulary, images, methods)
    for first, second, third in zip(before, after, batched, strict=True):
        assert detections_match(first[0], second[0], 0) and detections_match(first[0], third[1])
    assert all(torch.equal(value, weights[name]) for name, value in tiny_owl_vit.model.state_dict().items())


@pytest.mark.parametrize("name", ["dpe", "pseudo-label", "iwpl"])
def test_stateful_method_resumes_from_state(name, tiny_owl_vit, vocabulary, images):
    methods, state = [create_method(name)], {}
    [[fresh]] = adapt(tiny_owl_vit, vocabulary, images[1:2], methods, [{}])
    adapt(tiny_owl_vit, vocabulary, images[:1], methods, [state])
    copy = {key: value.clone() for key, value in state.items()}
    [[continued]] = adapt(tiny_owl_vit, vocabulary, images[1:2], methods, [state])
    [[resumed]] = adapt(tiny_owl_vit, vocabulary, images[1:2], methods, [copy])
    assert detections_match(continued, resumed, 0) and not detections_match(continued, fresh, 0)


@pytest.mark.parametrize("name", ["adapter", "iwe", "vlod-tta", "tpt", "vpt", "vlod-tta-plus"])
def test_single_class_adapts_without_reporting_background(name, tiny_owl_vit, images):
    [before], [after] = adapt(
        tiny_owl_vit,
        tiny_owl_vit.vocabulary(["cat"]),
        images[:1],
        [create_method("zero-shot"), create_method(name)],
    )
    assert not detections_match(before, after) and set(after.labels) == {0}


@pytest.mark.parametrize(
    "settings",
    [
        {"batch_size": 3},
        {"augmentations": 1},
        {"sites": "norm"},
        {"sites": "adapters:text"},
        {"adapter_seed": 1},
    ],
)
def test_step_setting_changes_detections(settings, tiny_owl_vit, vocabulary, images):
    default, varied = adapt(
        tiny_owl_vit, vocabulary, images, [create_method("vlod-tta"), create_method("vlod-tta", **settings)]
    )
    assert not detections_match(default[0], varied[0])


def test_adapt_works_in_inference_mode_after_class_change(tiny_owl_vit, images):
    with torch.inference_mode():
        adapt(
            tiny_owl_vit, tiny_owl_vit.vocabulary(["tree", "car"]), images[:1], [create_method("zero-shot")]
        )
        [[inside]] = adapt(
            tiny_owl_vit, tiny_owl_vit.vocabulary(CLASSES), images[:1], [create_method("vlod-tta")]
        )
    [[outside]] = adapt(
        tiny_owl_vit, tiny_owl_vit.vocabulary(CLASSES), images[:1], [create_method("vlod-tta")]
    )
    assert detections_match(inside, outside, 0)


@pytest.mark.parametrize(
    ("site", "shape"),
    [
        (MlpAdapter("a", 32), (6, 5, 32)),
        (ConvAdapter("b", 8), (2, 8, 5, 7)),
        (NormAffine(torch.linspace(0.5, 2, 8), torch.linspace(-1, 1, 8), channel_axis=1), (2, 8, 5, 7)),
        (Offset(3, 4), (2, 3, 4)),
    ],
)
def test_site_probe_matches_autograd(site, shape):
    torch.manual_seed(0)
    x = torch.randn(shape, dtype=torch.float64, requires_grad=True)
    site.double().update = torch.zeros(2, *site.shape, dtype=torch.float64, requires_grad=True)
    gradients = []
    for site.probing in (False, True):
        gradients.append(torch.autograd.grad(site(x).sin().sum(), [x, site.update]))
    torch.testing.assert_close(*gradients)


def test_as_printed_preset_has_paper_settings():
    paper_method = create_method("vlod-tta", preset="as-printed")
    assert (
        paper_method.rate,
        paper_method.top_m,
        paper_method.gamma,
        paper_method.rho,
        paper_method.fusion,
    ) == (
        5e-3,
        600,
        1.1,
        0.25,
        0.3,
    )
    assert create_method("vlod-tta", preset="as-printed", optimizer="sgd").rate == 5e-3
    assert create_method("vlod-tta", theta="0.7").theta == 0.7


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"thta": 0.5}, "Did you mean 'theta'"),
        ({"rho": 2}, "rho=2"),
        ({"rate": "nan"}, "rate"),
        ({"optimizer": "lion"}, "optimizer"),
        ({"preset": "x"}, "preset"),
    ],
)
def test_make_method_names_invalid_setting(settings, message):
    with pytest.raises(UserError, match=message):
        create_method("vlod-tta", **settings)


def test_episode_computes_shared_views_once(tiny_owl_vit, vocabulary, images, monkeypatch):
    passes = []
    compute_proposals = tiny_owl_vit.compute_proposals
    monkeypatch.setattr(
        tiny_owl_vit,
        "compute_proposals",
        lambda *args, **kwargs: passes.append(1) or compute_proposals(*args, **kwargs),
    )
    methods = [
        create_method("vlod-tta-plus", views=views) for views in ("1,0.5", "1,0.5,1+mirror", "1+mirror")
    ]
    adapt(tiny_owl_vit, vocabulary, images[:1], methods)
    assert len(passes) == 3

    passes.clear()
    adapt(tiny_owl_vit, vocabulary, images[:1], [create_method("iwe", augmentations=n) for n in (1, 2)])
    assert len(passes) == 1 + 2 + 2  # the image, two zoomed-out views, and an adapted pass per method
