"""Fetching a data set: download or take the user's archives, verify, extract to a staging directory, move."""

import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath

import pooch

from vlodtta_lib.data.discovery import resolve_manifest
from vlodtta_lib.data.documents import read_lines
from vlodtta_lib.data.files import PathLike
from vlodtta_lib.data.manifests import Download, Manifest
from vlodtta_lib.data.readers import exdark
from vlodtta_lib.downloads import download_file
from vlodtta_lib.errors import MissingError, UserError

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz")


def fetch_dataset(name: PathLike, archives: Sequence[PathLike] = ()) -> Path:
    """Put a data set in its directory and return that. Existing files and `archives` are not modified.

    Args:
        name: A manifest's name or path.
        archives: Those of the manifest's `downloads` that the user already has.
    """
    manifest = resolve_manifest(name)
    if not any(map(manifest.describe_missing, manifest.split_paths)):
        return manifest.directory
    supplied = _match_archives(manifest, [Path(archive).expanduser() for archive in archives])
    if not manifest.downloads or any(not (entry.url or entry in supplied) for entry in manifest.downloads):
        raise MissingError(f"{manifest.name} cannot be downloaded for you. {manifest.instructions}")
    # Downloads stay here if a later step fails.
    download_directory = manifest.directory.with_name(f".{manifest.directory.name}-downloads")
    try:
        manifest.directory.parent.mkdir(parents=True, exist_ok=True)
        files = {
            entry: supplied.get(entry) or _download_entry(entry, download_directory)
            for entry in manifest.downloads
        }
        with tempfile.TemporaryDirectory(prefix=".unpacking-", dir=manifest.directory.parent) as temporary:
            staging_directory = Path(temporary) / "set"
            _build_dataset(manifest, files, staging_directory)
            _merge_directory(staging_directory, manifest.directory)
    except OSError as error:
        raise UserError(
            f"{manifest.directory} cannot be written: {error.strerror}. Free space, or set VLODTTA_DATA."
        ) from None
    shutil.rmtree(download_directory, ignore_errors=True)
    return manifest.directory


def has_checksum(path: Path, checksum: str) -> bool:
    algorithm, _, expected = checksum.lower().rpartition(":")
    return not checksum or pooch.file_hash(str(path), algorithm or "sha256") == expected


def _match_archives(manifest: Manifest, archives: list[Path]) -> dict[Download, Path]:
    """Match by file name, unless the data set has only one file."""
    by_name = {entry.file.lower(): entry for entry in manifest.downloads}
    supplied = {}
    for archive in archives if by_name else []:
        entry = manifest.downloads[0] if len(by_name) == 1 else by_name.get(archive.name.lower())
        if not archive.is_file():
            raise UserError(f"{archive} is not a file. Pass the path of the archive.")
        if entry is None:
            expected = ", ".join(download.file for download in manifest.downloads)
            raise UserError(f"{archive} is none of {manifest.name}'s files. Name it as one of: {expected}.")
        if not has_checksum(archive, entry.checksum):
            raise UserError(f"{archive} does not have the checksum of {entry.file}. Download it again.")
        supplied[entry] = archive
    return supplied


def _download_entry(entry: Download, directory: Path) -> Path:
    try:
        return download_file(entry.url, directory / Path(entry.file).name, entry.checksum)
    except UserError as error:
        raise type(error)(
            f"{error} Try again, or obtain the file elsewhere and pass it as `archive`."
        ) from None


def _build_dataset(manifest: Manifest, files: dict[Download, Path], directory: Path) -> None:
    directory.mkdir()
    stems = _read_required_stems(manifest)
    split_files = tuple(path for paths in manifest.split_paths.values() for path in paths)

    def is_selected(name: str) -> bool:
        return stems is None or _has_stem(name, stems) or name.endswith(split_files)

    for index, (entry, path) in enumerate(files.items()):
        if entry.file.lower().endswith(ARCHIVE_SUFFIXES):
            extracted = directory.with_name(str(index))
            _extract_archive(path, extracted, is_selected)
            _merge_directory(
                extracted / entry.strip if (extracted / entry.strip).is_dir() else extracted, directory
            )
        else:
            shutil.copyfile(path, directory / Path(entry.file).name)
    staged = manifest.model_copy(update={"directory": directory})
    for path in (*staged.get_split_paths("report"), *(directory / name for name in manifest.required_paths)):
        if not path.exists():
            sources = ", ".join(map(str, files.values()))
            raise UserError(
                f"{sources} lacks {path.relative_to(directory)}, so it is not {manifest.name} as published."
            )
    for path in (directory / name for name in split_files if name.endswith(".txt")):
        if stems is not None and path.exists():
            lines = [line for line in read_lines(path) if _has_stem(line.split()[0], stems)]
            path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    if manifest.max_side:
        exdark.downscale_images(directory, staged.get_split_path("report"), manifest.max_side)


def _read_required_stems(manifest: Manifest) -> set[str] | None:
    """Return the stems of the images that the splits use, or None if a split has no file list."""
    if manifest.file_lists.keys() != manifest.split_paths.keys():
        return None
    return {stem for path in manifest.file_lists.values() for stem in read_lines(path)}


def _has_stem(name: str, stems: set[str]) -> bool:
    stem = PurePosixPath(name).stem  # Label files such as `a.jpg.txt` have two suffixes.
    return stem in stems or PurePosixPath(stem).stem in stems


def _extract_archive(archive: Path, directory: Path, is_selected: Callable[[str], bool]) -> None:
    directory.mkdir()
    try:
        if tarfile.is_tarfile(archive):
            with tarfile.open(archive) as tar:
                members = [member for member in tar if not member.isdir() and is_selected(member.name)]
                _validate_members(
                    archive, [(entry.name, entry.size, entry.isfile()) for entry in members], directory
                )
                tar.extractall(directory, members, filter="data")
        else:
            with zipfile.ZipFile(archive) as zip_file:
                for info in zip_file.infolist():
                    info.filename = info.filename.replace("\\", "/")  # as some Windows tools write it
                infos = [
                    info for info in zip_file.infolist() if not info.is_dir() and is_selected(info.filename)
                ]
                _validate_members(
                    archive, [(info.filename, info.file_size, True) for info in infos], directory
                )
                zip_file.extractall(directory, infos)
    except (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise UserError(f"{archive} is damaged or not an archive: {error}. Download it again.") from None


def _validate_members(archive: Path, members: list[tuple[str, int, bool]], directory: Path) -> None:
    """`members` has each one's name and size, and whether it is a regular file."""
    for name, _, is_regular in members:
        if not is_regular or name.startswith("/") or ".." in PurePosixPath(name).parts:
            raise UserError(f"{archive} holds {name!r}, a link or a path outside it. Get it from its makers.")
    if sum(size for _, size, _ in members) > shutil.disk_usage(directory).free:
        raise UserError(f"{archive} does not fit on the disk. Free some space, or change VLODTTA_DATA.")


def _merge_directory(source: Path, target: Path) -> None:
    """Move `source` to `target`, without replacing any file."""
    if not target.exists():
        shutil.move(source, target)
    elif source.is_dir():
        for child in list(source.iterdir()):
            _merge_directory(child, target / child.name)
