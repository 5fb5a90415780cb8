"""Resolving a manifest's name, or the path of a labelled data set, to a manifest."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from vlodtta_lib.data.documents import read_json
from vlodtta_lib.data.files import (
    IMAGE_SUFFIXES,
    PathLike,
    contains_images,
    find_files,
    find_subdirectory,
    get_suffix,
    list_files,
    list_image_directories,
    list_subdirectories,
)
from vlodtta_lib.data.manifests import Manifest, list_manifest_names, load_named_manifest, read_manifest
from vlodtta_lib.data.readers import coco, voc, yolo
from vlodtta_lib.data.readers.image_index import normalize_path_key
from vlodtta_lib.data.readers.yolo_config import (
    YAML_SUFFIXES,
    find_class_file,
    read_settings,
    read_yolo_config,
)
from vlodtta_lib.data.splits import choose_default_split, get_split_kind, select_split_names
from vlodtta_lib.errors import UserError
from vlodtta_lib.validation import make_unknown_name_error

# A path that identifies a published data set, and the manifest that reads it.
PUBLISHED_LAYOUT_MARKERS = {
    "Annotations/person_test.txt": "peopleart-person",
    "gtFine/val": "cityscapes",
    "labels/det_20/det_val.json": "bdd100k",
    "100k/val": "bdd100k",
    "ExDark_Annno": "exdark",
    "test_batch": "cifar10-test",
    "t10k-images-idx3-ubyte.gz": "mnist-test",
    "test_32x32.mat": "svhn",
    "val/val_annotations.txt": "tiny-imagenet",
}


def normalize_dataset_name(dataset: PathLike) -> str:
    """Return a manifest's name, or else an absolute path, which means the same in every process."""
    names, path = list_manifest_names(), Path(dataset).expanduser()
    if dataset not in names and str(dataset) and path.exists():
        return os.path.normpath(path.absolute())
    lowercase_name = dataset.strip().lower() if isinstance(dataset, str) else None
    return lowercase_name if lowercase_name and lowercase_name in names else str(dataset)


def resolve_manifest(dataset: PathLike) -> Manifest:
    name = normalize_dataset_name(dataset)
    if name in list_manifest_names():
        return load_named_manifest(name)
    path = Path(name)
    if name and path.exists():
        return _discover_directory(path) if path.is_dir() else _discover_file(path)
    if len(path.parts) > 1:
        raise UserError(f"{path} does not exist. Pass a labelled data set's path or name.")
    raise UserError(f"{make_unknown_name_error('data set', name, list_manifest_names())} Or pass a path.")


def get_task(dataset: PathLike) -> str:
    """Return "detection" or "classification"."""
    return resolve_manifest(dataset).task


def _build_manifest(
    layout: str,
    directory: Path,
    splits: Mapping[str, Path | Sequence[Path]],
    split_aliases: Mapping[str, Path] | None = None,
    **fields: object,
) -> Manifest:
    """`splits` has the key "" if there are none. An unclear default gives no `report`."""
    split_paths = {
        name: [str(paths)] if isinstance(paths, Path) else [*map(str, paths)]
        for name, paths in splits.items()
    }
    if (default := choose_default_split(split_paths)) is not None:
        split_paths = {"report": split_paths[default], **split_paths}
        fields["default_split"] = default or "report"
    split_paths.pop("", None)
    split_paths |= {
        name: [str(path)] for name, path in (split_aliases or {}).items() if name not in split_paths
    }
    values = {"name": directory.name, "layout": layout, "directory": directory, "split_paths": split_paths}
    return Manifest.model_construct(None, **(values | fields), is_discovered=True)  # type: ignore[arg-type]


def _discover_file(path: Path) -> Manifest:
    if path.suffix.lower() == ".json":
        root = path.parent.parent if path.parent.name.lower() == "annotations" else path.parent
        return _build_manifest("coco", root, {"": path})
    if path.suffix.lower() not in YAML_SUFFIXES:
        raise UserError(f"{path} is not a data set. Pass its directory, COCO file, data.yaml or manifest.")
    return _discover_yolo(path.parent, path) if _is_yolo_config(path) else read_manifest(path)


def _discover_directory(directory: Path) -> Manifest:
    if manifest_path := _select_yaml_file(
        directory, [path for path in _list_yaml_files(directory) if _is_manifest(path)]
    ):
        return read_manifest(manifest_path)
    for marker, name in PUBLISHED_LAYOUT_MARKERS.items():
        if (directory / marker).exists():
            update = {"directory": directory, "split_fractions": {}, "image_count": None, "checksum": ""}
            return load_named_manifest(name).model_copy(update=update)
    if coco_files := _find_coco_files(directory):
        return _build_manifest("coco", directory, coco_files)
    if wrapped_directory := _find_wrapped_directory(directory):
        return _discover_directory(wrapped_directory)
    if any(map(voc.is_voc_file, find_files(directory, {".xml"}).values())):
        return _build_manifest("voc", directory, _find_voc_splits(directory))
    if config_path := _find_yolo_config(directory):
        return _discover_yolo(directory, config_path)
    if _has_yolo_labels(directory):
        raise UserError(f"{directory} has YOLO labels but no class names. Add data.yaml or classes.txt.")
    if directory.name.lower() == "images" and _find_coco_files(directory.parent):
        return _discover_directory(directory.parent)
    if not contains_images(directory):
        raise UserError(f"{directory} holds no images. Pass a COCO, VOC or YOLO set, or class directories.")
    return _build_manifest("folders", directory, _find_classification_splits(directory))


def _find_wrapped_directory(directory: Path) -> Path | None:
    """Return the only subdirectory if it holds the data set, as after unzipping, and is not a class."""
    subdirectories = list_subdirectories(directory)
    if len(subdirectories) != 1 or get_split_kind(subdirectories[0].name):
        return None
    inner = subdirectories[0]
    inner_suffixes, outer_suffixes = (
        {get_suffix(path.name) for path in list_files(d)} for d in (inner, directory)
    )
    if inner.name.lower() in ("images", "labels", "annotations") or outer_suffixes & {
        *IMAGE_SUFFIXES,
        ".xml",
    }:
        return None
    has_structure = list_subdirectories(inner) or inner_suffixes & {".json", ".xml", ".txt"}
    return inner if has_structure and not _find_yolo_config(directory) else None


def _find_split_directories(directories: Sequence[Path]) -> dict[str, Path]:
    """If any of these sibling directories is named as a split, all of them are splits."""
    by_name = {path.name: path for path in directories}
    return by_name if select_split_names(by_name) else {}


def _find_split_lists(directory: Path) -> dict[str, Path]:
    """Return files such as `val.txt`, unless they are the labels of an image such as `val.jpg`."""
    files = list_files(directory)
    image_stems = {path.stem for path in files if get_suffix(path.name) in IMAGE_SUFFIXES}
    lists = {
        path.stem: path for path in files if get_suffix(path.name) == ".txt" and path.stem not in image_stems
    }
    splits = select_split_names(lists)
    return {name: lists[name] for name in [*filter(get_split_kind, splits)] or splits}


def _find_classification_splits(directory: Path) -> dict[str, Path]:
    subdirectories = {path.name: path for path in list_image_directories(directory)}
    splits = select_split_names(subdirectories)
    if len(splits) < len(subdirectories) and len(set(splits.values())) < 2:  # `train` beside `car` is a class
        return {"": directory}
    # Archives often repeat the directory: seg_train/seg_train/.
    paths = {
        name: path / name if [*list_subdirectories(path)] == [path / name] else path
        for name, path in subdirectories.items()
    }
    return paths or {"": directory}


def _find_coco_files(directory: Path) -> dict[str, Path]:
    """Return the label files in `directory`, its split directories and their `annotations/`, by split."""
    split_directories = _find_split_directories(list_subdirectories(directory))
    parents = {"": directory} | {
        name: path for name, path in split_directories.items() if name.lower() != "annotations"
    }
    by_split = defaultdict(list)
    for split, parent in parents.items():
        label_directory = find_subdirectory(parent, "annotations") or parent / "annotations"
        for path in filter(coco.is_coco_file, list_files(parent) + list_files(label_directory)):
            by_split[split or coco.get_split_name(path)].append(path)
    files: dict[str, Path] = {}
    for split, paths in by_split.items():
        if len(paths) > 1 or not get_split_kind(split):
            paths = [path for path in paths if not coco.holds_predictions(path)]
        files |= {split if len(paths) == 1 else f"{split}/{path.stem}": path for path in paths}
    if not files and len(by_split) == 1 and len(paths := by_split.popitem()[1]) == 1:
        return {"": paths[0]} if not read_json(paths[0])["annotations"] else {}  # reported when it is read
    return {"": files.popitem()[1]} if len(files) == 1 and not get_split_kind(next(iter(files))) else files


def _find_voc_splits(directory: Path) -> dict[str, Path]:
    image_sets = find_subdirectory(directory, "imagesets") or directory
    main_directory = find_subdirectory(image_sets, "main") or image_sets
    lists = _find_split_lists(main_directory)
    if (
        main_directory != directory
    ):  # CVAT's subsets can have any name. VOC's own `cat_val.txt` are per class.
        stems = {path.stem: path for path in list_files(main_directory) if get_suffix(path.name) == ".txt"}
        lists |= {stem: path for stem, path in stems.items() if stem.rpartition("_")[2] not in lists}
    label_root = find_subdirectory(directory, *voc.LABEL_DIRECTORY_NAMES) or directory
    label_directories = [path for path in list_subdirectories(label_root) if find_files(path, {".xml"})]
    return lists or _find_split_directories(label_directories) or {"": directory}


def _list_yaml_files(directory: Path) -> list[Path]:
    return [path for path in list_files(directory) if path.suffix.lower() in YAML_SUFFIXES]


def _is_manifest(path: Path) -> bool:
    return not read_settings(path).keys().isdisjoint({"layout", "extends"})


def _is_yolo_config(path: Path) -> bool:
    keys = read_settings(path).keys()
    return "names" in keys or ("nc" in keys and any(map(get_split_kind, keys)))


def _select_yaml_file(directory: Path, paths: list[Path]) -> Path | None:
    """Among several files, Ultralytics takes the one that is named like the directory."""
    for candidates in (
        paths,
        *([path for path in paths if path.stem == stem] for stem in (directory.name, "data")),
    ):
        if len(candidates) == 1:
            return candidates[0]
    if paths:
        raise UserError(
            f"{directory} holds several sets ({', '.join(path.name for path in paths)}). Pass one."
        )
    return None


def _find_yolo_config(directory: Path) -> Path | None:
    """Search beside and among the labels, and upwards if `directory` is one split of a data set."""
    label_root = find_subdirectory(directory, "labels") or directory
    candidates = [directory, label_root, *_find_split_directories(list_subdirectories(label_root)).values()]
    ancestor = directory
    has_labels = len(yolo.list_label_directories(directory)) > 1 or _has_yolo_labels(directory)
    while has_labels and (
        get_split_kind(ancestor.name) or "images" in (ancestor.name.lower(), ancestor.parent.name.lower())
    ):
        ancestor = ancestor.parent
        candidates.append(ancestor)
    for candidate in dict.fromkeys(candidates):
        config_paths = list(filter(_is_yolo_config, _list_yaml_files(candidate)))
        if config_path := _select_yaml_file(candidate, config_paths):
            return config_path
        if (class_file := find_class_file(candidate)) and has_labels:
            return class_file
    return None


def _has_yolo_labels(directory: Path) -> bool:
    if find_files(find_subdirectory(directory, "labels") or directory / "labels", {".txt"}):
        return True
    stems = {normalize_path_key(path.stem) for path in find_files(directory, {".txt"}).values()}
    return bool(stems) and any(
        normalize_path_key(path.stem) in stems for path in find_files(directory).values()
    )


def _discover_yolo(directory: Path, config_path: Path) -> Manifest:
    """The splits are those that the configuration names, and split directories of other kinds."""
    config = read_yolo_config(config_path)
    root, declared = (config.root, config.split_paths) if config_path.parent == directory else (directory, {})
    image_root = find_subdirectory(root, "images") or root
    directories = _find_split_directories(list_image_directories(image_root))
    directories = directories or _find_split_directories(list_image_directories(root))
    undeclared = {name: find_subdirectory(path, "images") or path for name, path in directories.items()}
    splits: dict[str, Path | Sequence[Path]] = {}
    for candidates in (declared, _find_split_lists(root), undeclared):
        known_kinds = {None, *map(get_split_kind, splits)} if splits else set()
        splits |= {
            name: paths for name, paths in candidates.items() if get_split_kind(name) not in known_kinds
        }
    # `val: ../valid/images` can also be requested as `valid`.
    aliases = {name: path for name, path in undeclared.items() if [path] in declared.values()}
    return _build_manifest(
        "yolo",
        root,
        splits or {"": image_root},
        aliases,
        name=directory.name,
        classes=config.classes,
        keypoint_shape=config.keypoint_shape,
        instructions="Correct its path in the YOLO data file, or choose another `split`.",
    )
