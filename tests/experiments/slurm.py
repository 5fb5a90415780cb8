"""`make test-slurm`: run a grid on a real Slurm, cancel it midway, run again, and compare with a serial run.

Needs root and Debian's slurmctld, slurmd, slurm-client and iproute2. This Slurm has no authentication,
so it lives in a network namespace that nothing outside can reach, which is removed afterwards.
"""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
MailProg=/bin/true
StateSaveLocation={directory}/state
SlurmdSpoolDir={directory}/spool
SlurmctldPidFile={directory}/slurmctld.pid
SlurmdPidFile={directory}/slurmd.pid
SlurmctldLogFile={directory}/slurmctld.log
SlurmdLogFile={directory}/slurmd.log
NodeName={host} NodeAddr=127.0.0.1 CPUs=2
PartitionName=test Nodes=ALL Default=YES State=UP
"""


def run_command(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def wait_until(description, condition, timeout=300):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, f"Timed out waiting for {description}."
        time.sleep(0.5)


def run_in_namespace():
    namespace = f"vlodtta-slurm-{os.getpid()}"
    run_command("ip", "netns", "add", namespace)
    with tempfile.TemporaryDirectory(prefix="vlodtta-slurm-") as directory:
        try:
            # Slurm resolves no address unless there is one beside loopback. Both ends stay inside.
            steps = (
                "link set lo up",
                "link add near type veth peer name far",
                "addr add 192.0.2.1/32 dev near",
            )
            for step in (*steps, "link set near up", "link set far up"):
                run_command("ip", "-n", namespace, *step.split())
            command = ["ip", "netns", "exec", namespace, sys.executable, __file__, namespace, directory]
            status = subprocess.run(command).returncode
            if status:
                for log in Path(directory).rglob("*.[lo][ou][gt]"):
                    print(f"--- {log.name}\n{log.read_text()[-1000:]}")
            return status
        finally:
            for process in run_command("ip", "netns", "pids", namespace).split():
                with contextlib.suppress(ProcessLookupError):
                    os.kill(int(process), signal.SIGKILL)
            run_command("ip", "netns", "delete", namespace)


def start_slurm(namespace, directory):
    assert run_command("ip", "netns", "identify").strip() == namespace, "Run this script without arguments."
    for name in ("state", "spool"):
        (directory / name).mkdir()
    host = socket.gethostname().partition(".")[0]
    (directory / "slurm.conf").write_text(CONFIGURATION.format(host=host, directory=directory))
    # Nothing here uses cgroups, but slurmd stops if it has to detect their version and finds none.
    (directory / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
    for name in [name for name in os.environ if name.startswith(("SLURM_", "SBATCH_"))]:
        del os.environ[name]
    os.environ |= {
        "SLURM_CONF": str(directory / "slurm.conf"),
        "OMP_NUM_THREADS": "1",
        "SBATCH_TIMELIMIT": "20",
    }
    for daemon in ("slurmctld", "slurmd"):
        subprocess.Popen([daemon, "-D"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    state = ["sinfo", "--noheader", "--format=%T"]
    wait_until("the node", lambda: subprocess.run(state, capture_output=True).stdout.strip() == b"idle", 60)
    check_grid(directory)


def check_grid(directory):
    import fakes

    from vlodtta_lib.errors import UserError
    from vlodtta_lib.experiments.cache.store import Store
    from vlodtta_lib.experiments.runner import resolve_task, run
    from vlodtta_lib.experiments.slurm import Slurm

    fakes.register_fakes()
    data, options = fakes.SyntheticData(80), {"seconds": 0.25}
    cells = [
        fakes.create_detection_cell(method, data, options=options) for method in ("zero-shot", "vlod-tta")
    ]
    cells += [fakes.create_stream_cell(data=data, settings={"seconds": 1})]
    os.environ["VLODTTA_CACHE"] = str(directory / "serial")
    serial = run(cells, "cpu", "fp32")

    os.environ["VLODTTA_CACHE"] = str(directory / "cluster")
    task = resolve_task(cells[0], "cpu", "fp32")
    with ThreadPoolExecutor() as threads:
        array = Slurm({"cpus_per_task": 1}, images_a_task=160, poll_seconds=1)
        first = threads.submit(run, cells, "auto", "fp32", array)
        wait_until("the first results", lambda: first.done() or len(task.find_pending_indices(Store())) < 80)
        assert not first.done(), first.exception()
        queued = run_command("squeue", "--array", "--noheader", "--format=%i").split()
        assert len(queued) == 2, queued
        assert set(run_command("squeue", "--noheader", "--format=%l").split()) == {"20:00"}
        run_command("scancel", queued[0].partition("_")[0])
        assert isinstance(first.exception(), UserError), first.exception()
    pending_count = len(task.find_pending_indices(Store()))
    print(f"Cancelled with {pending_count} of 80 images left: {first.exception()}")
    assert 0 < pending_count < 80

    again = run(cells, "auto", "fp32", "slurm")
    assert fakes.list_predictions(again) == fakes.list_predictions(serial)
    assert again.frame().equals(serial.frame())
    run(cells, "auto", "fp32", "slurm")
    assert len(list((Store().root / "slurm").iterdir())) == 2, "A stored grid must submit nothing."
    assert not list(directory.rglob("*.pkl"))
    print("The second run on Slurm gave the serial run's predictions and metrics.")


if __name__ == "__main__":
    sys.exit(start_slurm(sys.argv[1], Path(sys.argv[2])) if sys.argv[1:] else run_in_namespace())
