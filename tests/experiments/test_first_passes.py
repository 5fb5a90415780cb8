import time
from dataclasses import replace

import pytest
import torch

from tests.detection import tiny
from tests.experiments.fakes import SyntheticData, create_detection_cell, list_predictions
from vlodtta_lib.data import Sample
from vlodtta_lib.detection.detectors.base import Detector
from vlodtta_lib.detection.proposals import Proposals
from vlodtta_lib.experiments.cache.first_passes import FirstPassCache
from vlodtta_lib.experiments.cache.store import Store
from vlodtta_lib.experiments.runner import estimate_work

PROMPTS = {"cat": ["a cat", "a kitten", "a tabby"], "dog": ["a dog", "a puppy"]}


@pytest.fixture(autouse=True)
def enable_first_passes(store, monkeypatch):
    monkeypatch.delenv("VLODTTA_FIRST_PASS_GB")


def create_sweep(cell, prompts):
    settings = [{"rho": 0.3}, {"rho": 1.0}, {"fusion": 0.8}]
    cells = [replace(cell, method="ips", prompts=prompts, settings=values) for values in settings]
    return [*cells, replace(cell, method="prompt-average", prompts=prompts)]


def assert_sweep_needs_no_image(cell, sweep, run, run_in_empty_store, monkeypatch):
    expected = run_in_empty_store(sweep)
    run([cell])
    monkeypatch.setattr(Sample, "load", None)
    monkeypatch.setattr(Detector, "compute_proposals", None)
    assert {estimate.pending_count for estimate in estimate_work(sweep, "cpu", "fp32")} == {0}
    assert list_predictions(run(sweep)) == expected
    assert all(prediction["scores"] for prediction in expected)


@pytest.mark.parametrize("batch_size", [1, 4])
def test_sweep_after_zero_shot_needs_no_image(batch_size, run, run_in_empty_store, monkeypatch):
    cell = create_detection_cell(prompts=PROMPTS, options={"batch_size": batch_size})
    assert_sweep_needs_no_image(cell, create_sweep(cell, PROMPTS), run, run_in_empty_store, monkeypatch)


def test_built_in_detector_serves_new_prompts_from_its_first_passes(
    run, run_in_empty_store, monkeypatch, tmp_path
):
    options = {"clip": tiny.save_text_encoder(tmp_path), "size": 64}
    weights = tiny.save_yolo_world(tmp_path, size=64)
    cell = create_detection_cell(
        data=SyntheticData(2), detector="yolo-world-s", weights=weights, options=options
    )
    assert_sweep_needs_no_image(cell, create_sweep(cell, PROMPTS), run, run_in_empty_store, monkeypatch)


def test_user_detector_is_run_again_for_new_prompts(is_computed):
    assert is_computed(create_detection_cell())
    assert not is_computed(create_detection_cell("ips"))
    assert is_computed(create_detection_cell("ips", prompts=PROMPTS))
    assert is_computed(create_detection_cell("iwe"))


def test_damaged_first_pass_is_computed_again(run, run_in_empty_store, store):
    run([create_detection_cell()])
    for path in store.glob("*/first-passes/*"):
        path.write_bytes(path.read_bytes()[:-30])
    cells = [create_detection_cell("ips")]
    assert list_predictions(run(cells)) == run_in_empty_store(cells)


def create_proposals(dtype=torch.float32):
    """About 0.5 MB in fp32."""
    return Proposals(
        torch.rand(1, 500, 4),
        torch.randn(1, 500, 250).to(dtype),
        torch.rand(1, 500, 1),
        torch.rand(1, 2, 250),
    )


def test_cache_restores_bfloat16_exactly():
    cache, expected = FirstPassCache(Store(), "0" * 32), create_proposals(torch.bfloat16)
    cache.write("image", expected, 0, (3, 4))
    actual, image_size = cache.read("image", torch.device("cpu"))
    assert image_size == (3, 4)
    torch.testing.assert_close(vars(actual), vars(expected), rtol=0, atol=0)


def test_cache_stays_under_its_limit_and_evicts_the_least_recently_used(store, monkeypatch):
    monkeypatch.setenv("VLODTTA_FIRST_PASS_GB", "0.003")
    proposals = create_proposals()
    for index in range(12):
        cache = FirstPassCache(Store(), "0" * 32)
        cache.write(str(index), proposals, 0, (1, 1))
        time.sleep(0.02)  # file times are coarse
        assert cache.read("0", torch.device("cpu"))
        assert sum(path.stat().st_size for path in store.glob("*/first-passes/*")) <= 3e6
    assert [index for index in range(12) if cache.contains(str(index))] == [0, 8, 9, 10, 11]


def test_set_larger_than_the_limit_keeps_its_first_images(monkeypatch):
    monkeypatch.setenv("VLODTTA_FIRST_PASS_GB", "0.003")
    cache = FirstPassCache(Store(), "0" * 32)
    for index in range(12):
        cache.write(str(index), create_proposals(), 0, (1, 1))
    assert [index for index in range(12) if cache.contains(str(index))] == [0, 1, 2, 3, 4]
