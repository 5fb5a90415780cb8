"""What computed a result. The computing process stores it with the result, free of local paths."""

import dataclasses
import functools
import json
import os
import platform
import shutil
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NotRequired, TypedDict

import numpy as np
import torch

from vlodtta_lib.experiments.cache.sources import get_library_versions
from vlodtta_lib.runtime.device import Runtime

_CHECKOUT = Path(__file__).resolve().parents[3]


class Environment(TypedDict):
    commit: str
    versions: dict[str, str]  # Python, this package, and the libraries that the result's key covers
    device: str
    precision: str


class Provenance(Environment):
    settings: dict[str, object]  # the method's, with every default resolved
    weights_sha256: list[str]
    options: NotRequired[dict[str, object]]  # the detector's
    prompts: NotRequired[dict[str, list[str]]]


def encode_provenance(
    runtime: Runtime,
    versions: Mapping[str, str],
    method: object,
    weight_digests: Sequence[str],
    **fields: object,
) -> bytes:
    """Return the `Provenance` of a result that this process computes with `method`, as JSON."""
    settings = {field.name: getattr(method, field.name) for field in dataclasses.fields(method)}  # type: ignore[arg-type]
    fields = {"settings": settings, "weights_sha256": weight_digests, **fields}
    all_versions = {"python": platform.python_version(), **get_library_versions("vlodtta")}
    environment = Environment(
        commit=get_commit(),
        versions=all_versions | dict(sorted(versions.items())),
        device=get_device_name(runtime.device),
        precision=runtime.precision,
    )
    return json.dumps(
        {**environment, **{name: strip_local_paths(value) for name, value in fields.items()}}
    ).encode()


def merge_provenances(encoded: Iterable[bytes]) -> Provenance:
    """Combine the provenances of a result that several processes computed. Differing values are listed."""
    provenances = [json.loads(text) for text in sorted(set(encoded))]
    merged = provenances[0]
    for name in ("commit", "device"):
        merged[name] = ", ".join(dict.fromkeys(provenance[name] for provenance in provenances))
    for name in ("python", "vlodtta"):
        versions = dict.fromkeys(provenance["versions"].get(name, "unknown") for provenance in provenances)
        merged["versions"][name] = ", ".join(versions)
    return merged


def get_device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else device.type


@functools.cache
def get_commit() -> str:
    if not (_CHECKOUT / ".git").exists() or not shutil.which("git"):
        return "not a git checkout"

    def run_git(*arguments: str) -> str:
        command = ["git", "--no-optional-locks", *arguments]
        return subprocess.run(command, cwd=_CHECKOUT, capture_output=True, text=True).stdout.strip()

    commit = run_git("rev-parse", "--short=10", "HEAD") or "unknown"
    has_edits = run_git("status", "--porcelain", "vlodtta_lib", "data_manifests")
    return f"{commit} with edits" if has_edits else commit


def strip_local_paths(value: object) -> object:
    """Return `value` for JSON, with an absolute path as its file name and an object as its type name."""
    if isinstance(value, str | os.PathLike):
        text = os.fsdecode(value)
        return Path(text).name if Path(text).is_absolute() else text
    if isinstance(value, Mapping):
        return {str(name): strip_local_paths(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [strip_local_paths(item) for item in value]
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not np.isfinite(value):
        return str(value)  # JSON has no infinity
    return value if isinstance(value, bool | int | float | None) else type(value).__name__
