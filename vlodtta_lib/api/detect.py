"""Detect objects in a user's images and videos."""

import contextlib
import json
import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from PIL.Image import Image

from vlodtta_lib.api import drawing, exports, video
from vlodtta_lib.api.options import (
    Prompts,
    Seed,
    Settings,
    assign_settings,
    get_default_prompts,
    parse_names,
    read_prompts,
    reject_options,
    validate_detector_options,
)
from vlodtta_lib.api.outputs import OutputDirectory
from vlodtta_lib.api.running import (
    UnlabelledSet,
    format_counts,
    format_summary,
    list_skipped_images,
    make_unreadable_input_error,
    run_required_cells,
    warn_about_failures,
)
from vlodtta_lib.data import Sample, find_inputs, read_classes
from vlodtta_lib.data.files import OUTPUT_MARKER
from vlodtta_lib.data.inputs import ImageInput
from vlodtta_lib.detection import registry
from vlodtta_lib.detection.proposals import Detections
from vlodtta_lib.detection.tuned_settings import get_default_min_score
from vlodtta_lib.errors import UserError
from vlodtta_lib.experiments.cache.provenance import strip_local_paths
from vlodtta_lib.experiments.cells import DetectionCell
from vlodtta_lib.report import gallery
from vlodtta_lib.validation import PositiveInt, UnitFloat, make_unknown_name_error, validate_value

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False)
class Detected:
    """The result of `detect`.

    Attributes:
        classes: The class names, which `Detections.labels` index.
        detections: The boxes per image name. Frame 12 of a video is named "clip.mp4/000012.jpg".
        skipped: A message per image or video that could not be read.
        samples: The source of every image in `detections`.
        min_score: The threshold that was applied.
        notes: Counts of the files, pages and frames that were not used.
        drawing_failures: A message per annotated image or video that could not be saved.
    """

    classes: list[str]
    detections: dict[str, Detections] = field(repr=False)
    skipped: list[str]
    samples: dict[str, Sample] = field(repr=False)
    min_score: float = 0
    notes: list[str] = field(default_factory=list)
    drawing_failures: list[str] = field(default_factory=list)

    @property
    def table(self) -> "pd.DataFrame":
        """One row per box, with its corners in pixels. With a video, also its `frame` and `time`."""
        import pandas as pd

        rows = [
            (file, self.classes[label], score, *box, frame_index, time)
            for name, detections in self.detections.items()
            for file, frame_index, time in [_get_position(self.samples[name])]
            for box, score, label in detections
        ]
        columns = ["file", "label", "score", "left", "top", "right", "bottom", "frame", "time"]
        table = pd.DataFrame(rows, columns=columns).astype({"frame": "Int64", "time": float})
        return table if self._count_frames() else table.drop(columns=["frame", "time"])

    def picture(self, file: str | int = 0) -> Image:
        """Draw the boxes on a copy of one image.

        Args:
            file: A key of `detections`, or its index.

        Returns:
            An RGB PIL image at full size.

        Example:
            detect("photos", "cat").picture("cat.jpg").save("cat-with-boxes.png")
        """
        name = file if isinstance(file, str) else list(self.samples)[file]
        if name not in self.samples:
            raise make_unknown_name_error("file", name, list(self.samples)[:20])
        return self._draw_boxes(name, self.samples[name].load())

    def __str__(self) -> str:
        labels = (label for detections in self.detections.values() for label in detections.labels)
        boxes = format_counts(Counter(self.classes[label] for label in labels)) or "none"
        frame_count = self._count_frames()
        counts = {"Images": len(self.samples) - frame_count, "Video frames": frame_count}
        inputs = " ".join(f"{kind}: {count:,}." for kind, count in counts.items() if count)
        return format_summary(f"{inputs} Boxes at `min_score={self.min_score:g}`: {boxes}.", self.notes)

    def _count_frames(self) -> int:
        return sum(isinstance(sample, video.VideoFrame) for sample in self.samples.values())

    def _draw_boxes(self, name: str, image: Image) -> Image:
        detections = self.detections[name]
        boxes = gallery.make_boxes(detections.boxes, detections.labels, self.classes, detections.scores)
        return gallery.draw_boxes(image, boxes)


def detect(
    images: ImageInput | Iterable[ImageInput],
    classes: str | Path | Iterable[str] | None = None,
    *,
    detector: str = "owl-vit",
    prompts: Prompts | None = None,
    method: str = "vlod-tta-plus",
    min_score: float | None = None,
    frame_stride: int | None = None,
    out: str | Path | None = None,
    format: str | Iterable[str] | None = None,
    draw: bool = True,
    weights: str | Path | None = None,
    size: int | None = None,
    config: str | Path | None = None,
    clip: str | Path | None = None,
    device: str = "auto",
    precision: str = "auto",
    executor: str | None = None,
    seed: int = 0,
    set: Settings = None,
) -> Detected:
    """Detect objects in images and videos. Results are stored, so a repeated call computes nothing.

    Args:
        images: An image file, a video file, a directory, a PIL image or an RGB array, or a list of them.
        classes: A list of names, "a,b,c", or a file. Optional for a detector that has its own classes.
        detector: A registered detector, such as "owl-vit", "owlv2", "yolov5n" or "yolo".
        prompts: A prompt style, a file, or a mapping from class to prompts. Default: the built-in pool.
        method: A registered detection method.
        min_score: Boxes with a lower score are dropped. The default depends on the detector and the method.
        frame_stride: Use every Nth frame of a video. Default: 1.
        out: The directory for `detections.json` and the other files. None writes nothing.
        format: Additional files in `out`: "coco-results", "yolo" or "csv", one or several.
        draw: Whether to write annotated images and videos to `out`/drawn.
        weights: The detector's weights: a path, or OWNER/NAME on Hugging Face.
        size: The detector's input size in pixels, at most 4096.
        config: The config file of the "mmdet" detector.
        clip: YOLO-World's text encoder.
        device: "auto", "cpu", "cuda" or "cuda:N".
        precision: "auto", "bf16", "fp32" or "fp64".
        executor: None for this process, "local" for this machine's GPUs, or "slurm".
        seed: The seed of the method's random numbers.
        set: The method's settings, such as {"rate": 1e-3}.

    Returns:
        A `Detected`, with `table`, `detections`, `picture(file)` and `skipped`.

    Example:
        result = detect("photos", ["cat", "cup"])
        print(result.table)
    """
    options = validate_detector_options(detector, size, config, clip, prompts)
    settings = assign_settings([method], set, registry.METHODS)[method]
    registry.make_method(method, detector, settings)  # validates the settings before any input is read
    seed = validate_value("seed", seed, Seed)
    min_score = validate_value("min_score", min_score, UnitFloat | None)
    if min_score is None:
        min_score = get_default_min_score(registry.DETECTORS[detector], method)
    formats = _validate_formats(format, out)
    inputs = find_inputs(images)
    class_names = _resolve_classes(classes, detector, weights, options)
    prompt_pools = read_prompts(get_default_prompts(detector) if prompts is None else prompts, class_names)

    videos = _create_videos(inputs.videos, frame_stride)
    samples = [*inputs.samples, *(frame for entry in videos for frame in video.scan_video(entry))]
    video_errors = [message for entry in videos for message in entry.errors]
    if not samples:
        raise make_unreadable_input_error(video_errors)
    output, drawing_names = None, {}
    if out is not None:
        image_names = [sample.name for sample in inputs.samples]
        drawing_names = drawing.assign_drawing_names(image_names, inputs.videos) if draw else {}
        input_paths = [classes, prompts, weights, *(sample.path for sample in samples)]
        output = _open_output(out, formats, samples, list(drawing_names.values()), input_paths)

    dataset = UnlabelledSet(class_names, samples)
    cell = DetectionCell(dataset, method, detector, settings, weights, options, prompt_pools, seed)
    with video.cache_decoders():
        results = run_required_cells([cell], device, precision, executor)
        samples_by_name = {sample.name: sample for sample in results.get_dataset().samples}
        detections = {
            name: image_detections.filter_by_score(min_score)
            for name, image_detections in zip(samples_by_name, results.predictions(), strict=True)
        }
        skipped = [*list_skipped_images(results), *video_errors]
        notes = [*inputs.notes, *_describe_unused_frames(videos)]
        detected = Detected(class_names, detections, skipped, samples_by_name, min_score, notes)
        if output:
            arguments = {"detector": detector, "weights": weights, **options, "method": method, "seed": seed}
            info = {name: strip_local_paths(value) for name, value in arguments.items()}
            info |= {**results.get_provenance(), "min_score": min_score, "notes": notes}
            info["skipped"] = _strip_input_root(skipped, samples, videos)
            with output:
                exports.write_exports(output, formats, _list_image_results(detected), class_names, info)
                drawn_samples = samples_by_name.values() if draw else ()
                failures = drawing.write_drawings(output, drawing_names, drawn_samples, detected._draw_boxes)
            detected.drawing_failures.extend(failures)
    warn_about_failures([*detected.skipped, *detected.drawing_failures])
    return detected


def _validate_formats(format: str | Iterable[str] | None, out: object) -> list[str]:
    if out is None:
        reject_options("without `out`", format=format)
    formats = parse_names(format)
    for name in formats:
        if name not in exports.FORMATS:
            raise make_unknown_name_error("format", name, exports.FORMATS)
    return formats


def _resolve_classes(
    classes: str | Path | Iterable[str] | None,
    detector: str,
    weights: str | Path | None,
    options: Mapping[str, object],
) -> list[str]:
    if classes is not None:
        return read_classes(classes)
    if default_classes := registry.DETECTORS[detector].get_default_classes(weights, **options):
        return default_classes
    raise UserError(f"`classes` is required, because {detector} has no classes of its own.")


def _create_videos(paths: Mapping[str, Path], frame_stride: int | None) -> list[video.Video]:
    if not paths:
        reject_options("without a video", frame_stride=frame_stride)
    stride = validate_value("frame_stride", frame_stride, PositiveInt | None) or 1
    return [video.Video(name, path, stride) for name, path in paths.items()]


def _describe_unused_frames(videos: Sequence[video.Video]) -> list[str]:
    frame_count = sum(entry.frame_count for entry in videos)
    used_count = sum(len(range(0, entry.frame_count, entry.frame_stride)) for entry in videos)
    if used_count == frame_count:
        return []
    return [f"video frames that the stride passes over: {frame_count - used_count:,} of {frame_count:,}"]


def _open_output(
    out: str | Path,
    formats: Sequence[str],
    samples: Sequence[Sample],
    drawing_names: Sequence[str],
    input_paths: Iterable[object],
) -> OutputDirectory:
    def find_unindexed_files(directory: Path) -> list[str]:
        """Version 0.1 wrote a COCO file that names its images, and marked the directory of their drawings."""
        names, image_names = [], []
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
            coco = json.loads((directory / exports.COCO_FILE).read_text("utf-8", "surrogateescape"))
            if coco["info"]["description"] == exports.COCO_DESCRIPTION:
                image_names = [image["file_name"] for image in coco["images"]]
                names.append(exports.COCO_FILE)
        if (directory / drawing.DRAWN_DIRECTORY / OUTPUT_MARKER).exists():
            names += [*drawing.assign_drawing_names(image_names).values(), *drawing_names]
        return names

    export_names = exports.list_export_files(formats, [sample.name for sample in samples])
    return OutputDirectory(out, "detect", [*export_names, *drawing_names], input_paths, find_unindexed_files)


def _strip_input_root(
    messages: Sequence[str], samples: Sequence[Sample], videos: Sequence[video.Video]
) -> list[str]:
    """Make the paths in `messages` relative to the directory that holds all inputs."""
    entries: list[Sample | video.Video] = [*videos, *samples]
    roots = (entry.path.parents[entry.name.count("/")] for entry in entries if entry.path)
    root = next(roots, Path("/"))
    return [message.replace(f"{root}{os.sep}", "") for message in messages]


def _list_image_results(detected: Detected) -> list[exports.ImageResult]:
    return [
        exports.ImageResult(name, sample.read_size(), detected.detections[name], *_get_position(sample))
        for name, sample in detected.samples.items()
    ]


def _get_position(sample: Sample) -> tuple[str, int | None, float | None]:
    """Return the file name and, for a video frame, its index and time."""
    if isinstance(sample, video.VideoFrame):
        return sample.video.name, sample.index, sample.time
    return sample.name, None, None
