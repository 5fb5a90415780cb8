import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_notebook

from vlodtta_lib.notebook.parameters import parse_parameter_value
from vlodtta_lib.paths import get_packaged_workbook


def write_notebook(path, parameters, *cells):
    first = new_code_cell(parameters, metadata={"tags": ["parameters"]})
    kernel = {"name": "a-kernel-that-is-gone", "display_name": "Gone", "language": "python"}
    nbformat.write(
        new_notebook(cells=[first, *map(new_code_cell, cells)], metadata={"kernelspec": kernel}), path
    )


@pytest.mark.parametrize(
    ("text", "value"),
    [("false", False), ("None", None), ("5e-4", 5e-4), ('["a"]', ["a"]), ("snow:5", "snow:5"), ("no", "no")],
)
def test_parse_parameter_value_converts_json_and_constants(text, value):
    assert parse_parameter_value(text) == value


def test_run_uses_the_copied_workbook_and_the_current_interpreter(vlodtta, installed, monkeypatch, tmp_path):
    other_python = tmp_path / "jupyter/kernels/python3/kernel.json"
    other_python.parent.mkdir(parents=True)
    other_python.write_text(json.dumps({"argv": ["false"], "display_name": "Other", "language": "python"}))
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path / "jupyter"))
    assert vlodtta("init copy").code == 0
    monkeypatch.chdir("copy")
    Path("data_manifests/mine.yaml").write_text("extends: digits")
    write_notebook("notebooks/a_broken.ipynb", "seed = 0", "1 / 0")
    write_notebook(
        "notebooks/01_motivation.ipynb",
        "out = None\nflag: bool | None = True  # a = b",
        "import json, pathlib, sys\nfrom vlodtta_lib.data.manifests import list_manifest_names",
        "facts = [sys.prefix, flag, 'mine' in list_manifest_names()]",
        "pathlib.Path(out, 'facts.json').write_text(json.dumps(facts))",
    )
    monkeypatch.chdir("notebooks")
    done = installed("run a_broken 01_motivation -p flag false")

    output_directory = Path("../figures/demo")
    assert json.loads((output_directory / "facts.json").read_text()) == [sys.prefix, False, True]
    assert {path.stem for path in (output_directory / "executed").iterdir()} == {"a_broken", "01_motivation"}
    assert (output_directory / "README.md").is_file()
    assert done.code == 1
    assert not [line for line in done.err.splitlines() if "a_broken failed: ZeroDivisionError" not in line]
    assert not nbformat.read("01_motivation.ipynb", 4).cells[-1].outputs


def test_run_shuts_each_kernel_down_before_the_next_notebook(vlodtta):
    write_notebook(
        "first.ipynb",
        "seed = 0",
        "import atexit, os, pathlib, tqdm\nlist(tqdm.trange(2))",
        "atexit.register(pathlib.Path('ended').write_text, str(os.getpid()))",
    )
    write_notebook(
        "second.ipynb",
        "seed = 0",
        "import pathlib, psutil\nassert not psutil.pid_exists(int(pathlib.Path('ended').read_text()))",
    )
    done = vlodtta("run first.ipynb second.ipynb --out out")
    assert done.code == 0, done.err


def test_init_replaces_nothing(vlodtta):
    Path("notebooks").mkdir()
    assert vlodtta("init .").code == 2
    assert [path.name for path in Path().rglob("*")] == ["notebooks"]


def test_run_refuses_to_overwrite_its_input(vlodtta):
    Path("out/executed").mkdir(parents=True)
    write_notebook("out/executed/a.ipynb", "seed = 0")
    assert "would be replaced" in vlodtta("run out/executed/a.ipynb --out out").err


def test_run_without_names_executes_all_but_the_template(vlodtta, monkeypatch):
    ran = {}
    monkeypatch.setattr(
        "vlodtta_lib.notebook.kernel.execute_notebook",
        lambda path, _, values: ran.update({path.stem: values}),
    )
    assert vlodtta("run -p half detection --seed 4").code == 0
    assert len(ran) == 8
    common = {"profile": "demo", "out": str(Path("figures/demo").absolute()), "seed": 4}
    assert (ran["your_own_data"], ran["02_main_tables"]) == (common, common | {"half": "detection"})


def test_run_paper_profile_prints_its_plan_first(vlodtta, monkeypatch, tmp_path):
    monkeypatch.setenv("VLODTTA_DATA", str(tmp_path))
    monkeypatch.setattr("vlodtta_lib.notebook.kernel.execute_notebook", lambda *arguments: None)
    listing, started, _ = vlodtta("run 02_main_tables --profile paper").out.partition("[1/1]")
    assert started
    assert listing.count("vlodtta data fetch mnist-test") == 1
    assert (
        "vlodtta data fetch coco" in listing
        and "yolov8s-world.pt" in listing
        and "vlod-tta_table_01" in listing
    )


def test_run_only_executes_the_notebooks_that_write_those_tables(vlodtta, monkeypatch):
    ran = {}
    monkeypatch.setattr(
        "vlodtta_lib.notebook.kernel.execute_notebook",
        lambda path, _, values: ran.update({path.stem: values}),
    )
    assert (
        vlodtta("run --only vlod-tta_table_01,vlbo_figure_05 --data clipart1k --method tpt --out o").code == 0
    )
    assert {name: values["only"] for name, values in ran.items()} == {
        "02_main_tables": ["vlod-tta_table_01"],
        "04_observations": ["vlbo_figure_05"],
    }
    assert (ran["02_main_tables"]["data"], ran["02_main_tables"]["method"]) == ("clipart1k", "tpt")
    assert "Did you mean 'vlod-tta_table_" in vlodtta("run --only vlod-tta_table_1").err


def test_run_sample_without_its_data_fails_and_changes_nothing(vlodtta, monkeypatch, tmp_path):
    monkeypatch.setenv("VLODTTA_DATA", str(tmp_path))
    done = vlodtta("run --profile sample")
    assert done.code == 2
    assert "None of the data of the profile sample is on this machine" in done.err
    assert not list(Path().iterdir())


def test_plan_counts_each_tables_work_and_downloads_nothing(vlodtta, monkeypatch, tmp_path):
    monkeypatch.setenv("VLODTTA_DATA", str(tmp_path))
    monkeypatch.delenv("VLODTTA_OFFLINE")
    monkeypatch.setattr("pooch.retrieve", lambda *arguments, **options: pytest.fail("downloaded"))
    listing = vlodtta("run --profile paper --plan --only vlod-tta_table_03,vlod-tta_table_12").out
    assert "0 of 15" in next(line for line in listing.splitlines() if line.startswith("vlod-tta_table_03"))
    assert "a run downloads it" in listing and "vlodtta data fetch clipart1k" in listing
    assert "yolov8s-world-voc.pt does not exist. Make these weights with `vlodtta train`" in listing
    assert not list(Path().iterdir())


def test_wheel_contains_the_workbook_and_works_outside_the_checkout():
    root = get_packaged_workbook()
    build = [
        sys.executable,
        "-m",
        "hatchling",
        "build",
        "--target",
        "wheel",
        "--directory",
        Path("dist").absolute(),
    ]
    subprocess.run(build, cwd=root, check=True, capture_output=True)
    zipfile.ZipFile(next(Path("dist").glob("*.whl"))).extractall("site")
    shutil.rmtree("dist")
    subprocess.run([sys.executable, "-m", "vlodtta_lib", "init", "../copy"], cwd="site", check=True)
    for pattern in ("notebooks/*.ipynb", "notebooks/profiles/*.yaml", "data_manifests/**/*.yaml"):
        expected = {path.relative_to(root) for path in root.glob(pattern)}
        assert {path.relative_to("copy") for path in Path("copy").glob(pattern)} == expected
    for path in root.glob("vlodtta_lib/**/*"):
        assert path.suffix not in (".py", ".yaml", ".csv") or ("site" / path.relative_to(root)).is_file()
