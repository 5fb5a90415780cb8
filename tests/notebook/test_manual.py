"""Follow docs/notebooks.md from a new method to a compiled table, with a small detector for OWL-ViT."""

import re
import shlex
from pathlib import Path

import pandas as pd
import yaml

from tests.experiments.fakes import QuadrantDetector
from tests.notebook.test_notebooks import execute_in_process
from tests.report.latex import compile_latex
from vlodtta_lib import cli
from vlodtta_lib.detection.registry import DETECTORS, METHODS
from vlodtta_lib.notebook.profiles import load_profile
from vlodtta_lib.paths import get_packaged_workbook

MANUAL = (Path(__file__).parents[2] / "docs/notebooks.md").read_text(encoding="utf-8")


def list_code_blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", MANUAL, flags=re.DOTALL)


def test_manual_leads_from_a_new_method_to_compiled_latex(monkeypatch, tmp_path):
    DETECTORS.register("owl-vit", QuadrantDetector)
    method_code, *notebook_code = list_code_blocks("python")
    namespace = {"__name__": "__main__"}
    exec("\n".join([method_code, *notebook_code]), namespace)
    assert namespace["frame"]["value"].tolist() == ["", 5, 20]

    del METHODS._entries["margin"]  # from here on, only the plugin supplies it
    Path("margin.py").write_text(method_code)

    def execute_notebook(path, executed_path, parameters):
        execute_in_process(path, parameters)

    monkeypatch.setattr("vlodtta_lib.notebook.kernel.execute_notebook", execute_notebook)
    (command,) = [block for block in list_code_blocks("sh") if "--plugin" in block]
    assert cli.main(shlex.split(command)[1:]) == 0
    table = pd.read_csv("results/vlod-tta_table_01.csv")
    assert table[["data", "method"]].to_numpy().tolist() == [
        ["demo-photos-coco", "zero-shot"],
        ["demo-photos-coco", "margin"],
    ]
    assert sorted(path.stem for path in Path("results").glob("*.tex")) == [
        "margin_sweep",
        "vlod-tta_table_01",
    ]

    (document,) = list_code_blocks("latex")
    compile_latex(document.partition("\\begin{document}")[2].partition("\\end{document}")[0], tmp_path)
    labels = re.findall(r"\\newlabel\{(.+?)\}", (tmp_path / "paper.aux").read_text())
    assert labels == re.findall(r"\\ref\{(.+?)\}", document)


def test_manual_profile_example_loads():
    (example,) = list_code_blocks("yaml")
    Path("mine.yaml").write_text(example)
    profile = load_profile("mine.yaml")
    assert profile.points["gamma"] == yaml.safe_load(example)["points"]["gamma"]
    assert [row.name for row in profile.detection["baselines"].data] == ["aquarium", "voc2012-val-sample"]


def test_template_notebook_writes_its_table_and_its_sweep(tmp_path):
    DETECTORS.register("owl-vit", QuadrantDetector)
    outputs = execute_in_process(get_packaged_workbook() / "notebooks/template.ipynb", {"out": tmp_path})
    assert pd.read_csv("margin_comparison.csv")["method"].tolist() == ["zero-shot", "vlod-tta", "margin"]
    assert sum("image/png" in output for output in outputs) == 1
