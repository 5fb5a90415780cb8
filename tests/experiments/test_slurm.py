"""The Slurm executor on a mock login node without a GPU. `slurm.py` tests it against a real Slurm."""

import os
from types import SimpleNamespace

import pytest
import submitit
import torch

from tests.experiments.fakes import create_detection_cell
from vlodtta_lib.errors import UserError
from vlodtta_lib.experiments import executors, slurm
from vlodtta_lib.experiments.cache.store import Store
from vlodtta_lib.experiments.runner import estimate_work, resolve_task, run
from vlodtta_lib.runtime.device import choose_runtime

COMMANDS = {
    "sinfo": 'case "$2" in *%G) echo gpu:4;; *) echo 16;; esac',
    "sbatch": "",
    "srun": "",
    "squeue": "",
}


@pytest.fixture
def submissions(monkeypatch, tmp_path):
    """Records each array's options and devices. Its tasks run in this process, with the CPU as their GPU."""
    for name, script in COMMANDS.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("SBATCH_TIMELIMIT", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(executors, "configure_allocator", lambda: calls.append("configure_allocator"))
    calls, records = [], []

    def map_array(executor, function, payloads, devices):
        records.append(SimpleNamespace(options=dict(executor.parameters), devices=devices, calls=calls))
        results = [payload.run("cpu") for payload in payloads]
        paths = SimpleNamespace(result_pickle=tmp_path)
        return [
            SimpleNamespace(job_id="7_0", paths=paths, exception=lambda: None, result=result.copy)
            for result in results
        ]

    monkeypatch.setattr(submitit.SlurmExecutor, "map_array", map_array)
    return records


def test_login_node_without_gpu_submits_and_reads_gpu_results(submissions):
    executor, cell = slurm.Slurm(poll_seconds=0), create_detection_cell()
    assert run([cell], precision="fp32", executor=executor).frame().n[0] == 6
    [submission] = submissions
    assert (submission.devices, submission.options["gres"]) == (["cuda"], "gpu:1")
    assert submission.calls == ["configure_allocator"]
    assert not resolve_task(cell, "cuda", "fp32").find_pending_indices(Store())
    assert len(resolve_task(cell, "cpu", "fp32").find_pending_indices(Store())) == 6
    assert estimate_work([cell], "auto", "fp32", executor)[0].stored_count == 6
    run([cell], "cuda", "fp32", executor)
    assert len(submissions) == 1


@pytest.mark.parametrize("device", ["auto", "cuda"])
def test_local_runtime_of_a_login_node_is_its_cpu(device, submissions):
    assert slurm.Slurm().resolve_runtime(device, "auto") == ("cuda", "bf16")
    assert choose_runtime(*slurm.Slurm().resolve_local_runtime(device, "auto")).device.type == "cpu"


@pytest.mark.parametrize(("variable", "minutes"), [("", 600), ("1:30:00", 90)])
def test_sbatch_timelimit_reaches_submitit(variable, minutes, submissions, monkeypatch):
    monkeypatch.setenv("SBATCH_TIMELIMIT", variable)
    run([create_detection_cell()], "cpu", "fp32", slurm.Slurm({"time": 600}, poll_seconds=0))
    assert submissions[0].options["time"] == minutes


def test_parse_time_limit_reads_every_sbatch_format():
    texts = ["20", "20:01", "2:03:00", "1-2", "1-2:03", "1-2:03:04", "UNLIMITED"]
    assert list(map(slurm.parse_time_limit, texts)) == [20, 21, 123, 1560, 1563, 1564, None]


def test_percent_in_the_store_path_is_refused_and_a_link_to_it_works(submissions, monkeypatch, tmp_path):
    (tmp_path / "100%j").mkdir()
    monkeypatch.setenv("VLODTTA_CACHE", str(tmp_path / "100%j"))
    arguments = [create_detection_cell()], "cpu", "fp32", slurm.Slurm(poll_seconds=0)
    with pytest.raises(UserError, match="file name pattern"):
        run(*arguments)
    assert not submissions
    (tmp_path / "link").symlink_to(tmp_path / "100%j")
    monkeypatch.setenv("VLODTTA_CACHE", str(tmp_path / "link"))
    assert not run(*arguments).not_run()
