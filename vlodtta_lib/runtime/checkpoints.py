"""Locating, downloading and reading weights."""

import hashlib
import io
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import huggingface_hub
import safetensors
import safetensors.torch
import torch

from vlodtta_lib.errors import MissingError, UserError
from vlodtta_lib.paths import get_data_root
from vlodtta_lib.runtime.pickles import load_restricted

# The revision of each default model. Any other repository is read at its main branch.
HUB_REVISIONS = {
    "google/owlvit-base-patch32": "cbc355fb364588351c5d51c7f74465e8e7ec6f72",
    "timm/vit_base_patch16_clip_224.openai": "977e3dd0ec55ab8da155f2fbeb6b5f54948b6e3d",
    "timm/vit_base_patch32_clip_224.openai": "a6f597a30f7b82c51704746581f9a4e41421e878",
    "timm/resnet50_clip.openai": "ec3d92cf63a5f9d591f0d611b736895966c73076",
    "timm/resnet50.tv_in1k": "78f3ecfdb38e06d9b8397f662e7ab8fee96026fa",
}
HUB_TIMEOUT_SECONDS = 20
ZIP_SIGNATURE = b"PK\x03\x04"
LEGACY_SIGNATURE = b"\x80\x02\x8a\x0a"  # torch.save before PyTorch 1.6
TRUSTED_LEGACY_DIGESTS = {"d509ac1820d7f25398913559d7e81a13229b1e7adc5648e3bfa5e22dc137f850"}  # ResNet-32
OTHER_SIGNATURES = {
    b"<": "an HTML or XML page, such as a download site's sign-in page",
    b"{": "a JSON document",
    b"version https://git-lfs": "a Git LFS pointer; `git lfs pull` fetches the weights",
    b"\x1f\x8b": "a gzip archive; extract it first",
    b"\x80": "a plain pickle, which cannot be read without running code",
    b"\x08": "probably an ONNX model",
}


def download_hub_file(repository: str, filename: str) -> Path:
    """Return a file of a Hugging Face repository. A cached copy is used without any request."""
    revision = HUB_REVISIONS.get(repository)
    cached_path = huggingface_hub.try_to_load_from_cache(repository, filename, revision=revision)
    if isinstance(cached_path, str):
        return Path(cached_path)
    from vlodtta_lib.downloads import PendingDownloadError, request_with_retries

    def request() -> str:
        # The metadata request fails at once without a network, where hf_hub_download retries for minutes.
        url = huggingface_hub.hf_hub_url(repository, filename, revision=revision)
        huggingface_hub.get_hf_file_metadata(url, timeout=HUB_TIMEOUT_SECONDS)
        return str(huggingface_hub.hf_hub_download(repository, filename, revision=revision))

    try:
        return Path(request_with_retries(f"{filename} of {repository}", request, (Exception,)))
    except PendingDownloadError:
        raise
    except MissingError as error:
        command = f"hf download {repository}" + (f" --revision {revision}" if revision else "")
        raise MissingError(f"{error} Run `{command}` where the hub can be reached.") from error


def locate_weights(
    weights: str | Path | None,
    filename: str,
    url: str | None = None,
    sha256: str | None = None,
    source: str = "",
) -> Path:
    """Return the user's `weights`, or else `filename` in the data root's `checkpoints/`.

    Args:
        weights: The user's path, or None for the published file.
        filename: The published file's name.
        url: Where the published file is downloaded from if it is missing.
        sha256: The checksum of that download, where one is known.
        source: Where a user can get the file, if there is no `url`.
    """
    path = Path(weights).expanduser() if weights else get_data_root() / "checkpoints" / filename
    if path.exists():
        return path
    if weights or not url:
        origin = f" Get them from {url or source} and put them there." if url or source else ""
        raise MissingError(f"The weights {path.name} are not in {path.parent}.{origin}")
    from vlodtta_lib.downloads import PendingDownloadError, download_file

    try:
        return download_file(url, path, sha256)
    except PendingDownloadError:
        raise
    except MissingError as error:
        raise MissingError(f"{error} Put the weights {path.name} in {path.parent}.") from error


def read_checkpoint(path: Path, classes: Iterable[type] = ()) -> Any:
    """Read a safetensors or torch.save file on the CPU, without running any code that it names.

    Args:
        path: The checkpoint.
        classes: Classes that may be instantiated. Every other object becomes a `pickles.StandIn`.
    """
    with path.open("rb") as file:
        header = file.read(64)
    if header[8:9] == b"{" and path.suffix == ".safetensors":
        return _read_safetensors(path)
    if header.startswith(LEGACY_SIGNATURE):
        return _read_legacy_checkpoint(path)
    if not header.startswith(ZIP_SIGNATURE):
        raise UserError(f"{path} is not a checkpoint: it is {_describe_content(header)}.")
    if not zipfile.is_zipfile(path):  # a zip archive's directory is at its end
        raise _make_truncation_error(path)
    try:
        return load_restricted(path, classes)
    except Exception as error:  # the unpickler passes on whatever a malformed stream causes
        raise UserError(f"{path} cannot be read as a checkpoint: it is {_describe_zip(path)}.") from error


def _read_safetensors(path: Path) -> dict[str, torch.Tensor]:
    try:
        return safetensors.torch.load_file(path)
    except safetensors.SafetensorError as error:
        raise _make_truncation_error(path) from error


def _read_legacy_checkpoint(path: Path) -> Any:
    """PyTorch has no safe reader for this format, so only a file with a known digest is unpickled."""
    content = path.read_bytes()
    if hashlib.sha256(content).hexdigest() not in TRUSTED_LEGACY_DIGESTS:
        raise UserError(
            f"{path} has the format of PyTorch before 1.6, and reading that can run code. If you trust it, "
            "convert it: torch.save(torch.load(OLD, map_location='cpu', weights_only=False), NEW)."
        )
    return torch.load(io.BytesIO(content), map_location="cpu", weights_only=False)


def _make_truncation_error(path: Path) -> UserError:
    return UserError(
        f"{path} is truncated at {path.stat().st_size:,} bytes. Check that its download finished."
    )


def _describe_content(header: bytes) -> str:
    for signature, description in OTHER_SIGNATURES.items():
        if header.lstrip().startswith(signature):
            return description
    return "neither a torch.save file nor a .safetensors file" if header else "empty"


def _describe_zip(path: Path) -> str:
    with zipfile.ZipFile(path) as archive:
        member_names = {Path(name).name for name in archive.namelist()}
    if "constants.pkl" in member_names:
        return "a TorchScript export; use the checkpoint that it was exported from"
    if "data.pkl" not in member_names:
        return "a zip archive of other files; extract it first"
    return "a torch.save file with objects that cannot be rebuilt safely; save its state_dict() instead"
