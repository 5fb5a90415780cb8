"""Declaring an experiment: profiles, validation, display, and the parameters that narrow it."""

from pathlib import Path

import pytest

from vlodtta_lib.errors import UserError
from vlodtta_lib.notebook.grid_results import Execution
from vlodtta_lib.notebook.plan import format_plan
from vlodtta_lib.notebook.profiles import EXPERIMENT_NAMES, load_profile
from vlodtta_lib.notebook.variants import make_variant
from vlodtta_lib.notebook.workbook import Workbook

PAIR = ["weak", "strong"]


def test_declare_experiment_displays_data_counts_and_resolved_settings(make_book, displayed, monkeypatch):
    monkeypatch.setattr("vlodtta_lib.notebook.grid_results.run", None)
    make_book(row_b={"settings": {"strong": {"noisy_bonus": 5}}}).declare_experiment(
        "headline", PAIR, limit=6
    )
    (text,) = displayed
    cells = [[cell.strip() for cell in line.split("|")[1:-1]] for line in text.splitlines()]
    assert ["A", "dogs4", "4", "quadrants"] in cells and ["B", "dogs10", "6", "quadrants"] in cells
    assert "hits=3" in text and "bonus=5" in text


def test_declare_experiment_again_replaces_a_failed_declaration(make_book):
    book = make_book()
    with pytest.raises(UserError, match="Did you mean 'strong'"):
        book.declare_experiment("headline", ["weak", "strnog"])
    frame = book.write_table("t", "T", book.declare_experiment("headline", PAIR), "mAP", mean=False)
    book.write_results_page()
    assert frame["method"].tolist() == PAIR * 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"methods": [make_variant("weak", "x", hit=1)]}, "x: Unknown setting 'hit'"),
        ({"methods": [make_variant("weak", ratio=1)]}, "Unknown setting 'ratio'"),
        ({"methods": ["weak", "weak"]}, "label 'weak' 2 times"),
        ({"methods": ["weak", "vlbo"]}, "detection methods or open-world methods"),
        ({"name": "headlin"}, "Did you mean 'headline'"),
        ({"data": "clipart1kk"}, "clipart1k"),
        ({"data": {"name": "coco", "limt": 3}}, "limt: unknown field"),
        ({"detectors": "quadrant"}, "Did you mean 'quadrants'"),
        ({"sweep": "hit", "values": [1]}, "Did you mean 'hits'"),
        ({"sweep": "hits"}, "needs `values`"),
        ({"sweep": "hits", "values": ["many"]}, "hits='many'"),
        ({"values": [1]}, "needs `sweep`"),
    ],
)
def test_declare_experiment_rejects_a_mistake_at_once(make_book, arguments, message):
    with pytest.raises(UserError, match=message):
        make_book().declare_experiment(**{"name": "headline", "methods": PAIR} | arguments)


def test_declare_experiment_rejects_an_unknown_method_that_the_profile_would_skip(make_book):
    with pytest.raises(UserError, match="Unknown method 'tppt'"):
        make_book(half="open-world").declare_experiment("coco_c", ["zero-shot", "tppt"])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"row_a": {"methods": ["zero_shot"]}}, "Unknown method 'zero_shot'"),
        ({"row_a": {"settings": {"vlod_tta": {"rate": 1}}}}, "Unknown method 'vlod_tta'"),
        ({"row_a": {"settings": {"iwe": {"rte": 1}}}}, "setting of iwe: 'rte'"),
        ({"row_a": {"settings": {"*": {"rte": 1}}}}, "'rte'"),
        ({"row_a": {"severities": [3]}}, "`severities` has no effect without `corruptions`"),
        ({"row_a": {"corruptions": ["snow"]}}, "`corruptions` needs `severities`"),
        ({"row_a": {"nme": 1, "limit": 0}}, r"data.0.limit: .*; .*data.0.nme: unknown field"),
        ({"profile": {"points": {"rates": [1]}}}, "'rates'. Did you mean 'rate'"),
        ({"profile": {"extends": "dem"}}, "Did you mean 'demo'"),
        ({"profile": {"extends": "mine.yaml"}}, "Unknown profile 'mine.yaml'"),
        ({"profile": {"detection": {"headlin": {}}}}, "'headlin'. Did you mean 'headline'"),
    ],
)
def test_profile_typo_is_an_error_that_names_it(make_book, changes, message):
    with pytest.raises(UserError, match=message):
        make_book(**changes).declare_experiment("headline", PAIR)


def test_load_profile_rejects_a_repeated_key():
    Path("twice.yaml").write_text("note: a\nnote: b\n")
    with pytest.raises(UserError, match="'note'"):
        load_profile("twice.yaml")


def test_load_profile_merges_over_the_profile_that_it_extends():
    Path("mine.yaml").write_text(
        "extends: sample\npoints: {rate: [1e-3]}\ndetection: {headline: {data: [{name: aquarium}]}}"
    )
    mine, sample = load_profile("mine.yaml"), load_profile("sample")
    assert (mine.name, mine.points["rate"], mine.points["theta"]) == ("mine", [0.001], sample.points["theta"])
    assert [row.name for row in mine.detection["headline"].data] == ["aquarium"]
    assert mine.detection["headline"].detectors == sample.detection["headline"].detectors
    assert mine.open_world == sample.open_world


@pytest.mark.parametrize("name", ["demo", "sample", "paper"])
def test_built_in_profile_defines_only_experiments_that_notebooks_declare(name):
    profile = load_profile(name)
    assert set(profile.detection) <= set(EXPERIMENT_NAMES["detection"])
    assert set(profile.open_world) <= set(EXPERIMENT_NAMES["open_world"])


def test_limit_in_a_cell_replaces_the_profiles_and_the_parameter_caps_it(make_book):
    def list_limits(book, **arguments):
        return [cell.data.limit for cell in book.declare_experiment("headline", ["weak"], **arguments).cells]

    assert list_limits(make_book(row_a={"limit": 2})) == [2, None]
    assert list_limits(make_book(row_a={"limit": 2}), limit=3) == [3, 3]
    assert list_limits(make_book(row_a={"limit": 2}, limit=1), limit=3) == [1, 1]


def test_parameters_narrow_data_and_methods_and_keep_the_control(make_book):
    methods = ["weak", "strong", "unavailable"]
    grid = make_book(data="B", method="strong").declare_experiment("headline", methods)
    assert [(entry.data, entry.variant) for entry in grid.entries] == [("B", "weak"), ("B", "strong")]
    assert not make_book(method="iwe").declare_experiment("headline", methods).is_enabled


def test_parameters_substitute_data_and_add_methods_for_a_named_table(make_book, dog_sets):
    book = make_book(only="t", data=dog_sets[100], method="strong", detector="other-quadrants")
    grid = book.declare_experiment("headline", ["weak"])
    coordinates = [(entry.model, entry.data, entry.variant) for entry in grid.entries]
    assert coordinates == [("other-quadrants", "dogs100", name) for name in PAIR]


def test_methods_parameter_adds_rows_whatever_the_profile_leaves_out(make_book):
    book = make_book(row_a={"methods": ["weak"]}, methods="strong, vlbo")
    assert len(book.declare_experiment("headline", ["weak"], accepts_extra_methods=True).cells) == 4
    assert len(book.declare_experiment("headline", ["weak"]).cells) == 2


def test_weights_parameter_changes_one_detector_and_drops_none():
    book = Workbook("paper", weights="mine.pt", dry_run=True)
    cells = book.declare_experiment("baselines", ["zero-shot"]).cells
    expected = {("yolo-world-s", Path("mine.pt").absolute()), ("grounding-dino-t", None)}
    assert {(cell.detector, cell.weights) for cell in cells} == expected
    fine_tuned = book.declare_experiment("fine_tuned_on_voc", ["zero-shot"]).cells
    assert {cell.weights.name for cell in fine_tuned} == {"mine.pt", "yolov8s-world-voc.pt"}


def test_detector_parameter_does_not_narrow_open_world_experiments():
    book = Workbook("demo", detector="quadrants", limit=3, dry_run=True)
    assert book.declare_experiment("streams", ["test"]).scope == "limit=3"
    assert book.declare_experiment("headline", ["weak"]).scope == "limit=3 detector=quadrants"


def test_data_parameter_rejects_an_unknown_set():
    with pytest.raises(UserError, match="clipart1k"):
        Workbook("demo", data="clipart1kk")


def test_format_plan_counts_stored_and_pending_passes_per_table(make_book, monkeypatch):
    monkeypatch.setattr("vlodtta_lib.experiments.runner.read_seconds_per_image", lambda store, key: 3.5)
    book = make_book(seed=255)
    grid = book.declare_experiment("headline", PAIR)
    book.write_table("t", "T", grid.select(data="A"), "mAP")
    plan = format_plan({"a": grid.select(data="A"), "both": grid}, Execution(precision="fp32"))
    rows = {line.split()[0]: line.split()[1:] for line in plan.splitlines() if line}
    assert rows["a"] == ["2", "of", "2", "8", "0"]
    assert rows["both"][:5] == ["4", "of", "4", "8", "20"]
    assert rows["all,"][-6:-1] == ["4", "of", "4", "8", "20"]
    assert rows["both"][5] == "0:01:10" and "Nothing is missing." in plan


def test_paper_profile_uses_the_papers_rates():
    variants = ["vlod-tta", make_variant("vlod-tta", "norm", sites="norm")]
    grid = Workbook("paper", dry_run=True).declare_experiment("ablations", variants)
    rates = {(entry.data, entry.variant): entry.settings["rate"] for entry in grid.entries}
    assert (rates["Watercolor", "norm"], rates["ClipArt", "norm"], rates["Comic", "vlod-tta"]) == (
        1e-2,
        3e-2,
        5e-3,
    )
