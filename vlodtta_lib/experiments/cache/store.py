"""Named arrays on disk. An entry is complete or missing: it appears by a rename, and reads are verified."""

import contextlib
import time
import zipfile
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from vlodtta_lib.atomic_io import replace_atomically
from vlodtta_lib.errors import UserError
from vlodtta_lib.paths import get_cache_root

FORMAT = 1
Arrays = dict[str, np.ndarray]
_TEMPORARY_FILE_MAX_AGE_SECONDS = 24 * 3600


@dataclass(frozen=True)
class Store:
    """An entry's name is a relative path. Its file is a zip of `.npy` arrays, each with a CRC-32."""

    root: Path = field(default_factory=lambda: get_cache_root().absolute() / f"results-v{FORMAT}")

    def get_path(self, name: str) -> Path:
        return self.root / f"{name}.npz"

    def read(self, name: str, only: Collection[str] | None = None) -> Arrays | None:
        """Return the entry's arrays, or those named in `only`; None if it is missing or damaged."""
        try:
            with zipfile.ZipFile(self.get_path(name)) as archive:
                # Damage to a zip's directory can hide members without an error; the count reveals it.
                if archive.comment != str(len(archive.namelist())).encode():
                    return None
                keys = only or [member.removesuffix(".npy") for member in archive.namelist()]
                return {key: _read_array(archive, key) for key in keys}
        except Exception:  # damaged bytes raise anything from BadZipFile to a tokenizer's error
            return None

    def write(self, name: str, arrays: Mapping[str, np.ndarray]) -> None:
        """Needs no lock: each writer has a temporary file of its own, and any writer's result is valid."""
        try:
            with (
                replace_atomically(self.get_path(name), self.root / "unfinished") as temporary_path,
                zipfile.ZipFile(temporary_path, "w") as archive,
            ):
                archive.comment = str(len(arrays)).encode()
                for key, array in arrays.items():
                    with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                        np.lib.format.write_array(member, np.asanyarray(array), allow_pickle=False)
        except UserError as error:
            raise self._make_write_error(error.__cause__) from error

    def write_pointers(self, names: Iterable[str], target_name: str) -> None:
        """Make each of `names` refer to an entry. A pointer that a crash damages costs one recomputation."""
        first_path = None
        try:
            for name in names:
                path = self.root / name
                path.parent.mkdir(parents=True, exist_ok=True)
                path.unlink(missing_ok=True)
                with contextlib.suppress(OSError):  # hard links spare a cluster's inode quota
                    if first_path:
                        path.hardlink_to(first_path)
                        continue
                with contextlib.suppress(FileExistsError), path.open("x", encoding="ascii") as file:
                    file.write(target_name)
                    first_path = path
        except OSError as error:
            raise self._make_write_error(error) from error

    def read_pointer(self, name: str) -> str | None:
        try:
            return (self.root / name).read_text("ascii")
        except (OSError, UnicodeError):
            return None

    def get_or_compute(self, name: str, compute: Callable[[], Mapping[str, np.ndarray]]) -> Arrays:
        """For arrays that can be derived again, so a full or read-only store is not an error."""
        arrays = self.read(name)
        if arrays is None:
            arrays = {key: np.asarray(value) for key, value in compute().items()}
            with contextlib.suppress(UserError):
                self.write(name, arrays)
        return arrays

    def list_names(self, directory: str) -> list[str]:
        return sorted(f"{directory}/{path.stem}" for path in (self.root / directory).glob("*.npz"))

    def remove(self, name: str) -> None:
        with contextlib.suppress(OSError):
            self.get_path(name).unlink()

    def remove_stale_files(self) -> None:
        """Delete the temporary files of killed writers."""
        for path in (self.root / "unfinished").glob("*"):
            with contextlib.suppress(OSError):
                if time.time() - path.stat().st_mtime > _TEMPORARY_FILE_MAX_AGE_SECONDS:
                    path.unlink()

    def _make_write_error(self, cause: BaseException | None) -> UserError:
        return UserError(
            f"The store {self.root} cannot be written ({getattr(cause, 'strerror', None) or cause}). Free "
            "some space or set VLODTTA_CACHE to a writable directory, and run again: stored results are kept."
        )


def _read_array(archive: zipfile.ZipFile, key: str) -> np.ndarray:
    with archive.open(f"{key}.npy") as member:
        array = np.lib.format.read_array(member, allow_pickle=False)
        if member.read():  # the CRC is checked only at a member's end
            raise zipfile.BadZipFile(key)
    return array
