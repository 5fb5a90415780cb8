"""What users wrote for the released commit, or stored with it, works with this one."""

import contextlib
import json
import os
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.interfaces.conftest import *  # noqa: F403 (an empty working directory, and private registries)
from tests.interfaces.test_docs import get_code_blocks, run_python_examples
from vlodtta_lib import classify, detect
from vlodtta_lib.data.discovery import resolve_manifest
from vlodtta_lib.experiments.cache.store import Store
from vlodtta_lib.notebook.profiles import load_profile


@pytest.fixture(scope="module")
def released_files(released_checkout, tmp_path_factory):
    directory = tmp_path_factory.mktemp("released-files")
    environment = os.environ | {
        "PYTHONPATH": str(released_checkout),
        "VLODTTA_CACHE": str(directory / "cache"),
    }
    script = Path(__file__).with_name("write_released_files.py")
    subprocess.run([sys.executable, script, directory], cwd=released_checkout, env=environment, check=True)
    return directory


@pytest.fixture
def released_cache(released_files, tmp_path, monkeypatch):
    shutil.copytree(released_files / "cache", tmp_path / "cache")
    monkeypatch.setenv("VLODTTA_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def detect_with_released_checkpoint(released_files, **options):
    return detect(
        released_files / "boxes" / "cat0.png",
        "cat,dog",
        detector="yolo-world-s",
        weights=released_files / "detector.pt",
        clip=released_files / "clip.safetensors",
        method="zero-shot",
        size=64,
        min_score=0,
        precision="fp32",
        **options,
    )


@pytest.mark.parametrize("page_name", ["python-api", "store", "clusters", "extending"])
def test_released_python_examples_run_unchanged(released_checkout, page_name):
    page = released_checkout / "docs" / f"{page_name}.md"
    assert get_code_blocks(page, python=True)
    run_python_examples(page)


@pytest.mark.usefixtures("samples")
def test_released_data_example_runs_unchanged(released_checkout):
    namespace = run_python_examples(released_checkout / "docs" / "data.md")
    assert namespace["image"].size == (32, 32)


@pytest.mark.usefixtures("released_cache")
def test_released_classifier_checkpoint_gives_the_released_predictions(released_files):
    model = released_files / "classifier.safetensors"
    table = classify(released_files / "classes", model=model, method="test", precision="fp32").table
    expected = pd.read_csv(released_files / "out" / "predictions.csv")
    assert table.label.tolist() == expected.label.tolist()
    np.testing.assert_allclose(table.score, expected.score, atol=1e-5)


@pytest.mark.usefixtures("released_cache")
def test_released_detector_checkpoint_gives_the_released_scores(released_files):
    annotations = json.loads((released_files / "out" / "detections.json").read_text())["annotations"]
    expected_scores = [annotation["score"] for annotation in annotations[:10]]
    scores = detect_with_released_checkpoint(released_files).table.score[:10]
    assert len(expected_scores) == 10
    np.testing.assert_allclose(scores, expected_scores, atol=1e-4)


def test_released_store_and_embeddings_open_and_survive_a_new_run(released_files, released_cache):
    def read_embeddings():
        with contextlib.closing(sqlite3.connect(released_cache / "embeddings-v1.sqlite")) as database:
            return set(database.execute("SELECT key, row FROM embeddings"))

    store, released_embeddings = Store(), read_embeddings()
    entry_paths = sorted((released_cache / "results-v1").rglob("*.npz"))
    detect_with_released_checkpoint(released_files)
    assert {path.relative_to(store.root).parts[0] for path in entry_paths} >= {"images", "runs"}
    for path in entry_paths:
        with np.load(path) as expected:
            np.testing.assert_equal(
                store.read(str(path.relative_to(store.root).with_suffix(""))), dict(expected)
            )
    assert released_embeddings and released_embeddings <= read_embeddings()


def test_released_output_directory_accepts_a_rerun(released_files, tmp_path):
    shutil.copytree(released_files / "out", tmp_path / "out")
    result = detect_with_released_checkpoint(released_files, out=tmp_path / "out")
    annotations = json.loads((tmp_path / "out" / "detections.json").read_text())["annotations"]
    assert len(annotations) == len(result.table)


def test_released_manifests_load(released_checkout, monkeypatch):
    (released_checkout / "notebooks").mkdir(exist_ok=True)  # as after `vlodtta init`
    monkeypatch.chdir(released_checkout)
    names = [path.stem for path in (released_checkout / "data_manifests").glob("*.yaml")]
    assert len(names) > 40
    assert [resolve_manifest(name).name for name in names] == names


@pytest.mark.parametrize("name", ["demo", "sample", "paper"])
def test_released_profiles_load(released_checkout, name):
    profile = load_profile(released_checkout / "vlodtta_lib" / "experiments" / "profiles" / f"{name}.yaml")
    assert profile.detection["headline"].data and profile.open_world["streams"].data
