import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

import vlodtta_lib
from tests.interfaces.files import DETECT_OPTIONS, read_coco
from vlodtta_lib import cli

DETECT = "detect in --classes cat --out out"
CLASSIFY = "classify in --classes cat,dog --out out"


@pytest.mark.parametrize("arguments", [["--help"], ["data", "list"]])
def test_help_and_data_list_import_no_heavy_library(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "vlodtta_lib", *arguments]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "vlodtta_lib.cli" in imported
    assert not imported & {"numpy", "torch", "pandas", "PIL"}
    assert "pydantic" not in imported or arguments == ["data", "list"]  # it validates the manifests


def test_data_list_and_check_describe_demo_set(installed, vlodtta):
    rows = {row[0]: row[1:4] for row in map(str.split, installed("data list").out.splitlines()) if row}
    assert rows["demo-photos"] == ["detection", "demo", "yes"]
    assert re.search(r"images: 9\b", vlodtta("data check demo-photos").out)


@pytest.mark.parametrize("command", ["detect", "classify", "evaluate"])
def test_api_function_has_options_of_command(command):
    (commands,) = cli.make_parser()._subparsers._group_actions
    options = {action.dest for action in commands.choices[command]._actions} - {"help", "plugin"}
    assert options == set(inspect.signature(getattr(vlodtta_lib, command)).parameters)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "COMMAND"),
        ("detect in --out out", "--classes"),
        ("detect nowhere --classes cat --out out", "nowhere does not exist"),
        ("detect in --classes , --out out", "names no class"),
        ("detect in --classes cat --out in/a.png/x", "is a file"),
        ("detect in --classes cat --out ''", "--out is empty"),
        (f"{DETECT} --method vlodtta", "Did you mean 'vlod-tta'"),
        (f"{DETECT} --method iwe --method ips", "given twice"),
        (f"{DETECT} --detector owlvit", "Did you mean 'owl-vit'"),
        (f"{DETECT} --min-score 50", "--min-score=50"),
        (f"{DETECT} --min-score nan", "--min-score=nan"),
        (f"{DETECT} --seed -1", "--seed=-1"),
        (f"{DETECT} --set rate", "NAME=VALUE"),
        (f"{DETECT} --method iwe --set rat=1", "Did you mean 'rate'"),
        (f"{DETECT} --method iwe --set rate=fast", "rate='fast'"),
        (f"{DETECT} --method iwe --set ips.rho=1", "the methods are iwe"),
        (f"{DETECT} --method iwe --set rate=1 --set rate=2", "two values"),
        (f"{DETECT} --config x.py", "--config does not apply"),
        (f"{DETECT} --prompts absent.yaml", "absent.yaml"),
        (f"{DETECT} --device cuda:99", "cannot be used"),
        (f"{DETECT} --detector yolo-world-s --weights absent.pt", "absent.pt"),
        (f"{CLASSIFY} --method vlbo", "--model"),
        (f"{CLASSIFY} --weights x.pt", "--weights does not apply"),
        ("classify in --classes cat,Unknown --out out", "Remove it from --classes"),
        (f"{DETECT} --size 76800", "--size=76800"),
        (f"{DETECT} --clip rn50", "--clip does not apply to owl-vit"),
        (f"{DETECT} --detector yolov5n --prompts generic", "--prompts does not apply"),
        (f"{DETECT} --detector yolov5n --method tpt", "text"),
        (f"{DETECT} --frame-stride 2", "--frame-stride does not apply without a video"),
        (f"{DETECT} --format voc", "Unknown format 'voc'"),
        (f"{DETECT} --plugin absent.py", "absent.py cannot be read"),
        (f"{CLASSIFY} --source-images in", "--source-images does not apply to vlbo-plus"),
        (f"{CLASSIFY} --method clip --model resnet50", "--model does not apply to clip"),
        (f"{CLASSIFY} --method test --model resnet50 --clip rn50", "--clip does not apply to test"),
        (f"{CLASSIFY} --method clip --min-probability 0.9", "--min-probability does not apply to clip"),
        (f"{CLASSIFY} --min-probability 90", "--min-probability=90"),
        ("evaluate demo-crops --method clip --source-images in --out out", "--source-images does not apply"),
        ("methods vlodtta", "Did you mean 'vlod-tta'"),
        ("evaluate demo-photo --method zero-shot --out out", "Did you mean 'demo-photos'"),
        ("evaluate demo-photos --method vlbo --out out", "has boxes"),
        ("evaluate in --method zero-shot --out out", "no COCO, VOC or YOLO labels"),
        ("evaluate demo-photos --method zero-shot --outliers noise --out out", "--outliers does not apply"),
        ("evaluate demo-photos --method zero-shot --set rate=1 --out out", "for zero-shot"),
        ("evaluate demo-photos --method zero-shot --corruption snow --out out", "severity"),
        ("evaluate demo-photos --method zero-shot --split tset --out out", "no split 'tset'"),
        ("evaluate demo-photos --method zero-shot --limit 0 --out out", "limit=0"),
        ("evaluate demo-crops --method clip --corruption snow:5,fog:5 --out out", "one --corruption"),
        ("train demo-crops --out out", "--model is required"),
        ("train demo-photos --out out", "Only YOLO-World"),
        ("data fetch cityscapes --archive absent.zip", "absent.zip"),
        ("run 01_motivaton --out out", "Did you mean '01_motivation'"),
        ("run --profile papre --out out", "Did you mean 'paper'"),
        ("run -p devise cpu --out out", "Did you mean 'device'"),
        ("run -p seed 1 --seed 2 --out out", "Keep one"),
        ("run --device cuda:99 --out out", "cannot be used"),
    ],
)
def test_bad_input_gets_one_line_before_any_work(vlodtta, save_images, monkeypatch, line, message):
    def fail_test(*arguments):
        pytest.fail("work began")

    monkeypatch.setattr("vlodtta_lib.experiments.executors.Executor.run", fail_test)
    monkeypatch.setattr("vlodtta_lib.notebook.kernel.execute_notebook", fail_test)
    save_images("in/a.png")
    result = vlodtta(line)
    assert (result.code, len(result.err.splitlines())) == (2, 1)
    assert message in result.err
    assert not Path("out").exists()


@pytest.mark.parametrize("name", ["detect", "classify", "evaluate"])
def test_api_docstring_describes_every_parameter(name):
    function = getattr(vlodtta_lib, name)
    docstring = inspect.getdoc(function)
    assert re.findall(r"^    (\w+): ", docstring, re.MULTILINE) == list(
        inspect.signature(function).parameters
    )
    assert "Returns:" in docstring and "Example:" in docstring


def test_replace_parameter_names_rewrites_only_parameters_of_command():
    flags = {"min_score": "--min-score", "out": "--out"}
    message = "min_score=2 in out=a.png: change `out`, `min_score=0.5` or `rate`."
    expected = "--min-score=2 in out=a.png: change --out, --min-score 0.5 or `rate`."
    assert cli.replace_parameter_names(message, flags) == expected


def test_main_leaves_allocator_of_calling_process_unchanged(vlodtta, save_images, monkeypatch):
    calls = []
    monkeypatch.setattr("vlodtta_lib.runtime.optimizations.configure_allocator", lambda: calls.append(1))
    save_images("a.png")
    assert vlodtta(f"detect a.png {DETECT_OPTIONS} --out out").code == 0
    assert calls == []


@pytest.mark.skipif(sys.platform != "linux", reason="RLIMIT_AS is enforced only on Linux")
def test_extreme_input_gets_one_line_under_memory_and_time_limits(save_images):
    save_images("in/a.png")
    depth = 200_000
    Path("deep.json").write_text("[" * depth + "]" * depth)
    Path("deep.yaml").write_text("a: " + "[" * depth + "]" * depth)
    lines = [
        "data check ./deep.json",
        "data check ./deep.yaml",
        "run --profile deep.yaml --out out",
        "evaluate ./deep.json --method zero-shot --out out",
        f"{DETECT} --prompts deep.json",
        f"{DETECT} --prompts deep.yaml",
        f"{DETECT} --size 76800",
        "evaluate demo-photos --method zero-shot --detector yolo-world-s --size 76800 --out out",
    ]
    script = f"""
import resource, sys
from pathlib import Path
from vlodtta_lib import cli, detect, evaluate
address_space = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (address_space + 2**31,) * 2)
for line in {lines!r}:
    print(cli.main(line.split()))
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=300)
    assert process.stdout.split() == ["2"] * len(lines), process.stderr
    messages = process.stderr.splitlines()
    assert [len(message) < 400 for message in messages] == [True] * len(lines)
    assert all("deep." in message or "--size=76800" in message for message in messages)


def test_main_reports_failed_allocation_in_one_line(vlodtta, save_images, monkeypatch):
    import torch

    from vlodtta_lib.detection import episode

    monkeypatch.setattr(episode, "adapt", lambda *arguments: torch.empty(2**50))
    save_images("a.png")
    result = vlodtta(f"detect a.png {DETECT_OPTIONS} --seed 91 --out out")
    assert (result.code, len(result.err.splitlines())) == (2, 1) and "memory" in result.err


PLUGIN = """
from __future__ import annotations
from dataclasses import dataclass
from vlodtta_lib.detection.episode import Method
from vlodtta_lib.detection.registry import METHODS

@dataclass(frozen=True)
class Shifted(Method):
    "Adds a constant to every logit."
    shift: float = 1.5

    def detect(self, episode, state):
        proposals = episode.initial_proposals
        return episode.detections(proposals, proposals.logits() + self.shift)

METHODS.register("shifted", Shifted)
"""


def test_plugin_adds_method_and_its_edit_is_recomputed(vlodtta, save_images):
    save_images("a.png")
    line = "detect a.png --classes cat --detector quadrants --method shifted --min-score 0 --out out"
    assert "Unknown detection method 'shifted'" in vlodtta(line).err
    best_scores = []
    for operator in "+-":
        Path("mine.py").write_text(PLUGIN.replace("+ self", f"{operator} self"))
        assert vlodtta(f"{line} --plugin mine.py").code == 0
        best_scores.append(read_coco("out")["annotations"][0]["score"])
    assert best_scores[0] > best_scores[1]


@pytest.mark.parametrize(
    ("source", "message"), [("\n1 / 0", "mine.py failed at line 2: ZeroDivisionError"), ("\ndef", "line 2")]
)
def test_plugin_error_names_its_line(vlodtta, source, message):
    Path("mine.py").write_text(source)
    result = vlodtta("methods --plugin mine.py")
    assert (result.code, len(result.err.splitlines())) == (2, 1) and message in result.err


def test_methods_lists_settings_with_resolved_defaults(vlodtta):
    Path("mine.py").write_text(PLUGIN)
    listing = vlodtta("methods --plugin mine.py").out
    assert {"zero-shot", "vlod-tta", "vlbo", "shifted"} <= set(
        re.findall(r"^  (\S+)$", listing, re.MULTILINE)
    )
    assert "Adds a constant to every logit.\n      shift=1.5" in listing
    assert "batch_size=128" in vlodtta("methods tent").out
    assert "batch_size=256" in vlodtta("methods tent --model cifar10-resnet32").out
    assert "Not available" in vlodtta("methods tpt --detector yolov5n").out


def test_cache_info_counts_results_and_clear_removes_them(vlodtta, save_images, monkeypatch):
    def count_result_files():
        return int(re.search(r"^results +(\d+)", vlodtta("cache info").out, re.MULTILINE)[1])

    monkeypatch.setenv("VLODTTA_CACHE", str(Path("cache").absolute()))
    save_images("a.png", "cache/mine.png")
    vlodtta(f"detect a.png {DETECT_OPTIONS} --out out")
    assert count_result_files() > 0
    assert vlodtta("cache clear").code == 0
    assert count_result_files() == 0 and Path("cache/mine.png").exists()
