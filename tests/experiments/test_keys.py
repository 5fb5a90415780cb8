"""What must be computed anew, and what must not."""

import ast
import functools
import importlib.metadata
import reprlib
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest
from IPython.core.compilerop import CachingCompiler
from PIL import Image

from tests.experiments import fakes
from tests.experiments.fakes import (
    SyntheticData,
    create_detection_cell,
    create_stream_cell,
    list_predictions,
    write_dataset,
)
from vlodtta_lib.experiments.cache import sources
from vlodtta_lib.experiments.cache.keys import compute_key
from vlodtta_lib.experiments.runner import resolve_task


@pytest.mark.parametrize(
    "cell",
    [create_detection_cell("vlod-tta"), create_detection_cell("running-mean"), create_stream_cell()],
    ids=lambda c: c.method,
)
def test_key_covers_severity_precision_seed_class_names_and_image_bytes(cell, is_computed, tmp_path):
    data = replace(write_dataset(tmp_path, 3), corruptions=("contrast:1",))
    cell = replace(cell, data=data)
    assert is_computed(cell)
    assert not is_computed(replace(cell, tags={"any": "thing"}, data=replace(data, name="renamed")))
    assert is_computed(replace(cell, data=replace(data, corruptions=("contrast:2",))))
    assert is_computed(replace(cell, data=replace(data, classes=("dog", "cat"))))
    assert is_computed(replace(cell, seed=1))
    assert is_computed(cell, precision="fp64")
    Image.new("RGB", (16, 16), "red").save(tmp_path / "1.png")
    assert is_computed(cell)


def test_key_covers_resolved_settings_and_prompt_texts(is_computed, tmp_path):
    assert is_computed(create_detection_cell("vlod-tta"))
    assert not is_computed(create_detection_cell("vlod-tta", settings={"theta": "0.5"}))
    assert is_computed(create_detection_cell("vlod-tta", settings={"theta": 0.6}))
    assert is_computed(create_detection_cell("vlod-tta", options={"batch_size": 2}))
    for word in ("kitten", "tabby"):
        (tmp_path / "prompts.yaml").write_text(f"cat: [{word}]")
        assert is_computed(create_detection_cell("vlod-tta", prompts=tmp_path / "prompts.yaml"))
    assert not is_computed(create_detection_cell("vlod-tta", prompts={"cat": ["tabby"], "dog": ["dog"]}))


def test_key_covers_weight_bytes_and_changed_weights_are_reloaded(run, is_computed, tmp_path):
    path = tmp_path / "weights"
    path.write_text("2")
    before = list_predictions(run([create_detection_cell(weights=path)]))
    assert not is_computed(create_detection_cell(weights=path.rename(tmp_path / "moved")))
    path.write_text("9")
    assert list_predictions(run([create_detection_cell(weights=path)])) != before


NOTEBOOK_CELL = """
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
import numpy as np
import torch
from vlodtta_lib.detection.episode import Method

SHIFTS = {"all": 0.1}
TENSOR, ARRAY = torch.tensor(0.2), np.full(2000, 0.3)
LAYER = torch.nn.Softplus(beta=0.4)
scaled = partial(torch.mul, other=0.5)

@lru_cache
def helper(extra=0.6):
    return extra + 0.7

class Base(Method):
    @cached_property
    def inherited(self):
        return 0.8

@dataclass(frozen=True)
class Mine(Base):
    rate: float = 0.9

    @torch.no_grad()
    def detect(self, episode, state):
        # comment
        shift = sum(SHIFTS[name] for name in {"all"}) + TENSOR + ARRAY[0] + helper() + self.inherited
        logits = scaled(LAYER(episode.initial_proposals.logits())) + shift * 1.1 + self.rate
        return episode.detections(episode.initial_proposals, logits)
"""


def run_notebook_cell(text, namespace=None, has_source=True):
    """Execute `text` as IPython does: statement by statement, with the text in `linecache`."""
    namespace = namespace or {"__name__": "__main__"}
    file_name = CachingCompiler().cache(text) if has_source else "<string>"
    for statement in ast.parse(text).body:
        exec(compile(ast.Module([statement], []), file_name, "exec"), namespace)
    return namespace


def define_method(text, **options):
    fakes.detection.METHODS.register("mine", run_notebook_cell(text, **options)["Mine"])
    return create_detection_cell("mine", SyntheticData(1))


@pytest.mark.parametrize("number", ["0.1", "0.2", "0.3", "0.4", "0.5", "0.6", "0.7", "0.8", "0.9", "1.1"])
def test_key_covers_every_value_of_a_notebook_method(number, run):
    assert list_predictions(run([define_method(NOTEBOOK_CELL)])) != list_predictions(
        run([define_method(NOTEBOOK_CELL.replace(number, "0.05"))])
    )


def test_key_ignores_comments_and_docstrings_of_a_notebook_method(is_computed):
    assert is_computed(cell := define_method(NOTEBOOK_CELL))
    assert not is_computed(cell)
    assert not is_computed(
        define_method("\n\nOTHER = 1" + NOTEBOOK_CELL.replace("# comment", '"""A docstring."""'))
    )


def test_key_covers_the_imports_of_a_user_detector(run, tmp_path, monkeypatch):
    (tmp_path / "my_detector.py").write_text(
        "from tests.experiments.fakes import QuadrantDetector\n"
        "class Mine(QuadrantDetector):\n"
        "    def embed(self, texts):\n"
        "        import my_helper\n"
        "        return my_helper.scale() * super().embed(texts)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    actual = []
    for scale in (1, 2, 1):
        (tmp_path / "my_helper.py").write_text(f"def scale():\n    return {scale}\n")
        fakes.detection.DETECTORS.register("mine", importlib.import_module("my_detector").Mine)
        actual.append(list_predictions(run([create_detection_cell(detector="mine")])))
        del sys.modules["my_detector"], sys.modules["my_helper"]
    assert actual[0] == actual[2] != actual[1]


def test_digest_modules_covers_only_imported_modules():
    def covered(module):
        return {name.removeprefix("vlodtta_lib.") for name in sources.digest_modules(f"vlodtta_lib.{module}")}

    actual = covered("detection.methods")
    assert {"detection.iwe", "detection.ips", "detection.method_base", "detection.postprocess"} <= actual
    actual |= covered("openworld.vlbo") | covered("openworld.loop") | covered("openworld.models")
    assert {"openworld.filtering", "openworld.classifier", "runtime.clip"} <= actual
    for word in ("baselines", "plus", "registry", "metrics", "report", "experiments"):
        assert not [name for name in actual if word in name]


@pytest.fixture
def package(tmp_path, monkeypatch):
    """Writes one module of a stand-in package, and gives the digests that a new process would."""
    monkeypatch.setattr(sources, "_ROOT", tmp_path)
    (tmp_path / "vlodtta_lib").mkdir()

    def write(name, text):
        (tmp_path / "vlodtta_lib" / f"{name}.py").write_text(text)
        monkeypatch.setattr(sources, "_module_sources", {})
        return sources.digest_modules("vlodtta_lib.top")

    return write


def test_digest_modules_follows_imports_and_ignores_docstrings(package):
    package("inner", "def rate():\n    return 1\n")
    first = package("top", "def step():\n    from . import inner\n    return inner.rate()\n")
    assert package("inner", '"""Doc."""\n\ndef rate():  # why\n    """Doc."""\n    return (1)\n') == first
    assert package("plots", "x = 1") == first
    assert package("inner", "def rate():\n    return 2\n") != first


def test_digest_modules_is_unique_for_a_file_saved_after_import(package, monkeypatch):
    file_digests = package("top", "x = 2")
    monkeypatch.setitem(sys.modules, "vlodtta_lib.top", SimpleNamespace(__spec__=object()))
    running = sources.digest_modules("vlodtta_lib.top")
    assert file_digests != running == sources.digest_modules("vlodtta_lib.top")
    sys.modules["vlodtta_lib.top"].__spec__ = object()  # as a reload does
    assert sources.digest_modules("vlodtta_lib.top") != running


def edit_module(name, monkeypatch):
    spec, source = sources._module_sources[name]
    monkeypatch.setitem(sources._module_sources, name, (spec, replace(source, digest="edited")))


def test_key_covers_the_modules_of_a_built_in_method(monkeypatch):
    method = fakes.detection.make_method("iwe", "quadrants")
    before, name = compute_key(method), "vlodtta_lib.detection.iwe"
    edit_module(name, monkeypatch)
    assert compute_key(method) != before


def test_module_digest_ignores_the_wording_of_messages(package):
    text = """
def check(x):
    assert x, "{0}"
    warnings.warn("{0}")
    if x > {1}:
        raise UserError(f"{0} {{x}}")
"""
    first = package("top", text.format("Bad value.", 1))
    assert package("top", text.format("x is out of range:", 1)) == first
    assert package("top", text.format("Bad value.", 2)) != first


@pytest.mark.parametrize("cell", [create_detection_cell(), create_stream_cell()], ids=["detection", "stream"])
@pytest.mark.parametrize("name", ["data.images", "data.corruptions", "data.filters", "data.samples"])
def test_task_key_covers_the_code_that_produces_pixels(cell, name, monkeypatch):
    key = resolve_task(cell, "cpu", "fp32").key
    edit_module(f"vlodtta_lib.{name}", monkeypatch)
    assert resolve_task(cell, "cpu", "fp32").key != key


def test_task_key_covers_the_episode_and_the_device_type(monkeypatch):
    keys = [
        resolve_task(create_detection_cell(), device, "fp32").key for device in ("cuda:0", "cuda:1", "cpu")
    ]
    edit_module("vlodtta_lib.detection.episode", monkeypatch)
    assert keys[0] == keys[1] != keys[2] != resolve_task(create_detection_cell(), "cpu", "fp32").key


@pytest.mark.parametrize(
    ("library", "affected"),
    [
        ("transformers", [True, False]),
        ("torch", [True, True]),
        ("pillow", [True, True]),
        ("tqdm", [False, False]),
    ],
)
def test_key_covers_the_versions_of_the_libraries_that_compute(library, affected, monkeypatch):
    def compute_keys():
        owl_vit = fakes.detection.DETECTORS["owl-vit"]
        return [compute_key(owl_vit), resolve_task(create_stream_cell(), "cpu", "fp32").key]

    before, get_version = compute_keys(), importlib.metadata.version
    monkeypatch.setattr(
        importlib.metadata, "version", lambda name: "99.0" if name == library else get_version(name)
    )
    monkeypatch.setattr(
        sources, "get_library_versions", functools.cache(sources.get_library_versions.__wrapped__)
    )
    assert [old != new for old, new in zip(before, compute_keys(), strict=True)] == affected


def test_code_without_source_is_never_stale(run):
    cells = (
        define_method(NOTEBOOK_CELL.replace("1.1", number), has_source=False) for number in ("1.2", "1.3")
    )
    first, second = (list_predictions(run([cell])) for cell in cells)
    assert first != second


def test_variable_that_changes_between_runs_is_computed_anew(is_computed):
    namespace = run_notebook_cell(NOTEBOOK_CELL)
    fakes.detection.METHODS.register("mine", namespace["Mine"])
    cell = create_detection_cell("mine", SyntheticData(1))
    assert is_computed(cell)
    run_notebook_cell("detections, logits = 1, 2  # an attribute and a local of `detect`", namespace)
    assert not is_computed(cell)
    namespace["SHIFTS"]["all"] = 0.5
    assert is_computed(cell)


def test_lambdas_on_one_line_have_different_keys():
    namespace = run_notebook_cell("first, second = lambda: 1, lambda: 2")
    assert compute_key(namespace["first"]) != compute_key(namespace["second"])


def test_function_key_covers_a_package_module_reached_by_attributes(monkeypatch):
    text = "import vlodtta_lib.detection.iwe\ndef f(x):\n    return vlodtta_lib.detection.iwe.entropy(x)"
    function = run_notebook_cell(text)["f"]
    key = compute_key(function)
    edit_module("vlodtta_lib.detection.iwe", monkeypatch)
    assert compute_key(function) != key


def compute_key_in_new_process(value):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sources, "read_function", sources.read_function.__wrapped__)
        return compute_key(value)


def test_script_has_the_same_key_in_every_process(tmp_path):
    keys = []
    for name, prefix in [("a.py", ""), ("b.py", "# Moved, with a comment.\n")]:
        (tmp_path / name).write_text(prefix + NOTEBOOK_CELL)
        keys.append(compute_key_in_new_process(execute_file(tmp_path / name)["Mine"]()))
    assert keys[0] == keys[1] == compute_key_in_new_process(run_notebook_cell(NOTEBOOK_CELL)["Mine"]())


def execute_file(path):
    namespace = {"__name__": "__main__"}
    exec(compile(path.read_text(), path, "exec"), namespace)
    return namespace


def test_script_edited_after_it_ran_never_labels_old_code_as_new(tmp_path):
    path = tmp_path / "script.py"
    path.write_text("def scale(x):\n    return x + 2\n")
    old_function = execute_file(path)["scale"]
    path.write_text("def scale(x):\n    return x * 2\n")
    assert compute_key_in_new_process(old_function) != compute_key_in_new_process(execute_file(path)["scale"])


def test_global_counts_when_a_comprehension_reuses_its_name():
    text = "x = {}\ndef f():\n    return [x for x in range(2)], x"
    assert len({compute_key(run_notebook_cell(text.format(value))["f"]) for value in (1, 2)}) == 2


def test_key_covers_the_closure_of_a_function_that_a_library_returned():
    keys = [compute_key(reprlib.recursive_repr(fillvalue)) for fillvalue in ("a", "b", "a")]
    assert keys[0] == keys[2] != keys[1]
