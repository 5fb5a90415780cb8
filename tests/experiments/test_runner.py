import importlib.metadata
import json
from dataclasses import dataclass, replace
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import torch

from tests.experiments import fakes
from tests.experiments.fakes import (
    SyntheticData,
    create_detection_cell,
    create_grid,
    create_stream_cell,
    list_predictions,
    write_dataset,
)
from vlodtta_lib.data import Sample
from vlodtta_lib.detection import episode
from vlodtta_lib.detection.detectors.base import Detector
from vlodtta_lib.detection.episode import adapt
from vlodtta_lib.errors import MissingError, UserError
from vlodtta_lib.experiments import models
from vlodtta_lib.experiments.cache import provenance, records, speeds
from vlodtta_lib.experiments.cost import cost
from vlodtta_lib.experiments.runner import cache_arrays, estimate_work, load_cell_components, missing
from vlodtta_lib.experiments.tasks import images
from vlodtta_lib.openworld import loop


@pytest.fixture(autouse=True)
def snapshot_after_every_call(monkeypatch):
    monkeypatch.setattr(records, "SNAPSHOT_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(records, "SNAPSHOT_INTERVAL_FACTOR", 0)


def test_run_gives_the_detections_of_adapt(run):
    cell = create_detection_cell("vlod-tta", prompts={"cat": ["a cat", "a kitten"]})
    detector, vocabulary, method = load_cell_components(cell, "cpu", "fp32")
    for sample, actual in zip(cell.data.load().samples, run([cell]).predictions(), strict=True):
        [[expected]] = adapt(detector, vocabulary, [sample.load()], [method])
        np.testing.assert_equal(vars(actual), vars(expected))


def test_run_shares_first_passes_and_loads_the_detector_once(run, call_log, run_in_empty_store):
    cells = [
        create_detection_cell(),
        create_detection_cell("running-mean"),
        create_detection_cell(tags={"again": 1}),
        create_detection_cell(data=SyntheticData(4)),
    ]
    cells += [create_detection_cell("iwe", SyntheticData(2), settings={"rate": rate}) for rate in (0.1, 0.2)]
    cells += [create_detection_cell(data=SyntheticData(1, first=50, classes=("ship", "boat")))]
    joint_results = list_predictions(run(cells))
    assert sorted(call_log.episodes, reverse=True) == [(1, 4)] * 2 + [(1, 2)] * 4 + [(1, 1)]
    assert call_log.load_count == 1
    assert joint_results == [item for cell in cells for item in run_in_empty_store([cell])]


def test_run_loads_and_decodes_nothing_for_a_stored_grid(run, call_log, monkeypatch):
    first = run(create_grid(8))
    models.release_models()
    call_log.episodes, call_log.batches, call_log.load_count = [], [], 0
    monkeypatch.setattr(Sample, "load", None)
    assert run(create_grid(8)).frame().equals(first.frame())
    assert (call_log.episodes, call_log.batches, call_log.load_count) == ([], [], 0)


def test_detector_stays_loaded_until_a_stream_is_timed(run, call_log):
    run([create_detection_cell(data=SyntheticData(1))])
    run([create_stream_cell()])
    cost(create_detection_cell(), "cpu", "fp32", images=1)
    cost(create_detection_cell("iwe"), "cpu", "fp32", images=1)
    assert call_log.load_count == 1
    cost(create_stream_cell(), "cpu", "fp32")
    run([create_detection_cell(data=SyntheticData(2))])
    assert call_log.load_count == 2


def test_run_computes_only_new_images_and_methods(run, call_log):
    run([create_detection_cell(data=SyntheticData(6))])
    call_log.episodes.clear()
    run([create_detection_cell(data=SyntheticData(3, first=2, seed=1))])
    assert call_log.episodes == []
    run([create_detection_cell(data=SyntheticData(8)), create_detection_cell("ips", SyntheticData(7))])
    assert call_log.episodes == [(1, 1)] * 6 + [(1, 2), (1, 1)]


def test_run_gives_each_method_its_batch_size(run, call_log):
    data, options = SyntheticData(7), {"batch_size": 4}
    run(
        [
            create_detection_cell(data=data, options=options),
            create_detection_cell("running-mean", data, options=options, settings={"batch_size": 3}),
        ]
    )
    assert sorted(call_log.episodes) == [(1, 1), (3, 1), (3, 1), (3, 1), (4, 1)]


@pytest.mark.parametrize(
    "cell",
    [
        create_detection_cell("iwe", SyntheticData(9)),
        create_detection_cell("pseudo-label", SyntheticData(9)),
        create_detection_cell("running-mean", settings={"batch_size": 1}),
        create_detection_cell("running-mean", SyntheticData(17), settings={"batch_size": 3}),
        create_stream_cell(extras=("features", "prototypes")),
    ],
)
def test_run_resumes_with_the_predictions_of_an_uninterrupted_run(
    cell, run, call_log, run_in_empty_store, store
):
    expected = run_in_empty_store([cell])
    call_count = len(call_log.episodes + call_log.batches)
    call_log.episodes, call_log.batches, call_log.stop_after = [], [], 3
    with pytest.raises(KeyboardInterrupt):
        run([cell])
    call_log.stop_after = None
    assert list_predictions(run([cell])) == expected
    assert len(call_log.episodes + call_log.batches) == call_count
    assert not list(store.glob("*/snapshots/*"))


def test_run_accepts_a_state_that_cannot_be_snapshotted(run):
    class Counting(fakes.RunningMean):
        def detect(self, episode, state):
            state["seen"] = state.get("seen", 0) + 1
            return super().detect(episode, state)

    fakes.detection.METHODS.register("counting", Counting)
    assert list_predictions(run([create_detection_cell("counting")])) == list_predictions(
        run([create_detection_cell("running-mean")])
    )


def test_run_continues_past_missing_weights_or_data(run, tmp_path):
    cells = [
        create_detection_cell(weights=tmp_path / "gone.pt"),
        create_detection_cell(data=SyntheticData(name="missing")),
        create_stream_cell("unavailable"),
    ]
    results = run([*cells, create_detection_cell(), create_stream_cell()])
    frame = results.frame()
    assert "gone.pt" in frame.not_run[0]
    assert list(frame.not_run[1:]) == ["The set is missing.", "The word list is missing.", "", ""]
    assert list(frame.n) == [0, 0, 0, 6, 30]
    assert missing(cells * 2) == list(frame.not_run[:2])
    with pytest.raises(MissingError, match="missing"):
        results.predictions(cells[1])


def test_run_refuses_an_unknown_setting_before_computing(run, call_log):
    with pytest.raises(UserError, match="Did you mean 'rate'"):
        run([create_detection_cell(), create_detection_cell("iwe", settings={"rat": 1})])
    assert call_log.episodes == []


@pytest.mark.parametrize(
    "create_cell",
    [create_detection_cell, lambda data: create_detection_cell("running-mean", data), create_stream_cell],
)
def test_run_skips_and_names_an_unreadable_image(create_cell, run, call_log, tmp_path):
    cell = create_cell(data=write_dataset(tmp_path))
    (tmp_path / "2.png").write_bytes(b"not a picture")
    (tmp_path / "5.png").unlink()
    results = run([cell])
    assert list(results.skipped()) == ["2.png", "5.png"]
    assert "2.png" in results.skipped()["2.png"]
    assert [sample.name for sample in results.get_dataset().samples] == ["0.png", "1.png", "3.png", "4.png"]
    assert results.frame().loc[0, ["n", "note"]].tolist() == [4, "drawn; unusable images left out: 2"]
    done = len(call_log.episodes + call_log.batches)
    assert list_predictions(run([cell])) == list_predictions(results)
    assert len(call_log.episodes + call_log.batches) == done


@pytest.mark.parametrize(
    "cell", [create_detection_cell(), create_detection_cell("running-mean"), create_stream_cell()]
)
def test_run_retries_a_skipped_image(cell, run, run_in_empty_store, monkeypatch):
    load = Sample.load

    def load_or_fail(sample):
        if sample.name == "1.png":
            raise UserError("The disk did not answer.")
        return load(sample)

    with monkeypatch.context() as patch:
        patch.setattr(Sample, "load", load_or_fail)
        assert list(run([cell]).skipped()) == ["1.png"]
    assert list_predictions(run([cell])) == run_in_empty_store([cell])


def test_frame_is_nan_without_a_readable_image(run, tmp_path):
    data = SyntheticData(2, directory=tmp_path)
    frame = run(
        [
            create_detection_cell(data=data),
            create_detection_cell("running-mean", data),
            create_stream_cell(data=data),
        ]
    ).frame()
    assert list(frame.n) == [0, 0, 0]
    assert frame[["mAP", "ACC_H"]].isna().all(axis=None)


def test_run_accepts_unlabelled_data(run):
    class Unlabelled:
        __hash__ = None

        def missing(self):
            return None

        def load(self):
            loaded = SyntheticData(5).load()
            del loaded.truths, loaded.labels
            return loaded

    cells = [create_detection_cell(data=Unlabelled()), create_stream_cell(data=Unlabelled())]
    assert list_predictions(run(cells)) == list_predictions(
        run([replace(cell, data=SyntheticData(5)) for cell in cells])
    )


def test_stream_with_extras_also_stores_the_cell_without_them(run, call_log):
    cells = [create_stream_cell(), create_stream_cell(extras=("features", "prototypes"))]
    plain, full = map(run(cells).predictions, cells)
    assert sum(call_log.batches) == 30
    assert list(plain.extras) == ["label_if_accepted"]
    assert (full.extras["features"].shape, full.extras["prototypes"].shape) == ((30, 3), (2, 3))


@pytest.mark.parametrize(("cached_count", "decode_count"), [(30, 30), (10, 70)])
def test_streams_share_decoded_images_up_to_the_cache_limit(
    cached_count, decode_count, run, run_in_empty_store, monkeypatch
):
    cells = [create_stream_cell(data=SyntheticData(30, seed=seed)) for seed in range(3)]
    expected = [item for cell in cells for item in run_in_empty_store([cell])]
    load, loads = Sample.load, []
    monkeypatch.setattr(Sample, "load", lambda sample: loads.append(sample) or load(sample))
    monkeypatch.setattr(images, "MAX_CACHED_PIXELS", cached_count * 16 * 16)
    assert list_predictions(run(cells)) == expected
    assert len(loads) == decode_count


def test_stream_with_a_source_model_resumes_and_is_timed(run, call_log, run_in_empty_store, tmp_path):
    model = {"model": "cifar10-resnet32", "weights": fakes.save_random_source_model(tmp_path)}
    cell = create_stream_cell(
        "tent",
        SyntheticData(12),
        settings={"batch_size": 4, "rate": 0.1, "rejected": "in-statistics"},
        **model,
    )
    expected = run_in_empty_store([cell])
    call_log.batches, call_log.stop_after = [], 2
    with pytest.raises(KeyboardInterrupt):
        run([cell])
    call_log.stop_after = None
    assert list_predictions(run([cell])) == expected
    assert call_log.batches == [4, 4, 4]
    tent, frozen = (
        cost(cell, "cpu", "fp32"),
        cost(replace(cell, method="test", settings={"batch_size": 4}), "cpu", "fp32"),
    )
    assert (tent.images, frozen.trainable_parameters) == (8, 0)
    assert tent.trainable_parameters == 2 * (11 * 16 + 10 * 32 + 10 * 64)
    assert tent.peak_memory_mb > 2 * frozen.peak_memory_mb > 0


def test_cost_is_measured_for_a_stored_cell_and_then_cached(run, call_log):
    cell = create_detection_cell("vlod-tta")
    run([cell])
    first = cost(cell, "cpu", "fp32", images=3)
    assert (first.images, first.trainable_parameters) == (3, 4 * 3 + 3)
    assert cost(cell, "cpu", "fp32", images=3) == first
    assert cost(cell, "cpu", "fp32", images=3, again=True).images_per_second != first.images_per_second


def test_cache_arrays_is_keyed_by_cell_and_name():
    def compute():
        return {"drawn": np.random.default_rng().random(2)}

    def get_values(cell, name):
        return cache_arrays(cell, name, compute, "cpu", "fp32")["drawn"].tolist()

    assert get_values(create_detection_cell(), "a") == get_values(create_detection_cell(), "a")
    assert (
        get_values(create_detection_cell(), "b")
        != get_values(create_detection_cell(), "a")
        != get_values(create_detection_cell("ips"), "a")
    )


@pytest.fixture
def limit_memory(call_log, monkeypatch):
    """Returns a function that makes an episode of more than `max_image_count` images run out of memory."""
    adapt_unlimited = episode.adapt

    def set_limit(max_image_count):
        def adapt_within_limit(detector, vocabulary, images, *arguments):
            failure_counts.append(len(images) > max_image_count)
            if failure_counts[-1]:
                raise torch.OutOfMemoryError("CUDA out of memory.")
            return adapt_unlimited(detector, vocabulary, images, *arguments)

        failure_counts = []
        monkeypatch.setattr(episode, "adapt", adapt_within_limit)
        return failure_counts

    return set_limit


def test_out_of_memory_halves_the_batch_and_continues(run, run_in_empty_store, call_log, limit_memory):
    cells = [create_detection_cell(data=SyntheticData(19), options={"batch_size": 8})]
    expected = run_in_empty_store(cells)
    call_log.episodes.clear()
    failures = limit_memory(2)
    assert list_predictions(run(cells)) == expected
    assert [image_count for image_count, _ in call_log.episodes] == [2] * 9 + [1]
    assert sum(failures) == 2  # at 8 and at 4; later batches start at 2


def test_out_of_memory_is_named_when_the_batch_cannot_shrink(run, limit_memory, monkeypatch):
    limit_memory(0)
    with pytest.raises(UserError, match="out of memory on a single image"):
        run([create_detection_cell(options={"batch_size": 4})])
    limit_memory(2)
    with pytest.raises(UserError, match="own batch of 3 images"):
        run([create_detection_cell("iwe", settings={"batch_size": 3})])
    monkeypatch.setattr(loop, "Batch", Mock(side_effect=torch.OutOfMemoryError))
    with pytest.raises(UserError, match="own batch of 4 images"):
        run([create_stream_cell()])
    monkeypatch.setattr(Detector, "__init__", Mock(side_effect=torch.OutOfMemoryError))
    with pytest.raises(UserError, match="out of memory while loading"):
        run([create_detection_cell(options={"batch_size": 5})])


def test_text_method_on_a_closed_vocabulary_detector_is_not_run(run):
    class ClosedDetector(fakes.QuadrantDetector):
        has_text_encoder = False

    fakes.detection.DETECTORS.register("closed", ClosedDetector)
    frame = run([create_detection_cell(method, detector="closed") for method in ("ips", "iwe")]).frame()
    assert "text" in frame.not_run[0]
    assert frame.n.tolist() == [0, 6]


def test_class_lists_are_not_held_indefinitely(run):
    for index in range(20):
        run([create_detection_cell(data=SyntheticData(1, classes=("cat", f"class {index}")))])
    _, (_, vocabularies) = models._slots["detector"]
    assert len(vocabularies) == 8


def test_probabilities_are_stored_and_give_a_calibration_error(run):
    cells = [create_stream_cell(), create_stream_cell(settings={"is_calibrated": True})]
    results = run(cells)
    assert results.predictions(cells[0]).probabilities is None
    np.testing.assert_equal(results.predictions(cells[1]).probabilities, results.predictions(cells[1]).scores)
    assert np.isfinite(results.frame().ECE).tolist() == [False, True]


def test_final_features_come_from_the_final_state(run):
    extras = run([create_stream_cell(extras=("final_features", "prototypes"))]).predictions().extras
    assert extras["final_features"].tolist() == [[extras["prototypes"][0, 0]]] * 30


def test_estimate_work_counts_stored_and_pending_images_without_loading(run, call_log, monkeypatch):
    monkeypatch.setattr(speeds, "MIN_SECONDS", 0)
    options = {"seconds": 0.01}
    run([create_detection_cell(data=SyntheticData(4), options=options)])
    call_log.stop_after = 3
    with pytest.raises(KeyboardInterrupt):
        run([create_stream_cell()])
    models.release_models()
    cells = [create_detection_cell(method, options=options) for method in ("zero-shot", "iwe")]
    cells += [create_stream_cell(), create_detection_cell(data=SyntheticData(name="missing"))]
    estimates = estimate_work(cells, "cpu", "fp32")
    assert [estimate[:3] for estimate in estimates] == [
        ("", 4, 2),
        ("", 0, 6),
        ("", 12, 18),
        ("The set is missing.", 0, 0),
    ]
    assert estimates[0].seconds_per_image >= 0.01
    assert estimates[1].seconds_per_image is None
    assert call_log.load_count == 1


@pytest.mark.parametrize("cell", create_grid(3), ids=lambda cell: cell.method)
def test_provenance_is_that_of_the_process_that_computed_the_result(cell, run, monkeypatch):
    monkeypatch.setattr(provenance, "get_commit", lambda: "computing")
    run([cell])
    monkeypatch.setattr(provenance, "get_commit", lambda: "reporting")
    results = run([cell])
    actual = results.get_provenance()
    assert (actual["commit"], actual["device"], actual["precision"]) == ("computing", "cpu", "fp32")
    assert actual["versions"]["torch"] == importlib.metadata.version("torch")
    assert actual["settings"] == vars(results.outcomes[0].task.method)


def test_provenance_lists_every_contributor_and_no_local_path(run, monkeypatch, tmp_path):
    (tmp_path / "weights").write_text("2")
    (tmp_path / "prompts.yaml").write_text("cat: [kitten]")

    @dataclass(frozen=True)
    class WithPaths(episode.Method):
        path: Path = tmp_path / "table.csv"
        text: str = str(tmp_path / "words.txt")

    fakes.detection.METHODS.register("with-paths", WithPaths)
    cell = create_detection_cell(
        "with-paths", weights=tmp_path / "weights", prompts=tmp_path / "prompts.yaml"
    )
    for commit, limit in [("first", 2), ("second", 4)]:
        monkeypatch.setattr(provenance, "get_commit", lambda commit=commit: commit)
        results = run([replace(cell, data=SyntheticData(limit))])
    actual = results.get_provenance()
    assert (actual["commit"], actual["prompts"]["cat"]) == ("first, second", ["kitten"])
    assert actual["settings"] == {"path": "table.csv", "text": "words.txt"}
    assert str(tmp_path) not in json.dumps(actual)
    environments = (results + run(create_grid(2))).list_environments()
    assert [environment["commit"] for environment in environments] == ["first, second", "second"]
