"""No result is lost, mixed with another run's, or written over a user's file."""

import json
from pathlib import Path

import pytest

from tests.notebook import scripted
from vlodtta_lib.detection.registry import METHODS
from vlodtta_lib.errors import UserError
from vlodtta_lib.notebook import frames


def build(book, methods=("weak", "strong"), **options):
    grid = book.declare_experiment("headline", methods)
    book.write_table("t", "T", grid, "mAP", gain="mAP", **options)
    book.evidence("vlod-style", grid[methods[-1]] - grid[methods[0]])
    book.write_results_page()


def read_files():
    return {path.as_posix(): path.read_bytes() for path in Path("out").rglob("*") if path.is_file()}


@pytest.mark.parametrize("broken_methods", [["strong"], ["weak", "strong"]])
def test_result_that_ran_is_not_replaced_by_one_that_did_not(make_book, broken_methods):
    build(make_book())
    before = read_files()
    for name in broken_methods:
        METHODS.register(name, scripted.NeedsMissingFile)
    with pytest.raises(UserError, match=r"t in .* is kept.*word list is missing"):
        build(make_book())
    assert read_files() == before


def test_result_of_another_profile_is_not_replaced(make_book):
    build(make_book())
    before = read_files()
    with pytest.raises(UserError, match="holds results of the profile mine"):
        build(make_book(name="other"))
    assert read_files() == before


@pytest.mark.parametrize("parameters", [{"limit": 2}, {"data": "A"}, {"detector": "other-quadrants"}])
def test_narrowed_result_goes_beside_the_complete_one(make_book, parameters):
    build(make_book())
    before = read_files()
    build(make_book(**parameters))
    after = read_files()
    assert {name: after[name] for name in before} == before
    assert after["out/narrowed/t.csv"] != before["out/t.csv"]


def test_complete_result_replaces_a_narrowed_one(make_book):
    build(make_book(limit=2))
    assert "narrowed to limit=2" in Path("out/README.md").read_text()
    build(make_book())
    assert "narrowed" not in Path("out/README.md").read_text()
    assert "B (10 images)" in Path("out/t.md").read_text()


def test_users_file_is_not_overwritten(make_book):
    Path("out").mkdir()
    Path("out/t.tex").write_text("mine")
    with pytest.raises(UserError, match=r"t\.tex was not written by a notebook"):
        build(make_book())
    assert read_files() == {"out/t.tex": b"mine"}


def test_rerun_leaves_no_file_of_the_earlier_result(make_book):
    build(make_book(), chart="methods")
    assert Path("out/t.png").exists()
    build(make_book())
    assert sorted(path.name for path in Path("out").glob("t.*")) == ["t.csv", "t.md", "t.tex"]


def test_output_that_cannot_run_gets_a_row_and_no_stub(make_book):
    book = make_book()
    book.write_figure("f", "F", book.declare_experiment("headline", ["unavailable"]), draw=None)
    book.write_table("t", "T", book.declare_experiment("coco_c", ["weak"]), "mAP")
    book.write_results_page()
    assert sorted(read_files()) == ["out/README.md", "out/outputs/f.json", "out/outputs/t.json"]
    page = Path("out/README.md").read_text()
    assert "| f | F |  | not run<br>The word list is missing. |" in page
    assert "not run<br>This profile has no data for it." in page


def test_only_computes_and_writes_the_named_table_alone(make_book, monkeypatch):
    book = make_book(only="t,typo")
    book.write_table("u", "U", book.declare_experiment("headline", ["unavailable"]), "mAP")
    with pytest.raises(UserError, match="'typo'"):
        build(book)
    assert [path.name for path in Path("out/outputs").iterdir()] == ["t.json"]


def test_provenance_is_that_of_the_stored_results(make_book, monkeypatch):
    monkeypatch.setattr("vlodtta_lib.experiments.cache.provenance.get_commit", lambda: "computed-here")
    build(make_book(seed=417))
    monkeypatch.setattr("vlodtta_lib.experiments.cache.provenance.get_commit", lambda: "reported-here")
    build(make_book(seed=417))
    assert json.loads(Path("out/outputs/t.json").read_text())["provenance"]["commit"] == ["computed-here"]
    assert "| commit | computed-here |" in Path("out/README.md").read_text()


def test_slurm_login_node_without_a_gpu_writes_tables_and_times_nothing(make_book, monkeypatch):
    from vlodtta_lib.experiments import executors, slurm

    def run_jobs_here(self, jobs, device, *arguments):
        assert device == "cuda"
        return executors.Executor().run(jobs, "cpu", *arguments)

    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    monkeypatch.setattr(slurm.Slurm, "resolve_runtime", lambda self, device, precision: ("cuda", "fp32"))
    monkeypatch.setattr(slurm.Slurm, "run", run_jobs_here)
    book = make_book(executor="slurm")
    costs = book.declare_experiment("headline", ["weak"])
    book.write_table("costs", "Costs", costs, frames.COSTS, tabulate=frames.tabulate_costs)
    build(book)
    assert "+49.5" in Path("out/t.md").read_text()
    assert "A login node cannot time the methods." in Path("out/README.md").read_text()
