"""Paths, splits and rows are resolved as their format defines them, or refused with the cause."""

import shutil
import unicodedata

import pytest
from PIL import Image

from tests.data.builders import (
    OBJECTS,
    extract_objects,
    make_coco_document,
    make_pixels,
    make_voc_xml,
    write_coco,
    write_file,
    write_images,
    write_voc,
    write_yolo,
)
from vlodtta_lib.data import DetectionData
from vlodtta_lib.errors import UserError

NAMES = "names: [cat, hot dog]\n"
ROW = "0 0.2 0.25 0.2 0.3"
BOX = ("cat", 8, 4, 24, 16)


def load_dataset(path, **options):
    return DetectionData(str(path), **options).load()


def list_directories(dataset):
    return {sample.path.parent for sample in dataset.samples}


def write_single_image_coco(directory, boxes, info=None, orientation=1, **fields):
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(make_pixels()).save(directory / "a.jpg", exif=exif)
    document = {
        "info": info,
        "images": [{"id": 1, "file_name": "a.jpg", "width": 80, "height": 40}],
        "categories": [{"id": 1, "name": "cat"}],
        "annotations": [{"image_id": 1, "category_id": 1, "bbox": box, **fields} for box in boxes],
    }
    return write_file(directory / "labels.json", document)


@pytest.fixture
def yolo_sets(tmp_path, monkeypatch):
    """Two data sets, `day` and `night`, with the same file names."""
    monkeypatch.setenv("YOLO_CONFIG_DIR", str(tmp_path / "config"))
    for name in ("day", "night"):
        for split in ("train", "val"):
            write_yolo(
                tmp_path / "sets" / name / "images" / split, tmp_path / "sets" / name / "labels" / split
            )
    return tmp_path / "sets"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("path: ../night\nval: images/val", "night"),
        ("path: {sets}/night\nval: images/val", "night"),
        ("path: sets/night\nval: images/val", "night"),  # relative to the working directory
        ("path: night\nval: images/val", "night"),  # relative to Ultralytics' datasets_dir
        ("val: ../night/images/val", "night"),
        ("val: {sets}/night/images/val", "night"),
        ("path: /content/day\nval: images/val", "day"),
        ("val: /content/day/images/val", "day"),
        ("path: null\nvalidation: images\\val\ntest: missing", "day"),
        ("train: [images/train, missing]\nval: [images/val]", "day"),
        ("val: [images/val/a.jpg, images/val/b.jpg, images/val/c.jpg]", "day"),
        ("train: images/train", "day"),
    ],
)
def test_data_yaml_paths_resolve_as_in_ultralytics(yolo_sets, monkeypatch, text, expected):
    monkeypatch.chdir(yolo_sets.parent)
    write_file(yolo_sets.parent / "config/Ultralytics/settings.json", {"datasets_dir": str(yolo_sets)})
    dataset = load_dataset(write_file(yolo_sets / "day/x.yaml", NAMES + text.format(sets=yolo_sets)))
    assert (list_directories(dataset), extract_objects(dataset)) == (
        {yolo_sets / expected / "images/val"},
        OBJECTS,
    )


def test_data_yaml_joins_listed_directories_under_distinct_names(yolo_sets):
    dataset = load_dataset(
        write_file(yolo_sets / "x.yaml", f"{NAMES}val: [day/images/val, night/images/val]")
    )
    assert len({sample.source for sample in dataset.samples}) == 6


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("train: images/train\nval: ../valid/images", r"valid/images, the split 'val', is missing"),
        ("train: images/train\nval: images/hold-out", r"hold-out, the split 'val', is missing"),
        ("val: [images/val, images/more]", r"more, the split 'val', is missing"),
        ("path: ../dusk\nval: images/val", r"`path` \.\./dusk does not exist"),
        ("val: images/val\nnc: 3", "`nc` is 3"),
        ("val: images/val\nval: images/train", "occurs twice"),
    ],
)
def test_data_yaml_never_replaces_a_split(yolo_sets, text, cause):
    write_file(yolo_sets / "day/data.yaml", NAMES + text)
    with pytest.raises(UserError, match=cause):
        load_dataset(yolo_sets / "day")


def test_discovery_asks_for_split_when_default_is_unclear(yolo_sets):
    root = yolo_sets / "day"
    for kind in ("images", "labels"):
        (root / kind / "val").rename(root / kind / "fold2")
    write_file(root / "classes.txt", "cat\nhot dog")
    with pytest.raises(UserError, match=r"several sets \(fold2, train\)"):
        load_dataset(root)
    assert list_directories(load_dataset(root, split="fold2")) == {root / "images/fold2"}


def test_discovery_refuses_to_pool_nested_splits(yolo_sets):
    write_file(yolo_sets / "classes.txt", "cat\nhot dog")
    with pytest.raises(UserError, match="train, val, which would be pooled"):
        load_dataset(yolo_sets)


def test_darknet_data_file_selects_its_list(tmp_path):
    write_yolo(tmp_path / "obj", tmp_path / "obj")
    files = {"obj.names": "cat\nhot dog", "fit.txt": "data/obj/a.jpg", "check.txt": "data/obj/b.jpg"}
    for name, text in (files | {"obj.data": "train = data/fit.txt\nvalid = data/check.txt"}).items():
        write_file(tmp_path / name, text)
    assert extract_objects(load_dataset(tmp_path)) == {"b": OBJECTS["b"]}


@pytest.mark.parametrize(
    "label_name", ["caf%C3%A9.txt", unicodedata.normalize("NFD", "café.txt"), "CAFÉ.png.txt"]
)
def test_read_yolo_matches_other_spellings_and_names_unmatched_files(tmp_path, label_name):
    for name in ("café", "empty"):
        write_file(tmp_path / f"images/{name}.png", make_pixels())
    for name, text in {f"labels/{label_name}": ROW, "labels/old/lost.txt": ROW, "classes.txt": "cat"}.items():
        write_file(tmp_path / name, text)
    dataset = load_dataset(tmp_path)
    assert extract_objects(dataset) == {"café": [BOX], "empty": []}
    assert "match no image: 1 (lost.txt)" in dataset.note and "read as empty: 1 (empty.png)" in dataset.note


def write_yolo_rows(directory, rows, settings=""):
    write_file(directory / "a.png", make_pixels())
    write_file(directory / "a.png.aux.xml", "<PAMDataset/>")
    write_file(directory / "a.txt", rows)
    write_file(directory / "data.yaml", f"names: [cat]\n{settings}")
    return directory


@pytest.mark.parametrize(
    ("rows", "settings", "dropped_count"),
    [
        (f"{ROW} 0.9 0.9 0.8 0.8", "kpt_shape: [2, 2]", 0),
        (f"{ROW} 0.9 0.9 2 0 0 0", "kpt_shape: [2, 3]", 0),
        ("0 0.2 0.1 0.3 0.25 0.2 0.4 0.1 0.25", "", 0),
        (f"{ROW}\n{ROW}0\n", "", 1),
    ],
)
def test_read_yolo_reads_keypoints_oriented_boxes_and_repeats(tmp_path, rows, settings, dropped_count):
    dataset = load_dataset(write_yolo_rows(tmp_path, rows, settings))
    assert (extract_objects(dataset), dataset.summary.dropped_count) == ({"a": [BOX]}, dropped_count)


@pytest.mark.parametrize(
    ("rows", "settings", "cause"),
    [
        (f"{ROW} 0.9", "", "an extra column"),
        (f"{ROW} 0.9 0.9 2 0.8 0.8 2", "", "pose keypoints"),
        (f"{ROW} 0.9 0.9", "kpt_shape: [2, 2]", "`kpt_shape` make 9"),
        ("\n".join(f"0 0.0{n} 0.1 0.5 0.6" for n in range(5)), "", "another convention"),
    ],
)
def test_read_yolo_rejects_ambiguous_rows(tmp_path, rows, settings, cause):
    with pytest.raises(UserError, match=cause):
        load_dataset(write_yolo_rows(tmp_path, rows, settings))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("classes.txt", "cat\n\nhot dog\n", "class 1 has no name"),
        ("a.png", make_pixels(), r"a\.jpg or a\.png"),
    ],
    ids=["blank class", "two images"],
)
def test_read_yolo_rejects_labels_that_could_shift(tmp_path, name, content, cause):
    write_yolo(tmp_path, tmp_path)
    write_file(tmp_path / "classes.txt", "cat\nhot dog")
    write_file(tmp_path / name, content)
    with pytest.raises(UserError, match=cause):
        load_dataset(tmp_path)


@pytest.mark.parametrize("prefix", ["night/", "/home/me/night/", ""])
def test_read_coco_never_takes_image_of_same_name(tmp_path, prefix):
    write_coco(tmp_path / "night", tmp_path / "night.json", prefix)
    write_images(tmp_path / "day")
    (tmp_path / "night/b.jpg").unlink()
    dataset = load_dataset(tmp_path)
    assert list_directories(dataset) == {tmp_path / "night"} and "b.jpg does not exist" in dataset.skipped[0]
    shutil.rmtree(tmp_path / "night")
    write_file(tmp_path / "day.json", make_coco_document())
    with pytest.raises(UserError, match=r"\.jpg does not exist"):
        load_dataset(tmp_path / "night.json")


@pytest.mark.parametrize("layout", ["coco", "voc"])
def test_missing_split_directory_is_not_replaced_by_another(tmp_path, layout):
    for split in ("train", "val"):
        if layout == "coco":
            write_coco(tmp_path / "images" / split, tmp_path / f"annotations/instances_{split}.json")
        else:
            write_voc(tmp_path / "images" / split, tmp_path / "annotations" / split)
    shutil.rmtree(tmp_path / "images/val")
    with pytest.raises(UserError, match="no usable image in 'val'"):
        load_dataset(tmp_path)


def test_read_coco_rejects_two_possible_image_directories(tmp_path):
    write_coco(tmp_path / "day", tmp_path / "labels.json")
    write_images(tmp_path / "night")
    with pytest.raises(UserError, match="day/ or in night/"):
        load_dataset(tmp_path)


def test_read_coco_keeps_ids_and_matches_unicode_forms(tmp_path):
    document = make_coco_document("../../label-studio/upload/1/")
    document["images"][0]["file_name"] = "../../label-studio/upload/1/café.jpg"
    document["categories"][1]["id"] = document["annotations"][1]["category_id"] = 90
    write_images(tmp_path / "images")
    (tmp_path / "images/a.jpg").rename(tmp_path / unicodedata.normalize("NFD", "images/café.jpg"))
    dataset = load_dataset(write_file(tmp_path / "result.json", document))
    assert dataset.category_ids == [1, 90]
    assert {
        image_id: len(truth.boxes) for image_id, truth in zip(dataset.image_ids, dataset.truths, strict=True)
    } == {1: 2, 2: 1, 3: 0}


def test_cvat_rotation_gives_enclosing_box(tmp_path):
    expected = {"a": [("cat", 35, 5, 45, 35)]}
    path = write_single_image_coco(tmp_path, [[25, 15, 30, 10]], attributes={"rotation": 90})
    assert extract_objects(load_dataset(path)) == expected
    path.unlink()
    rotation = "<attributes><attribute><name>rotation</name><value>270.0</value></attribute></attributes>"
    write_file(tmp_path / "a.xml", make_voc_xml([("cat", 25, 15, 55, 25)], extra=rotation))
    assert extract_objects(load_dataset(tmp_path)) == expected


@pytest.mark.parametrize(
    ("boxes", "cause"),
    [
        ([[0.25, 0.25, 0.5, 0.5]], "look normalized"),
        ([[40 + n, 20, 70, 35] for n in range(4)], "another convention"),
    ],
)
def test_load_rejects_boxes_in_another_convention(tmp_path, boxes, cause):
    with pytest.raises(UserError, match=cause):
        load_dataset(write_single_image_coco(tmp_path, boxes))


def test_summary_counts_clipped_and_dropped_boxes(tmp_path):
    dataset = load_dataset(
        write_single_image_coco(tmp_path, [[0, 0, 80.5, 9], [60, 20, 70, 35], [99, 99, 5, 5]])
    )
    assert str(dataset.summary).splitlines()[1:4] == [
        "  classes: 1 (cat)",
        "  images: 1 (0 skipped)",
        "  boxes: 2 (1 clipped, 1 dropped)",
    ]
    assert "boxes clipped: 1; boxes dropped: 1" in dataset.note


def test_load_notes_images_that_exceed_coco_detection_cap(tmp_path):
    boxes = [[index % 20 * 4, index // 20 * 4, 3, 3] for index in range(101)]
    assert "over 100 boxes of one class" in load_dataset(write_single_image_coco(tmp_path, boxes)).note
    assert load_dataset(write_single_image_coco(tmp_path, boxes[:100])).note == ""


@pytest.mark.parametrize(
    ("orientation", "info", "box", "expected", "is_ambiguous"),
    [
        (6, {"contributor": "Label Studio"}, [4, 8, 16, 24], (4, 8, 20, 32), False),
        (6, None, [10, 50, 20, 22], (10, 50, 30, 72), False),  # fits only the upright image
        (6, None, [50, 4, 16, 12], (24, 50, 36, 66), False),  # fits only the stored image
        (6, None, [8, 4, 16, 12], (24, 8, 36, 24), True),
        (3, None, [8, 4, 16, 12], (8, 4, 24, 16), True),
    ],
)
def test_load_infers_orientation_or_names_ambiguous_image(
    tmp_path, orientation, info, box, expected, is_ambiguous
):
    dataset = load_dataset(write_single_image_coco(tmp_path, [box], info, orientation))
    assert extract_objects(dataset) == {"a": [("cat", *expected)]}
    assert ("EXIF" in dataset.note and "a.jpg" in dataset.note) == is_ambiguous


def test_read_voc_leaves_out_listed_image_without_xml(tmp_path):
    write_voc(tmp_path / "JPEGImages", tmp_path / "Annotations")
    write_file(tmp_path / "ImageSets/Main/val.txt", "a\nb.jpg\nc\n")
    write_file(tmp_path / "ImageSets/Main/cat_val.txt", "a 1\n")
    (tmp_path / "Annotations/c.xml").unlink()
    dataset = load_dataset(tmp_path)
    assert extract_objects(dataset).keys() == {"a", "b"} and "XML file: 1 (c)" in dataset.note
    assert (sorted(dataset.image_ids), dataset.category_ids) == ([1, 2], [1, 2])


def test_read_voc_never_takes_image_of_same_name(tmp_path):
    write_voc(tmp_path / "cam1", tmp_path / "cam1")
    write_voc(tmp_path / "cam2", tmp_path / "cam2")
    (tmp_path / "cam1/b.xml").unlink()
    (tmp_path / "cam2/b.jpg").unlink()
    dataset = load_dataset(tmp_path)
    assert (
        "cam1/b.jpg" not in {sample.name for sample in dataset.samples} and "cam2/b.xml" in dataset.skipped[0]
    )


@pytest.mark.parametrize(
    ("fields", "classes", "labels"),
    [
        ("keep: [Hot_Dog]", ["hot dog"], [0]),
        ("aliases: {CAT: hot dog}", ["hot dog"], [0, 0]),
        ("classes: [cat, hot dog]\naliases: {cat: hot dog}", ["hot dog"], [0, 0]),
        ("classes: [cat, hot dog]\nignore: [cat]", ["hot dog"], [-1, 0]),
    ],
)
def test_manifest_fields_apply_to_detection_labels(tmp_path, fields, classes, labels):
    write_voc(tmp_path, tmp_path)
    dataset = load_dataset(write_file(tmp_path / "m.yaml", f"layout: voc\n{fields}"))
    truths = {sample.name: truth for sample, truth in zip(dataset.samples, dataset.truths, strict=True)}
    assert (dataset.classes, truths["a.jpg"].labels.tolist()) == (classes, labels)


@pytest.mark.parametrize(
    ("field", "cause"),
    [
        ("ignore: [catt]", "'catt'.*matches no label"),
        ("aliases: {kitten: cat}", "'kitten'.*matches no label"),
        ("keep: [catt]", "`keep`: the label 'catt'"),
        ("parts: {report: ., tune: tune.txt}", r"a\.jpg is in both `tune` and `report`"),
    ],
)
def test_manifest_rejects_unmatched_names_and_overlapping_splits(tmp_path, field, cause):
    write_voc(tmp_path, tmp_path)
    write_file(tmp_path / "tune.txt", "a")
    with pytest.raises(UserError, match=cause):
        load_dataset(write_file(tmp_path / "m.yaml", f"layout: voc\n{field}"))


def test_yolo_splits_combine_lists_and_directories(yolo_sets):
    root = yolo_sets / "day"
    write_file(root / "classes.txt", "cat\nhot dog")
    write_file(root / "train.txt", "./images/train/a.jpg")
    assert list_directories(load_dataset(root)) == {root / "images/val"}
    assert len(load_dataset(root, split="train").samples) == 1


def test_yolo_split_is_also_known_by_its_directory_name(tmp_path):
    write_yolo(tmp_path / "set/valid/images", tmp_path / "set/valid/labels")
    path = write_file(tmp_path / "set/data.yaml", f"{NAMES}train: valid/images\nval: ../valid/images")
    assert load_dataset(path).summary.split == "val"
    assert extract_objects(load_dataset(path, split="valid")) == OBJECTS
