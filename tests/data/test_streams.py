import math
from collections import Counter

import numpy as np
import pytest

from tests.data.builders import make_pixels, write_class_directories, write_file
from vlodtta_lib.data import ORDERS, ClassificationData, StreamData, get_task
from vlodtta_lib.errors import UserError


@pytest.fixture(scope="module")
def pets(tmp_path_factory):
    return str(
        write_class_directories(
            tmp_path_factory.mktemp("pets"), ["cat", "guinea_pig", "train"], images_per_class=8
        )
    )


def list_keys(stream):
    return [sample.key for sample in stream.samples]


def test_class_directories_give_names_and_labels(pets):
    stream = StreamData(pets).load()
    assert (get_task(pets), stream.classes) == ("classification", ["cat", "guinea pig", "train"])
    named = [sample.path.parent.name.replace("_", " ") for sample in stream.samples]
    assert named == [stream.classes[label] for label in stream.labels] and len(named) == 24


def test_class_directories_accept_splits_and_wordnet_ids(tmp_path):
    for split in ("train", "val"):
        write_class_directories(tmp_path / split, ["n02123045", "n01440764"], images_per_class=1)
    (tmp_path / "val" / "empty").mkdir()
    stream = ClassificationData(tmp_path).load()
    assert (stream.classes, stream.class_indices) == (["tench", "tabby cat"], (0, 281))
    assert "/val/" in stream.samples[0].path.as_posix()
    assert "/train/" in ClassificationData(tmp_path, "source").load().samples[0].path.as_posix()


@pytest.mark.parametrize(
    ("ratio", "counts"), [(0, (24, 0)), (0.25, (24, 6)), (2, (24, 48)), (math.inf, (0, 24))]
)
@pytest.mark.parametrize("order", ORDERS)
def test_stream_ratio_counts_outliers_per_known_image(pets, ratio, counts, order):
    labels = StreamData(pets, "noise", ratio=ratio, order=order).load().labels
    assert ((labels >= 0).sum(), (labels == -1).sum()) == counts


def test_stream_is_shortened_with_note_when_outliers_run_out(pets, tmp_path):
    for index in range(3):
        write_file(tmp_path / f"{index}.png", make_pixels())
    stream = StreamData(pets, tmp_path, ratio=0.5).load()
    assert len(stream.samples) == 9 and "only 3 outliers" in stream.note
    assert len(ClassificationData(tmp_path, "source").load().samples) == 3
    with pytest.raises(UserError, match=r"\.png has no label"):
        StreamData(tmp_path).load()


def test_stream_order_arranges_known_images_and_outliers(pets):
    labels = {order: StreamData(pets, "noise", order=order).load().labels for order in ORDERS}
    assert (labels["known-first"][:24] >= 0).all() and (labels["outliers-first"][:24] < 0).all()
    for order, few_changes in (("by-class", True), ("shuffled", False)):
        known = labels[order][labels[order] >= 0]
        assert (np.count_nonzero(np.diff(known)) == 2) == few_changes
        assert 0 < (labels[order][:24] < 0).sum() < 24


def test_stream_seed_changes_only_order_and_limits_nest(pets):
    first, second, short = (
        list_keys(StreamData(pets, "digits", corruption="snow:5", **options).load())
        for options in ({}, {"seed": 1}, {"limit": 5, "ratio": 0.4})
    )
    assert first != second and sorted(first) == sorted(second)
    assert len(short) == 7 and set(short) < set(first)


def test_stream_corrupts_only_near_outliers(pets):
    for outliers, corruption in (("digits", None), ("noise", None), (pets, "fog:2")):
        stream = StreamData("demo-crops", outliers, corruption="Fog:2", limit=1, order="known-first").load()
        assert [sample.corruption for sample in stream.samples] == ["fog:2", corruption]
        assert {sample.load().size for sample in stream.samples} == {(224, 224)}


@pytest.mark.parametrize("outliers", ["noise", "digits"])
def test_stream_splits_are_disjoint(outliers):
    tune, report = (StreamData("demo-crops", outliers, split).load() for split in ("tune", "report"))
    assert (len(tune.samples), len(report.samples)) == (80, 320)
    assert not set(list_keys(tune)) & set(list_keys(report))


def test_noise_is_clipped_standard_normal():
    image = np.asarray(ClassificationData("noise", limit=1).load().samples[0].load()) / 255
    normalised = (image - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    assert abs(normalised.mean()) < 0.02 and normalised.std() == pytest.approx(0.96, abs=0.02)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"order": "sorted"}, "Unknown order"),
        ({"ratio": -1}, "ratio"),
        ({"ratio": 1e9}, "limit is 100"),
        ({"limit": 0}, "limit"),
        ({"outliers": "nosie"}, "Did you mean 'noise'"),
        ({"outliers": "demo-photos"}, "detection set"),
    ],
)
def test_stream_data_rejects_invalid_options(pets, options, cause):
    with pytest.raises(UserError, match=cause):
        StreamData(pets, **options).load()


def test_stream_rejects_outliers_inside_known_set(pets):
    with pytest.raises(UserError, match="share images"):
        StreamData(pets, f"{pets}/train").load()


def test_stream_divides_outliers_equally_among_sets(pets, tmp_path):
    for index in range(10):
        write_file(tmp_path / "c++" / f"{index}.png", make_pixels(seed=index))
    stream = StreamData(pets, "Noise+digits", ratio=0.5).load()
    assert Counter(sample.source.partition("/")[0] for sample in stream.samples)["noise"] == 6
    assert (stream.summary.image_count, stream.summary.outlier_count) == (36, 12)
    assert set(list_keys(StreamData(pets, "noise+digits", ratio=0.25).load())) < set(list_keys(stream))
    shortened = StreamData(pets, f"noise + {tmp_path}/c++").load()
    assert (shortened.summary.image_count, shortened.summary.outlier_count) == (40, 20)


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("Training", "Testing"),
        ("seg_train/seg_train", "seg_test/seg_test"),
        ("trainset", "valset"),
        ("train", "holdout"),
    ],
)
def test_split_directories_never_become_classes(tmp_path, train, test):
    write_class_directories(tmp_path / train, ["cat", "dog", "fox"], images_per_class=2)
    write_class_directories(tmp_path / test, ["cat", "fox"], images_per_class=1)
    stream = ClassificationData(tmp_path).load()
    assert (stream.classes, sorted(stream.labels)) == (["cat", "dog", "fox"], [0, 2])
    assert stream.summary.split == test.partition("/")[0]
    assert len(ClassificationData(tmp_path, "source").load().samples) == 6


@pytest.mark.parametrize(
    ("directories", "cause"),
    [
        (["fold1/cat", "fold1/dog", "fold2/cat", "fold2/dog"], "look like splits"),
        (["photos/cat", "photos/dog"], "look like splits"),
        (["cat/train", "cat/val", "dog/train", "dog/val"], "would be pooled"),
        (["train/cat", "train/dog", "extra"], "looks like a split"),
        (["cat", "dog", "val"], "looks like a split"),
        (["train", "valid"], "has no label"),
        (["images", "masks"], "is not a class"),
    ],
)
def test_class_directories_reject_ambiguous_tree(tmp_path, directories, cause):
    write_class_directories(tmp_path, directories, images_per_class=1)
    write_file(tmp_path / "notes/readme.md", "")
    with pytest.raises(UserError, match=cause):
        ClassificationData(tmp_path).load()


@pytest.mark.parametrize("classes", [["bullet train", "test tube"], ["invalid", "valid"]])
def test_class_directories_may_contain_split_words(tmp_path, classes):
    assert ClassificationData(write_class_directories(tmp_path, classes, 1)).load().classes == classes


def test_source_split_is_never_replaced_by_evaluation_images(tmp_path):
    write_class_directories(tmp_path / "val")
    assert "reserves no source images" in ClassificationData(tmp_path, "source").missing()


@pytest.mark.parametrize(
    ("field", "counts"),
    [("ignore: [Unsure]", [2, 2]), ("aliases: {Unsure: dog}", [2, 4]), ("keep: [dog, cat]", [2, 2])],
)
def test_manifest_fields_apply_to_class_directories(tmp_path, field, counts):
    write_class_directories(tmp_path / "files", ["cat", "dog", "unsure"], images_per_class=2)
    stream = ClassificationData(
        write_file(tmp_path / "m.yaml", f"layout: folders\nfolder: files\n{field}")
    ).load()
    assert (stream.classes, np.bincount(stream.labels).tolist()) == (["cat", "dog"], counts)


@pytest.mark.parametrize(
    ("field", "cause"),
    [("ignore: [dgo]", "'dgo'.*matches no label"), ("parts: {report: ., tune: cat}", "common images")],
)
def test_manifest_of_class_directories_rejects_ineffective_fields(tmp_path, field, cause):
    write_class_directories(tmp_path, images_per_class=1)
    with pytest.raises(UserError, match=cause):
        ClassificationData(write_file(tmp_path / "m.yaml", f"layout: folders\n{field}")).load()
