"""A GPU computes what a CPU does, in float64, and never synchronizes with the host within an episode."""

# ruff: noqa: F811 (the fixtures are imported)

import numpy as np
import pytest
import safetensors.torch
import torch

from tests.detection import tiny as detectors
from tests.detection.conftest import tiny_owl_vit_directory  # noqa: F401
from tests.detection.test_every_detector import name, options  # noqa: F401
from tests.openworld import tiny as classifiers
from tests.openworld.baselines.conftest import baseline_data, clip_path, tiny_data  # noqa: F401
from tests.openworld.baselines.test_baseline_streams import assert_sound, make_context, predict, start
from vlodtta_lib.detection import registry as detection
from vlodtta_lib.detection.episode import Episode, adapt
from vlodtta_lib.errors import MissingError
from vlodtta_lib.openworld import registry as openworld
from vlodtta_lib.runtime.device import choose_runtime

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")

# At the size of the small OWL-ViT, since a GPU's resizing rounds some pixels the other way.
IMAGES = detectors.create_smooth_images([(96, 96)] * 3)


@pytest.mark.parametrize("method_name", detection.METHODS.names())
def test_detection_method_equals_the_cpu_result(name, options, method_name):
    try:
        method = detection.make_method(method_name, name)
    except MissingError as error:
        pytest.skip(str(error))
    batches = [IMAGES] if method.independent else [[image] for image in IMAGES]
    detections = {"cpu": [], "cuda": []}
    for device, results in detections.items():
        detector, state = detection.DETECTORS[name](choose_runtime(device, "fp64"), **options), {}
        vocabulary = detector.vocabulary(detectors.CLASSES, detectors.POOLS)
        for batch in batches:
            results += adapt(detector, vocabulary, batch, [method], [state])[0]
    for on_gpu, on_cpu in zip(detections["cuda"], detections["cpu"], strict=True):
        detectors.assert_same_detections(on_gpu, on_cpu, 1e-4)


def test_every_method_and_site_adapts(name, options):
    detector = detection.DETECTORS[name](choose_runtime("cuda", "fp32"), **options)
    detectors.assert_everything_adapts(name, detector, IMAGES[0])


def test_every_method_runs_at_the_default_precision(name, options):
    detector = detection.DETECTORS[name](choose_runtime("cuda"), **options)
    methods = list(detectors.make_supported_methods(name).values())
    for [detections] in adapt(detector, detector.vocabulary(["cat"]), IMAGES[:1], methods):
        assert len(detections) and np.isfinite(detections.scores).all()


def test_vlod_tta_never_synchronizes_between_pixels_and_scores(name, options):
    if name == "grounding-dino-t":
        pytest.skip("transformers' forward pass reads tensors on the host")
    detector = detection.DETECTORS[name](choose_runtime("cuda"), **options)
    vocabulary = detector.vocabulary(detectors.CLASSES, detectors.POOLS)
    method = detection.make_method("vlod-tta", name)
    adapt(detector, vocabulary, IMAGES, [method])  # embeds the texts
    episode = Episode(detector, vocabulary, IMAGES, method.sites)
    torch.cuda.set_sync_debug_mode("error")
    try:
        with torch.no_grad():
            updates = method.step(episode)
            logits = method.rescore(episode.run_forward_pass(updates), vocabulary, updates).logits()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert logits.isfinite().all()


@pytest.mark.usefixtures("tiny_data")
@pytest.mark.parametrize("method", openworld.METHODS.names())
def test_open_world_method_equals_the_cpu_result_and_resumes(method, clip_path, monkeypatch):
    monkeypatch.setattr(
        "vlodtta_lib.openworld.negative_labels.list_negative_labels", lambda: list("abcdefghijklmnop")
    )
    images, on_cpu = classifiers.images(32), make_context(clip_path, "fp64")
    on_gpu = make_context(clip_path, "fp64", "cuda")
    stopped, resumed = start(method, on_gpu), start(method, on_gpu)
    first = predict(stopped, images[:16])
    resumed.restore(safetensors.torch.load(safetensors.torch.save(stopped.get_state())))
    rest = predict(resumed, images[16:])
    samples_on_device = method == "cotta"
    expected = predict(start(method, on_gpu if samples_on_device else on_cpu), images)
    for column in ("labels", "scores"):
        np.testing.assert_allclose(np.append(first[column], rest[column]), expected[column], atol=1e-5)
    assert_sound(start(method, make_context(clip_path, "auto", "cuda")), images)
