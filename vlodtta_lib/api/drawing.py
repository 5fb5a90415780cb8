"""Full-size copies of a user's images and videos with their boxes drawn."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import PurePosixPath

from PIL.Image import Image

from vlodtta_lib.api.exports import MAX_NAME_BYTES
from vlodtta_lib.api.outputs import OutputDirectory
from vlodtta_lib.api.video import Video, VideoFrame, write_video
from vlodtta_lib.data import Sample, prefetch_images
from vlodtta_lib.errors import UserError
from vlodtta_lib.escaping import escape_file_name
from vlodtta_lib.runtime.progress import show_progress

DRAWN_DIRECTORY = "drawn"
IMAGE_FORMATS = {".jpg": "JPEG", ".jpeg": "JPEG", ".png": "PNG"}
JPEG_MAX_SIDE = 65_500  # pixels; libjpeg's limit


def assign_drawing_names(image_names: Iterable[str], video_names: Iterable[str] = ()) -> dict[str, str]:
    """Return a distinct output name per input: its own, extended by ".jpg" or ".mp4" where necessary."""
    output_names: dict[str, str] = {}
    used_names: set[str] = set()  # case-folded, because some file systems ignore case
    for input_names, suffixes in ((image_names, list(IMAGE_FORMATS)), (video_names, [".mp4"])):
        for input_name in input_names:
            path = PurePosixPath(DRAWN_DIRECTORY, input_name)
            while path.suffix.lower() not in suffixes or str(path).casefold() in used_names:
                is_too_long = len(os.fsencode(path.name + suffixes[0])) > MAX_NAME_BYTES
                path = path.with_name(
                    (escape_file_name(path.name) if is_too_long else path.name) + suffixes[0]
                )
            used_names.add(str(path).casefold())
            output_names[input_name] = str(path)
    return output_names


def write_drawings(
    output: OutputDirectory,
    output_names: Mapping[str, str],
    samples: Iterable[Sample],
    draw: Callable[[str, Image], Image],
) -> list[str]:
    """Write `draw(sample name, image)` for all samples, and return a message per file that failed."""
    image_samples: list[Sample] = []
    frames_by_video: dict[Video, list[VideoFrame]] = {}
    for sample in samples:
        if isinstance(sample, VideoFrame):
            frames_by_video.setdefault(sample.video, []).append(sample)
        else:
            image_samples.append(sample)
    total = len(image_samples) + sum(map(len, frames_by_video.values()))
    failures = []

    def draw_frames(frames: Sequence[VideoFrame]) -> Iterator[tuple[float, Image]]:
        for frame in frames:
            yield frame.time, draw(frame.name, frame.load())
            advance(1)

    with show_progress("Drawing", total, "image") as advance:
        for sample, image in prefetch_images(image_samples):
            try:
                if isinstance(image, UserError):
                    raise image
                _save_image(output, output_names[sample.name], draw(sample.name, image))
            except (UserError, ValueError) as error:
                failures.append(f"{sample.name} was not drawn, but its boxes were written: {error}")
            advance(1)
        for video, frames in frames_by_video.items():
            try:
                with output.stage_file(output_names[video.name]) as path:
                    write_video(path, video, draw_frames(frames))
            except (UserError, ValueError) as error:
                failures.append(f"{video.name} was not drawn, but its boxes were written: {error}")
    return failures


def _save_image(output: OutputDirectory, name: str, image: Image) -> None:
    image_format = IMAGE_FORMATS[PurePosixPath(name).suffix.lower()]
    if image_format == "JPEG" and max(image.size) > JPEG_MAX_SIDE:
        raise ValueError(f"JPEG allows at most {JPEG_MAX_SIDE:,} pixels per side.")
    with output.stage_file(name) as path:
        image.save(path, image_format, quality=90, compress_level=1)
