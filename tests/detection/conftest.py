import pytest

from tests.detection import tiny
from vlodtta_lib.detection.detectors.owl_vit import OwlVit
from vlodtta_lib.runtime.device import choose_runtime


@pytest.fixture(scope="session")
def tiny_owl_vit_directory(tmp_path_factory):
    return tiny.save_owl_vit(tmp_path_factory.mktemp("owl-vit"))


@pytest.fixture(scope="session")
def tiny_owl_vit(tiny_owl_vit_directory):
    return OwlVit(choose_runtime("cpu", "fp64"), tiny_owl_vit_directory)


@pytest.fixture(scope="session")
def images():
    """Three smooth random images of different shapes."""
    return tiny.create_smooth_images([(200, 100), (64, 64), (90, 130)])
