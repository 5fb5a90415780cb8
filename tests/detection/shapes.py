"""Synthetic shapes, and a nano YOLO-World trained on them."""

import hashlib
import inspect
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from PIL import Image, ImageDraw

from tests.detection import tiny
from vlodtta_lib.detection.detectors.yolo import fine_tuning as yolo_fine_tuning

CLASSES = ["circle", "square", "triangle"]
SIZE = 64
RECIPE = yolo_fine_tuning.Recipe(epochs=1, batch_size=16, rate=2e-3, size=SIZE)
TRAINING_IMAGES = 7200


def draw_shapes(seed, noise=0.0, contrast=1.0):
    """Return up to three bright shapes on a dark background, one per quadrant, and their ground truth."""
    generator = np.random.default_rng(seed)
    image = Image.new("RGB", (SIZE, SIZE), tuple(generator.integers(0, 90, 3)))
    draw, boxes, labels = ImageDraw.Draw(image), [], []
    for quadrant in generator.permutation(4)[: generator.integers(1, 4)]:
        side, label = generator.integers(16, 30), generator.integers(3)
        left, top = np.array(divmod(quadrant, 2)) * 32 + generator.integers(0, 33 - side, 2)
        right, bottom, color = left + side - 1, top + side - 1, tuple(generator.integers(130, 256, 3))
        if CLASSES[label] == "triangle":
            draw.polygon([left, bottom, right, bottom, (left + right) / 2, top], color)
        else:
            (draw.ellipse if CLASSES[label] == "circle" else draw.rectangle)(
                [left, top, right, bottom], color
            )
        boxes.append([left, top, right + 1, bottom + 1])
        labels.append(label)
    pixels = np.asarray(image, float)
    pixels = pixels.mean() + contrast * (pixels - pixels.mean()) + generator.normal(0, noise, pixels.shape)
    boxes, all_false = np.array(boxes, float), np.zeros(len(boxes), bool)
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(1)
    truth = SimpleNamespace(
        boxes=boxes, labels=np.array(labels), crowd=all_false, ignore=all_false, areas=areas
    )
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8)), truth


def create_dataset(seeds, **shift):
    images, truths = zip(*(draw_shapes(seed, **shift) for seed in seeds), strict=True)
    samples = [SimpleNamespace(load=image.copy) for image in images]
    return SimpleNamespace(classes=CLASSES, images=images, samples=samples, truths=truths)


def train_nano(directory, seed=0):
    """Training takes a minute on one core, and is cached until this file or the recipe's code changes."""
    code = Path(__file__).read_text() + inspect.getsource(yolo_fine_tuning)
    path = directory / f"nano-{seed}-{hashlib.sha256(code.encode()).hexdigest()[:12]}.pt"
    if not path.exists():
        tiny.create_yolo("yolov8n-world").save(directory / "initial.pt")
        data = create_dataset(range(TRAINING_IMAGES))
        yolo_fine_tuning.fine_tune(data, path, directory / "initial.pt", replace(RECIPE, seed=seed))
    return path
