"""Output directories. A run replaces all files of the same command's previous run, and no other file.

A hidden index lists the name and digest of every file that a command wrote. New files are written to a
staging directory, and moved only after the previous ones are deleted, so a kill never leaves a mixture.
"""

import contextlib
import json
import os
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Self

from vlodtta_lib.atomic_io import write_atomically
from vlodtta_lib.data.files import OUTPUT_MARKER
from vlodtta_lib.digests import compute_file_digest
from vlodtta_lib.errors import UserError

IndexEntry = tuple[str, str]  # a relative file name and its SHA-256


def validate_output_directory(
    out: str | Path, names: Iterable[str] = (), inputs: Iterable[object] = ()
) -> Path:
    """Check, creating nothing, that the files `names` can be written in `out` and that none is an input."""
    if not str(out).strip():
        raise UserError("`out` is empty. Name a directory, or . for the working directory.")
    directory = Path(out).expanduser()
    ancestor = next(path for path in (directory, *directory.absolute().parents) if path.exists())
    if not ancestor.is_dir():
        raise UserError(f"`out` cannot be the directory {out}, because {ancestor} is a file.")
    try:
        tempfile.TemporaryFile(dir=ancestor).close()
    except OSError as error:
        raise UserError(f"{out} cannot be written to ({error.strerror}). Choose another `out`.") from None
    existing_paths = [path for name in names if (path := directory / name).exists()]
    if existing_paths:
        input_paths = {os.path.realpath(path) for path in inputs if isinstance(path, str | Path)}
        for path in existing_paths:
            if path.is_dir() or os.path.realpath(path) in input_paths:
                raise UserError(
                    f"{path} is an input or a directory, and would be replaced. Choose another `out`."
                )
    return directory


class OutputDirectory:
    """One command's files in a directory. Construction validates; the `with` block writes and publishes.

    Args:
        out: The directory. It is created when the `with` block is entered.
        command: The owner of the files. Several commands can use one directory.
        names: The relative POSIX names of all files that the run may write.
        inputs: Paths that the run reads. Values of other types are ignored.
        find_unindexed: Returns the names of this command's files in a directory that has no index, as
            version 0.1 wrote it.
    """

    def __init__(
        self,
        out: str | Path,
        command: str,
        names: Sequence[str],
        inputs: Iterable[object] = (),
        find_unindexed: Callable[[Path], Iterable[str]] = lambda directory: (),
    ) -> None:
        self.path = validate_output_directory(out)
        self._command = command
        self._names = names
        self._find_unindexed = find_unindexed
        self._index_path = self.path / f".vlodtta-{command}.json"
        self._staging_prefix = f".vlodtta-{command}-staging-"
        self._staging_path = self.path / f"{self._staging_prefix}{uuid.uuid4().hex}"
        self._staged_names: list[str] = []
        previous_names = [name for name, _ in self._find_previous_files()]
        validate_output_directory(out, [*names, *previous_names], inputs)
        self._reject_foreign_files(previous_names)

    def __enter__(self) -> Self:
        for path in self.path.glob(f"{self._staging_prefix}*"):  # left by a run that was killed
            shutil.rmtree(path, ignore_errors=True)
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        try:
            if error_type is None:
                self._publish_files()
        finally:
            shutil.rmtree(self._staging_path, ignore_errors=True)

    @contextlib.contextmanager
    def stage_file(self, name: str) -> Iterator[Path]:
        """Yield the path at which to write the file `name`. It is published only if the block succeeds."""
        path = self._staging_path / name
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            yield path
        except OSError as error:
            raise UserError(f"{self.path / name} cannot be written: {error.strerror or error}.") from error
        self._staged_names.append(name)

    def write_text(self, name: str, text: str) -> None:
        """Stage `text` as UTF-8. Bytes of a file name that are not UTF-8 become backslash escapes."""
        with self.stage_file(name) as path:
            path.write_bytes(text.encode("utf-8", "backslashreplace"))

    def _find_previous_files(self) -> list[IndexEntry]:
        """Return the files that this command wrote here, less those that were changed since."""
        try:
            entries = {(str(name), str(digest)) for name, digest in json.loads(self._index_path.read_bytes())}
            names = [name for name, _ in sorted(entries)]
        except (OSError, ValueError, TypeError):
            entries = None
            names = list(self._find_unindexed(self.path))
        current_entries = [
            (name, compute_file_digest(self.path / name))
            for name in dict.fromkeys(names)
            if _is_regular_file_inside(self.path, name)
        ]
        return [entry for entry in current_entries if entries is None or entry in entries]

    def _reject_foreign_files(self, previous_names: Sequence[str]) -> None:
        paths = [
            path
            for path in map(self.path.joinpath, _list_subdirectories(self._names))
            if path.exists()
            and not (path / OUTPUT_MARKER).exists()
            and (path.is_file() or any(path.iterdir()))
        ]
        # By inode, because some file systems ignore the case of a name.
        previous_inodes = {(self.path / name).stat().st_ino for name in previous_names}
        paths += [
            path
            for path in map(self.path.joinpath, self._names)
            if os.path.lexists(path) and path.lstat().st_ino not in previous_inodes
        ]
        if paths:
            raise UserError(
                f"{paths[0]} exists, and is not an unchanged output of {self._command}. "
                "Move it, or choose another `out`."
            )

    def _publish_files(self) -> None:
        previous_entries = self._find_previous_files()
        previous_names = [name for name, _ in previous_entries]
        self._reject_foreign_files(previous_names)  # the run may have taken hours
        entries = [(name, compute_file_digest(self._staging_path / name)) for name in self._staged_names]
        write_atomically(self._index_path, json.dumps(previous_entries + entries))
        # The main file, at the top level, is deleted first and arrives last: it marks a complete run.
        for name in sorted(previous_names, key=lambda name: "/" in name):
            (self.path / name).unlink(missing_ok=True)
        self._remove_empty_directories(previous_names)
        for subdirectory in _list_subdirectories(self._staged_names):
            (self.path / subdirectory).mkdir(exist_ok=True)
            (self.path / subdirectory / OUTPUT_MARKER).touch()
        for name in sorted(self._staged_names, key=lambda name: name == self._names[0]):
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self._staging_path / name).replace(self.path / name)
        write_atomically(self._index_path, json.dumps(entries))

    def _remove_empty_directories(self, names: Sequence[str]) -> None:
        directories = {parent for name in names for parent in PurePosixPath(name).parents[:-1]}
        for directory in sorted(map(self.path.joinpath, directories), reverse=True):
            with contextlib.suppress(OSError):
                if all(path.name == OUTPUT_MARKER for path in directory.iterdir()):
                    (directory / OUTPUT_MARKER).unlink(missing_ok=True)
                    directory.rmdir()


def find_csv_with_header(name: str, *header_prefixes: bytes) -> Callable[[Path], list[str]]:
    """Return a `find_unindexed` function that recognizes the CSV file `name` by its first line."""

    def find_file(directory: Path) -> list[str]:
        with contextlib.suppress(OSError), (directory / name).open("rb") as file:
            return [name] if file.readline(1024).startswith(header_prefixes) else []
        return []

    return find_file


def _list_subdirectories(names: Iterable[str]) -> set[str]:
    return {name.partition("/")[0] for name in names if "/" in name}


def _is_regular_file_inside(directory: Path, name: str) -> bool:
    path = directory / name
    is_inside = not Path(name).is_absolute() and ".." not in Path(name).parts
    return is_inside and os.path.isfile(path) and not path.is_symlink()  # noqa: PTH113
