"""Times implementations in turns. Each has its own process, so they share no memory, cache or setting."""

import importlib
import multiprocessing
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

MAXRSS_PER_MEBIBYTE = 2**20 if sys.platform == "darwin" else 2**10

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["benchmarks.detection", "benchmarks.openworld"])
_workloads: list[Callable[[], object]] = []


class Call:
    """A function of this package, named "module:function", and its arguments."""

    def __init__(self, name: str, **arguments: Any) -> None:
        self.name, self.arguments = name, arguments

    def __call__(self) -> Any:
        module_name, function_name = self.name.split(":")
        module = importlib.import_module(f"benchmarks.{module_name}")
        return getattr(module, function_name)(**self.arguments)

    def run_in_subprocess(self) -> Any:
        """Return the function's result without importing PyTorch into this process."""
        with ProcessPoolExecutor(1, _context) as worker:
            return worker.submit(self).result()


class Comparison(NamedTuple):
    """`speed-up` is the baseline's time over the subject's; `cost` and `memory` are subject over baseline."""

    subject: str
    baseline: str | None
    measure: Literal["speed-up", "cost", "memory", "seconds"] = "speed-up"


@dataclass(frozen=True)
class Benchmark:
    """An implementation is a Call that sets up and returns the workload to time, or a command's arguments.

    A command is timed from the start of its interpreter. Every implementation starts with an empty store.
    """

    title: str
    implementations: Mapping[str, Call | Sequence[str]]
    comparisons: Sequence[Comparison]
    round_count: int = 1
    warm_up: bool = False
    check_equal: bool = False  # the workloads must return the same numbers


class Measurement(NamedTuple):
    seconds: float
    peak_mebibytes: float
    result: Any = None


class Timing(NamedTuple):
    seconds: list[float]
    peak_mebibytes: float

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)


def run_benchmark(benchmark: Benchmark) -> dict[str, Timing]:
    measurements: dict[str, list[Measurement]] = {name: [] for name in benchmark.implementations}
    with ExitStack() as stack:
        workers = {}
        for name, implementation in benchmark.implementations.items():
            if isinstance(implementation, Call):
                workers[name] = stack.enter_context(ProcessPoolExecutor(1, _context))
                cache_directory = stack.enter_context(tempfile.TemporaryDirectory())
                workers[name].submit(_set_up, implementation, cache_directory, benchmark.warm_up).result()
        for _ in range(benchmark.round_count):
            for name, implementation in benchmark.implementations.items():
                if isinstance(implementation, Call):
                    measurement = workers[name].submit(_time_workload, benchmark.check_equal).result()
                else:
                    measurement = _time_command(implementation)
                measurements[name].append(measurement)
    if benchmark.check_equal:
        results = {name: rounds[0].result for name, rounds in measurements.items()}
        if any(max(values) - min(values) > 1e-6 for values in zip(*results.values(), strict=True)):
            raise RuntimeError(f"{benchmark.title}: the implementations disagree: {results}")
    return {name: _summarize_rounds(rounds) for name, rounds in measurements.items()}


def _summarize_rounds(rounds: Sequence[Measurement]) -> Timing:
    seconds, peak_mebibytes, _ = zip(*rounds, strict=True)
    return Timing(list(seconds), max(peak_mebibytes))


def _set_up(implementation: Call, cache_directory: str, warm_up: bool) -> None:
    os.environ["VLODTTA_CACHE"] = cache_directory
    _workloads.append(implementation())
    if warm_up:
        _workloads[0]()


def _time_workload(return_result: bool) -> Measurement:
    import torch

    start_time = time.perf_counter()
    result = _workloads[0]()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
        peak_mebibytes = torch.cuda.max_memory_allocated() / 2**20
    else:
        peak_mebibytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / MAXRSS_PER_MEBIBYTE
    return Measurement(time.perf_counter() - start_time, peak_mebibytes, result if return_result else None)


def _time_command(arguments: Sequence[str]) -> Measurement:
    with tempfile.TemporaryDirectory() as cache_directory, tempfile.TemporaryFile("w+") as log:
        environment = os.environ | {"VLODTTA_CACHE": cache_directory}
        start_time = time.perf_counter()
        process = subprocess.Popen([sys.executable, *arguments], env=environment, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)  # Popen.wait does not return the resource usage
        seconds = time.perf_counter() - start_time
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            log.seek(0)
            raise RuntimeError(f"{' '.join(arguments)} failed:\n{log.read()[-2000:]}")
    return Measurement(seconds, usage.ru_maxrss / MAXRSS_PER_MEBIBYTE)
