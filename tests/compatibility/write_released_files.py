"""Runs in the released checkout: writes checkpoints, a store and an embedding cache into a directory."""

import sys
from pathlib import Path

import numpy as np
from PIL import Image

from tests.detection import tiny
from vlodtta_lib import classify, detect
from vlodtta_lib.api.train import train
from vlodtta_lib.detection.detectors import yolo_world

directory = Path(sys.argv[1])
random = np.random.default_rng(0)
for label, name in enumerate(["cat", "dog"]):
    (directory / "classes" / name).mkdir(parents=True)
    (directory / "boxes").mkdir(exist_ok=True)
    for index in range(4):
        image = Image.fromarray(random.integers(256, size=(8, 8, 3), dtype=np.uint8)).resize((64, 64))
        image.save(directory / "classes" / name / f"{index}.png")
        image.save(directory / "boxes" / f"{name}{index}.png")
        (directory / "boxes" / f"{name}{index}.txt").write_text(f"{label} 0.5 0.5 0.5 0.5\n")
(directory / "boxes" / "classes.txt").write_text("cat\ndog\n")

classifier = directory / "classifier.safetensors"
train(str(directory / "classes"), out=classifier, model="cifar10-resnet32", set={"pretrained": False})
classify(directory / "classes", model=classifier, method="test", precision="fp32", out=directory / "out")

yolo_world.TEXT_ENCODER = text_encoder = str(tiny.save_text_encoder(directory))
detector_options = {"detector": "yolo-world-s", "weights": tiny.save_yolo_world(directory, size=64)}
recipe = {"epochs": 1, "size": 64}
train(str(directory / "boxes"), out=directory / "detector.pt", split="report", set=recipe, **detector_options)
detect(
    directory / "boxes" / "cat0.png",
    "cat,dog",
    detector="yolo-world-s",
    weights=directory / "detector.pt",
    method="zero-shot",
    size=64,
    min_score=0,
    precision="fp32",
    out=directory / "out",
)
