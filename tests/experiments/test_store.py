"""No finished result is lost, and no partial one is served."""

import errno
import json
import multiprocessing
import os
import random
import shutil
import signal
import zipfile
from operator import itemgetter
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from tests.experiments import fakes
from tests.experiments.fakes import SyntheticData, create_detection_cell, create_grid, list_predictions
from vlodtta_lib import digests
from vlodtta_lib.errors import UserError
from vlodtta_lib.experiments.cache import records
from vlodtta_lib.experiments.cache.maintenance import clear_cache, get_cache_usage
from vlodtta_lib.experiments.cache.store import Store
from vlodtta_lib.experiments.runner import resolve_task
from vlodtta_lib.runtime import embeddings

ARRAYS = {"scores": np.linspace(0, 1, 5), "labels": np.arange(3)}
RELEASED_STORE = Path(__file__).parent / "released-store"


@pytest.fixture(scope="module")
def processes():
    """Children are forked from one process that has done the imports, so each starts at once."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["tests.experiments.fakes", "vlodtta_lib.experiments.runner", "pytest"])
    return context


def read_stored_scores(cells):
    """For each cell, the scores that the store would serve, by sample."""
    actual = []
    for cell in cells:
        indices, predictions, _ = resolve_task(cell, "cpu", "fp32").read(Store())
        scores = (
            [item.scores for item in predictions] if isinstance(predictions, list) else predictions.scores
        )
        actual.append({index: item.tolist() for index, item in zip(indices, scores, strict=True)})
    return actual


def test_store_survives_twenty_kills_at_random_times(processes, store, run, tmp_path, monkeypatch):
    cells, rng = create_grid(130, seconds=0.004), random.Random(0)
    with monkeypatch.context() as patch:
        patch.setenv("VLODTTA_CACHE", str(tmp_path / "unbroken"))
        expected, all_scores = list_predictions(run(cells)), read_stored_scores(cells)
    before, progress = read_stored_scores(cells), set()
    for kill in range(20):
        # Every other child gets the stream alone, which would otherwise wait for the detector to finish.
        arguments = store, cells[3:] if kill % 2 else cells, rng.uniform(0, 0.02)
        child = processes.Process(target=fakes.run_child_process, args=arguments)
        child.start()
        child.join()
        assert child.exitcode == -signal.SIGKILL
        now = read_stored_scores(cells)
        for old, new, final in zip(before, now, all_scores, strict=True):
            assert old.items() <= new.items() <= final.items()
        assert {len(now[1]), len(now[3])} <= {0, 130}  # a method with a memory is served whole or not at all
        before = now
        progress.add(len(now[0]))
    assert progress - {0, 130}, "no kill fell in the middle of the work"
    assert list_predictions(run(cells)) == expected


def test_store_accepts_two_concurrent_writers(processes, store, run, call_log, run_in_empty_store):
    cells = create_grid(20, seconds=0.004)
    writers = [processes.Process(target=fakes.run_child_process, args=(store, cells)) for _ in range(2)]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join()
    assert [writer.exitcode for writer in writers] == [0, 0]
    actual = list_predictions(run(cells))
    assert call_log.episodes + call_log.batches == []
    assert actual == run_in_empty_store(cells)


def test_store_keeps_results_after_a_truncated_write(processes, store, run, call_log, run_in_empty_store):
    finished, cells = create_detection_cell("running-mean"), [create_detection_cell(data=SyntheticData(30))]
    run([finished])
    child = processes.Process(target=fakes.run_child_process, args=(store, cells, None, 4096))
    child.start()
    child.join()
    complete, partial = read_stored_scores([finished, *cells])
    assert (child.exitcode, len(complete)) == (1, 6)
    assert 0 < len(partial) < 30
    assert list_predictions(run(cells)) == run_in_empty_store(cells)


def test_store_reports_a_full_disk_and_serves_finished_cells(run, store, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    run([create_detection_cell()])
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(UserError, match=r"No space left.*VLODTTA_CACHE"):
        run([create_detection_cell("ips")])
    assert not list(store.glob("*/unfinished/*"))
    assert run([create_detection_cell()]).frame().mAP[0] > 0


def test_run_recomputes_only_truncated_entries(run, call_log, store, monkeypatch):
    monkeypatch.setattr(records, "IMAGES_PER_SHARD", 4)
    first = run(create_grid(8))
    expected, frame = list_predictions(first), first.frame()
    for path in sorted(store.rglob("*.npz")):
        path.write_bytes(path.read_bytes()[:-30])
        call_log.episodes.clear()
        assert list_predictions(run(create_grid(8))) == expected
        assert "images" not in path.parts or call_log.episodes == [(1, 1)] * 4
    assert run(create_grid(8)).frame().equals(frame)


def test_predictions_raise_if_the_store_was_emptied(run, store):
    results = run([create_detection_cell()])
    for path in store.rglob("*.npz"):
        path.unlink()
    with pytest.raises(UserError, match="Run again"):
        results.predictions()


def test_read_never_returns_damaged_arrays():
    store = Store()
    store.write("entry", ARRAYS)
    path = store.root / "entry.npz"
    content = path.read_bytes()
    for offset in range(len(content)):
        path.write_bytes(content[:offset] + bytes([content[offset] ^ 0x11]) + content[offset + 1 :])
        if (actual := store.read("entry")) is not None:
            np.testing.assert_equal(actual, ARRAYS)


def test_store_neither_writes_nor_reads_pickles():
    store, objects = Store(), {"objects": np.array([{}])}
    with pytest.raises(ValueError, match="allow_pickle"):
        store.write("entry", objects)
    np.savez(store.root / "entry.npz", **objects)
    with zipfile.ZipFile(store.root / "entry.npz", "a") as archive:
        archive.comment = b"1"
    assert store.read("entry") is None


def test_remove_stale_files_deletes_only_old_ones():
    store = Store()
    store.write("entry", ARRAYS)
    for name in ("old", "new"):
        (store.root / "unfinished" / name).touch()
    os.utime(store.root / "unfinished" / "old", (0, 0))
    store.remove_stale_files()
    assert [path.name for path in (store.root / "unfinished").iterdir()] == ["new"]


def test_records_read_format_1_with_a_snapshot():
    store = Store(Path(__file__).parent / "format-1")
    samples = [SimpleNamespace(key=key) for key in ("first", "second", "third")]
    actual = records.ImageRecord(store, "method").read(samples)
    assert {key: item.detections.boxes.tolist() for key, item in actual.items()} == {
        "first": [[1, 2, 3, 4]],
        "second": [],
    }
    stream = records.RunRecord(store, "finished", samples).read_result()
    assert (stream["labels"].tolist(), stream["scores"].tolist()) == ([2, -1, 0], [0.75, 0.25, 0.5])
    assert records.RunRecord(store, "stopped", samples).resume() == (2, b"state")


@pytest.mark.parametrize(
    "entry", json.loads((RELEASED_STORE / "expected.json").read_text()), ids=itemgetter("method")
)
def test_records_read_every_prediction_of_a_released_store(entry):
    """Commit 22267d8 wrote the store, and `expected.json` holds the predictions that it returned."""
    store = Store(RELEASED_STORE / "results-v1")
    samples = [SimpleNamespace(key=key) for key in entry["sample_keys"]]
    if entry["layout"] == "images":
        stored = records.ImageRecord(store, entry["key"]).read(samples)
        actual = [vars(stored[sample.key].detections) for sample in samples]
    else:
        arrays = records.RunRecord(store, entry["key"], samples).read_result()
        stream = {name.removeprefix("extras."): array for name, array in arrays.items() if name != "indices"}
        actual = [vars(detections) for detections in records.unpack_detections(arrays)] or [stream]
    assert [{name: array.tolist() for name, array in row.items()} for row in actual] == entry["predictions"]


def test_lookup_opens_the_same_files_whatever_the_store_holds(run, monkeypatch):
    read, opened_names = Store.read, []
    monkeypatch.setattr(Store, "read", lambda self, name: opened_names.append(name) or read(self, name))
    counts = []
    for index in range(30):
        opened_names.clear()
        run([create_detection_cell(data=SyntheticData(1, first=index))]).predictions()
        counts.append(len(opened_names))
    assert len(set(counts)) == 1


def test_pointers_work_without_hard_links(run, call_log, monkeypatch):
    def refuse_link(*arguments):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(Path, "hardlink_to", refuse_link)
    run([create_detection_cell()])
    run([create_detection_cell(data=SyntheticData(2, first=3))])
    assert len(call_log.episodes) == 6


def test_damaged_pointer_costs_one_recomputation(run, call_log, store):
    cell = create_detection_cell(data=SyntheticData(1))
    expected = list_predictions(run([cell]))
    [pointer] = store.glob("*/images/*/index/*")
    pointer.write_bytes(b"\xff\0")
    assert list_predictions(run([cell])) == list_predictions(run([cell])) == expected
    assert len(call_log.episodes) == 2


def test_clear_cache_deletes_what_usage_counts_and_no_other_file(run, store, monkeypatch, tmp_path):
    monkeypatch.delenv("VLODTTA_FIRST_PASS_GB")
    monkeypatch.setattr(digests, "DISK_CACHE_MIN_BYTES", 1)
    monkeypatch.setattr(digests, "TIMESTAMP_RESOLUTION_SECONDS", 0)
    shutil.copytree(RELEASED_STORE / "results-v1", store / "results-v1")
    (tmp_path / "weights").write_text("2")
    run([*create_grid(3), create_detection_cell(weights=tmp_path / "weights")]).frame()
    embeddings.embed(["cat"], lambda texts: torch.ones(1, 2), "encoder", 1, torch.float32)
    byte_count = sum(path.stat().st_size for path in store.rglob("*") if path.is_file())
    names = ("notes.txt", "source-models/model.safetensors", "results-v1/runs/mine.npz", "file-digests/notes")
    for name in names:
        (store / name).parent.mkdir(exist_ok=True)
        (store / name).write_text("not the cache's")

    usages = get_cache_usage()
    assert [usage.name for usage in usages if usage.file_count] == [
        "results",
        "first passes",
        "embeddings",
        "file digests",
    ]
    assert sum(usage.byte_count for usage in usages) == byte_count
    assert clear_cache() == usages
    assert {path for path in store.rglob("*") if path.is_file()} == {store / name for name in names}
    assert not (store / "results-v1" / "images").exists()
    assert [usage.file_count for usage in clear_cache()] == [0, 0, 0, 0]
