"""From results to verdicts, against values worked out by hand (see scripted.py)."""

from pathlib import Path

import pytest
from pytest import approx

from tests.notebook import scripted
from vlodtta_lib.detection.registry import DETECTORS, METHODS
from vlodtta_lib.notebook.variants import make_variant
from vlodtta_lib.report import papers_lookup
from vlodtta_lib.report.claims import get_claim
from vlodtta_lib.report.directory import ResultsDirectory


def read_claim(claim_id):
    evidence = ResultsDirectory(Path("out")).read_evidence()[claim_id]
    return evidence, get_claim(claim_id).judge_evidence(evidence)


def declare_pair(book, data, control_hits, treatment_hits):
    variants = [
        make_variant("weak", "control", hits=control_hits),
        make_variant("weak", "new", hits=treatment_hits),
    ]
    return book.declare_experiment("x", variants, data=data)


def test_evidence_is_treatment_minus_control(make_book, dog_sets):
    book = make_book()
    grid = declare_pair(book, dog_sets[100], 20, 60)
    book.evidence("vlod-style", grid["new"] - grid["control"])
    book.evidence("vlod-iwe", grid["control"] - grid["new"])
    (gain, gain_verdict), (loss, loss_verdict) = read_claim("vlod-style"), read_claim("vlod-iwe")
    assert (gain.parts[""].value, loss.parts[""].value) == approx((4000 / 101, -4000 / 101))
    assert 25 < gain.parts[""].low < 4000 / 101 < gain.parts[""].high < 55
    assert (gain_verdict, loss_verdict) == ("holds", "does not hold")
    assert (gain.parts[""].n, gain.data, gain.model) == (100, "dogs100 (100 images)", "quadrants")


@pytest.mark.parametrize(
    ("limit", "hits", "limitation"),
    [(99, (20, 60), "needs 100 images"), (None, (0, 0), "like random weights")],
)
def test_evidence_gives_no_verdict_on_few_images_or_random_weights(
    make_book, dog_sets, limit, hits, limitation
):
    book = make_book(limit=limit)
    grid = declare_pair(book, dog_sets[100], *hits)
    book.evidence("vlod-style", grid["new"] - grid["control"])
    evidence, verdict = read_claim("vlod-style")
    assert verdict == "no verdict"
    assert limitation in evidence.parts[""].get_limitation()


@pytest.mark.parametrize(
    ("control_settings", "expected"),
    [
        ({"rate": 0.1}, ""),
        ({"steps": 2}, "accept-bright ran with a reduced budget"),
        ({"rate": 0.1, "batch_size": 4}, "needs streams of 60 batches"),
    ],
)
def test_evidence_gives_no_verdict_on_a_reduced_baseline_or_a_short_stream(
    make_book, tmp_path, control_settings, expected
):
    known = scripted.write_grey_classes(tmp_path / "known", {"cat": [150] * 30, "dog": [250] * 30})
    outliers = scripted.write_grey_classes(tmp_path / "dark", {"x": [50] * 60})
    variants = [
        make_variant("accept-bright", "control", **control_settings),
        make_variant("accept-bright", level=99),
    ]
    book = make_book()
    grid = book.declare_experiment(
        "x", variants, data={"known": known, "outliers": [outliers], "model": "none"}
    )
    book.evidence("vlbo-af", grid["accept-bright, level=99"] - grid["control"])
    evidence, verdict = read_claim("vlbo-af")
    assert evidence.parts[""].value == approx(100)  # the control rejects nothing, so its ACC_H is 0
    assert evidence.parts[""].limitation == expected
    assert verdict == ("no verdict" if expected else "holds")


def test_evidence_pools_only_the_sets_on_which_both_ran(make_book):
    book = make_book(row_b={"methods": ["strong", "unavailable"]})
    grid = book.declare_experiment("headline", ["weak", "strong", "unavailable"])
    book.evidence(
        "vlod-beats-baselines", {name: grid["strong"] - grid[name] for name in ("weak", "unavailable")}
    )
    evidence, _ = read_claim("vlod-beats-baselines")
    assert (evidence.parts["weak"].value, evidence.parts["weak"].n) == approx((5000 / 101, 4))
    assert evidence.parts["unavailable"] == "The word list is missing."
    assert evidence.data == "A (4 images)"


@pytest.mark.parametrize(
    ("detector", "control_hits", "expected"),
    [("yolo-world-s", 23, "reproduces"), ("yolo-world-s", 10, "transfer"), ("quadrants", 23, "transfer")],
)
def test_evidence_reproduces_only_with_the_papers_model_and_numbers(
    make_book, dog_sets, monkeypatch, detector, control_hits, expected
):
    """The paper has 24.4 and 28.1 mAP on ClipArt; 23 and 29 hits give 23.8 and 29.7."""
    monkeypatch.setitem(papers_lookup.PAPER_DATA_NAMES, dog_sets[100], "clipart1k")
    DETECTORS.register("yolo-world-s", DETECTORS["quadrants"])
    for name in ("zero-shot", "vlod-tta"):
        METHODS.register(name, scripted.FindDogs)
    row = {"name": dog_sets[100], "settings": {"zero-shot": {"hits": control_hits}, "vlod-tta": {"hits": 29}}}
    book = make_book(profile={"as_paper": True})
    grid = book.declare_experiment("x", ["zero-shot", "vlod-tta"], data=row, detectors=detector)
    book.evidence("vlod-style", grid["vlod-tta"] - grid["zero-shot"])
    book.write_results_page()
    assert read_claim("vlod-style")[0].parts[""].paper == 3.7
    assert f"**holds**<br>{expected}" in Path("out/README.md").read_text()


def test_evidence_under_only_waits_for_the_tables_that_it_needs(make_book):
    def build(only):
        book = make_book(only=only, seed=731)  # a seed that no other test has stored
        grid = book.declare_experiment("headline", ["weak", "strong"])
        for label in "AB":
            book.write_table(label, "T", grid.select(data=label), "mAP")
        book.evidence("vlod-style", grid["strong"] - grid["weak"])

    build("A")
    assert not Path("out/evidence").exists()
    build("B")
    assert read_claim("vlod-style")[0].parts[""].value == approx(3500 / 101)
