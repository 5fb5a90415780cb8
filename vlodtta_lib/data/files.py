"""Listing directories, without hidden files, generated output or repeated links."""

import importlib.util
import os
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from vlodtta_lib.errors import UserError

# HEIC cannot be decoded. It is listed so that each such photograph is reported by name.
IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".jp2", ".png", ".webp", ".avif", ".bmp", ".gif"}
    | {".tif", ".tiff", ".ppm", ".pgm", ".heic", ".heif"}
)
OUTPUT_MARKER = ".vlodtta-drawn"  # a directory that contains this file is generated, and is not searched
SYSTEM_NAMES = frozenset({"__MACOSX", "@eaDir", "$RECYCLE.BIN", "Thumbs.db", "desktop.ini"})

PathLike = str | os.PathLike[str]


def get_suffix(name: str) -> str:
    return os.path.splitext(name)[1].lower()  # noqa: PTH122 (several times faster than Path)


def remove_image_suffix(name: str) -> str:
    return name.rpartition(".")[0] if get_suffix(name) in IMAGE_SUFFIXES else name


def _scan_directory(directory: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(directory) as entries:
            visible = [entry for entry in entries if entry.name[0] != "." and entry.name not in SYSTEM_NAMES]
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        raise UserError(f"{directory} cannot be read: {error.strerror}.") from None
    return sorted(visible, key=lambda entry: entry.name)


def _is_directory(entry: os.DirEntry[str]) -> bool:
    return Path(entry).is_dir() if entry.is_symlink() else entry.is_dir()  # DirEntry raises on a link cycle


def list_files(directory: Path) -> list[Path]:
    return [directory / entry.name for entry in _scan_directory(directory) if not _is_directory(entry)]


def list_subdirectories(directory: Path) -> list[Path]:
    paths = [directory / entry.name for entry in _scan_directory(directory) if _is_directory(entry)]
    return [path for path in paths if not (path / OUTPUT_MARKER).exists()]


def find_subdirectory(directory: Path, *names: str) -> Path | None:
    """Return the first subdirectory that has one of the lower-case `names`, in any letter case."""
    subdirectories = {path.name.lower(): path for path in list_subdirectories(directory)}
    return next((subdirectories[name] for name in names if name in subdirectories), None)


def walk_files(root: Path) -> Iterator[tuple[str, Path]]:
    """Yield the relative name and the path of every file under `root`. No directory is visited twice."""
    visited = set(root.resolve().parents)
    pending = deque([("", root)])
    while pending:
        prefix, directory = pending.popleft()
        if (real_path := directory.resolve()) in visited:
            continue
        visited.add(real_path)
        for entry in _scan_directory(directory):
            path = directory / entry.name
            if not _is_directory(entry):
                yield prefix + entry.name, path
            elif not (path / OUTPUT_MARKER).exists():
                # Links go last, so that a file is named by its real directory where that is under `root`.
                enqueue = pending.append if entry.is_symlink() else pending.appendleft
                enqueue((f"{prefix}{entry.name}/", path))


def find_files(directory: Path, suffixes: Collection[str] = IMAGE_SUFFIXES) -> dict[str, Path]:
    """Return the files with these suffixes at any depth, keyed and sorted by relative name."""
    return dict(sorted((name, path) for name, path in walk_files(directory) if get_suffix(name) in suffixes))


def contains_images(directory: Path) -> bool:
    return any(get_suffix(name) in IMAGE_SUFFIXES for name, _ in walk_files(directory))


def list_image_directories(directory: Path) -> list[Path]:
    """Return the subdirectories that contain images, at any depth."""
    return [path for path in list_subdirectories(directory) if contains_images(path)]


def describe_files(description: str, names: Iterable[str], max_names: int = 5) -> list[str]:
    """Return one note, "description: count (first names)", or no note if `names` is empty."""
    ordered = sorted(names)
    examples = ", ".join(ordered[:max_names]) + (", ..." if len(ordered) > max_names else "")
    return [f"{description}: {len(ordered):,} ({examples})"] if ordered else []


def get_package_file(relative_path: str) -> Path:
    """Return a file of an installed package, such as `skimage/data/coffee.png`, without importing it."""
    package, _, inner_path = relative_path.partition("/")
    spec = importlib.util.find_spec(package)
    if spec is None or spec.origin is None:
        raise UserError(f"The package {package} is not installed. Install the project again.")
    return Path(spec.origin).parent / inner_path
