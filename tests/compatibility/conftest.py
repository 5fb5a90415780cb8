import io
import shutil
import subprocess
import tarfile

import pytest

RELEASED_COMMIT = "22267d8"


@pytest.fixture(scope="session")
def released_checkout(tmp_path_factory, pytestconfig):
    """The released commit's code, docs and manifests, taken from this repository's history."""
    paths = ["vlodtta_lib", "docs", "data_manifests", "tests"]
    command = ["git", "archive", RELEASED_COMMIT, *paths]
    archive = shutil.which("git") and subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True)
    if not archive or archive.returncode:
        pytest.skip(f"needs commit {RELEASED_COMMIT} in the git history")
    directory = tmp_path_factory.mktemp("released")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as tar:
        tar.extractall(directory, filter="data")
    return directory
