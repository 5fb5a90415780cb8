import matplotlib
import pytest
import yaml

from tests.experiments.fakes import QuadrantDetector
from tests.notebook import scripted
from vlodtta_lib.detection import registry as detection
from vlodtta_lib.notebook.workbook import Workbook
from vlodtta_lib.openworld import registry as openworld


@pytest.fixture(autouse=True)
def scripted_methods(monkeypatch, tmp_path):
    """Register the scripted methods for one test, in an empty working directory."""
    monkeypatch.chdir(tmp_path)
    for registry in (detection.METHODS, detection.DETECTORS, openworld.METHODS):
        monkeypatch.setattr(registry, "_entries", dict(registry._entries))
    for name in ("quadrants", "other-quadrants"):
        detection.DETECTORS.register(name, QuadrantDetector)
    detection.METHODS.register("weak", scripted.FindDogs)
    detection.METHODS.register("strong", scripted.FindMoreDogs)
    detection.METHODS.register("unavailable", scripted.NeedsMissingFile)
    openworld.METHODS.register("accept-bright", scripted.AcceptBright)
    with matplotlib.rc_context():
        yield


@pytest.fixture(scope="session")
def dog_sets(tmp_path_factory):
    """The paths of sets of 4, 10 and 100 images, by their size."""
    root = tmp_path_factory.mktemp("dogs")
    return {
        count: scripted.write_dog_set(root / f"dogs{count}", count, count + 100) for count in (4, 10, 100)
    }


@pytest.fixture
def make_book(tmp_path, dog_sets):
    """Create a workbook whose experiment `headline` has the set A of 4 images and B of 10."""

    def make(row_a=None, row_b=None, profile=None, name="mine", **parameters):
        rows = [{"label": "A", "name": dog_sets[4]} | (row_a or {})]
        rows += [{"label": "B", "name": dog_sets[10]} | (row_b or {})]
        content = {"detector": {"name": "quadrants"}, "detection": {"headline": {"data": rows}}}
        (tmp_path / f"{name}.yaml").write_text(yaml.safe_dump(content | (profile or {})))
        return Workbook(tmp_path / f"{name}.yaml", tmp_path / "out", precision="fp32", **parameters)

    return make


@pytest.fixture
def displayed(monkeypatch):
    """The data of everything that a workbook displays."""
    items = []
    monkeypatch.setattr("vlodtta_lib.notebook.workbook.display", lambda item: items.append(item.data))
    return items
