import os
import sys
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """Two processes need about 7 GB. With less, the tests run in this one."""
    return 2 if os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") > 7.5e9 else 0


@pytest.fixture(autouse=True, scope="session")
def isolated_store(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VLODTTA_CACHE", str(tmp_path_factory.mktemp("store")))
        patch.setenv("VLODTTA_OFFLINE", "1")  # a test of downloads unsets it, and serves on loopback
        yield


@pytest.fixture(autouse=True, scope="module")
def released_models():
    """Otherwise each process keeps its largest test's memory to the end."""
    from vlodtta_lib.experiments.models import (
        release_models,  # not at the top: xdist's controller needs no PyTorch
    )

    yield
    release_models()


@pytest.fixture(scope="session")
def samples():
    """The directory of real samples."""
    root = os.environ.get("VLODTTA_DATA")
    if not root or not (Path(root) / "voc2012").is_dir():
        pytest.skip("needs the real samples: set VLODTTA_DATA")
    return Path(root)


@pytest.fixture(autouse=True)
def empty_download_failure_cache():
    yield
    if downloads := sys.modules.get("vlodtta_lib.downloads"):
        downloads._recent_failures.clear()
