import csv
import io
from pathlib import PurePosixPath, PureWindowsPath
from urllib.parse import unquote

import hypothesis
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from matplotlib.figure import Figure

from tests.report.latex import compile_latex
from vlodtta_lib import escaping

NAMES = ["=1+1", "50% & _x_", "$a$", "<b>", "../x", "猫", "a|b", "[x](y)", "*x*", "_x", "a\\", "&amp;", "`x`"]


def test_format_csv_escapes_formulas_and_keeps_numbers():
    table = pd.DataFrame({"=name": ["=1+1", "@x", " -2+3", "-1", "cat, 猫"], "gain": [-1.5, 0, 1, 2, 3]})
    rows = list(csv.reader(io.StringIO(escaping.format_csv(table))))
    assert [row[0] for row in rows] == ["'=name", "'=1+1", "'@x", "' -2+3", "-1", "cat, 猫"]
    assert rows[1][1] == "-1.5"


def test_escape_latex_escapes_special_characters():
    assert escaping.escape_latex("50% & _x_") == r"50\% \& \_x\_"
    assert escaping.escape_latex("[$a$]\\") == r"{[}\$a\${]}\textbackslash{}"
    assert escaping.escape_latex("--é θ") == r"-{}-é \ensuremath{\theta}"


def test_escape_latex_compiles_for_every_character_up_to_cyrillic(tmp_path):
    characters = [*map(chr, range(0x500)), *map(chr, range(0x2000, 0x2070)), "猫", "🙂", "\udce9"]
    compile_latex("\n\n".join(map(escaping.escape_latex, characters)), tmp_path)


@pytest.mark.parametrize("name", NAMES)
def test_escape_markdown_renders_as_original_text(name):
    html = MarkdownIt().enable("table").render(f"| a | b |\n|-|-|\n| {escaping.escape_markdown(name)} | 1 |")
    cells = BeautifulSoup(html, "html.parser").find_all("td")
    assert [cell.get_text() for cell in cells] == [name, "1"]
    assert not cells[0].find()


def test_escape_markdown_keeps_plain_text():
    assert (
        escaping.escape_markdown("ACC_H of vlbo-plus: -1.0 [-2.0, 0.5]")
        == "ACC_H of vlbo-plus: -1.0 [-2.0, 0.5]"
    )


@pytest.mark.parametrize("name", ["$a$", r"$\frac$", r"a\$b$", "_x"])
def test_escape_plot_label_renders_as_original_text(name):
    axes = Figure().add_subplot()
    axes.plot([0], label=escaping.escape_plot_label(name))
    (label,) = axes.legend().get_texts()
    rendered, is_formula = label._preprocess_math(label.get_text())
    assert (rendered.lstrip("\u200b"), is_formula) == (name, False)


@hypothesis.given(st.text(min_size=1, max_size=15) | st.sampled_from([*NAMES, "..", "C:x"]))
def test_escape_file_name_returns_one_visible_reversible_component(name):
    escaped = escaping.escape_file_name(name)
    assert PurePosixPath(escaped).parts == PureWindowsPath(escaped).parts == (escaped,)
    assert not escaped.startswith(".")
    assert unquote(escaped) == name


def test_escape_file_name_shortens_long_names_without_collision():
    first, second = escaping.escape_file_name("猫" * 200 + "a"), escaping.escape_file_name("猫" * 200 + "b")
    assert first != second
    assert len(first.encode()) <= 200
