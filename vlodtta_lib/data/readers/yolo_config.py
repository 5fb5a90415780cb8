"""The class names and splits of a YOLO data set: Ultralytics' data.yaml, or Darknet's files."""

import os
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from platformdirs import user_config_path

from vlodtta_lib.data.classes import extract_names, remove_list_markers, validate_class_names
from vlodtta_lib.data.documents import (
    read_json,
    read_lines,
    read_text,
    read_yaml,
    reject_repeated_keys,
    wrap_parse_errors,
)
from vlodtta_lib.data.files import list_files
from vlodtta_lib.data.splits import get_split_kind
from vlodtta_lib.errors import UserError

CLASS_FILE_NAMES = ("classes.txt", "obj.names", "classes.names", "_darknet.labels", "_classes.txt")
YAML_SUFFIXES = (".yaml", ".yml")


class YoloConfig(NamedTuple):
    root: Path
    classes: list[str]
    split_paths: dict[str, list[Path]]  # may name paths that do not exist
    keypoint_shape: tuple[int, int] | None = None


def read_settings(path: Path) -> dict[str, Any]:
    """Return the non-empty top-level values of a YAML file, under lower-case keys."""
    document = read_yaml(path)
    if not isinstance(document, dict):
        return {}
    with wrap_parse_errors(path, "valid YAML"):
        reject_repeated_keys(key.lower() for key in document)
    return {key.lower(): value for key, value in document.items() if value not in ("", "null", "~", [])}


def find_class_file(directory: Path) -> Path | None:
    return next((path for path in list_files(directory) if path.name.lower() in CLASS_FILE_NAMES), None)


def read_yolo_config(path: Path) -> YoloConfig:
    """`path` is a data.yaml, or a file with one class name per line."""
    if path.suffix.lower() not in YAML_SUFFIXES:
        return YoloConfig(path.parent, _read_class_file(path), _read_darknet_splits(path.parent))
    settings = read_settings(path)
    with wrap_parse_errors(path, "a YOLO data file"):
        if "names" in settings:
            classes = _validate_indexed_names(extract_names(settings["names"], path), path)
        elif class_file := find_class_file(path.parent):
            classes = _read_class_file(class_file)
        else:
            raise UserError(f"{path} has no class names. Add `names`.")
        if float(settings.get("nc", len(classes))) != len(classes):
            raise ValueError(f"`nc` is {settings['nc']}, but there are {len(classes)} names")
        entries = {
            key: [value] if isinstance(value, str) else value
            for key, value in settings.items()
            if _is_split(key, value)
        }
        root = _resolve_root(
            path, settings.get("path", "."), [entry for values in entries.values() for entry in values]
        )
        split_paths = {
            key: [_resolve_entry(root, entry) for entry in values] for key, values in entries.items()
        }
        if "kpt_shape" not in settings:
            return YoloConfig(root, classes, split_paths)
        keypoint_count, dimension_count = map(int, settings["kpt_shape"])
        return YoloConfig(root, classes, split_paths, (keypoint_count, dimension_count))


def _is_split(key: str, value: object) -> bool:
    """CVAT writes a key and a list for each of its subsets, which can have any name."""
    is_subset = isinstance(value, str) and value.lower() == f"{key}.txt" and key != "names"
    return bool(get_split_kind(key)) or key == "minival" or is_subset


def _read_class_file(path: Path) -> list[str]:
    return _validate_indexed_names(remove_list_markers(read_text(path).rstrip().splitlines()), path)


def _validate_indexed_names(names: list[str], path: Path) -> list[str]:
    classes = validate_class_names(names, path)
    if len(classes) < len(names):
        index = [name.strip() for name in names].index("")
        raise UserError(f"{path}: class {index} has no name. Name it, or remove it if no label counts it.")
    return classes


def _read_darknet_splits(directory: Path) -> dict[str, list[Path]]:
    """Darknet's paths are relative to where it runs. Its exports keep the lists beside obj.data."""
    split_paths = {}
    for path in list_files(directory):
        if path.suffix.lower() == ".data":
            for key, _, value in (map(str.strip, line.partition("=")) for line in read_lines(path)):
                if _is_split(key.lower(), name := _parse_path(value).name):
                    split_paths[key] = [
                        directory / value if (directory / value).is_file() else directory / name
                    ]
    return split_paths


def _parse_path(text: str) -> Path:
    return Path(os.path.expanduser(text.strip().replace("\\", "/")))  # noqa: PTH111 (Path raises on ~unknown)


def _relocate_path(path: Path, directory: Path) -> Path | None:
    """Map a path of another machine that passes through a directory named like `directory` into it."""
    components = PurePosixPath(path).parts
    if directory.name not in components or directory.name == "images" or get_split_kind(directory.name):
        return None
    return directory.joinpath(*components[len(components) - components[::-1].index(directory.name) :])


def _resolve_root(config_path: Path, text: str, entries: list[str]) -> Path:
    """Resolve `path` as Ultralytics does, against the working or datasets directory, or against the file."""
    directory, path = config_path.parent, _parse_path(text)
    if path == Path():
        return directory
    candidates = [directory / path, Path.cwd() / path, *(base / path for base in _read_datasets_directory())]
    roots = {root.resolve(): Path(os.path.normpath(root)) for root in reversed(candidates) if root.is_dir()}
    usable = [
        root for root in roots.values() if any(_resolve_entry(root, entry).exists() for entry in entries)
    ]
    if len(usable) > 1:
        raise UserError(f"{config_path}: `path` could mean {usable[0]} or {usable[1]}. Make it absolute.")
    if roots:
        return (usable or list(roots.values()))[0]
    for root in (_relocate_path(path, directory), directory / path.name):  # The set was moved with its file.
        if root and root.is_dir():
            return root
    raise UserError(
        f"{config_path}: the `path` {text} does not exist. "
        "Correct it, or remove it if the splits are beside the file."
    )


def _resolve_entry(root: Path, entry: str) -> Path:
    path = _parse_path(entry)
    candidates = [root / path]
    if path.parts[:1] == ("..",):  # Ultralytics' rule for Roboflow's `../valid/images`
        candidates.append(root.joinpath(*path.parts[1:]))
    existing = (
        candidate
        for candidate in (*candidates, _relocate_path(path, root))
        if candidate and candidate.exists()
    )
    return Path(os.path.normpath(next(existing, candidates[-1])))


def _read_datasets_directory() -> list[Path]:
    """Return Ultralytics' `datasets_dir`, if it is set. Importing ultralytics would import torch."""
    config_directory = os.environ.get("YOLO_CONFIG_DIR") or user_config_path(roaming=True)
    path = Path(config_directory).expanduser() / "Ultralytics" / "settings.json"
    datasets_directory = read_json(path).get("datasets_dir") if path.is_file() else None
    return [Path(datasets_directory)] if datasets_directory else []
