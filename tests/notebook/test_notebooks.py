"""The numbered notebooks, executed whole on the `demo` and `paper` profiles with small random models."""

import re
import shutil
from urllib.parse import unquote

import matplotlib
import nbformat
import pytest
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output
from traitlets.config import Config

from tests.compatibility.conftest import released_checkout  # noqa: F401
from tests.detection.conftest import tiny_owl_vit_directory  # noqa: F401
from tests.notebook import miniature
from tests.openworld.baselines.conftest import baseline_data  # noqa: F401
from vlodtta_lib.notebook.plan import collect_outputs
from vlodtta_lib.paths import get_packaged_workbook
from vlodtta_lib.report.catalog import map_outputs_to_notebooks
from vlodtta_lib.report.claims import load_claims
from vlodtta_lib.report.directory import ResultsDirectory

NOTEBOOKS = get_packaged_workbook() / "notebooks"
NUMBERED = sorted(NOTEBOOKS.glob("0*.ipynb"))


@pytest.fixture(scope="module")
def data_root(baseline_data, tmp_path_factory):  # noqa: F811
    root = tmp_path_factory.mktemp("miniature")
    shutil.copytree(baseline_data, root, dirs_exist_ok=True)
    with pytest.MonkeyPatch.context() as patch, matplotlib.rc_context():
        patch.setenv("VLODTTA_DATA", str(root))
        patch.setenv("VLODTTA_CACHE", str(root / "store"))
        patch.setattr("vlodtta_lib.openworld.models.build_architecture", miniature.build_small_classifier)
        patch.setattr("vlodtta_lib.runtime.clip.get_clip_templates", lambda: ("a {}",))
        patch.setattr(
            "vlodtta_lib.openworld.negative_labels.list_negative_labels", lambda: list("abcdefghijklmnop")
        )
        miniature.write_detection_sets(root)
        miniature.write_classification_sets(root)
        miniature.write_weights(root / "checkpoints")
        yield root


@pytest.fixture(scope="module")
def paper_results(data_root, tmp_path_factory):
    out = tmp_path_factory.mktemp("figures")
    parameters = {"profile": miniature.write_paper_profile(data_root), "out": out, "precision": "fp32"}
    with pytest.MonkeyPatch.context() as patch:
        # Figures are built, and only the demo's test pays for rasterizing them.
        patch.setattr("matplotlib.figure.Figure.savefig", lambda self, file, **options: file.write(b"figure"))
        for path in NUMBERED:
            execute_in_process(path, parameters)
    return ResultsDirectory(out)


def execute_in_process(path, parameters):
    """Run a notebook as papermill does, but where the small models stand in. Return what it displays."""
    shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
    try:
        with capture_output() as captured:
            for cell in nbformat.read(path, as_version=4).cells:
                if cell.cell_type == "code":
                    shell.run_cell(cell.source).raise_error()
                    shell.push(parameters if "parameters" in cell.metadata.get("tags", ()) else {})
    finally:
        shell.reset()
        shell.cleanup()
        InteractiveShell.clear_instance()
    assert "Traceback" not in captured.stdout + captured.stderr
    return [output.data for output in captured.outputs]


@pytest.mark.parametrize("path", NUMBERED, ids=lambda path: path.stem)
def test_demo_notebook_displays_images_and_links_its_results(
    path,
    data_root,
    tiny_owl_vit_directory,  # noqa: F811
    tmp_path,
):
    profile = miniature.write_demo_profile(data_root, tiny_owl_vit_directory)
    outputs = execute_in_process(
        path, {"profile": profile, "out": tmp_path / "my results", "precision": "fp32"}
    )
    image_count = sum("image/png" in output for output in outputs)
    assert image_count == len(list(tmp_path.glob("my results/*.png"))) > 0
    (link,) = re.findall(r"\]\((.+)\)", outputs[-1]["text/markdown"])
    assert "no evidence" in (tmp_path / unquote(link)).read_text(encoding="utf-8")


def test_paper_profile_writes_every_table_and_figure(paper_results):
    outputs = paper_results.read_outputs()
    assert outputs.keys() == map_outputs_to_notebooks().keys()
    assert len(outputs) > 70
    for name, record in outputs.items():
        assert record.status != "not run", name
        assert all("source image" in reason for reason in record.not_run), name  # owttt needs more of them
        assert all((paper_results.path / file).stat().st_size for file in record.files), name


def test_paper_profile_measures_every_claim_and_names_no_local_path(paper_results):
    evidence = paper_results.read_evidence()
    for claim_id, claim in load_claims().items():
        assert evidence[claim_id].get_measurements(), claim_id
        assert claim.judge_evidence(evidence[claim_id]) == "no verdict"
    for path in paper_results.path.rglob("*"):
        if path.suffix in (".md", ".csv", ".tex", ".json"):
            assert str(paper_results.path.parent) not in path.read_text(encoding="utf-8"), path.name


def test_sample_profile_declares_every_table_and_long_streams():
    outputs = {}
    for path in NUMBERED:
        outputs |= collect_outputs(path, {"profile": "sample"})
    assert outputs.keys() == map_outputs_to_notebooks().keys()
    for entry in outputs["vlbo_headline"].entries:
        assert 2 * entry.cell.data.limit / entry.settings["batch_size"] >= 60


@pytest.mark.parametrize("path", sorted(NOTEBOOKS.glob("*.ipynb")), ids=lambda path: path.stem)
def test_notebook_has_one_parameters_cell_and_no_output(path):
    cells = nbformat.read(path, as_version=4).cells
    assert sum("parameters" in cell.metadata.get("tags", ()) for cell in cells) == 1
    assert not any(cell.get("outputs") for cell in cells)


@pytest.mark.parametrize("path", [*NUMBERED, NOTEBOOKS / "template.ipynb"], ids=lambda path: path.stem)
def test_notebook_links_stay_inside_what_init_copies(path):
    text = "\n".join(
        cell.source for cell in nbformat.read(path, as_version=4).cells if cell.cell_type == "markdown"
    )
    links = re.findall(r"\]\(([^)]+)\)", text)
    assert links
    assert all(".." not in link and (NOTEBOOKS / link).is_file() for link in links)


@pytest.mark.parametrize("name", ["demo", "sample", "paper"])
def test_released_profile_declares_every_table(name, released_checkout):  # noqa: F811
    profile = released_checkout / f"vlodtta_lib/experiments/profiles/{name}.yaml"
    outputs = {}
    for path in NUMBERED:
        outputs |= collect_outputs(path, {"profile": profile})
    assert outputs.keys() == map_outputs_to_notebooks().keys()
    assert all(outputs[table].cells for table in ("vlod-tta_headline", "vlbo_headline", "vlod-tta_figure_11"))
