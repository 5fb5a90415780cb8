"""docs/map.md and docs/equations.md against the papers' lists, the notebooks and the code."""

import pkgutil
import re
from dataclasses import fields
from pathlib import Path

import pytest

from vlodtta_lib.detection.registry import METHODS as DETECTION_METHODS
from vlodtta_lib.openworld.registry import METHODS as OPEN_WORLD_METHODS
from vlodtta_lib.report.catalog import map_outputs_to_notebooks, read_code_cells
from vlodtta_lib.report.claims import load_claims
from vlodtta_lib.report.directory import ResultsDirectory
from vlodtta_lib.report.papers import NAMES

ROOT = Path(__file__).parents[2]
COUNTS = {
    "vlod-tta": {"Table": 19, "Figure": 14, "Eq.": 5},
    "vlbo": {"Table": 25, "Figure": 9, "Eq.": 15},
}


def read_table_rows(page, heading):
    """The cells of the table under a heading."""
    section = (ROOT / "docs" / page).read_text(encoding="utf-8").split(f"## {heading}\n")[1].split("\n## ")[0]
    lines = [line for line in section.splitlines() if line.startswith("|")][2:]
    return [[cell.strip(" `") for cell in line.split("|")[1:-1]] for line in lines]


@pytest.mark.parametrize("paper", NAMES)
def test_map_lists_every_item_of_the_paper(paper):
    mapped = read_table_rows("map.md", NAMES[paper])
    expected = [f"{kind} {n + 1}" for kind in ("Table", "Figure") for n in range(COUNTS[paper][kind])]
    assert [row[0] for row in mapped] == expected
    for item, _, _, file, status in mapped:
        assert re.match(r"runs|not run: \w|no result: \w", status)
        if not status.startswith("no result"):
            kind, number = item.lower().split()
            assert file == f"{paper}_{kind}_{int(number):02d}"


def test_map_names_the_notebook_of_every_output():
    mapped = {
        file: notebook
        for name in NAMES.values()
        for *_, notebook, file, _ in read_table_rows("map.md", name)
        if file
    }
    mapped |= {file: notebook for _, notebook, file in read_table_rows("map.md", "Beyond the papers")}
    assert mapped == map_outputs_to_notebooks()


@pytest.mark.parametrize("paper", NAMES)
def test_map_agrees_with_the_committed_results(paper):
    outputs = ResultsDirectory(ROOT / "figures" / "sample").read_outputs()
    built = {name: record for name, record in outputs.items() if record.profile}
    if not built:
        pytest.skip("needs figures/sample: make sample")
    for *_, file, status in read_table_rows("map.md", NAMES[paper]):
        if file in built:
            assert status.startswith("not run") == (built[file].status == "not run"), file


def test_claim_is_recorded_by_the_notebook_that_it_names():
    for claim_id, claim in load_claims().items():
        cells = read_code_cells(ROOT / "notebooks" / f"{claim.notebook}.ipynb")
        assert any(f'"{claim_id}"' in cell.source for cell in cells), claim_id


@pytest.mark.parametrize("paper", NAMES)
def test_equations_page_names_a_function_for_every_equation(paper):
    numbers = []
    for location, _, functions in read_table_rows("equations.md", NAMES[paper]):
        numbers += re.findall(r"\d+", location) if location.startswith("Eq.") else []
        for name in functions.split("`, `"):
            assert callable(pkgutil.resolve_name(f"vlodtta_lib.{name}"))
    assert sorted(map(int, numbers)) == list(range(1, COUNTS[paper]["Eq."] + 1))


def test_equations_page_symbols_are_settings():
    for method, _, settings in read_table_rows("equations.md", "Symbols that are settings"):
        registry = DETECTION_METHODS if method in DETECTION_METHODS else OPEN_WORLD_METHODS
        assert set(settings.split("`, `")) <= {field.name for field in fields(registry[method])}
