import itertools

import numpy as np
import pandas as pd
import pytest

from tests.report.latex import compile_latex
from vlodtta_lib.report.tables import MISSING, format_latex, format_markdown, format_table

AWKWARD_TEXTS = [
    "50% & _x_ #1",
    "$a$ ^~ {b}",
    r"\input{absent} \\",
    "[1pt]",
    "[-2]",
    "*x|y <z>",
    "猫 кот ąé θ Ω 🙂",
    "two\n\nparagraphs\x00",
    "W" * 90,
]


@pytest.fixture
def results():
    frame = pd.DataFrame(
        {
            "data": ["a", "a", "a", "b", "b", "b"],
            "method": ["x", "y", "z"] * 2,
            "n": [1200, 1200, 0, 30, 30, 30],
            "mAP": [10.0, 12.0, np.nan, 30.04, 20.0, 30.01],
            "gain": [np.nan, 2.0, np.nan, np.nan, -10.04, -0.3],
            "not_run": ["", "", "no weights", "", "", ""],
        }
    )
    return frame.assign(mAP_low=frame.mAP - 1, mAP_high=frame.mAP + 2)


def test_format_table_shows_intervals_signs_counts_and_missing_values(results):
    text = format_table(results, ["data", "method"], ["mAP", "gain"]).text
    assert text.to_numpy().tolist()[:3] == [
        ["a", "x", "1,200", "10.0 [9.0, 12.0]", MISSING],
        ["a", "y", "1,200", "12.0 [11.0, 14.0]", "+2.0"],
        ["a", "z", MISSING, "not run", "not run"],
    ]


def test_format_table_marks_best_value_per_block_with_printed_ties(results):
    table = format_table(results, ["data", "method"], ["mAP", "gain"], maximize=["mAP"])
    assert table.bold.mAP.tolist() == [False, True, False, True, False, True]
    assert not table.bold.drop(columns="mAP").any(axis=None)


def test_format_table_marks_lowest_value_across_columns(results):
    table = format_table(results, ["data", "method"], ["mAP"], "method", minimize=["mAP"])
    assert table.bold[["x", "y", "z"]].to_numpy().tolist() == [[True, False, False], [False, True, False]]


def test_format_table_marks_nothing_without_a_competitor(results):
    table = format_table(results.query("method == 'x'"), ["data", "method"], ["mAP"], maximize=["mAP"])
    assert not table.bold.any(axis=None)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([26.0, 100.0, 9.5], ["26.0", "100.0", "9.5"]),
        ([18.3, 11.79, 90.0], ["18.30", "11.79", "90.00"]),
        ([0.01234, 9.999, 1234.567], ["0.0123", "10.0", "1,235"]),
        ([1, 20, 3000], ["1", "20", "3,000"]),
    ],
)
def test_format_table_keeps_trailing_zeros(values, expected):
    frame = pd.DataFrame({"method": list("xyz"), "value": values})
    assert format_table(frame, ["method"], ["value"]).text.value.tolist() == expected


def get_first_column(table):
    return [line.split("|")[1].strip() for line in format_markdown(table, "title", []).splitlines()[4:]]


def test_format_markdown_repeats_key_where_its_block_restarts():
    frame = pd.DataFrame({"model": list("aaba"), "data": list("wxyz"), "mAP": [1.0, 2.0, 3.0, 4.0]})
    assert get_first_column(format_table(frame, ["model", "data"], ["mAP"])) == ["a", "", "b", "a"]


def test_format_markdown_prints_repeated_booleans():
    frame = pd.DataFrame({"AF": [True, True], "SA": [False, True], "ACC_H": [1.0, 2.0]})
    assert get_first_column(format_table(frame, ["AF", "SA"], ["ACC_H"])) == ["True", "True"]


def test_format_markdown_prints_best_value_in_bold(results):
    table = format_table(results, ["data", "method"], ["mAP"], maximize=["mAP"])
    assert "| **12.0 [11.0, 14.0]** " in format_markdown(table, "title", [])


def test_format_latex_writes_labelled_single_column_float(results, tmp_path):
    table = format_table(results, ["data", "method"], ["mAP", "gain"], maximize=["mAP"])
    latex = format_latex(table, "Title", ["A note."], "vlod-tta_table_01")
    assert latex.startswith(r"\begin{table}")
    assert r"\label{tab:vlod-tta_table_01}" in latex
    assert r"\begin{tabular}{llrrr}" in latex
    assert r" & y & 1,200 & \textbf{12.0} [11.0, 14.0] & +2.0 \\" in latex
    assert "$-$10.0" in latex
    compile_latex(latex, tmp_path)


def test_format_latex_compiles_with_awkward_text(tmp_path):
    frame = pd.DataFrame(itertools.product(AWKWARD_TEXTS, repeat=2), columns=["data", "method"])
    frame["mAP"] = np.arange(len(frame), dtype=float)
    table = format_table(frame, ["data", "method"], ["mAP"], "method", maximize=["mAP"])
    text = " ".join(AWKWARD_TEXTS[:-1])
    compile_latex(
        format_latex(table, text, [text], text) + format_latex(None, text, [text], "empty"), tmp_path
    )


def test_format_latex_splits_wide_and_long_table_without_losing_a_value(tmp_path):
    frame = pd.DataFrame(itertools.product(range(70), range(12)), columns=["data", "method"])
    frame["mAP"] = np.arange(len(frame)) + 0.5
    frame = frame.assign(mAP_low=0.0, mAP_high=999.0)
    latex = format_latex(format_table(frame, ["data", "method"], ["mAP"], "method"), "Title", [], "long")
    assert all(latex.count(f"& {value} [") == 1 for value in frame.mAP)
    assert latex.count(r"\caption") == latex.count(r"\label") == 1
    compile_latex(latex, tmp_path)
