"""ExDark, whose images, label files and split list disagree on letter case and extensions."""

from functools import partial
from pathlib import Path

from PIL import Image

from vlodtta_lib.data.documents import read_lines, wrap_parse_errors
from vlodtta_lib.data.files import find_files
from vlodtta_lib.data.images import open_image
from vlodtta_lib.data.readers.base import (
    AnnotatedImage,
    Annotation,
    DetectionLabels,
    LabelledBox,
    convert_xywh,
)

TEST_SPLIT = "3"
JPEG_QUALITY = 90


def read_exdark(directory: Path, split_path: Path) -> DetectionLabels:
    """`split_path` is the split list: a header, then name, class, lighting, indoor or outdoor, and split."""
    image_names = {_get_image_id(name): name for name in find_files(directory / "ExDark")}
    label_files = {
        _get_image_id(name): path for name, path in find_files(directory / "ExDark_Annno", {".txt"}).items()
    }
    images = []
    for listed_name, *columns in map(str.split, read_lines(split_path)):
        if columns[-1:] == [TEST_SPLIT]:
            name = image_names.get(_get_image_id(listed_name), listed_name)
            label_file = label_files.get(_get_image_id(name), directory / "ExDark_Annno" / f"{name}.txt")
            images.append(
                AnnotatedImage(name, directory / "ExDark" / name, partial(_read_annotation, label_file))
            )
    return DetectionLabels(images)


def _get_image_id(name: str) -> str:
    return name.rpartition("/")[2].partition(".")[0]


def _read_annotation(path: Path) -> Annotation:
    rows = [line.split() for line in read_lines(path) if not line.startswith("%")]
    with wrap_parse_errors(path, "lines of `class left top width height`"):
        return Annotation(path, [LabelledBox(row[0], convert_xywh(row[1:5])) for row in rows])


def downscale_images(directory: Path, split_path: Path, max_side: int) -> None:
    """Overwrite each image that has a side over `max_side`, and its label file, which states no size."""
    for entry in read_exdark(directory, split_path).images:
        if not entry.path.exists():
            continue
        with open_image(entry.path) as image:
            if (scale := max_side / max(image.size)) >= 1:
                continue
            size = round(image.width * scale), round(image.height * scale)
            resized = image.convert("RGB").resize(size, Image.Resampling.LANCZOS)
            exif = image.getexif()
        resized.save(entry.path, "JPEG", quality=JPEG_QUALITY, exif=exif)
        annotation = entry.read_annotation()
        lines = ["% bbGt version=3"]
        for box in annotation.boxes:
            left, top, right, bottom = (round(edge * scale) for edge in box.corners)
            lines.append(f"{box.label} {left} {top} {right - left} {bottom - top} 0 0 0 0 0 0 0")
        annotation.file.write_text("\n".join([*lines, ""]))
