"""Listing and checking data sets. Listing imports neither NumPy nor Pillow, and opens no data."""

import hashlib
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from vlodtta_lib.data.files import IMAGE_SUFFIXES, PathLike, find_files
from vlodtta_lib.data.manifests import Manifest, list_manifest_names, load_named_manifest
from vlodtta_lib.digests import compute_file_digest
from vlodtta_lib.errors import UserError

if TYPE_CHECKING:
    from vlodtta_lib.data import DetectionSet, Stream

KIND_ORDER = {"demo": 0, "sample": 1, "full": 2}
LABEL_SUFFIXES = frozenset({".xml", ".json", ".txt", ".yaml"})


class CatalogEntry(NamedTuple):
    name: str
    task: str
    kind: str
    title: str
    present: bool


class CheckResult(NamedTuple):
    dataset: "DetectionSet | Stream"
    faults: list[str]


def list_datasets() -> list[CatalogEntry]:
    manifests = {name: load_named_manifest(name) for name in list_manifest_names()}
    present = {name for name, manifest in manifests.items() if manifest.describe_missing() is None}
    entries = [
        CatalogEntry(
            name, manifest.task, manifest.kind, manifest.title, bool({name, manifest.clean_set} & present)
        )
        for name, manifest in manifests.items()
    ]
    return sorted(entries, key=lambda entry: KIND_ORDER.get(entry.kind, len(KIND_ORDER)))


def compute_directory_checksum(directory: Path) -> str:
    """Digest the names and bytes of every image and label file."""
    digest = hashlib.sha256()
    for name, path in find_files(directory, IMAGE_SUFFIXES | LABEL_SUFFIXES).items():
        digest.update(name.encode(errors="replace") + bytes.fromhex(compute_file_digest(path)))
    return f"sha256:{digest.hexdigest()}"


def check_dataset(name: PathLike, split: str | None = None) -> CheckResult:
    """Read the labels, decode the images, and compare with the manifest. Only unreadable labels raise.

    Args:
        name: A manifest's name or a data set's path.
        split: By default, every image that the manifest divides into splits, or else the default split.
    """
    from tqdm.auto import tqdm

    from vlodtta_lib.data import ClassificationData, DetectionData, prefetch_images
    from vlodtta_lib.data.discovery import resolve_manifest

    manifest = resolve_manifest(name)
    whole_split = "all" if manifest.split_fractions else "report"
    request_type = DetectionData if manifest.task == "detection" else ClassificationData
    dataset = request_type(str(name), split or whole_split).load()
    images = tqdm(
        prefetch_images(dataset.samples), manifest.name, len(dataset.samples), leave=False, disable=None
    )
    faults = [*dataset.skipped, *(str(image) for _, image in images if isinstance(image, UserError))]
    if split in (None, whole_split) and not (
        manifest.keep or (manifest.ignore and manifest.task != "detection")
    ):
        faults += manifest.describe_count_mismatch("report", len(dataset.samples) + len(dataset.skipped))
    return CheckResult(dataset, faults + _list_checksum_faults(manifest))


def _list_checksum_faults(manifest: Manifest) -> list[str]:
    from vlodtta_lib.data.downloads import has_checksum

    mismatched_paths = [
        path
        for download in manifest.downloads
        if (path := manifest.directory / download.file).is_file()
        and not has_checksum(path, download.checksum)
    ]
    if manifest.checksum and compute_directory_checksum(manifest.directory) != manifest.checksum:
        mismatched_paths.append(manifest.directory)
    return [f"{path} does not have the manifest's checksum. Fetch it again." for path in mismatched_paths]
