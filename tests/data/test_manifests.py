import re
import subprocess
import sys

import pytest

from tests.data.builders import write_class_directories, write_file
from vlodtta_lib.data import ClassificationData, DetectionData, StreamData, catalog, get_task
from vlodtta_lib.data.manifests import list_manifest_names, load_named_manifest, stable_hash
from vlodtta_lib.errors import MissingError, UserError


def make_request(name, split="report"):
    return (DetectionData if get_task(name) == "detection" else ClassificationData)(name, split)


@pytest.mark.parametrize("name", list_manifest_names())
def test_manifest_has_credits_and_instructions(data_root, name):
    manifest = load_named_manifest(name)
    assert all([manifest.title, manifest.credit, manifest.terms, manifest.source])
    message = make_request(name).missing()
    if manifest.kind == "demo":
        assert message is None
    else:
        assert manifest.get_instructions() and manifest.get_instructions() in message
        with pytest.raises(MissingError):
            make_request(name).load()
    assert not (manifest.kind == "full" and manifest.split_fractions)


def test_stable_hash_is_constant():
    assert stable_hash("2007_000027.jpg") == 17929884942357119049


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("voc2012-sample", {"tune": 33, "report": 67}),
        ("coco-sample", {"tune": 42, "report": 85}),
        ("peopleart", {"tune": 102, "report": 205}),
        ("clipart1k", {"tune": 125, "report": 500}),
        ("exdark-sample", {"tune": 133, "report": 267}),
        ("voc2012-val-sample", {"tune": 70, "report": 140}),
        ("svhn-crops", {"tune": 640, "report": 1920}),
        ("aquarium", {"tune": 63, "report": 127}),
        ("cifar10", {"source": 1000, "tune": 1000, "report": 3000}),
        ("cifar100", {"source": 1000, "tune": 1000, "report": 3000}),
        ("imagenet-sample", {"tune": 256, "report": 768}),
        ("pacs-cartoon", {"source": 286, "tune": 147, "report": 442}),
        ("mnist", {"tune": 2500, "report": 7500}),
        ("tiny-imagenet", {"tune": 625, "report": 1875}),
    ],
)
def test_sample_splits_are_fixed_and_disjoint(samples, name, sizes):
    loaded = {split: make_request(name, split).load() for split in sizes}
    assert {split: len(dataset.samples) for split, dataset in loaded.items()} == sizes
    assert len({sample.source for dataset in loaded.values() for sample in dataset.samples}) == sum(
        sizes.values()
    )


def test_voc_sample_has_published_boxes_and_checksum(samples):
    truths = DetectionData("voc2012-sample", "all").load().truths
    assert (sum(len(t.boxes) for t in truths), sum(t.ignore.sum() for t in truths)) == (273, 38)
    dataset, faults = catalog.check_dataset("voc2012-sample")
    assert (dataset.summary.image_count, len(dataset.classes), faults) == (100, 20, [])


@pytest.mark.parametrize("name", ["imagenet-sample", "pacs-cartoon"])
def test_manifest_keep_partitions_split(samples, name):
    complete, half, rest = (ClassificationData(name + suffix).load() for suffix in ("", "-half", "-rest"))
    labels = {sample.key: label for sample, label in zip(complete.samples, complete.labels, strict=True)}
    assert sorted(half.class_indices + rest.class_indices) == list(range(len(complete.classes)))
    assert len(half.samples) + len(rest.samples) == len(complete.samples)
    assert [labels[sample.key] for sample in half.samples] == [half.class_indices[i] for i in half.labels]
    stream = StreamData(f"{name}-half", f"{name}-rest", order="outliers-first", limit=20).load()
    assert {sample.key for sample in stream.samples[:20]} == {sample.key for sample in rest.samples[:20]}


def test_detection_data_rotates_corruptions_and_nests_limits():
    options = {"corruptions": ["snow:1", "fog:2", "frost:3"], "per_image": 2}
    long, short = (DetectionData("demo-photos", limit=limit, **options).load() for limit in (3, 2))
    assert [sample.corruption for sample in long.samples] == options["corruptions"] * 2
    assert len({sample.source for sample in long.samples}) == 3
    assert [sample.key for sample in short.samples] == [sample.key for sample in long.samples[:4]]
    foggy = DetectionData("demo-photos", limit=3, only=["fog:2"], **options).load()
    assert [sample.key for sample in foggy.samples] == [sample.key for sample in long.samples[1::3]]


def test_detection_data_normalizes_equal_requests():
    typed = DetectionData("Demo-Photos", corruptions="Gaussian-Noise:4", limit="3")
    assert {typed} == {DetectionData("demo-photos", corruptions=("gaussian_noise:4",), limit=3)}
    assert len(DetectionData("demo-photos", corruptions=["all:4"]).corruptions) == 15


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("layout: folders\nclases: [a]", "Did you mean 'classes'"),
        ("layout: jpeg", "Unknown layout"),
        ("title: x", "'layout' is missing"),
        ("layout: folders\nshares: {tune: 1/2, report: 2/3}", "add up"),
        ("layout: folders\nlayout: voc", "occurs twice"),
        ("layout: folders\nLayout: voc", "occurs twice"),
        ("layout: voc\nshares: {tune: 1/3, test: 2/3}", "`shares` needs a `report`"),
        ("layout: voc\nshares: {tune: 1/3}", "`shares` needs a `report`"),
        ("layout: voc\nshares: {tune: 1/3, Report: 2/3}", "`shares` needs a `report`"),
        ("layout: voc\nshares: {report: 1/0}", "is not a manifest"),
        ("layout: voc\nparts: {report: [a, b]}", "one path per split"),
        ("layout: voc\ncorruption: snow:5", "`corruption` has no effect"),
        ("layout: coco\nframe: 224", "`frame` has no effect"),
        ("layout: folders\ndomain: comic", "`domain` has no effect"),
        ("layout: folders\nclean_set: cifar10", "`clean_set` has no effect"),
        ("layout: folders\noutliers_stay_clean: ture", "`outliers_stay_clean`"),
        ("layout: folders\ndownloads: [{file: a.zip, ulr: x}]", "downloads.0.ulr"),
        ("layout: yolo", "needs `classes`"),
        ("layout: voc\nclasses: [red deer]\naliases: {stag: reed deer}", "'reed deer'"),
        ("- a", "is not a manifest"),
    ],
)
def test_read_manifest_rejects_invalid_file(tmp_path, text, cause):
    with pytest.raises(UserError, match=f"mine.yaml.*{cause}"):
        get_task(write_file(tmp_path / "mine.yaml", text))


def test_check_dataset_reports_every_fault(tmp_path):
    directory = write_class_directories(tmp_path / "files")
    checksum = catalog.compute_directory_checksum(directory)
    text = f"layout: folders\nfolder: files\nimages: 8\nchecksum: {checksum}"
    manifest = write_file(tmp_path / "mine.yaml", text)
    dataset, faults = catalog.check_dataset(manifest)
    assert (str(dataset.summary), faults) == (
        "mine, split report\n  classes: 2 (cat, dog)\n  images: 8 (0 skipped)",
        [],
    )
    write_file(directory / "cat/bad.png", "text")
    assert re.search(r"bad\.png.*9 images, not 8.*checksum", " ".join(catalog.check_dataset(manifest).faults))


def test_listing_imports_no_numpy_and_loading_no_torch(data_root):
    script = """
import sys
from vlodtta_lib.data import catalog
print(*sorted(row.name for row in catalog.list_datasets() if row.present))
assert not {"numpy", "PIL", "pooch"} & set(sys.modules)
from vlodtta_lib.data import StreamData
StreamData("demo-crops", "digits", corruption="frost:1").load().samples[0].load()
assert not {"torch", "sklearn", "cv2", "numba"} & set(sys.modules)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.stderr, result.stdout.strip()) == (
        "",
        "demo-crops demo-photos demo-photos-coco digits noise",
    )
