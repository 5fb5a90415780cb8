"""The fine-tuning recipe, run on synthetic shapes with the pretrained CLIP."""

import pytest

from tests.detection import shapes
from vlodtta_lib.data import Sample
from vlodtta_lib.detection.detectors.yolo.fine_tuning import fine_tune
from vlodtta_lib.detection.detectors.yolo.world import YoloWorldS
from vlodtta_lib.detection.episode import Episode, adapt
from vlodtta_lib.detection.metrics import match_detections
from vlodtta_lib.detection.registry import make_method
from vlodtta_lib.errors import UserError
from vlodtta_lib.runtime.device import choose_runtime

TEST_SEEDS = range(200_000, 200_128)
# At 64 pixels there are 84 proposals, so the paper's M of 600 would include all the background.
METHODS = [make_method("zero-shot", "yolo-world-s"), make_method("vlod-tta", "yolo-world-s", {"top_m": 20})]


@pytest.fixture(scope="module")
def nano(pytestconfig):
    return shapes.train_nano(pytestconfig.cache.mkdir("nano"))


def compute_map(weights, data, precision="fp32", classes=shapes.CLASSES):
    """Return the mAP of zero-shot and of VLOD-TTA."""
    detector = YoloWorldS(choose_runtime("cpu", precision), weights, shapes.SIZE)
    results = adapt(detector, detector.vocabulary(classes), data.images, METHODS)
    return [
        match_detections(data.truths, detections, len(classes)).metrics()["mAP"] for detections in results
    ]


def test_fine_tune_learns_to_detect_shapes_by_name(nano):
    data = shapes.create_dataset(TEST_SEEDS[:32])
    assert min(compute_map(nano, data)) > 85
    assert max(compute_map(nano, data, classes=["square", "triangle", "circle"])) < 60


def test_step_lowers_objective_on_low_contrast_images(nano):
    data, method = shapes.create_dataset(TEST_SEEDS[:32], contrast=0.35), METHODS[1]
    detector = YoloWorldS(choose_runtime("cpu", "fp32"), nano, shapes.SIZE)
    vocabulary = detector.vocabulary(shapes.CLASSES)
    episode = Episode(detector, vocabulary, data.images, method.sites)
    step = method.step(episode)
    before, after = (
        method.loss(method.rescore(episode.run_forward_pass(updates), vocabulary, updates), vocabulary)
        for updates in ({name: 0 * update for name, update in step.items()}, step)
    )
    assert after.mean() < before.mean() and (after < before).float().mean() > 2 / 3


def test_bf16_map_matches_fp32(nano):
    data = shapes.create_dataset(TEST_SEEDS)
    assert compute_map(nano, data, "bf16") == pytest.approx(compute_map(nano, data), abs=1)


def test_fine_tune_refuses_existing_output(nano):
    with pytest.raises(UserError, match="exists already"):
        fine_tune(shapes.create_dataset(range(2)), nano, nano)


def test_fine_tune_warns_and_skips_damaged_image(nano, tmp_path):
    data = shapes.create_dataset(range(3))
    (tmp_path / "truncated.jpg").write_bytes(b"\xff\xd8")
    data.samples[1] = Sample("truncated.jpg", tmp_path / "truncated.jpg", "truncated.jpg")
    with pytest.warns(UserWarning, match=r"truncated\.jpg"):
        assert fine_tune(data, tmp_path / "tuned.pt", nano, shapes.RECIPE).is_file()
