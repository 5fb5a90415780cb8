"""The benchmarks' bookkeeping, and two suites at their smallest size. Nothing here depends on a timing."""

import csv
import os
import shutil
import subprocess
import sys

import pytest

from benchmarks import report
from benchmarks.harness import Benchmark, Comparison, Timing

TIMINGS = {"library": Timing([1.0, 2.0, 9.0], 100), "reference": Timing([5.0], 400)}


def make_row(measure, title="title"):
    return report.make_row(Benchmark(title, {}, []), Comparison("library", "reference", measure), TIMINGS)


@pytest.mark.parametrize(
    ("measure", "expected"), [("speed-up", "2.5"), ("cost", "0.4"), ("memory", "0.25"), ("seconds", "2")]
)
def test_make_row_computes_each_measure_from_the_medians(measure, expected):
    assert make_row(measure)["value"] == expected


def test_save_rows_replaces_one_suite_and_keeps_the_others(tmp_path):
    for suite, title in [("b", "stale"), ("a", "unchanged"), ("b", "fresh")]:
        row = {"suite": suite, **make_row("cost", title), "machine": "machine"}
        report.save_rows(tmp_path, suite, [row], ["a", "b"])
    rows = csv.DictReader((tmp_path / "results.csv").read_text("utf-8").splitlines())
    assert [row["benchmark"] for row in rows] == ["unchanged", "fresh"]
    assert "stale" not in (tmp_path / "results.md").read_text("utf-8")


def test_benchmarks_command_writes_its_tables(tmp_path, pytestconfig):
    command = [sys.executable, "-m", "benchmarks", "yolo-world", "intervals", "--quick", "--out", tmp_path]
    subprocess.run(command, check=True, cwd=pytestconfig.rootpath)
    table = (tmp_path / "results.md").read_text("utf-8")
    assert all(text in table for text in ("YOLO-World-S", "reference, fp32", "pycocotools", "torch"))


def test_random_weights_cache_serves_owl_vit_offline(tmp_path, pytestconfig):
    command = [sys.executable, "-m", "benchmarks.random_weights", tmp_path]
    subprocess.run(command, check=True, cwd=pytestconfig.rootpath)
    code = "from vlodtta_lib.detection.detectors.owl_vit import OwlVit; print(*OwlVit.locate(), sep='\\n')"
    environment = os.environ | {"HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    paths = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True).splitlines()
    assert all(path.startswith(str(tmp_path)) for path in paths)
    assert any(path.endswith("model.safetensors") for path in paths)
    shutil.rmtree(tmp_path)  # 2 GB
