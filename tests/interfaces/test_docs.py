import re
import shlex
from pathlib import Path

import matplotlib
import pytest
from markdown_it import MarkdownIt
from PIL import Image
from skimage import data

from vlodtta_lib import cli
from vlodtta_lib.paths import get_packaged_workbook

ROOT = get_packaged_workbook()
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
TESTED_SEPARATELY = ("extending", "notebooks")


def get_code_blocks(page, python):
    fences = (
        token for token in MarkdownIt().parse(page.read_text(encoding="utf-8")) if token.type == "fence"
    )
    return [fence.content for fence in fences if (fence.info == "python") == python]


def run_python_examples(page):
    """Execute the page's Python blocks in one namespace, like the cells of a notebook."""
    Path("photos").mkdir()
    Image.fromarray(data.chelsea()).save("photos/cat.jpg")
    Image.fromarray(data.coffee()).save("photos/cup.jpg")
    namespace = {"__name__": "__main__"}
    with matplotlib.rc_context():
        for block in get_code_blocks(page, python=True):
            exec(compile(block, str(page), "exec"), namespace)
    return namespace


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if get_code_blocks(page, python=True) and page.stem not in TESTED_SEPARATELY],
    ids=lambda p: p.name,
)
def test_docs_python_examples_run(page, request):
    if page.stem == "data":
        request.getfixturevalue("samples")
    run_python_examples(page)


def test_docs_extensions_are_short_and_appear_in_a_table(capsys):
    page = ROOT / "docs/extending.md"
    run_python_examples(page)
    assert len(get_code_blocks(page, python=True)[0].splitlines()) < 30
    output = capsys.readouterr().out
    for method in ("margin", "confident"):
        assert re.search(rf"^{method} +\d+ +\d+\.\d\b", output, re.MULTILINE)
    assert ", clip-windows," in output


def test_docs_commands_parse():
    text = "".join(block for page in PAGES for block in get_code_blocks(page, python=False)).replace(
        "\\\n", " "
    )
    lines = re.findall(r"^(?:\w+=\S+ )*(?:\.venv/bin/)?vlodtta (.*)", text, re.MULTILINE)
    assert len(lines) > 10
    for line in lines:
        cli.make_parser().parse_args(shlex.split(line, comments=True))


def test_docs_links_resolve():
    for page in PAGES:
        prose = re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
        for target in re.findall(r"\]\((?!\w+:|#)([^)#]+)", prose):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_readme_numbers_are_in_the_committed_tables():
    findings = (
        (ROOT / "README.md").read_text(encoding="utf-8").partition("## Findings")[2].partition("\n## ")[0]
    )
    tables = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("figures/sample/*_headline.md"))
    table_rows = [line.replace("**", "") for line in tables.splitlines() if line.startswith("|")]
    checked_count = 0
    for line in findings.splitlines():
        image_counts = re.findall(r"\| (\d+) (?:shifted|clean)", line)
        for value in re.findall(r"[+-]?\d+\.\d \[[^]]+\]", line):
            expected_cells = {value, *image_counts}
            assert any(expected_cells <= set(map(str.strip, row.split("|"))) for row in table_rows), value
            checked_count += 1
    assert checked_count == findings.count("]") - findings.count("](")
