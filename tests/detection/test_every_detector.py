"""Every method on every architecture, in float64. test_mmdet.py covers mmdet."""

import numpy as np
import pytest
import torch

from tests.detection import tiny
from tests.detection.tiny import CLASSES, POOLS
from vlodtta_lib.detection.episode import Episode, adapt
from vlodtta_lib.detection.registry import DETECTORS, make_method
from vlodtta_lib.detection.vocabulary import Vocabulary
from vlodtta_lib.errors import UserError
from vlodtta_lib.runtime.device import Runtime, choose_runtime


@pytest.fixture(scope="module", params=["owl-vit", "yolo-world-s", "yolo", "yolov5n", "grounding-dino-t"])
def name(request):
    return request.param


@pytest.fixture(scope="module")
def options(name, request, tmp_path_factory):
    directory = tmp_path_factory.mktemp(name)
    if name == "yolo-world-s":
        weights = tiny.save_yolo_world(directory, size=64, bias=-1.0)
        return {"weights": weights, "size": 64, "clip": tiny.save_text_encoder(directory)}
    if name == "yolo":
        return {"weights": tiny.save_closed_yolo(directory), "size": 64}
    if name == "yolov5n":
        return {"weights": tiny.save_yolov5(directory), "size": 64}
    if name == "grounding-dino-t":
        return {"weights": tiny.save_grounding_dino(directory), "size": 64}
    return {"weights": request.getfixturevalue("tiny_owl_vit_directory")}


@pytest.fixture(scope="module")
def detector(name, options):
    return DETECTORS[name](choose_runtime("cpu", "fp64"), **options)


def test_adapt_changes_output_for_every_method_and_site(name, detector, images):
    tiny.assert_everything_adapts(name, detector, images[0])


def test_adapt_batch_equals_single_images_and_keeps_weights(name, detector, images):
    weights = {key: value.clone() for key, value in detector.model.state_dict().items()}
    vocabulary = detector.vocabulary(CLASSES, POOLS)
    methods = [method for method in tiny.make_supported_methods(name).values() if method.independent]
    joint_results = adapt(detector, vocabulary, images[:2], methods)
    for index in (1, 0):
        for batch, [separate] in zip(
            joint_results, adapt(detector, vocabulary, [images[index]], methods), strict=True
        ):
            tiny.assert_same_detections(batch[index], separate, 1e-6)
    torch.testing.assert_close(detector.model.state_dict(), weights, rtol=0, atol=0)


def test_adapt_changes_scores_of_single_class(name, detector, images):
    methods = [make_method(method, name) for method in ("zero-shot", "iwe")]
    [before], [after] = adapt(detector, detector.vocabulary(["cat"]), images[:1], methods)
    assert np.abs(before.scores[:5] - after.scores[:5]).max() > 1e-5 and set(after.labels) == {0}


def test_adapt_shared_pass_is_exact_in_bf16_and_inference_mode(name, options, images):
    detector = DETECTORS[name](choose_runtime("cpu", "bf16"), **options)
    supported = tiny.make_supported_methods(name)
    methods = [supported[method] for method in ("zero-shot", "tpt", "vpt", "vlod-tta") if method in supported]
    methods.append(make_method("vlod-tta", name, {"sites": "norm"}))
    with torch.inference_mode():
        adapt(detector, detector.vocabulary(["sofa", "aeroplane"]), images[:1], methods[:1])
        joint_results = adapt(detector, detector.vocabulary(CLASSES, POOLS), images[:1], methods)
    for method, [joint] in zip(methods, joint_results, strict=True):
        [[separate]] = adapt(detector, detector.vocabulary(CLASSES, POOLS), images[:1], [method])
        assert np.isfinite(separate.scores).all()
        tiny.assert_same_detections(joint, separate, 0)


@pytest.mark.parametrize("method", ["adapter", "iwe", "vlod-tta", "vpt"])
def test_step_reads_no_tensor_value_on_host(name, options, images, method):
    """Each read would stall a GPU. The meta device has shapes but no values, so there a read is an error."""
    if name == "grounding-dino-t":
        pytest.skip("transformers' forward pass reads values")
    detector = DETECTORS[name](Runtime(torch.device("meta"), "bf16"), **options)
    method = make_method(method, name)
    width = 32 if name == "owl-vit" else 512
    vocabulary = Vocabulary(CLASSES, POOLS, lambda texts: torch.empty(len(texts), width, device="meta"))
    if not detector.has_text_encoder:
        vocabulary = detector.vocabulary(CLASSES)
    episode = Episode(detector, vocabulary, images, method.sites)
    with torch.no_grad():
        updates = method.step(episode)
        logits = method.rescore(episode.run_forward_pass(updates), vocabulary, updates).logits()
    assert logits.shape[::2] == (len(images), len(CLASSES))
    with pytest.raises((RuntimeError, NotImplementedError), match="meta"):
        logits.max().item()


@pytest.mark.parametrize("size", [10**9, 4097, 0])
def test_constructor_refuses_size_out_of_range(name, options, size):
    with pytest.raises(
        UserError, match=rf"^`size` must be from \d+ to 4096 for this detector, not {size}\.$"
    ):
        DETECTORS[name](choose_runtime("cpu"), **options | {"size": size})


def test_seed_adapters_redraws_and_restores_weights(name, options):
    detector = DETECTORS[name](choose_runtime("cpu", "bf16"), **options)
    sites = detector.get_sites("adapters,adapters:head" if name == "owl-vit" else "adapters").values()

    def copy_weights():
        return [weight.clone() for site in sites for weight in site.buffers()]

    initial = copy_weights()
    detector.seed_adapters(1)
    assert not any(map(torch.equal, copy_weights(), initial))
    detector.seed_adapters(0)
    assert all(map(torch.equal, copy_weights(), initial))


def test_get_option_names_lists_constructor_options():
    assert DETECTORS["owl-vit"].get_option_names() == ["size", "adapter_blocks"]
    assert DETECTORS["yolo-world-s"].get_option_names() == ["size", "clip"]
    assert DETECTORS["yolo"].get_option_names() == ["size"]
    assert DETECTORS["mmdet"].get_option_names() == ["size", "config"]
