"""Unlabelled inputs: image files, directories, videos, PIL images and arrays."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from vlodtta_lib.data.files import (
    IMAGE_SUFFIXES,
    PathLike,
    describe_files,
    find_files,
    get_suffix,
    walk_files,
)
from vlodtta_lib.data.images import MAX_PIXELS, convert_to_upright_rgb, describe_unread_frames, scale_to_uint8
from vlodtta_lib.data.samples import Sample
from vlodtta_lib.errors import UserError

VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv", ".ts", ".mts", ".flv"}
)

ImageInput = PathLike | Image.Image | ArrayLike


class Inputs(NamedTuple):
    samples: list[Sample]
    videos: dict[str, Path]  # by name, relative to the same directory as the samples' names
    notes: list[str]  # count the files, pages and frames that are not read


def find_images(paths: PathLike | Iterable[PathLike]) -> list[Path]:
    """Return the files among `paths`, and the images at any depth of the directories, without repeats."""
    images: list[Path] = []
    for path in map(_validate_path, [paths] if isinstance(paths, str | os.PathLike) else paths):
        if not (files := list(find_files(path).values()) if path.is_dir() else [path]):
            raise _make_no_images_error(path)
        images += files
    return list(dict.fromkeys(images))


def find_inputs(inputs: ImageInput | Iterable[ImageInput]) -> Inputs:
    """Collect one input or several. Files are named relative to their common directory, so uniquely."""
    is_single = isinstance(inputs, str | os.PathLike | Image.Image) or getattr(inputs, "ndim", 4) < 4
    origins: list[Path | np.ndarray] = []
    videos, other_files, directories = [], set(), []
    for entry in [inputs] if is_single or not isinstance(inputs, Iterable) else inputs:
        if not isinstance(entry, str | os.PathLike):
            origins.append(_convert_to_pixels(entry))
            continue
        path = Path(os.path.normpath(_validate_path(entry).absolute()))
        files = [file for _, file in sorted(walk_files(path))] if path.is_dir() else [path]
        if path.is_dir() and not any(
            get_suffix(file.name) in IMAGE_SUFFIXES | VIDEO_SUFFIXES for file in files
        ):
            raise _make_no_images_error(path)
        directories.append(path if path.is_dir() else path.parent)
        for file in files:
            suffix = get_suffix(file.name)
            if suffix in VIDEO_SUFFIXES:
                videos.append(file)
            elif suffix in IMAGE_SUFFIXES or file == path:
                origins.append(file)
            else:
                other_files.add(file)
    if not origins and not videos:
        raise UserError("No images were passed.")
    root = os.path.commonpath(directories) if directories else ""

    def get_name(path: Path) -> str:
        return path.relative_to(root).as_posix()

    samples = {}
    for index, origin in enumerate(origins):
        name = get_name(origin) if isinstance(origin, Path) else f"image-{index:05}.png"
        samples[name] = Sample(name, origin, name)
    notes = describe_files(
        "files that are not in a supported image format", {*map(get_name, other_files)} - {*samples}
    )
    notes += describe_unread_frames(sample.path for sample in samples.values() if sample.path)
    return Inputs(list(samples.values()), {get_name(video): video for video in videos}, notes)


def create_samples(inputs: ImageInput | Iterable[ImageInput]) -> list[Sample]:
    """Return the images of `find_inputs`, and refuse inputs that have none."""
    samples, videos, _ = find_inputs(inputs)
    if not samples:
        raise UserError(f"{next(iter(videos.values()))} is a video. Pass images.")
    return samples


def _validate_path(path: PathLike) -> Path:
    expanded = Path(path).expanduser()
    if not expanded.exists():
        raise UserError(f"{expanded} does not exist. Pass an image or a directory of images.")
    return expanded


def _make_no_images_error(directory: Path) -> UserError:
    return UserError(f"{directory} holds no images (JPEG, PNG, WebP, AVIF, BMP, GIF, TIFF or PPM).")


def _convert_to_pixels(image: object) -> np.ndarray:
    if not isinstance(image, Image.Image):
        image = _convert_array(np.asarray(image))
    if not 0 < image.width * image.height <= MAX_PIXELS:
        raise UserError(
            f"An image has {image.width} x {image.height} pixels; the range is 1 to {MAX_PIXELS:,}."
        )
    return np.asarray(convert_to_upright_rgb(image))


def _convert_array(array: np.ndarray) -> Image.Image:
    has_image_shape = array.size and (array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (1, 3, 4)))
    if not has_image_shape or array.dtype.kind not in "buif":
        raise UserError(
            f"An image array must be numbers shaped [H, W], [H, W, 3] or [H, W, 4], "
            f"not {array.dtype} {list(array.shape)}."
        )
    white = 65535 if array.dtype == np.uint16 else 1 if array.dtype.kind in "bf" else 255
    if not (array.min() >= 0 and array.max() <= white):
        raise UserError(f"A {array.dtype} image must lie in 0 to {white}. Pass 8-bit pixels as uint8.")
    pixels = array.astype(np.uint8) if white == 255 else scale_to_uint8(array)
    return Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
