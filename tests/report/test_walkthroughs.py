"""The walkthroughs run on real models with their solutions filled in, and their text is checked."""

import importlib.util
import re
import subprocess
import sys
from types import SimpleNamespace

import matplotlib
import nbformat
import pytest
import torch
from IPython.core.interactiveshell import InteractiveShell
from IPython.display import display
from IPython.utils.capture import capture_output
from PIL import Image

from vlodtta_lib.detection.registry import DETECTORS
from vlodtta_lib.errors import MissingError, UserError
from vlodtta_lib.notebook.tutorials.demo_inputs import select_subset
from vlodtta_lib.notebook.tutorials.widgets import check_answer
from vlodtta_lib.paths import find_workbook_root

NOTEBOOKS = ("walkthrough_iwe", "walkthrough_agreement_filtering", "your_own_data")


def read_notebook(name, directory="notebooks"):
    return nbformat.read(find_workbook_root() / directory / f"{name}.ipynb", as_version=4)


def has_tag(cell, tag):
    return tag in cell.metadata.get("tags", ())


@pytest.fixture
def run_notebook():
    """A function that runs a notebook in this process, and returns its variables, text and image count."""
    main_module = sys.modules["__main__"]
    shell = InteractiveShell.instance()
    shell.display_formatter.active_types = shell.display_formatter.format_types

    def run(name, **parameters):
        cells = read_notebook(name).cells
        with capture_output() as captured:
            for index, cell in enumerate(cells):
                if cell.cell_type != "code":
                    continue
                assert not cell.outputs
                source = cell.source
                if has_tag(cell, "exercise"):
                    source = source.replace(
                        "answer = None", re.search("`(answer = .*?)`", cells[index - 1].source)[1]
                    )
                execution = shell.run_cell(source)
                execution.raise_error()
                display(execution.result)
                if has_tag(cell, "parameters"):
                    shell.user_ns.update(parameters)
        image_count = sum("image/png" in output.data for output in captured.outputs)
        return SimpleNamespace(**shell.user_ns), captured.stdout, image_count

    with matplotlib.rc_context():
        yield run
    shell.reset()
    InteractiveShell.clear_instance()
    sys.modules["__main__"] = main_module
    torch.set_printoptions(profile="default")


def get_best_scores(detections, classes):
    return {classes[label]: score for _, score, label in reversed(list(detections))}


def assert_iwe_walkthrough_ran(notebook, text, image_count):
    assert text.count("Right.\n") == 4
    assert image_count == 6
    assert notebook.toy_loss == pytest.approx(0.604, abs=1e-3)
    assert notebook.compute_weights(notebook.toy_boxes, notebook.toy_logits, 0.5, 1).tolist() == [3, 3, 3, 1]
    assert notebook.loss_after < notebook.loss_before
    for theta, gamma in ((1, 1.1), (0.5, 0)):
        weights = notebook.compute_weights(notebook.top.boxes[0], notebook.top.logits()[0], theta, gamma)
        assert set(weights.tolist()) == {1}
    assert len(notebook.pools["helmet"]) == 16
    assert notebook.pools["helmet"][notebook.relevance.argmax()] == "a space helmet"
    for theta, gamma, rho, fusion in ((0, 0, 1 / 16, 0), (1, 3, 1, 1)):  # the sliders' limits
        notebook.plot_real_clusters(theta, gamma)
        notebook.plot_selection(rho, fusion)


def test_iwe_walkthrough_describes_yolov5n(samples, run_notebook):
    notebook, text, image_count = run_notebook("walkthrough_iwe")
    assert_iwe_walkthrough_ran(notebook, text, image_count)
    assert (notebook.detector_name, len(notebook.classes)) == ("yolov5n", 12)
    assert notebook.proposals_before.boxes.shape[1] == 25_200

    bars = notebook.plot_real_clusters(0.5, 1.1).axes[1]
    names = [label.get_text().split()[1] for label in bars.get_yticklabels()]
    plain, weighted = ([bar.get_width() for bar in container] for container in bars.containers)
    assert (names[0], names[1], names[4]) == ("cup", "spoon", "spoon")
    assert plain[0] < 50 and weighted[0] == pytest.approx(80, abs=3)
    assert weighted[4] < plain[4] / 2

    before, after = (
        get_best_scores(d, notebook.classes) for d in (notebook.coffee_before, notebook.coffee_after)
    )
    assert after["cup"] > before["cup"] + 0.05 and after["bowl"] < before["bowl"]
    second_cups = [
        d[d.labels == d.labels[0]].scores[1] for d in (notebook.coffee_before, notebook.coffee_after)
    ]
    assert second_cups[1] > second_cups[0]

    before, after = (get_best_scores(d, notebook.classes) for d in (notebook.cat_before, notebook.cat_after))
    assert sorted(before, key=before.get, reverse=True)[:2] == ["person", "cat"]
    assert after["person"] > 2 * before["person"] and after["cat"] < 0.02


def test_iwe_walkthrough_falls_back_to_owl_vit(run_notebook, monkeypatch):
    def refuse_weights(*_arguments, **_options):
        raise MissingError("No weights.")

    monkeypatch.setattr(DETECTORS["yolov5n"], "locate", refuse_weights)
    notebook, text, image_count = run_notebook("walkthrough_iwe")
    assert_iwe_walkthrough_ran(notebook, text, image_count)
    assert "Using OWL-ViT in place of YOLOv5n. No weights." in text
    cluster_sizes = notebook.compute_weights(notebook.top.boxes[0], notebook.top.logits()[0], 0.5, 1)
    assert cluster_sizes.max() <= 20


def test_agreement_filtering_walkthrough_describes_its_results(run_notebook):
    notebook, text, image_count = run_notebook("walkthrough_agreement_filtering")
    assert text.count("Right.\n") == 4
    assert image_count == 9
    split_scores, is_known = notebook.split_scores, notebook.is_known
    assert [notebook.toy_alpha, notebook.toy_boosted[3]] == pytest.approx([0.75, 0.386], abs=1e-3)
    assert split_scores(notebook.toy_scores).tolist() == [True] * 4 + [False] * 2
    assert split_scores(notebook.toy_boosted).tolist() == [True] * 3 + [False] * 3

    all_scores = (notebook.scores, notebook.clip_scores, notebook.raw_boosted, notebook.boosted)
    source, clip, raw, boosted = (split_scores(scores)[is_known].sum() for scores in all_scores)
    assert source <= 3 and raw < boosted
    assert 3 * source <= boosted < clip
    assert not notebook.is_accepted[~is_known].any()
    assert notebook.clip_scores.std() < notebook.scores.std()

    counts = notebook.correct_counts
    assert counts["product, factor 1"] == pytest.approx(counts["the classifier"], abs=1)
    assert counts["product, factor 100"] >= counts["the classifier"] + 5
    assert notebook.losses_after["total"] < notebook.losses_before["total"]
    assert split_scores(notebook.boost_subset(is_known)).sum() <= 18
    assert split_scores(notebook.boost_subset(~is_known)).sum() >= 6
    for outlier_fraction, alpha in ((0, 0), (1, 5)):  # the sliders' limits
        notebook.plot_filter(outlier_fraction, alpha)


@pytest.fixture
def photos(tmp_path, monkeypatch):
    """The working directory, with three unlabelled images in photos/."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "photos").mkdir()
    for index in range(3):
        Image.new("RGB", (60, 40), (80 * index, 0, 0)).save(tmp_path / "photos" / f"{index}.png")
    return tmp_path


def test_your_own_data_shows_figures_and_replaces_the_previous_run(run_notebook, photos):
    parameters = {"out": "out", "compare": "zero-shot", "limit": 2, "shown": 1}
    _, text, image_count = run_notebook("your_own_data", **parameters | {"limit": 1})
    assert image_count == 2
    assert f"Written to {photos / 'out/your_own_data'}:" in text
    assert all(name in text for name in ("metrics.csv", "intervals.png", "examples.pdf"))

    notebook, text, image_count = run_notebook("your_own_data", **parameters, folder="photos", classes="cat")
    assert image_count == 1
    assert list(notebook.results["zero-shot"].detections) == ["0.png", "1.png"]
    assert text.endswith(":\nexamples.pdf, examples.png\n")


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"folder": "photos"}, "set `classes`"),
        ({"folder": "photos/0.png"}, "set `classes`"),
        ({"folder": "my_photos"}, "`folder` does not exist: there is no /.*/my_photos"),
        ({"folder": "demo-photos", "classes": "cat"}, "Remove `classes`"),
        ({"classes": "cat"}, "`classes` does not apply without a `folder`"),
        ({"folder": "photos", "classes": "cat", "corruption": "snow:3"}, "`corruption` does not apply"),
        ({"compare": "vlod_ta"}, "Did you mean 'vlod-tta'"),
        ({"limit": 0}, "limit"),
    ],
)
def test_your_own_data_reports_a_mistake_in_one_line(run_notebook, photos, parameters, message):
    with pytest.raises(UserError, match=message) as error:
        run_notebook("your_own_data", **parameters)
    [line] = error.value._render_traceback_()
    assert "\n" not in line and "--" not in line


@pytest.mark.parametrize(
    ("is_installed", "repository", "expected_sources"),
    [
        (True, "clone", []),
        (False, "clone", ["{directory}/clone"]),
        (False, "file:///clone", ["git+file:///clone"]),
    ],
)
def test_setup_cell_installs_only_a_missing_package(
    tmp_path, monkeypatch, is_installed, repository, expected_sources
):
    [source] = {
        cell.source for name in NOTEBOOKS for cell in read_notebook(name).cells if has_tag(cell, "setup")
    }
    commands = []
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(subprocess, "check_call", commands.append)
    if not is_installed:
        monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
        with pytest.raises(ModuleNotFoundError, match="Set `repository`"):
            exec(source, {})
    exec(source.replace('repository = ""', f"repository = {repository!r}"), {})
    assert [command[-1] for command in commands] == [
        text.format(directory=tmp_path) for text in expected_sources
    ]


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_links_lead_to_notebooks_that_init_copies(name):
    text = "\n".join(cell.source for cell in read_notebook(name).cells if cell.cell_type == "markdown")
    targets = re.findall(r"\]\((.*?)\)", text)
    assert targets
    assert set(targets) <= {path.name for path in (find_workbook_root() / "notebooks").glob("*.ipynb")}


@pytest.mark.parametrize(
    ("answer", "expected_text"),
    [
        ([0.29, 3], "Right."),
        (None, "Not answered yet"),
        ([0.3, 3], "Not yet. Think."),
        (3, "Not yet."),
        ("three", "Not yet."),
        ([[1], [2, 3]], "Not yet."),
    ],
)
def test_check_answer_prints_a_verdict_without_raising(capsys, answer, expected_text):
    check_answer(answer, torch.tensor([2 / 7, 3]), hint="Think.")
    assert capsys.readouterr().out.startswith(expected_text)


@pytest.mark.parametrize(
    ("fraction", "counts"), [(0, (40, 0)), (0.2, (40, 10)), (0.8, (10, 40)), (1, (0, 40))]
)
def test_select_subset_has_the_outlier_fraction(fraction, counts):
    is_known = torch.arange(80) % 2 == 0
    mask = select_subset(is_known, fraction)
    assert (mask[is_known].sum(), mask[~is_known].sum()) == counts


@pytest.mark.parametrize("name", NOTEBOOKS[:2])
def test_executed_copy_is_current_and_holds_its_figures(name):
    _banner, *cells = read_notebook(name, "docs/walkthroughs").cells
    sources = [cell.source.replace("](../../notebooks/", "](") for cell in cells]
    assert sources == [cell.source for cell in read_notebook(name).cells], "run docs/walkthroughs/export.py"
    outputs = [output for cell in cells for output in cell.get("outputs", ())]
    mime_types = [mime_type for output in outputs for mime_type in output.get("data", ())]
    assert sum(mime_type.startswith("image/") for mime_type in mime_types) >= 6
    assert not any("widget" in mime_type for mime_type in mime_types)
    assert not any("/" in output.get("text", "") for output in outputs)  # a path of the machine that ran it
