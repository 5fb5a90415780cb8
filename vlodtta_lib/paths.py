"""Where data, results and the workbook's files are stored."""

import os
from pathlib import Path

from platformdirs import user_cache_path


def get_data_root() -> Path:
    """The directory of data sets and, under `checkpoints/`, of weights that no model hub serves."""
    return Path(os.environ.get("VLODTTA_DATA") or user_cache_path("vlodtta") / "data").expanduser()


def get_cache_root() -> Path:
    """The directory of the result store and the embedding cache."""
    return Path(os.environ.get("VLODTTA_CACHE") or user_cache_path("vlodtta") / "store").expanduser()


def get_packaged_workbook() -> Path:
    """The directory that holds the `notebooks/` and `data_manifests/` of the wheel, or of the checkout."""
    package_directory = Path(__file__).resolve().parent
    wheel_workbook = package_directory / "workbook"
    return wheel_workbook if wheel_workbook.is_dir() else package_directory.parent


def find_workbook_root() -> Path:
    """The workbook that contains the working directory (see `vlodtta init`), or else the packaged one."""
    for directory in (Path.cwd(), *Path.cwd().parents):
        if (directory / "notebooks").is_dir() and (directory / "data_manifests").is_dir():
            return directory
    return get_packaged_workbook()
