import os
import time
from dataclasses import replace

import pytest
from joblib.externals.loky import get_reusable_executor

from tests.experiments import fakes
from tests.experiments.fakes import (
    SyntheticData,
    create_detection_cell,
    create_grid,
    create_stream_cell,
    list_predictions,
)
from vlodtta_lib.errors import UserError
from vlodtta_lib.experiments.cache.store import Store
from vlodtta_lib.experiments.executors import Local, SerializedJobs
from vlodtta_lib.experiments.runner import resolve_task
from vlodtta_lib.runtime import progress

IN_A_NOTEBOOK = """
import os, pathlib, time
from tests.experiments.fakes import QuadrantDetector

class BarrierDetector(QuadrantDetector):
    def __init__(self, runtime, weights, directory):
        super().__init__(runtime)
        pathlib.Path(directory, str(os.getpid())).touch()
        deadline = time.monotonic() + 200
        while len(os.listdir(directory)) < 2 and time.monotonic() < deadline:
            time.sleep(0.05)
"""


def test_local_workers_share_a_grid_and_give_the_serial_results(run, call_log, run_in_empty_store, tmp_path):
    names = {"__name__": "__main__"}
    exec(IN_A_NOTEBOOK, names)
    fakes.detection.DETECTORS.register("barrier", names["BarrierDetector"])
    (directory := tmp_path / "workers").mkdir()
    cells = [
        *create_grid(9),
        create_detection_cell("ips", SyntheticData(2)),
        create_detection_cell(detector="barrier", options={"directory": str(directory)}),
    ]
    results = run([*cells, create_stream_cell("unavailable")], executor=Local(["cpu", "cpu"]))
    get_reusable_executor(reuse=True).shutdown()  # its idle workers would hold memory for minutes
    assert call_log.episodes + call_log.batches == []
    assert len({int(path.name) for path in directory.iterdir()} - {os.getpid()}) == 2
    assert results.not_run() == ["The word list is missing."]
    assert list_predictions(results.select(cells)) == run_in_empty_store(cells)


def test_local_without_a_gpu_runs_in_this_process(run, call_log):
    run([create_detection_cell()], executor="local")
    assert len(call_log.episodes) == 6


def test_worker_refuses_code_that_changed_after_the_keys_were_computed():
    task = resolve_task(create_detection_cell(), "cpu", "fp32")
    jobs = SerializedJobs.create(task.create_jobs([task]), "fp32", Store())
    with pytest.raises(UserError, match="episode has changed"):
        replace(jobs, code_digests=jobs.code_digests | {"vlodtta_lib.detection.episode": "older"}).run("cpu")
    with pytest.raises(UserError, match="torch has changed"):
        replace(jobs, library_versions=jobs.library_versions | {"torch": "1.0"}).run("cpu")


def test_run_refuses_an_unknown_or_unavailable_executor(run, monkeypatch, tmp_path):
    with pytest.raises(UserError, match="Did you mean 'slurm'"):
        run([create_detection_cell()], executor="slrum")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(UserError, match="Slurm's commands are not on this machine"):
        run([create_detection_cell()], executor="slurm")


def test_local_refuses_devices_of_two_types(run):
    with pytest.raises(UserError, match="of one type"):
        run([create_detection_cell()], executor=Local(["cpu", "cuda:0"]))


def test_progress_appears_while_the_model_is_still_loading(run, monkeypatch, capsys):
    monkeypatch.setattr(progress, "DELAY_SECONDS", 0.01)
    initialize = fakes.QuadrantDetector.__init__

    def initialize_once_displayed(*arguments, **options):
        deadline = time.monotonic() + 60
        while "0/6" not in capsys.readouterr().err:
            if time.monotonic() > deadline:
                pytest.fail("No progress bar was displayed.")
            time.sleep(0.01)
        initialize(*arguments, **options)

    task = resolve_task(create_detection_cell(), "cpu", "fp32")
    monkeypatch.setattr(fakes.QuadrantDetector, "__init__", initialize_once_displayed)
    assert Local().run(task.create_jobs([task]), "cpu", "fp32", Store()) == {}
