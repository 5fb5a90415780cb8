"""Detection sets as labelling tools export them, with no manifest."""

import numpy as np
import pytest
from PIL import Image

from tests.data import builders
from tests.data.builders import (
    OBJECTS,
    extract_objects,
    make_voc_xml,
    write_coco,
    write_file,
    write_voc,
    write_yolo,
)
from vlodtta_lib.data import DetectionData, get_task
from vlodtta_lib.errors import UserError

NAMES = "names: [cat, hot dog]\n"
EXPORTS = {
    "coco beside its images": lambda d: write_coco(d, d / "labels.json"),
    "coco as published": lambda d: write_coco(d / "val2017", d / "annotations/instances_val2017.json"),
    "coco by cvat": lambda d: write_coco(d / "images/default", d / "annotations/instances_default.json"),
    "coco by roboflow": lambda d: [
        write_coco(d / s, d / s / "_annotations.coco.json") for s in ("train", "valid")
    ],
    "coco by label studio": lambda d: write_coco(d / "images", d / "result.json", "images/"),
    "coco by fiftyone": lambda d: write_coco(d / "data", d / "labels.json"),
    "coco from windows": lambda d: write_coco(d / "pics", d / "coco.json", "C:\\Users\\me\\PICS\\"),
    "coco unzipped": lambda d: write_coco(d / "export", d / "export/coco.json"),
    "voc by labelimg": lambda d: write_voc(d, d),
    "voc in two folders": lambda d: write_voc(d / "images", d / "Annotations"),
    "voc in any two folders": lambda d: write_voc(d / "photos", d / "xml"),
    "voc by roboflow": lambda d: [write_voc(d / split, d / split) for split in ("train", "test")],
    "voc by cvat": lambda d: (
        write_voc(d / "JPEGImages", d / "Annotations"),
        write_file(d / "ImageSets/Main/default.txt", "a\nb\n\nc\n"),
    ),
    "yolo by roboflow": lambda d: (
        write_yolo(d / "valid/images", d / "valid/labels"),
        write_file(d / "data.yaml", f"train: ../train/images\nval: ../valid/images\n{NAMES}"),
    ),
    "yolo by ultralytics": lambda d: (
        write_yolo(d / "images/holdout", d / "labels/holdout"),
        write_file(
            d / "set.yaml",
            "path: /home/me/my set [1]\nval: images/holdout\ntest:\nnames:\n  1: hot dog\n  0: cat\n",
        ),
    ),
    "yolo with a list": lambda d: (
        write_yolo(d / "images", d / "labels"),
        write_file(d / "val.txt", "./images/a.jpg\n./images/b.jpg\n./images/c.jpg\n"),
        write_file(d / "data.yaml", f"val: val.txt\n{NAMES}"),
    ),
    "yolo by labelimg": lambda d: (write_yolo(d, d), write_file(d / "classes.txt", "cat\nhot_dog\n")),
    "yolo by label studio": lambda d: (
        write_yolo(d / "images", d / "labels"),
        write_file(d / "classes.txt", "cat\nhot dog\n"),
        write_file(d / "notes.json", {"categories": []}),
    ),
    "yolo by cvat": lambda d: (
        write_yolo(d / "obj_train_data", d / "obj_train_data"),
        write_file(d / "obj.names", "cat\nhot dog\n"),
    ),
}


def load_dataset(path, **options):
    return DetectionData(str(path), **options).load()


@pytest.mark.parametrize("export", EXPORTS)
@pytest.mark.parametrize("saved_on_windows", [False, True])
def test_load_reads_same_boxes_from_every_export(tmp_path, export, saved_on_windows):
    directory = tmp_path / "my set [1]"
    EXPORTS[export](directory)
    for path in [path for path in directory.rglob("*") if path.is_file() and saved_on_windows]:
        if path.suffix == ".jpg":
            path.rename(path.with_suffix(".JPG"))
        else:
            write_file(path, "\ufeff" + path.read_text().replace("\n", "\r\n") + "\r\n\r\n")
        write_file(path.with_name(f"._{path.name}"), b"\x00\xff")
    loaded = load_dataset(directory)
    assert (get_task(directory), loaded.classes, loaded.skipped) == ("detection", builders.CLASSES, [])
    assert extract_objects(loaded) == OBJECTS


@pytest.mark.parametrize(
    ("export", "inner_path"),
    [
        ("coco as published", "annotations/instances_val2017.json"),
        ("coco by roboflow", "valid"),
        ("coco by label studio", "images"),
        ("yolo by roboflow", "data.yaml"),
        ("yolo by roboflow", "valid"),
        ("yolo by roboflow", "valid/images"),
        ("yolo by label studio", "images"),
    ],
)
def test_load_accepts_path_inside_dataset(tmp_path, export, inner_path):
    EXPORTS[export](tmp_path)
    assert extract_objects(load_dataset(tmp_path / inner_path)) == OBJECTS


def test_load_names_default_split_and_accepts_another(tmp_path):
    EXPORTS["coco by roboflow"](tmp_path)
    assert "valid" in load_dataset(tmp_path).note
    assert load_dataset(tmp_path, split="train").samples[0].path.parent.name == "train"
    with pytest.raises(UserError, match="Choose from: report, train, valid"):
        load_dataset(tmp_path, split="test")


def test_read_coco_accepts_dialects(tmp_path):
    clean = load_dataset(write_coco(tmp_path, tmp_path / "coco.json"))
    document = builders.make_coco_document()
    del document["info"]
    document["categories"].insert(0, {"id": 0, "name": "animals"})
    for image in document["images"]:
        image.update(id=f"img_{image['id']:02}", width=None)
    for number, entry in enumerate(document["annotations"]):
        entry.update(id=number * 2**40, image_id=f"img_{entry['image_id']:02}")
        del entry["area"], entry["iscrowd"]
    dialect = load_dataset(write_file(tmp_path / "coco.json", document))
    assert (dialect.classes, extract_objects(dialect)) == (clean.classes, OBJECTS)
    assert [t.areas.tolist() for t in dialect.truths] == [t.areas.tolist() for t in clean.truths]


def test_discovery_skips_prediction_files(tmp_path):
    write_coco(tmp_path, tmp_path / "coco.json")
    write_file(tmp_path / "detections.json", {"annotations": [{"bbox": [0, 0, 1, 1], "score": 0.5}]})
    assert extract_objects(load_dataset(tmp_path)) == OBJECTS


def test_read_voc_handles_parts_difficult_boxes_and_spellings(tmp_path):
    nested_xml = "<difficult>1</difficult><part><name>hand</name><bndbox><xmin>5</xmin></bndbox></part>"
    write_file(tmp_path / "a.jpg", builders.make_pixels())
    objects = [("pottedplant", 0, 0, 9, 9), ("Potted_Plant", 70, 30, 99, 99)]
    write_file(tmp_path / "other.xml", make_voc_xml(objects, size=(0, 0), filename="a.jpg", extra=nested_xml))
    loaded = load_dataset(tmp_path)
    assert extract_objects(loaded) == {"a": [("potted plant", 0, 0, 9, 9), ("potted plant", 70, 30, 80, 40)]}
    assert loaded.truths[0].ignore.all()


def test_read_yolo_encloses_polygons_and_drops_empty_boxes(tmp_path):
    EXPORTS["yolo by labelimg"](tmp_path)
    write_file(tmp_path / "c.txt", "1.0\t0.1 0.5 0.5 0.25 0.25 1\n0 0.5 0.5 0 0\n")
    assert extract_objects(load_dataset(tmp_path))["c"] == [("hot dog", 8, 10, 40, 40)]


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_load_rotates_boxes_with_image(tmp_path, orientation, suffix):
    stored = np.zeros((40, 80, 3), np.uint8)
    stored[4:20, 8:40] = 255
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(stored).save(tmp_path / f"a.{suffix}", exif=exif)
    write_file(tmp_path / "a.xml", make_voc_xml([("cat", 8, 4, 40, 20)]))
    loaded = load_dataset(tmp_path)
    expected = {"a": [("cat", *loaded.samples[0].load().getbbox())]}
    assert extract_objects(loaded) == expected
    write_file(tmp_path / "a.xml", make_voc_xml(expected["a"], size=(40, 80)))
    assert extract_objects(load_dataset(tmp_path)) == expected


def test_load_rescales_boxes_and_skips_other_shapes(tmp_path):
    write_voc(tmp_path, tmp_path)
    write_file(tmp_path / "b.jpg", builders.make_pixels((160, 80)))
    write_file(tmp_path / "a.jpg", builders.make_pixels((40, 40)))
    loaded = load_dataset(tmp_path)
    assert extract_objects(loaded) == {"b": [("cat", 0, 0, 40, 20)], "c": []}
    assert "a.jpg is 40 x 40" in loaded.skipped[0]


def test_load_skips_damaged_and_missing_images(tmp_path):
    write_coco(tmp_path, tmp_path / "coco.json")
    write_file(tmp_path / "b.jpg", "text")
    (tmp_path / "c.jpg").unlink()
    loaded = load_dataset(tmp_path)
    assert extract_objects(loaded) == {"a": OBJECTS["a"]}
    assert "b.jpg" in sorted(loaded.skipped)[0] and "c.jpg" in sorted(loaded.skipped)[1]


def make_modified_coco(**changes):
    document = builders.make_coco_document()
    document["annotations"][0].update(changes)
    return document


@pytest.mark.parametrize(
    ("export", "file", "content", "cause"),
    [
        ("yolo by labelimg", "a.txt", "\n2 .5 .5 .1 .1", r"a\.txt, line 2.*class 2 is not among the 2"),
        ("yolo by labelimg", "a.txt", "0 40 20 8 8", r"a\.txt.*from 0 to 1"),
        ("yolo by labelimg", "a.txt", "0 0,5 0,5 0,1 0,1", r"a\.txt.*'0,5'"),
        ("yolo by labelimg", "a.txt", "0 .5 .5 .1 .1".encode("utf-16"), r"a\.txt is not UTF-8"),
        ("yolo by labelimg", "classes.txt", "cat\nCat", "names 'Cat' twice"),
        ("yolo by roboflow", "data.yaml", "nc: 2", "no class names"),
        ("yolo by roboflow", "data.yaml", "names: [a", r"data\.yaml is not valid YAML"),
        ("voc by labelimg", "a.xml", "<annotation>", r"a\.xml cannot be read as XML"),
        ("voc by labelimg", "a.xml", "<annotation><object/></annotation>", r"a\.xml.*xmin"),
        ("voc by labelimg", "a.png", builders.make_pixels(), r"could mean a\.jpg or a\.png"),
        (
            "voc by labelimg",
            "a copy.xml",
            make_voc_xml([], filename="a.jpg"),
            r"2 label entries or files mean a\.jpg",
        ),
        ("coco by fiftyone", "labels.json", '{"annotations": [', r"labels\.json is not valid JSON"),
        (
            "coco by fiftyone",
            "labels.json",
            make_modified_coco(category_id=9),
            "id 9.*not among the categories",
        ),
        (
            "coco by fiftyone",
            "labels.json",
            make_modified_coco(bbox=[1, 2]),
            r"labels\.json is not a COCO file",
        ),
        ("coco by fiftyone", "labels.json", make_modified_coco(bbox=[1, 2, 3, float("nan")]), "not a number"),
        ("coco by fiftyone", "labels.json", "", r"labels\.json is not valid JSON"),
        ("coco by fiftyone", "labels.json", {"annotations": []}, r"labels\.json has no annotations"),
        ("coco by fiftyone", "more.json", builders.make_coco_document(), "several sets"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 20 else "",
)
def test_load_rejects_invalid_label_file(tmp_path, export, file, content, cause):
    EXPORTS[export](tmp_path)
    write_file(tmp_path / file, content)
    with pytest.raises(UserError, match=cause):
        load_dataset(tmp_path)


def test_manifest_renames_ignores_and_rejects_labels(tmp_path):
    write_voc(tmp_path / "files", tmp_path / "files")
    text = "Layout: VOC\nfolder: files\nclasses: [kitten]\naliases: {CAT: kitten}\n"
    with pytest.raises(UserError, match=r"a\.xml: the label 'hot dog' is not among the classes \(kitten\)"):
        load_dataset(write_file(tmp_path / "mine.yaml", text))
    loaded = load_dataset(write_file(tmp_path / "mine.yaml", f"{text}ignore: [hot dog]"))
    assert sorted(truth.labels.tolist() for truth in loaded.truths) == [[], [0], [0, -1]]


def test_read_coco_reads_50000_annotations(tmp_path):
    document = builders.make_coco_document()
    document["annotations"] = [
        {**document["annotations"][0], "id": n, "image_id": n % 3 + 1} for n in range(50_000)
    ]
    builders.write_images(tmp_path)
    assert (
        sum(len(truth.boxes) for truth in load_dataset(write_file(tmp_path / "c.json", document)).truths)
        == 50_000
    )
