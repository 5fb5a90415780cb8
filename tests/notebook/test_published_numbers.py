"""The numbers of published tables, against values worked out by hand (see scripted.py)."""

from pathlib import Path

import pandas as pd
import pytest
from pytest import approx

from tests.notebook import scripted
from tests.notebook.scripted import compute_ap
from vlodtta_lib.detection.registry import METHODS
from vlodtta_lib.errors import UserError
from vlodtta_lib.notebook.variants import make_variant
from vlodtta_lib.report import papers_lookup

WEAK_A, STRONG_A, WEAK_B, STRONG_B = (100 * count / 101 for count in (26, 76, 11, 31))
NOISE = {"corruptions": ["gaussian_noise"], "severities": [1]}


def write_headline(book, methods=("weak", "strong"), **options):
    grid = book.declare_experiment("headline", methods)
    return book.write_table("t", "T", grid, "mAP", **{"gain": "mAP"} | options).set_index(["data", "method"])


def test_write_table_gives_scores_gains_and_unweighted_means(make_book):
    frame = write_headline(make_book())
    assert frame.index.tolist() == [
        (data, name) for data in ("A", "B", "mean") for name in ("weak", "strong")
    ]
    means = [(WEAK_A + WEAK_B) / 2, (STRONG_A + STRONG_B) / 2]
    assert frame["mAP"].tolist() == approx([WEAK_A, STRONG_A, WEAK_B, STRONG_B, *means])
    assert frame["gain"].dropna().to_dict() == approx(
        {("A", "strong"): 5000 / 101, ("B", "strong"): 2000 / 101, ("mean", "strong"): 3500 / 101}
    )
    assert frame["n"].tolist() == [4, 4, 10, 10, 14, 14]
    assert frame["gain_low"].isna().all()  # too few images for an interval


def test_write_table_publishes_the_frame_in_each_format(make_book):
    frame = write_headline(make_book())
    assert pd.read_csv("out/t.csv")["gain"].dropna().tolist() == approx(
        frame["gain"].dropna().tolist(), abs=1e-3
    )
    markdown, latex = Path("out/t.md").read_text(), Path("out/t.tex").read_text()
    for expected in (
        "**75.2**",
        "+49.5",
        "+34.7",
        "mAP in percent",
        "over weak",
        "A (4 images)",
        "quadrants",
    ):
        assert expected in markdown
    assert r"\textbf{75.2}" in latex and r"\label{tab:t}" in latex


def test_write_table_takes_the_first_method_as_control(make_book):
    frame = write_headline(make_book(), ["strong", "weak"])
    assert frame.loc[("A", "weak"), "gain"] == approx(-5000 / 101)
    assert "over strong" in Path("out/t.md").read_text()


def test_write_table_gives_no_gain_where_the_control_is_left_out(make_book):
    book = make_book(row_b={"methods": ["strong"]})
    frame = write_headline(book, ["weak", "strong", make_variant("strong", "best", hits=10)])
    assert frame.loc["B", "gain"].isna().all()
    assert frame.loc[("B", "best"), "mAP"] == approx(100)
    assert "leaves the method out" in frame.loc[("B", "weak"), "not_run"]
    assert ("mean", "weak") not in frame.index
    assert pd.isna(
        frame.loc[("mean", "strong"), "gain"]
    )  # it would cover A alone, beside a score over A and B
    assert "not run" in Path("out/t.md").read_text()


def test_write_table_shows_a_method_that_ran_nowhere_once(make_book):
    frame = write_headline(make_book(), ["weak", "unavailable", "strong"])
    assert frame.xs("unavailable", level="method")["not_run"].tolist() == ["The word list is missing."] * 2
    (line,) = [line for line in Path("out/t.md").read_text().splitlines() if "| unavailable" in line]
    assert line.startswith("| all") and "not run" in line


def test_write_table_pairs_each_detector_with_its_own_control(make_book, dog_sets):
    rows = [
        {"label": "A", "name": dog_sets[4], "detectors": [name], "settings": {"weak": {"hits": hits}}}
        for name, hits in (("quadrants", 1), ("other-quadrants", 2))
    ]
    book = make_book()
    grid = book.declare_experiment(
        "x", ["weak", "strong"], data=rows, detectors=["quadrants", "other-quadrants"]
    )
    frame = book.write_table("t", "T", grid, "mAP", gain="mAP")
    assert frame.set_index("model")["gain"].dropna().to_dict() == approx(
        {"quadrants": 5000 / 101, "other-quadrants": 2500 / 101}
    )


def test_write_table_averages_corruptions_before_sets(make_book):
    corruptions = {"corruptions": ["gaussian_noise", "brightness"], "severities": [1], "apart": True}
    book = make_book(row_a=corruptions)
    methods = ["weak", make_variant("weak", "robust", noisy_bonus=2)]
    frame = write_headline(book, methods)
    assert frame.loc[("A", "robust"), "mAP"] == approx((STRONG_A + WEAK_A) / 2)
    assert frame.loc[("mean", "robust"), "gain"] == approx((STRONG_A - WEAK_A) / 4)

    grid = book.declare_experiment("headline", methods).select(data="A")
    rows = book.write_table("u", "U", grid, "mAP", across="method", by_corruption=True).query(
        "method == 'robust'"
    )
    assert rows.set_index("corruption")["mAP"].to_dict() == approx(
        {"gaussian noise": STRONG_A, "brightness": WEAK_A, "mean": (STRONG_A + WEAK_A) / 2}
    )


def test_write_table_subtracts_the_clean_gain_and_keeps_it_out_of_the_mean(make_book, dog_sets):
    rows = [
        {"label": "noisy", "name": dog_sets[10], **NOISE},
        {"label": "A", "name": dog_sets[4]},
        {"label": "clean", "name": dog_sets[10], "kind": "clean"},
    ]
    book = make_book()
    grid = book.declare_experiment("x", ["weak", make_variant("strong", "robust", noisy_bonus=5)], data=rows)
    gains = book.write_table("t", "T", grid, "mAP", gain="mAP").set_index("data")["gain"].dropna()
    expected = {"noisy": 70, "A": 50, "clean": 20, "mean": 60, "corrupted less clean": 50}
    assert gains.to_dict() == approx({name: 100 * value / 101 for name, value in expected.items()})


def test_write_table_sweeps_the_values_and_the_default_over_one_control(make_book):
    book = make_book()
    grid = book.declare_experiment("headline", ["zero-shot", "strong"], sweep="hits", values=["4", 2])
    assert grid.list_values("value") == [2, 3, 4]
    frame = book.write_table("t", "T", grid + grid, "mAP", gain="mAP", chart="sweep").query("data == 'A'")
    control, *points = frame["mAP"]
    assert points == approx([compute_ap(hits, 4) for hits in (2, 3, 4)])
    assert frame["gain"].tolist()[1:] == approx([point - control for point in points])
    assert Path("out/t.pdf").stat().st_size and Path("out/t.png").stat().st_size


def test_write_table_sets_the_papers_number_beside_ours(make_book, dog_sets, monkeypatch):
    monkeypatch.setitem(papers_lookup.PAPER_DATA_NAMES, dog_sets[4], "clipart1k")
    METHODS.register("zero-shot", scripted.FindDogs)
    METHODS.register("vlod-tta", scripted.FindMoreDogs)
    frame = write_headline(
        make_book(), ["zero-shot", "vlod-tta", make_variant("vlod-tta", "changed", hits=2)]
    )
    assert frame["paper"].dropna().to_dict() == {("A", "zero-shot"): 24.4, ("A", "vlod-tta"): 28.1}
    row = frame.loc[("A", "vlod-tta")]
    assert (row["difference"], row["gain_paper"]) == approx((STRONG_A - 28.1, 3.7))
    assert "For quadrants they are of another model, yolo-world-s." in Path("out/t.md").read_text()


def test_write_table_scores_streams_and_their_mean(make_book, tmp_path):
    known = scripted.write_grey_classes(tmp_path / "known", {"cat": [110, 150], "dog": [190, 250]})
    dark = scripted.write_grey_classes(tmp_path / "dark", {"x": [10, 20, 30, 40]})
    mixed = scripted.write_grey_classes(tmp_path / "mixed", {"x": [11, 21, 131, 141]})
    book = make_book()
    variants = [make_variant("accept-bright", level=level) for level in (100, 120)]
    row = {"known": known, "outliers": [dark, mixed], "model": "none", "orders": 2}
    frame = book.write_table(
        "t", "T", book.declare_experiment("x", variants, data=row), "ACC_H", gain="ACC_H"
    )
    # ACC_I is 75 and 50. ACC_O is 100 on `dark` and 50 on `mixed`.
    assert frame["outliers"].tolist() == ["dark", "dark", "mixed", "mixed", "mean", "mean"]
    assert frame["ACC_H"].tolist() == approx([600 / 7, 200 / 3, 60, 50, 300 / 7 + 30, 100 / 3 + 25])
    assert frame["gain"].dropna().tolist() == approx([200 / 3 - 600 / 7, -10, 100 / 3 - 300 / 7 - 5])
    assert "(8 images per stream in batches of 2, 2 orders)" in Path("out/t.md").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [({"gain": "map"}, "Unknown metric 'map'"), ({"across": "methods"}, "Did you mean 'method'")],
)
def test_write_table_rejects_a_typo_before_computing(make_book, monkeypatch, options, message):
    monkeypatch.setattr("vlodtta_lib.notebook.grid_results.run", None)
    with pytest.raises(UserError, match=message):
        write_headline(make_book(), **options)
