import functools
from types import SimpleNamespace

import pytest

from tests.experiments import fakes
from vlodtta_lib.detection import episode
from vlodtta_lib.detection.detectors.base import Detector
from vlodtta_lib.experiments import models, runner
from vlodtta_lib.openworld import loop


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch):
    """An empty store, no model loaded, and the fakes registered for this test alone."""
    for registry in (fakes.detection.DETECTORS, fakes.detection.METHODS, fakes.openworld.METHODS):
        monkeypatch.setattr(registry, "_entries", dict(registry._entries))
    fakes.register_fakes()
    monkeypatch.setattr(models, "_slots", {})
    monkeypatch.setenv("VLODTTA_CACHE", str(tmp_path / "store"))
    monkeypatch.setenv("VLODTTA_FIRST_PASS_GB", "0")  # so that `call_log` sees every computed result
    return tmp_path / "store"


@pytest.fixture
def run():
    return functools.partial(runner.run, device="cpu", precision="fp32")


@pytest.fixture
def run_in_empty_store(run, tmp_path):
    """Returns the predictions of an uninterrupted run in a separate store."""

    def compute_predictions(cells):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("VLODTTA_CACHE", str(tmp_path / "reference-store"))
            return fakes.list_predictions(run(cells))

    return compute_predictions


@pytest.fixture
def call_log(monkeypatch):
    """Records (image count, method count) per episode, stream batch sizes, and detector loads."""
    log = SimpleNamespace(episodes=[], batches=[], load_count=0, stop_after=None)
    adapt, create_batch, initialize = episode.adapt, loop.Batch, Detector.__init__

    def record(calls, call):
        if len(calls) == log.stop_after:
            raise KeyboardInterrupt
        calls.append(call)

    def record_episode(detector, vocabulary, images, methods, states=None):
        record(log.episodes, (len(images), len(methods)))
        return adapt(detector, vocabulary, images, methods, states)

    def record_batch(context, images, *arguments):
        record(log.batches, len(images))
        return create_batch(context, images, *arguments)

    def record_load(self, runtime):
        log.load_count += 1
        initialize(self, runtime)

    monkeypatch.setattr(episode, "adapt", record_episode)
    monkeypatch.setattr(loop, "Batch", record_batch)
    monkeypatch.setattr(Detector, "__init__", record_load)
    return log


@pytest.fixture
def is_computed(run, call_log):
    """Returns whether running a cell computes anything."""

    def run_cell(cell, **options):
        call_count = len(call_log.episodes + call_log.batches)
        run([cell], **options)
        return len(call_log.episodes + call_log.batches) > call_count

    return run_cell
