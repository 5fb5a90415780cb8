"""Timings as rows of results.csv and results.md. A suite's new rows replace its previous ones."""

import csv
import io
import os
import platform
import subprocess
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path

from tabulate import tabulate

from benchmarks.harness import Benchmark, Comparison, Timing
from vlodtta_lib.atomic_io import write_atomically

PACKAGES = ("torch", "transformers", "ultralytics", "open_clip_torch", "pycocotools")
COLUMNS = (
    "subject",
    "seconds",
    "peak_MiB",
    "baseline",
    "baseline_seconds",
    "baseline_peak_MiB",
    "measure",
    "value",
)
INTRODUCTION = """# Benchmarks

Written by `make benchmark`. Implementations take turns, each in its own process. Seconds are the median of
the rounds, which results.csv lists. Peak memory is the process's resident peak including loading, or on a GPU
the tensors' peak. `speed-up` is the baseline's time over the subject's; `cost` and `memory` are the subject's
time and peak over the baseline's. Random weights show speed only."""


def describe_machine(device: str) -> tuple[str, str, str]:
    """Return a description, the device type and the default precision. It imports PyTorch."""
    import torch

    from vlodtta_lib.runtime.device import choose_runtime

    runtime = choose_runtime(device)
    cpu = platform.machine()
    if runtime.device.type == "cuda":
        gpu = torch.cuda.get_device_name(runtime.device)
    else:
        cpu, gpu = torch.cpu.get_capabilities().get("cpu_name", cpu), "no GPU used"
    commit = subprocess.run(["git", "describe", "--always", "--dirty"], capture_output=True, text=True).stdout
    versions = ", ".join(f"{name} {version(name)}" for name in PACKAGES)
    description = (
        f"{cpu}, {os.cpu_count()} cores, {torch.get_num_threads()} threads, {gpu}; "
        f"default precision {runtime.precision}; Python {platform.python_version()}, {versions}; "
        f"commit {commit.strip() or 'unknown'}"
    )
    return description, runtime.device.type, runtime.precision


def make_row(
    benchmark: Benchmark, comparison: Comparison, timings: Mapping[str, Timing]
) -> dict[str, object]:
    subject = timings[comparison.subject]
    baseline = timings[comparison.baseline or comparison.subject]
    value = {
        "speed-up": baseline.median / subject.median,
        "cost": subject.median / baseline.median,
        "memory": subject.peak_mebibytes / baseline.peak_mebibytes,
        "seconds": subject.median,
    }[comparison.measure]
    row: dict[str, object] = {"benchmark": benchmark.title, "subject": comparison.subject}
    row |= _format_timing(subject)
    row["baseline"] = comparison.baseline or ""
    for column, text in _format_timing(baseline).items():
        row[f"baseline_{column}"] = text if comparison.baseline else ""
    return row | {"measure": comparison.measure, "value": f"{value:.3g}"}


def _format_timing(timing: Timing) -> dict[str, str]:
    rounds = " ".join(f"{seconds:.3f}" for seconds in timing.seconds)
    return {"seconds": f"{timing.median:.3f}", "rounds": rounds, "peak_MiB": f"{timing.peak_mebibytes:.0f}"}


def format_markdown(rows: Sequence[Mapping]) -> str:
    """Return one table per benchmark."""
    headers = [column.replace("_", " ") for column in COLUMNS]
    sections = []
    for title in dict.fromkeys(row["benchmark"] for row in rows):
        cells = [[row[column] for column in COLUMNS] for row in rows if row["benchmark"] == title]
        sections.append(f"### {title}\n\n{tabulate(cells, headers, 'github', disable_numparse=True)}")
    return "\n\n".join(sections)


def save_rows(directory: Path, suite: str, rows: Sequence[Mapping], suite_order: Sequence[str]) -> None:
    path = directory / "results.csv"
    previous_rows = csv.DictReader(path.read_text("utf-8").splitlines() if path.exists() else [])
    other_rows = [row for row in previous_rows if row["suite"] != suite and row["suite"] in suite_order]
    rows = sorted([*other_rows, *rows], key=lambda row: suite_order.index(row["suite"]))
    table = io.StringIO()
    writer = csv.DictWriter(table, list(rows[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    write_atomically(path, table.getvalue())
    sections = [INTRODUCTION]
    for machine in dict.fromkeys(row["machine"] for row in rows):
        machine_rows = [row for row in rows if row["machine"] == machine]
        sections.append(f"## Measured on\n\n{machine}\n\n{format_markdown(machine_rows)}")
    write_atomically(directory / "results.md", "\n\n".join(sections) + "\n")
