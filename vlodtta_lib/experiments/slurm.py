"""A grid as one Slurm job array, through submitit. sbatch's own SBATCH_* variables override any option."""

import math
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import submitit
import torch
from tqdm import tqdm

from vlodtta_lib.errors import UserError
from vlodtta_lib.experiments.cache.store import Store
from vlodtta_lib.experiments.executors import Executor, Reasons, SerializedJobs
from vlodtta_lib.experiments.tasks.base import Job
from vlodtta_lib.runtime.device import PRECISIONS, choose_runtime
from vlodtta_lib.validation import make_unknown_name_error

DEFAULT_TIME_LIMIT_MINUTES = 240


@dataclass(frozen=True)
class Slurm(Executor):
    """Runs jobs as one Slurm job array, and waits for it.

    Args:
        options: submitit's names for sbatch's options, such as partition, account, mem, and time in minutes.
        tasks: The maximum length of the array.
        images_a_task: The minimum number of (image, method) results per task, to amortize model loading.
        poll_seconds: The interval between calls of squeue.

    Example:
        run(cells, executor=Slurm({"partition": "gpu", "time": 600}, tasks=16))
    """

    options: Mapping[str, object] = field(default_factory=dict)
    tasks: int = 64
    images_a_task: int = 2000
    poll_seconds: float = 5

    def resolve_runtime(self, device: str, precision: str) -> tuple[str, str]:
        """The compute nodes decide, not the machine that submits."""
        if not all(map(shutil.which, ("sbatch", "srun", "squeue", "sinfo"))):
            raise UserError(
                "Slurm's commands are not on this machine. Use a login node, or `executor=local`."
            )
        if device == "auto":
            device = "cuda" if "gpu" in _query_sinfo("%G") else "cpu"
        if precision == "auto":
            precision = "bf16" if device.startswith("cuda") else choose_runtime(device).precision
        if precision not in PRECISIONS:
            raise make_unknown_name_error("precision", precision, ["auto", *PRECISIONS])
        return device, precision

    def resolve_local_runtime(self, device: str, precision: str) -> tuple[str, str]:
        """A login node without a GPU uses its CPU, whatever the compute nodes have."""
        device = device if torch.cuda.is_available() else "cpu"
        return device, choose_runtime(device, precision).precision

    def run(self, jobs: Sequence[Job], device: str, precision: str, store: Store) -> Reasons:
        task_size = max(self.images_a_task, math.ceil(sum(job.size for job in jobs) / self.tasks))
        groups: dict[int, list[Job]] = defaultdict(list)
        offset = 0
        for job in jobs:
            for split_job in job.split(math.ceil(job.size / task_size)):
                groups[(offset + split_job.size // 2) // task_size].append(split_job)
                offset += split_job.size
        directory = _create_job_directory(store)
        try:
            payloads = [SerializedJobs.create(group, precision, store) for group in groups.values()]
            array = self._submit_array(payloads, device, directory)
            self._wait_for_array(array, directory)
            return _collect_reasons(array, directory)
        finally:
            for path in directory.glob("*.pkl"):
                path.unlink()

    def _submit_array(
        self, payloads: list[SerializedJobs], device: str, directory: Path
    ) -> list[submitit.Job]:
        executor = submitit.SlurmExecutor(directory)
        cpu_counts = [int(count.rstrip("+")) for count in _query_sinfo("%c").split()]
        options: dict[str, object] = {
            "job_name": "vlodtta",
            "time": DEFAULT_TIME_LIMIT_MINUTES,
            "cpus_per_task": min([4, *cpu_counts]),
            "stderr_to_stdout": True,
        }
        if device.startswith("cuda"):
            options["gres"] = "gpu:1"
        options |= self.options
        # submitit takes a signal before the limit that it was told for a preemption, and requeues for ever.
        if minutes := parse_time_limit(os.environ.get("SBATCH_TIMELIMIT", "")):
            options["time"] = minutes
        try:
            executor.update_parameters(**options)
            return executor.map_array(_run_array_task, payloads, [device] * len(payloads))
        except (ValueError, submitit.core.utils.FailedJobError) as error:
            raise UserError(
                f"Slurm refused the jobs: {error} Check SBATCH_PARTITION and SBATCH_ACCOUNT."
            ) from error

    def _wait_for_array(self, array: list[submitit.Job], directory: Path) -> None:
        """submitit's own wait asks sacct, so without accounting it would never see a cancelled job end."""
        array_id = array[0].job_id.partition("_")[0]
        print(f"Slurm job {array_id}, of {len(array)} tasks, logs to {directory}", file=sys.stderr)
        try:
            with tqdm(desc="Slurm", total=len(array), unit="task") as bar:
                while bar.n < len(array):
                    time.sleep(self.poll_seconds)
                    command = ["squeue", "--me", "--array", "--noheader", "--format=%F"]
                    queue = subprocess.run(command, capture_output=True, text=True)
                    if queue.returncode == 0:  # a busy controller is queried again
                        bar.update(len(array) - queue.stdout.split().count(array_id) - bar.n)
        except KeyboardInterrupt:
            subprocess.run(["scancel", array_id])
            raise


def parse_time_limit(text: str) -> int | None:
    """Convert sbatch's M, M:S, H:M:S, D-H, D-H:M or D-H:M:S to minutes. None for anything else: UNLIMITED."""
    match = re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", text.strip())
    if not match:
        return None
    numbers = [int(number) for number in match[2].split(":")]
    if not match[1] and len(numbers) < 3:
        numbers.insert(0, 0)
    hours, minutes, seconds = [*numbers, 0, 0][:3]
    return 60 * (24 * int(match[1] or 0) + hours) + minutes + math.ceil(seconds / 60)


def _run_array_task(payload: SerializedJobs, device: str) -> Reasons | UserError:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # submitit ignores it, which makes scancel slow
    try:
        return payload.run(device)
    except UserError as error:
        return error


def _collect_reasons(array: list[submitit.Job], directory: Path) -> Reasons:
    reasons: Reasons = {}
    failed_ids = []
    directory.chmod(0o700)  # unchanged, but it makes a network file system refresh its listing
    for job in array:
        if not job.paths.result_pickle.exists() or job.exception():
            failed_ids.append(job.job_id)
        elif isinstance(result := job.result(), UserError):
            raise result
        else:
            reasons |= result
    if failed_ids:
        raise UserError(
            f"Slurm jobs {', '.join(failed_ids)} were cancelled, timed out or failed; see {directory}. "
            "Their stored results are kept: run again to continue."
        )
    return reasons


def _create_job_directory(store: Store) -> Path:
    """submitit sends work as pickles, so only the owner may write here, even in a shared store."""
    if "%" in str(store.root):  # submitit substitutes %j, %t, %A and %a itself, with no way to escape them
        raise UserError(
            f"Slurm would read the % in {store.root} as a file name pattern. Set VLODTTA_CACHE to a path "
            "without %, which may be a symbolic link to this one."
        )
    try:
        (store.root / "slurm").mkdir(parents=True, exist_ok=True)
        return Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=store.root / "slurm"))
    except OSError as error:
        raise UserError(f"{store.root} cannot be written ({error.strerror}). Set VLODTTA_CACHE.") from error


def _query_sinfo(field_format: str) -> str:
    result = subprocess.run(
        ["sinfo", "--noheader", f"--format={field_format}"], capture_output=True, text=True
    )
    if result.returncode:
        raise UserError(f"Slurm's sinfo failed: {' '.join(result.stderr.split())}")
    return result.stdout
