"""Small data sets on disk, in the layouts that makers and labelling tools write."""

import json

import numpy as np
from PIL import Image

SIZE = (80, 40)
# Each image's objects: label, then left, top, right, bottom counted from 0.
OBJECTS = {"a": [("cat", 8, 4, 40, 20), ("hot dog", 40, 10, 80, 40)], "b": [("cat", 0, 0, 20, 10)], "c": []}
CLASSES = ["cat", "hot dog"]


def make_pixels(size=SIZE, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (size[1], size[0], 3), np.uint8)


def write_file(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, np.ndarray):
        Image.fromarray(content).save(path)
    elif isinstance(content, dict | list):
        path.write_text(json.dumps(content))
    else:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def write_images(directory):
    for seed, name in enumerate(OBJECTS):
        write_file(directory / f"{name}.jpg", make_pixels(seed=seed))


def make_voc_xml(objects, size=SIZE, filename="", extra=""):
    listed = "".join(
        f"<object><name>{label}</name>{extra}<bndbox><xmin>{left + 1}</xmin><ymin>{top + 1}</ymin>"
        f"<xmax>{right}</xmax><ymax>{bottom}</ymax></bndbox></object>\n"
        for label, left, top, right, bottom in objects
    )
    dimensions = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>"
    return f"<annotation>\n<filename>{filename}</filename>{dimensions}\n{listed}</annotation>\n"


def write_voc(images, labels):
    write_images(images)
    for name, objects in OBJECTS.items():
        write_file(labels / f"{name}.xml", make_voc_xml(objects))


def write_yolo(images, labels):
    write_images(images)
    for name, objects in OBJECTS.items():
        lines = [
            f"{CLASSES.index(label)} {(x0 + x1) / 160} {(y0 + y1) / 80} {(x1 - x0) / 80} {(y1 - y0) / 40}\n"
            for label, x0, y0, x1, y1 in objects
        ]
        write_file(labels / f"{name}.txt", "".join(lines))


def make_coco_document(prefix=""):
    images, annotations = [], []
    for number, (name, objects) in enumerate(OBJECTS.items(), start=1):
        images.append({"id": number, "file_name": f"{prefix}{name}.jpg", "width": 80, "height": 40})
        for label, left, top, right, bottom in objects:
            box = [left, top, right - left, bottom - top]
            ids = {"id": len(annotations) + 1, "image_id": number, "category_id": CLASSES.index(label) + 1}
            annotations.append({**ids, "bbox": box, "area": box[2] * box[3], "iscrowd": 0})
    categories = [{"id": number, "name": name} for number, name in enumerate(CLASSES, start=1)]
    return {"info": {}, "images": images, "annotations": annotations, "categories": categories}


def write_coco(images, file, prefix=""):
    write_images(images)
    return write_file(file, make_coco_document(prefix))


def write_class_directories(directory, classes=("cat", "dog"), images_per_class=4, size=SIZE):
    for label, name in enumerate(classes):
        for index in range(images_per_class):
            write_file(directory / name / f"{index}.png", make_pixels(size, label * images_per_class + index))
    return directory


def extract_objects(loaded):
    """A DetectionSet in the form of OBJECTS."""
    return {
        sample.path.stem: [
            (loaded.classes[label], *box)
            for label, box in zip(truth.labels, truth.boxes.tolist(), strict=True)
        ]
        for sample, truth in zip(loaded.samples, loaded.truths, strict=True)
    }
