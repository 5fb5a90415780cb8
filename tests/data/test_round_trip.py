"""One set of boxes, written in every layout, orientation and split naming, is read back unchanged."""

import itertools

import numpy as np
import pytest
from PIL import Image

from tests.data.builders import make_voc_xml, write_file
from vlodtta_lib.data import DetectionData

CLASSES = ["cat", "hot dog", "fox"]
# Training split, then the split that is evaluated.
SPLIT_NAMINGS = [
    ("train", "val"),
    ("train", "valid"),
    ("Train", "Validation"),
    ("train2017", "val2017"),
    ("Training", "Testing"),
    ("train", "test"),
]
# From the upright pixels [H, W, ...] to the stored ones, per EXIF orientation.
STORE = {
    1: lambda pixels: pixels,
    2: np.fliplr,
    3: lambda pixels: np.rot90(pixels, 2),
    4: np.flipud,
    5: lambda pixels: pixels.swapaxes(0, 1),
    6: np.rot90,
    7: lambda pixels: np.rot90(pixels, 2).swapaxes(0, 1),
    8: lambda pixels: np.rot90(pixels, -1),
}


def draw_images(rng):
    """Return, per name, an orientation, the upright size and one box per class. Each class has a channel."""
    images = {}
    for orientation in STORE:
        size = rng.permutation([rng.integers(20, 30), rng.integers(40, 60)])
        corners = [
            np.sort([rng.choice(side + 1, 2, replace=False) for side in size]).T.ravel() for _ in CLASSES
        ]
        images[f"{orientation}.{rng.choice(['png', 'tif', 'webp'])}"] = orientation, size, np.array(corners)
    return images


def measure_boxes(pixels):
    return [Image.fromarray(np.array(pixels[..., channel])).getbbox() for channel in range(3)]


def save_images(directory, images, ignores_exif):
    """Return, per name, the size and boxes that a labelling tool records."""
    directory.mkdir(parents=True, exist_ok=True)
    records = {}
    for name, (orientation, (width, height), boxes) in images.items():
        upright = np.zeros((height, width, 3), np.uint8)
        for channel, (left, top, right, bottom) in enumerate(boxes):
            upright[top:bottom, left:right, channel] = 255
        exif = Image.Exif()
        exif[274] = orientation
        stored = STORE[orientation](upright)
        Image.fromarray(stored).save(directory / name, exif=exif, lossless=True)
        shown = stored if ignores_exif else upright
        records[name] = shown.shape[1::-1], measure_boxes(shown)
    return records


def write_coco(path, records):
    images, annotations = [], []
    for name, ((width, height), boxes) in records.items():
        images.append({"id": name, "file_name": name, "width": width, "height": height})
        for index, (left, top, right, bottom) in enumerate(boxes):
            annotations.append(
                {"image_id": name, "category_id": index, "bbox": [left, top, right - left, bottom - top]}
            )
    categories = [{"id": index, "name": name} for index, name in enumerate(CLASSES)]
    write_file(path, {"images": images, "annotations": annotations, "categories": categories})


def write_voc(directory, records):
    for name, (size, boxes) in records.items():
        objects = [(label, *box) for label, box in zip(CLASSES, boxes, strict=True)]
        write_file((directory / name).with_suffix(".xml"), make_voc_xml(objects, size))


def write_yolo(directory, records, row_format):
    for name, (size, boxes) in records.items():
        lines = []
        for index, box in enumerate(boxes):
            left, top, right, bottom = np.array(box) / np.tile(size, 2)
            xywh = [(left + right) / 2, (top + bottom) / 2, right - left, bottom - top]
            rows = {
                "box": xywh,
                "pose": [*xywh, 0.1, 0.9, 0.5, 0.2],
                "polygon": [left, top, right, top, right, bottom],
            }
            lines.append(" ".join(map(str, [index, *rows[row_format]])))
        write_file((directory / name).with_suffix(".txt"), "\n".join(lines))


# Per layout: the image directory, the label path, and the path of a list of the images, if any.
LAYOUTS = {
    "coco published": ("{split}", "annotations/instances_{split}.json", None),
    "coco cvat": ("images/{split}", "annotations/instances_{split}.json", None),
    "coco roboflow": ("{split}", "{split}/_annotations.coco.json", None),
    "coco fiftyone": ("{split}/data", "{split}/labels.json", None),
    "coco beside": ("{split}", "{split}_annotations.json", None),
    "voc roboflow": ("{split}", "{split}", None),
    "voc split first": ("{split}/images", "{split}/annotations", None),
    "voc split last": ("images/{split}", "annotations/{split}", None),
    "voc cvat": ("JPEGImages/{split}", "Annotations/{split}", "ImageSets/Main/{split}.txt"),
    "yolo ultralytics box": ("images/{split}", "labels/{split}", None),
    "yolo ultralytics pose": ("images/{split}", "labels/{split}", None),
    "yolo roboflow polygon": ("{split}/images", "{split}/labels", None),
    "yolo cvat box": ("images/{split}", "labels/{split}", "{split}.txt"),
    "yolo darknet box": ("obj_{split}_data", "obj_{split}_data", "{split}.txt"),
    "yolo labelimg box": ("{split}", "{split}", None),
}


def write_split(root, layout, split, images, ignores_exif):
    image_path, label_path, list_path = (path and path.format(split=split) for path in LAYOUTS[layout])
    records = save_images(root / image_path, images, ignores_exif)
    if layout.startswith("coco"):
        write_coco(root / label_path, records)
    elif layout.startswith("voc"):
        write_voc(root / label_path, records)
    else:
        write_yolo(root / label_path, records, layout.split()[-1])
    if list_path:
        lines = [f"{split}/{name[0]}" if "voc" in layout else f"data/{image_path}/{name}" for name in records]
        write_file(root / list_path, "\n".join(lines))


def write_yolo_config(root, layout, splits):
    entries = {
        "ultralytics": f"train: images/{splits[0]}\nval: images/{splits[1]}",
        "roboflow": f"train: ../{splits[0]}/images\nval: ../{splits[1]}/images",
        "cvat": "path: .\n" + "\n".join(f"{split}: {split}.txt" for split in splits),
    }
    if (tool := layout.split()[1]) in entries:
        keypoints = "kpt_shape: [2, 2]" if layout.endswith("pose") else ""
        write_file(root / "data.yaml", f"{entries[tool]}\nnames: {CLASSES}\n{keypoints}")
    else:
        write_file(root / ("obj.names" if tool == "darknet" else "classes.txt"), "\n".join(CLASSES))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_boxes_survive_every_layout_orientation_and_split_naming(tmp_path, layout):
    conventions = [False] if layout.startswith("yolo") else [False, True]
    for seed, (splits, ignores_exif) in enumerate(itertools.product(SPLIT_NAMINGS, conventions)):
        root, rng = tmp_path / str(seed), np.random.default_rng(seed)
        training_images, images = draw_images(rng), draw_images(rng)  # with the same stems
        write_split(root, layout, splits[0], training_images, ignores_exif)
        write_split(root, layout, splits[1], images, ignores_exif)
        if layout.startswith("yolo"):
            write_yolo_config(root, layout, splits)
        dataset = DetectionData(root).load()
        assert sorted(sample.path.name for sample in dataset.samples) == sorted(images), (
            splits,
            ignores_exif,
        )
        for sample, truth in zip(dataset.samples, dataset.truths, strict=True):
            expected = images[sample.path.name][2]
            assert [dataset.classes[label] for label in truth.labels] == CLASSES
            np.testing.assert_allclose(truth.boxes, expected, atol=1e-5, err_msg=f"{splits} {sample.name}")
            np.testing.assert_array_equal(measure_boxes(np.asarray(sample.load())), expected)
