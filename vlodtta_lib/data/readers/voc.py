"""PASCAL VOC's XML files, as its makers, People-Art and labelling tools write them."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

from vlodtta_lib.data.documents import read_lines, wrap_parse_errors
from vlodtta_lib.data.files import (
    describe_files,
    find_files,
    find_subdirectory,
    remove_image_suffix,
)
from vlodtta_lib.data.readers.base import (
    AnnotatedImage,
    Annotation,
    DetectionLabels,
    LabelledBox,
    describe_unsupported_files,
    enclose_rotated_box,
    parse_flag,
)
from vlodtta_lib.data.readers.image_index import (
    ImageIndex,
    make_split_filter,
    normalize_path_key,
    select_single_match,
)
from vlodtta_lib.errors import UserError

LABEL_DIRECTORY_NAMES = ("annotations", "labels", "xml", "xmls")
_ROOT_TAG_PATTERN = re.compile(rb"<(?:[\w.-]+:)?([A-Za-z][\w.-]*)")


def is_voc_file(path: Path) -> bool:
    """Return False for XML with another root element, such as a sidecar. A damaged file is refused later."""
    with wrap_parse_errors(path, "readable"), path.open("rb") as file:
        match = _ROOT_TAG_PATTERN.search(file.read(4096))
    return match is None or match[1].lower() == b"annotation"


def _parse_xml(path: Path) -> ElementTree.Element:
    try:
        root = ElementTree.fromstring(path.read_bytes().lstrip())
    except (ElementTree.ParseError, OSError, ValueError, LookupError) as error:
        raise UserError(f"{path} cannot be read as XML: {error}. Correct or export it again.") from None
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
    if root.tag != "annotation":
        raise UserError(f"{path} is not a VOC file: it lacks <annotation>. Export as VOC, COCO or YOLO.")
    return root


def _get_text(element: ElementTree.Element, path: str) -> str:
    if text := element.findtext(path, "").strip():
        return text
    raise KeyError(f"<{path}>")


def _parse_box(element: ElementTree.Element) -> LabelledBox:
    left, top, right, bottom = (
        float(_get_text(element, f"bndbox/{tag}")) for tag in ("xmin", "ymin", "xmax", "ymax")
    )
    # VOC counts pixels from 1 and includes the last. Reversed edges stay reversed, so that they are counted.
    corners = (left - (left <= right), top - (top <= bottom), right - (left > right), bottom - (top > bottom))
    degrees = float(element.findtext("attributes/attribute[name='rotation']/value") or 0)
    is_difficult = parse_flag(element.findtext("difficult"))
    return LabelledBox(
        _get_text(element, "name"), enclose_rotated_box(corners, degrees), difficult=is_difficult
    )


def read_annotation(path: Path) -> Annotation:
    root = _parse_xml(path)
    with wrap_parse_errors(path, "a VOC file"):
        boxes = [_parse_box(element) for element in root.findall("object")]  # not the nested <part> boxes
        width, height = (
            float(root.findtext(f"size/{side}", "").strip() or 0) for side in ("width", "height")
        )
    return Annotation(path, boxes, (width, height))


def read_voc(directory: Path, split_path: Path) -> DetectionLabels:
    """`split_path` is a list of image names, or a directory whose XML files are all read."""
    root = split_path if split_path.is_dir() else directory
    label_directory = find_subdirectory(root, "annotations") or root
    image_directory = find_subdirectory(root, "jpegimages", "images") or _list_image_bases(root, directory)[0]
    index = ImageIndex(image_directory)
    label_files = {name[: -len(".xml")]: path for name, path in find_files(label_directory, {".xml"}).items()}
    if split_path.is_dir():
        selected = list(filter(is_voc_file, label_files.values()))
        notes = describe_files(
            "XML files that are not VOC", (path.name for path in {*label_files.values()} - {*selected})
        )
    else:
        by_key = {normalize_path_key(stem): path for stem, path in label_files.items()} | label_files
        listed = {line: _find_listed_file(line, by_key) for line in read_lines(split_path)}
        selected = list(dict.fromkeys(filter(None, listed.values())))
        unlabelled = [line for line, path in listed.items() if path is None]
    images = [
        AnnotatedImage(index.get_name(image_path), image_path, partial(read_annotation, label_file))
        for label_file, image_path in _match_images(selected, label_directory, directory, index).items()
    ]
    if split_path.is_dir():
        unlabelled = list(index.images.keys() - {image.name for image in images})
        notes += describe_unsupported_files(index.files)
    else:
        notes = []
    return DetectionLabels(
        images, notes=[*notes, *describe_files("images left out for lack of an XML file", unlabelled)]
    )


def _find_listed_file(line: str, label_files: dict[str, Path]) -> Path | None:
    stem = re.sub(
        r"^(\./)?((jpeg)?images/)?", "", remove_image_suffix(line.replace("\\", "/")), flags=re.IGNORECASE
    )
    return label_files.get(line) or label_files.get(stem) or label_files.get(normalize_path_key(stem))


def _list_image_bases(label_directory: Path, root: Path) -> list[Path]:
    """Return where the images of `label_directory` may be: `annotations/x` pairs with `images/x` or `x`."""
    for ancestor in (label_directory, *label_directory.parents):
        if ancestor.name.lower() in LABEL_DIRECTORY_NAMES and ancestor.parent.is_relative_to(root):
            image_root = find_subdirectory(ancestor.parent, "jpegimages", "images") or ancestor.parent
            mirrored = image_root / label_directory.relative_to(ancestor)
            # Labels may be divided into directories, such as splits, although the images are not.
            return [mirrored if mirrored.is_dir() else image_root, label_directory]
    return [label_directory]


def _match_images(
    label_files: Iterable[Path], label_root: Path, root: Path, index: ImageIndex
) -> dict[Path, Path]:
    """Pair each XML file with the image of its own name, as VOC does, or else with its <filename>."""
    by_directory = defaultdict(list)
    for label_file in label_files:
        by_directory[label_file.parent].append(label_file)
    image_paths = {}
    for directory, files in by_directory.items():
        stems = [file.stem for file in files]
        bases = [*_list_image_bases(directory, root), index.directory / directory.relative_to(label_root)]
        base, matches = index.match_bases(stems, bases)
        if not any(matches) and len(by_directory) == 1:  # One directory of labels, and another of images.
            paths = index.resolve(stems, bases, directory, make_split_filter(directory.name))
            matches = [[path] if path.is_file() else [] for path in paths]
        for file, paths in zip(files, matches, strict=True):
            if len(paths) != 1:
                file_name = re.split(r"[/\\]", _parse_xml(file).findtext("filename", "").strip())[-1]
                named_paths = index.find_matches(base, file_name) if file_name else []
                paths = [path for path in named_paths if path in paths or not paths] or paths
            image_paths[file] = select_single_match(paths, file.stem, file) or base / f"{file.stem}.jpg"
    return image_paths


def read_peopleart(directory: Path, split_path: Path) -> DetectionLabels:
    """The list marks each artwork 1 or -1, and those without people have no XML file."""
    images = []
    for line in read_lines(split_path):
        with wrap_parse_errors(split_path, "a list of images marked 1 or -1"):
            name, mark = line.rsplit(maxsplit=1)
        label_file = directory / "Annotations" / f"{name}.xml"
        annotation = (
            partial(Annotation, split_path, []) if mark == "-1" else partial(read_annotation, label_file)
        )
        images.append(AnnotatedImage(name, directory / "JPEGImages" / name, annotation))
    return DetectionLabels(images)
