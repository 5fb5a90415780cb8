"""Each full set's manifest and reader, on a small tree in the layout that its makers publish."""

import gzip
import json
import os
import pickle

import numpy as np
import pytest
from scipy.io import savemat

from tests.data import builders
from tests.data.builders import (
    extract_objects,
    make_pixels,
    make_voc_xml,
    write_class_directories,
    write_file,
)
from vlodtta_lib.data import ClassificationData, DetectionData, StreamData, get_imagenet_classes
from vlodtta_lib.data.labels import read_wordnet_ids
from vlodtta_lib.data.readers.exdark import read_exdark
from vlodtta_lib.errors import MissingError, UserError


@pytest.mark.parametrize(
    ("name", "directory"),
    [
        ("voc2007", "VOCdevkit/VOC2007"),
        ("clipart1k", "clipart"),
        ("watercolor2k", "watercolor"),
        ("comic2k", "comic"),
    ],
)
def test_read_voc_follows_test_list(data_root, name, directory):
    for stem in ("listed", "extra"):
        write_file(data_root / directory / f"JPEGImages/{stem}.jpg", make_pixels())
        write_file(data_root / directory / f"Annotations/{stem}.xml", make_voc_xml([("dog", 1, 2, 30, 40)]))
    write_file(data_root / directory / "ImageSets/Main/test.txt", "listed\n")
    loaded = DetectionData(name).load()
    assert extract_objects(loaded) == {"listed": [("dog", 1, 2, 30, 40)]}
    assert f"this copy of {name} has 1 images" in loaded.note


def test_read_coco_keeps_crowds_and_all_80_names(data_root):
    document = builders.make_coco_document()
    document["annotations"][1]["iscrowd"] = 1
    builders.write_images(data_root / "coco2017/val2017")
    write_file(data_root / "coco2017/annotations/instances_val2017.json", document)
    loaded = DetectionData("coco").load()
    assert (len(loaded.classes), extract_objects(loaded)) == (80, builders.OBJECTS)
    assert sorted(truth.crowd.tolist() for truth in loaded.truths) == [[], [False], [False, True]]


def test_read_peopleart_keeps_artworks_without_people(data_root):
    directory = data_root / "peopleart"
    for name in ("Art(Modern)/with.jpg", "Art(Modern)/without.jpg"):
        write_file(directory / "JPEGImages" / name, make_pixels())
    write_file(directory / "Annotations/Art(Modern)/with.jpg.xml", make_voc_xml([("person", 0, 0, 9, 9)]))
    write_file(
        directory / "Annotations/person_test.txt", "Art(Modern)/with.jpg 1\nArt(Modern)/without.jpg -1\n"
    )
    for name, classes in (("peopleart", 20), ("peopleart-person", 1), (directory, 1)):
        loaded = DetectionData(name, "report" if name == directory else "all").load()
        assert extract_objects(loaded) == {"with": [("person", 0, 0, 9, 9)], "without": []}
        assert len(loaded.classes) == classes


def test_read_cityscapes_gives_boxes_crowds_and_merged_riders(data_root):
    identifiers = np.full((40, 80), 7, np.uint16)  # road
    identifiers[0:10, 0:5], identifiers[10:30, 10:20], identifiers[30:, 40:] = 24000, 25003, 26
    identifiers[0:5, 70:], identifiers[10, 10] = 29000, 7  # a caravan, and a hole in the rider
    write_file(data_root / "cityscapes/gtFine/val/ulm/ulm_1_gtFine_instanceIds.png", identifiers)
    write_file(data_root / "cityscapes/gtFine/val/ulm/ulm_1_gtFine_color.png", make_pixels())
    write_file(data_root / "cityscapes/leftImg8bit/val/ulm/ulm_1_leftImg8bit.png", make_pixels())
    loaded = DetectionData(data_root / "cityscapes").load()
    objects = [("car", 40, 30, 80, 40), ("person", 0, 0, 5, 10), ("rider", 10, 10, 20, 30)]
    assert extract_objects(loaded) == {"ulm_1_leftImg8bit": objects}
    assert loaded.truths[0].crowd.tolist() == [True, False, False]
    assert loaded.truths[0].areas.tolist() == [400, 50, 199]
    merged = DetectionData("cityscapes", merge={"rider": "person"}).load()
    assert len(merged.classes) == 7
    assert [merged.classes[label] for label in merged.truths[0].labels] == ["car", "person", "person"]


def test_read_bdd100k_handles_old_names_ignore_regions_and_empty_frames(data_root):
    box = {"x1": 1, "y1": 2, "x2": 30, "y2": 20}
    labels = [{"category": name, "box2d": box} for name in ("person", "motor", "trailer", "traffic sign")]
    frames = [{"name": "a.jpg", "labels": [*labels, {"category": "lane", "poly2d": []}]}, {"name": "b.jpg"}]
    builders.write_images(data_root / "bdd100k/images/100k/val")
    write_file(data_root / "bdd100k/labels/det_20/det_val.json", frames)
    assert sorted(truth.labels.tolist() for truth in DetectionData("bdd100k").load().truths) == [
        [],
        [0, 6, -1, 9],
    ]


def test_read_exdark_ignores_case_and_extension(data_root):
    directory = data_root / "exdark"
    write_file(directory / "ExDark/People/2015_1.JPEG", make_pixels())
    write_file(
        directory / "ExDark_Annno/People/2015_1.jpg.txt",
        "% bbGt version=3\nPeople -4 10 24 90 0 0 0 0 0 0 0\n",
    )
    write_file(
        directory / "imageclasslist.txt",
        "Name | Class | Train/Val/Test\n2015_1.jpg 11 2 1 3\n2015_2.png 1 2 1 1",
    )
    assert extract_objects(DetectionData("exdark").load()) == {"2015_1": [("person", 0, 10, 20, 40)]}


def test_readers_accept_real_label_files(samples, data_root):
    formats = samples / "formats"
    assert len(read_exdark(data_root, formats / "exdark_imageclasslist.txt").images) == 2563
    assert list(get_imagenet_classes()[0]) == (formats / "imagenet_wnids.txt").read_text().split()
    assert read_wordnet_ids("imagenet_r") == sorted((formats / "imagenet_r_wnids.txt").read_text().split())

    write_file(
        data_root / "clipart/ImageSets/Main/test.txt", (formats / "clipart_test.txt").read_text().split()[0]
    )
    write_file(
        data_root / "clipart/Annotations/984061861.xml", (formats / "clipart_984061861.xml").read_bytes()
    )
    write_file(data_root / "clipart/JPEGImages/984061861.jpg", make_pixels((265, 300)))
    objects = [("potted plant", 39, 146, 93, 264), ("person", 112, 111, 261, 297)]
    assert extract_objects(DetectionData("clipart1k").load()) == {"984061861": objects}

    frames = json.loads((formats / "bdd100k_track_sample.json").read_text())
    write_file(data_root / "bdd100k/labels/det_20/det_val.json", frames)
    image = write_file(data_root / "bdd100k/images/100k/val/any.jpg", np.zeros((720, 1280), np.uint8))
    for frame in frames:
        os.link(image, image.with_name(frame["name"]))
    truths = DetectionData("bdd100k").load().truths
    assert sum(len(truth.boxes) for truth in truths) == sum(len(frame["labels"]) for frame in frames)


def index_by_name(stream):
    pairs = zip(stream.samples, stream.labels.tolist(), strict=True)
    return {sample.name: (np.asarray(sample.load()), label) for sample, label in pairs}


IMAGES = np.stack([make_pixels((32, 32), seed) for seed in range(3)])


def write_cifar(path, key="labels"):
    write_file(
        path, pickle.dumps({"data": IMAGES.transpose(0, 3, 1, 2).reshape(3, -1), key: [3, 8, 0]}, protocol=4)
    )


def test_read_cifar_reads_python_version(data_root):
    for file in ("test_batch", "data_batch_1", "data_batch_2"):
        write_cifar(data_root / "cifar-10-batches-py" / file)
    write_cifar(data_root / "cifar-100-python/test", "fine_labels")
    for name in ("cifar10-test", "cifar100-test"):
        image, label = index_by_name(ClassificationData(name).load())["00001"]
        assert (image == IMAGES[1]).all() and label == 8
    source = ClassificationData("cifar10-c", "source").load()
    assert [sample.corruption for sample in source.samples] == [None] * 6


def test_read_cifar_unpickles_only_arrays(data_root):
    write_file(data_root / "cifar-10-batches-py/test_batch", pickle.dumps({"data": print}))
    with pytest.raises(UserError, match=r"would run builtins\.print"):
        ClassificationData("cifar10-test").load()


def test_cifar_c_prefers_published_files(data_root):
    with pytest.raises(MissingError, match=r"fetch cifar10-c.*fetch cifar10-test"):
        StreamData("cifar10-c").load()
    write_cifar(data_root / "cifar-10-batches-py/test_batch")
    made = StreamData("cifar10-c").load()
    assert "snow:5 made here" in made.note and made.samples[0].corruption == "snow:5"
    (data_root / "CIFAR-10-C").mkdir()
    np.save(
        data_root / "CIFAR-10-C/snow.npy", np.concatenate([IMAGES // severity for severity in range(1, 6)])
    )
    np.save(data_root / "CIFAR-10-C/labels.npy", np.tile([3, 8, 0], 5).astype(np.uint8))
    published = StreamData("cifar10-c", corruption="snow:4").load()
    image, label = index_by_name(published)["00001"]
    assert "snow:4 from the published files" in published.note
    assert (image == IMAGES[1] // 4).all() and label == 8
    assert len(pickle.dumps(published.samples[0])) < 4000


def test_read_mnist_and_read_svhn_give_pixels_and_labels(data_root):
    header = np.array([2051, 3, 32, 32], ">u4").tobytes()
    write_file(
        data_root / "mnist/train-images-idx3-ubyte.gz", gzip.compress(header + IMAGES[..., 0].tobytes())
    )
    write_file(data_root / "mnist/train-labels-idx1-ubyte.gz", gzip.compress(bytes(8) + bytes([7, 2, 1])))
    image, label = index_by_name(ClassificationData("mnist-train").load())["00001"]
    assert (image == IMAGES[1, ..., :1]).all() and label == 2
    (data_root / "svhn").mkdir()
    savemat(data_root / "svhn/test_32x32.mat", {"X": IMAGES.transpose(1, 2, 3, 0), "y": [[1], [10], [3]]})
    image, label = index_by_name(ClassificationData("svhn").load())["00001"]
    assert (image == IMAGES[1]).all() and label == 0


def test_imagenet_c_is_corrupted_after_crop_or_read_as_published(data_root):
    write_class_directories(data_root / "ILSVRC2012/val", ["n03773504", "n04008634"], images_per_class=1)
    made = StreamData("imagenet-c").load()
    assert sorted(made.labels) == [657, 744] and made.classes[657] == made.classes[744] == "missile"
    assert (made.samples[0].corruption_size, made.samples[0].load().size) == (224, (224, 224))
    write_file(data_root / "ImageNet-C/snow/5/n01440764/x.png", make_pixels((224, 224)))
    image, label = index_by_name(StreamData("imagenet-c").load())["n01440764/x.png"]
    assert (image == make_pixels((224, 224))).all() and label == 0


def test_imagenet_r_and_its_source_have_200_classes(data_root):
    write_class_directories(data_root / "imagenet-r", ["n01484850"], images_per_class=1)
    write_class_directories(data_root / "ILSVRC2012/train", ["n01440764", "n01484850"], images_per_class=1)
    for split in ("report", "source"):
        stream = ClassificationData("imagenet-r", split).load()
        assert (len(stream.classes), stream.class_indices[:2], stream.labels.tolist()) == (200, (1, 2), [1])


def test_visda_stream_takes_tiny_imagenet_and_cifar_c_outliers(data_root):
    write_class_directories(data_root / "visda/validation", ["train", "truck"], images_per_class=1)
    write_file(data_root / "visda/validation/image_list.txt", "truck/0.png 11")
    for wordnet_id in ("n03544143", "n03255030", "n01443537"):  # OWTTT takes the first two.
        write_file(
            data_root / f"tiny-imagenet-200-full/train/{wordnet_id}/images/0.png", make_pixels()[..., 0]
        )
    stream = StreamData("visda", "tiny-imagenet-train").load()
    assert sorted(stream.labels) == [-1, -1, 10, 11]
    assert not any("n01443537" in sample.name for sample in stream.samples)
    write_cifar(data_root / "cifar-10-batches-py/test_batch")
    outlier = StreamData("visda", "cifar10-c", order="outliers-first").load().samples[0]
    assert (outlier.corruption, outlier.corruption_size, outlier.load().size) == ("snow:5", 32, (224, 224))
