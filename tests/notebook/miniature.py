"""The `paper` profile with its own experiments and manifests, on a few random images and random weights."""

import gzip
import itertools
import pickle

import numpy as np
import safetensors.torch
import torch
import yaml
from scipy.io import savemat

from tests.data import builders
from tests.data.builders import make_pixels, make_voc_xml, write_class_directories, write_file
from tests.detection import tiny as detectors
from tests.openworld import tiny as classifiers
from vlodtta_lib.data import ClassificationData
from vlodtta_lib.data.manifests import load_named_manifest
from vlodtta_lib.notebook.profiles import load_profile
from vlodtta_lib.openworld import models, training
from vlodtta_lib.openworld.cifar_resnets import CifarResNet
from vlodtta_lib.runtime.device import choose_runtime

FEWER_STEPS = {
    "cotta": {"views": 1},
    "c-tpt": {"per": "batch"},
    "watt": {"rounds": 1, "templates": 1, "steps": 1},
}


def build_small_classifier(architecture, classes):
    return CifarResNet(classes, stem=2, depths=(1,), bottleneck=False, projects=True)


def write_detection_sets(root):
    for directory in ("VOCdevkit/VOC2007", "clipart", "watercolor", "comic"):
        write_file(root / directory / "JPEGImages/a.jpg", make_pixels())
        write_file(root / directory / "Annotations/a.xml", make_voc_xml([("dog", 1, 2, 30, 40)]))
        write_file(root / directory / "ImageSets/Main/test.txt", "a\n")
    builders.write_coco(root / "coco2017/val2017", root / "coco2017/annotations/instances_val2017.json")
    builders.write_yolo(root / "aquarium/valid/images", root / "aquarium/valid/labels")

    instances = np.full((40, 80), 7, np.uint16)
    instances[:10, :5], instances[10:30, 10:20] = 24000, 25000  # a person and a rider
    write_file(root / "cityscapes/gtFine/val/ulm/ulm_1_gtFine_instanceIds.png", instances)
    write_file(root / "cityscapes/leftImg8bit/val/ulm/ulm_1_leftImg8bit.png", make_pixels())

    car = {"category": "car", "box2d": {"x1": 1, "y1": 2, "x2": 30, "y2": 20}}
    write_file(root / "bdd100k/images/100k/val/a.jpg", make_pixels())
    write_file(root / "bdd100k/labels/det_20/det_val.json", [{"name": "a.jpg", "labels": [car]}])

    write_file(root / "exdark/ExDark/Cat/a.jpg", make_pixels())
    write_file(root / "exdark/ExDark_Annno/Cat/a.jpg.txt", "% bbGt version=3\nCat 4 10 24 20 0 0 0 0 0 0 0\n")
    write_file(root / "exdark/imageclasslist.txt", "Name | Class | Train/Val/Test\na.jpg 6 2 1 3")


def write_classification_sets(root):
    images = np.stack([make_pixels((32, 32), seed) for seed in range(6)])
    batch = {"data": images.transpose(0, 3, 1, 2).reshape(6, -1), "labels": list(range(6))}
    for file in (
        "10-batches-py/test_batch",
        "10-batches-py/data_batch_1",
        "100-python/test",
        "100-python/train",
    ):
        write_file(root / f"cifar-{file}", pickle.dumps(batch, protocol=4))
    (root / "CIFAR-10-C").mkdir()  # the other corrupted sets are made from clean images
    np.save(root / "CIFAR-10-C/snow.npy", np.concatenate([images // 2] * 5))
    np.save(root / "CIFAR-10-C/labels.npy", np.tile(np.arange(6, dtype=np.uint8), 5))

    digits = np.array([2051, 6, 32, 32], ">u4").tobytes() + images[..., 0].tobytes()
    (root / "svhn").mkdir()
    for mnist, svhn in (("train", "train"), ("t10k", "test")):
        write_file(root / f"mnist/{mnist}-images-idx3-ubyte.gz", gzip.compress(digits))
        write_file(root / f"mnist/{mnist}-labels-idx1-ubyte.gz", gzip.compress(bytes(8 + 6)))
        savemat(root / f"svhn/{svhn}_32x32.mat", {"X": images.transpose(1, 2, 3, 0) // 3, "y": [[1]] * 6})
    for index in range(6):
        write_file(
            root / f"tiny-imagenet-200-full/train/n03544143/images/{index}.png", make_pixels(seed=index)
        )

    for directory in ("ILSVRC2012/val", "ILSVRC2012/train", "imagenet-r"):
        write_class_directories(root / directory, ["n01443537", "n01484850"], images_per_class=3)
    for directory in ("validation", "train"):
        write_class_directories(
            root / "visda" / directory, load_named_manifest("visda").classes, images_per_class=1
        )


def write_weights(directory):
    """Under the names that the profile expects. `build_architecture` must be `build_small_classifier`."""
    directory.mkdir(exist_ok=True)
    yolo = detectors.save_yolo_world(directory, size=64, bias=-1.0).read_bytes()
    for name in ("yolov8s-world", "yolov8l-world", "yolov8s-world-voc", "yolov8s-world-coco"):
        write_file(directory / f"{name}.pt", yolo)
    detectors.save_grounding_dino(directory / "grounding-dino")
    for name in ("cifar10-resnet50", "cifar100-resnet50"):
        published = models.CIFAR_MODELS[name]
        torch.save(
            build_small_classifier(name, published.class_count).state_dict(), directory / published.filename
        )
    safetensors.torch.save_file(
        build_small_classifier("", 1000).state_dict(), directory / "resnet50.safetensors"
    )
    visda, trained = ClassificationData("visda", "source").load(), directory / "visda-resnet50.safetensors"
    recipe, runtime = training.Recipe(pretrained=False, epochs=1), choose_runtime("cpu", "fp32")
    training.train_source_model(
        visda.samples, visda.labels.tolist(), visda.classes, "resnet50", trained, runtime, recipe
    )


def write_paper_profile(root):
    """Every row of every experiment stays. Its lists are cut, and its outliers taken in rotation."""
    profile = load_profile("paper").model_dump(exclude={"name", "shared"})
    text_encoder = detectors.save_text_encoder(root)
    rotation = itertools.count()

    profile["timed_images"] = {"detection": 1, "open_world": 4}
    profile["points"] = {name: points[-1:] for name, points in profile["points"].items()}
    profile["points"] |= {"size": [64, 96], "batch_size": [2], "augmentations": [1], "theta": [0.7]}
    profile["points"] |= {"gamma": [0.6, 1.6], "ratio": [0.1, 1.0], "div_weight": [0.0001, 0.5]}
    experiments = profile["detection"].values()
    listed_detectors = [detector for experiment in experiments for detector in experiment["detectors"]]
    for detector in [profile["detector"], *listed_detectors]:
        detector["options"] = {"size": 64}
        if detector["name"].startswith("yolo"):
            detector["options"]["clip"] = str(text_encoder)
        else:
            detector["weights"] = "grounding-dino"
    for row in (row for experiment in experiments for row in experiment["data"]):
        row |= {"corruptions": row["corruptions"][:1], "severities": row["severities"][:2]}
    for name, experiment in profile["open_world"].items():
        experiment["points"] = {setting: points[:1] for setting, points in experiment["points"].items()}
        for row in experiment["data"]:
            row["outliers"] = [row["outliers"][next(rotation) % len(row["outliers"])]]
            row |= {"orders": 2 if name == "along_stream" else 1, "settings": FEWER_STEPS}
    return _write_profile(root, "miniature", profile)


def write_demo_profile(root, owl_vit_directory):
    """The demo's own experiments and photographs, with random models."""
    profile = load_profile("demo").model_dump(exclude={"name", "shared"})
    profile["detector"]["weights"] = str(owl_vit_directory)
    profile["points"]["size"] = [64, 96]
    return _write_profile(root, "demo", profile)


def _write_profile(root, name, profile):
    clip = classifiers.save_clip(root)
    for row in (row for experiment in profile["open_world"].values() for row in experiment["data"]):
        row |= {"limit": 6, "clip": str(clip)}
        if row["model"].startswith("resnet"):
            row["weights"] = row["weights"] or "resnet50.safetensors"
    return write_file(root / f"{name}.yaml", yaml.safe_dump(profile))
