"""Detection from decoded images to boxes. Each `set_up_*` function returns the workload to time."""

import dataclasses
import inspect
from itertools import batched
from pathlib import Path

import torch
from torch.nn import functional as F

from reference import grounding_dino, owl_vit, vlod_tta, yolo_world, yolov5
from tests.detection import tiny
from vlodtta_lib.data import DetectionData, prompt_pool
from vlodtta_lib.data.discovery import resolve_manifest
from vlodtta_lib.detection.episode import adapt
from vlodtta_lib.detection.registry import DETECTORS, make_method
from vlodtta_lib.runtime.device import choose_runtime, get_default_batch_size
from vlodtta_lib.runtime.optimizations import configure_allocator

PROMPTS_PER_CLASS = 16


def save_yolo_world(directory: Path) -> Path:
    """The bias leaves a few thousand candidates for NMS."""
    return tiny.save_yolo_world(directory, "yolov8s-world", size=320, bias=-9.5)


def save_grounding_dino(directory: Path, full_size: bool) -> Path:
    return tiny.save_grounding_dino(directory / "grounding-dino", full_size)


def locate_weights(detector: str) -> Path:
    return DETECTORS[detector].locate()[0]


def load_photographs(count: int) -> list:
    """Return `count` distinct images: the demo's photographs, rotated."""
    samples = DetectionData("demo-photos", limit=count).load().samples
    originals = [sample.load().resize((640, 480)) for sample in samples]
    return [originals[index % len(originals)].rotate(index // len(originals)) for index in range(count)]


def save_photographs(directory: Path, count: int, size: tuple[int, int] = (640, 480)) -> Path:
    """Write `count` JPEG files. Beyond 48, they differ only in trailing bytes, so writing is quick."""
    directory.mkdir(exist_ok=True)
    for index, image in enumerate(load_photographs(min(count, 48))):
        image.resize(size).save(directory / f"{index}.jpg")
    for index in range(48, count):
        content = (directory / f"{index % 48}.jpg").read_bytes()
        (directory / f"{index}.jpg").write_bytes(content + str(index).encode())
    return directory


def get_class_names(count: int) -> list[str]:
    names = list(resolve_manifest("coco-sample").classes)
    return (names + [f"thing {number}" for number in range(count)])[:count]


def make_random_embedder(width: int, device: torch.device):
    """A detector with random weights needs no real embeddings, and thousands of these take no time."""
    torch.manual_seed(0)
    return lambda texts: F.normalize(torch.randn(len(texts), width), dim=-1).to(device)


def get_reference_settings(reference_class: type, method: str, detector: str, settings=None) -> dict:
    """Return the library's settings for a method, as its reference takes them."""
    defaults = {"rate": 0, "gamma": 0, "fusion": 0}  # a component that the method lacks is switched off
    resolved = defaults | dataclasses.asdict(make_method(method, detector, settings))
    parameters = inspect.signature(reference_class).parameters
    return {name: value for name, value in resolved.items() if name in parameters}


def load_reference_model(detector: str, options: dict, classes: list[str], device: str):
    """Return the plain model, with adapters in the same blocks as the library's."""
    if detector == "owl-vit":
        directory = DETECTORS[detector].locate()[0].parent
        default_blocks = inspect.signature(DETECTORS[detector]).parameters["adapter_blocks"].default
        adapter_blocks = options.get("adapter_blocks", default_blocks)
        return owl_vit.OwlVit(directory, device=device, adapter_blocks=adapter_blocks)
    if detector == "yolov5n":
        return yolov5.YoloV5(DETECTORS[detector].locate()[0], options.get("size", 640), device=device)
    if detector == "yolo-world-s":
        return yolo_world.YoloWorld(options["weights"], None, options["size"], device=device)
    return grounding_dino.GroundingDino(options["weights"], classes, options["size"], device=device)


def _make_task(class_count: int) -> tuple[list[str], dict]:
    classes = get_class_names(class_count)
    return classes, {name: pool[:PROMPTS_PER_CLASS] for name, pool in prompt_pool(classes, "clip").items()}


def set_up_library(
    detector,
    options,
    class_count,
    image_count,
    device,
    embedding_width=None,
    precision="fp32",
    method="vlod-tta",
    as_command=False,
):
    """`as_command` configures the allocator as the `vlodtta` command does."""
    if as_command:
        configure_allocator()
    model = DETECTORS[detector](choose_runtime(device, precision), **options)
    if embedding_width:
        model.embed = make_random_embedder(embedding_width, model.runtime.device)
    vocabulary = model.vocabulary(*_make_task(class_count))
    methods = [make_method(method, detector)]
    batches = list(map(list, batched(load_photographs(image_count), model.batch_size)))
    return lambda: [adapt(model, vocabulary, batch, methods) for batch in batches]


def set_up_reference(detector, options, class_count, image_count, device, embedding_width=None):
    classes, pools = _make_task(class_count)
    model = load_reference_model(detector, options, classes, device)
    if embedding_width:
        model.embed = model.embed_classes = make_random_embedder(embedding_width, torch.device(device))
    settings = get_reference_settings(vlod_tta.VlodTta, "vlod-tta", detector)
    method = vlod_tta.VlodTta(model, classes, pools, **settings)
    images = load_photographs(image_count)
    return lambda: [[tensor.cpu() for tensor in method(image)] for image in images]


def set_up_ultralytics(detector, options, class_count, image_count, device, embedding_width):
    """Its `predict` on the same canvas and batches, with every core: by default it leaves one idle."""
    from vlodtta_lib.detection.detectors.yolo import offline_ultralytics  # noqa: F401

    # isort: split
    from ultralytics import YOLOWorld

    model, thread_count = YOLOWorld(options["weights"]), torch.get_num_threads()
    batch_size = get_default_batch_size(torch.device(device))
    batches = list(map(list, batched(load_photographs(image_count), batch_size)))
    model.model.txt_feats = make_random_embedder(embedding_width, torch.device("cpu"))(range(class_count))[
        None
    ]
    settings = {"imgsz": options["size"], "rect": False, "conf": 0.001, "device": torch.device(device)}
    model.predict(batches[0], **settings)
    torch.set_num_threads(thread_count)
    return lambda: [model.predict(batch, **settings) for batch in batches]


def set_up_detect_loop(previous_call_count: int, device: str):
    """One `detect()` call on a new image, after `previous_call_count` calls have filled the store."""
    import numpy as np

    from vlodtta_lib import detect

    random = np.random.default_rng(0)

    def detect_new_image():
        image = random.integers(256, size=(64, 64, 3), dtype=np.uint8)
        return detect(image, "cat,dog", detector="yolov5n", method="zero-shot", size=64, device=device)

    for _ in range(previous_call_count):
        detect_new_image()
    return detect_new_image
