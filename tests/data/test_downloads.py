import hashlib
import http.server
import shutil
import tarfile
import threading
import types
import zipfile
from functools import partial
from pathlib import Path

import pytest

from tests.data.builders import (
    extract_objects,
    make_pixels,
    make_voc_xml,
    write_class_directories,
    write_file,
)
from vlodtta_lib.data import DetectionData, catalog, downloads
from vlodtta_lib.data.downloads import fetch_dataset
from vlodtta_lib.data.manifests import load_named_manifest
from vlodtta_lib.errors import MissingError, UserError


@pytest.fixture
def server(tmp_path, monkeypatch):
    """The address of a server on loopback that serves tmp_path/served."""
    monkeypatch.delenv("VLODTTA_OFFLINE", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "served")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as running:
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{running.server_port}"
        running.shutdown()


def write_archive(tmp_path, kind="zip"):
    write_class_directories(tmp_path / "packed/pets-1.0/val")
    return Path(shutil.make_archive(tmp_path / "served/pets", kind, tmp_path / "packed"))


def write_manifest(archive, url=""):
    checksum = hashlib.md5(archive.read_bytes()).hexdigest()
    download = f"{{file: {archive.name}, url: '{url}', checksum: 'md5:{checksum}', strip: pets-1.0}}"
    text = f"layout: folders\nfolder: pets\nparts: {{report: val}}\ndownloads: [{download}]"
    return write_file(archive.parents[1] / "home/pets.yaml", text)


def list_file_names(manifest):
    return [path.name for path in manifest.parent.rglob("*") if path.is_file()]


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar"])
def test_fetch_dataset_downloads_verifies_and_extracts_once(tmp_path, server, kind):
    archive = write_archive(tmp_path, kind)
    manifest = write_manifest(archive, f"{server}/{archive.name}")
    assert fetch_dataset(manifest) == manifest.with_name("pets")
    dataset, faults = catalog.check_dataset(manifest)
    assert (len(dataset.samples), faults) == (8, [])
    assert sorted(path.name for path in manifest.parent.iterdir()) == ["pets", "pets.yaml"]
    archive.unlink()
    assert fetch_dataset(manifest) == manifest.with_name("pets")


def test_fetch_dataset_leaves_nothing_after_failed_download(tmp_path, server):
    archive = write_archive(tmp_path)
    manifest = write_manifest(archive, f"{server}/pets.zip")
    write_file(archive, "<html>Sign in</html>")
    for archives in ([], [archive]):
        with pytest.raises(UserError, match=r"pets\.zip does not have the checksum"):
            fetch_dataset(manifest, archives)
    archive.unlink()
    with pytest.raises(MissingError, match=r"HTTP 404.*`archive`"):
        fetch_dataset(manifest)
    assert list_file_names(manifest) == ["pets.yaml"]


def test_fetch_dataset_uses_supplied_archive_and_replaces_nothing(data_root, tmp_path):
    with pytest.raises(MissingError, match=r"--archive comic\.zip"):
        fetch_dataset("comic2k")
    write_file(tmp_path / "packed/comic/JPEGImages/1.jpg", make_pixels())
    write_file(tmp_path / "packed/comic/Annotations/1.xml", make_voc_xml([("cat", 0, 0, 9, 9)]))
    write_file(tmp_path / "packed/comic/ImageSets/Main/test.txt", "1")
    existing_file = write_file(data_root / "comic/Annotations/1.xml", make_voc_xml([("dog", 0, 0, 9, 9)]))
    archive = Path(shutil.make_archive(tmp_path / "comic (1)", "zip", tmp_path / "packed"))
    fetch_dataset("comic2k", [archive])
    assert archive.exists() and "dog" in existing_file.read_text()
    assert len(DetectionData("comic2k").load().samples) == 1


def test_fetch_dataset_reports_required_account(data_root):
    for name in ("cityscapes", "imagenet"):
        with pytest.raises(MissingError, match="account"):
            fetch_dataset(name)


def test_fetch_dataset_rejects_wrong_or_damaged_archive(data_root, tmp_path):
    archive = write_archive(tmp_path)
    with pytest.raises(UserError, match=r"pets\.zip lacks ImageSets"):
        fetch_dataset("comic2k", [archive])
    with pytest.raises(UserError, match=r"pets\.zip is damaged"):
        fetch_dataset("comic2k", [write_file(archive, archive.read_bytes()[:500])])
    assert list(data_root.iterdir()) == []


def test_fetch_dataset_rejects_links_and_outside_paths(tmp_path):
    (tmp_path / "served").mkdir()
    link = tarfile.TarInfo("val")
    link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path)
    with tarfile.open(tmp_path / "served/link.tar", "w") as tar:
        tar.addfile(link)
    for archive, name in (("up.zip", "../../escaped"), ("absolute.zip", f"{tmp_path}/escaped")):
        with zipfile.ZipFile(tmp_path / "served" / archive, "w") as zipped:
            zipped.writestr(name, "x")
    for archive in (tmp_path / "served").iterdir():
        with pytest.raises(UserError, match="a link or a path outside"):
            fetch_dataset(write_manifest(archive), [archive])
    assert not list(tmp_path.rglob("escaped"))


def test_fetch_dataset_rejects_archive_larger_than_free_space(tmp_path, monkeypatch):
    archive = write_archive(tmp_path)
    manifest = write_manifest(archive)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: types.SimpleNamespace(free=20_000))
    with pytest.raises(UserError, match="does not fit"):
        fetch_dataset(manifest, [archive])
    assert list_file_names(manifest) == ["pets.yaml"]


def read_listed_stems(name, split):
    return load_named_manifest(name).file_lists[split].read_text().split()


def write_voc_archive(tmp_path, root_name, stems_by_split, kind):
    root = tmp_path / "packed" / root_name
    for split, stems in stems_by_split.items():
        write_file(root / f"ImageSets/Main/{split}.txt", "\n".join(stems))
        for stem in stems:
            write_file(root / f"JPEGImages/{stem}.jpg", make_pixels())
            write_file(root / f"Annotations/{stem}.xml", make_voc_xml([("cat", 0, 0, 9, 9)]))
    return Path(shutil.make_archive(tmp_path / "archive", kind, tmp_path / "packed"))


def test_fetch_dataset_extracts_only_listed_voc_images(data_root, tmp_path, monkeypatch):
    monkeypatch.setattr(downloads, "has_checksum", lambda path, checksum: True)
    stems = read_listed_stems("voc2012-val-sample", "report")[:3]
    archive = write_voc_archive(tmp_path, "VOCdevkit/VOC2012", {"val": [*stems, "other"]}, "tar")
    directory = fetch_dataset("voc2012-val-sample", [archive])
    assert sorted(path.stem for path in (directory / "JPEGImages").iterdir()) == stems
    dataset = DetectionData("voc2012-val-sample", "all").load()
    assert (len(dataset.samples), dataset.note) == (
        3,
        "this copy of voc2012-val-sample has 3 images, not 210",
    )


def test_clipart_tuning_split_is_the_listed_training_images(data_root, tmp_path):
    stems = read_listed_stems("clipart1k", "tune")[:2]
    fetch_dataset(
        "clipart1k", [write_voc_archive(tmp_path, "clipart", {"train": [*stems, "1"], "test": ["2"]}, "zip")]
    )
    assert sorted(extract_objects(DetectionData("clipart1k", "tune").load())) == stems
    assert len(DetectionData("clipart1k", "train").load().samples) == 3


def test_fetch_dataset_downscales_exdark_sample_with_its_labels(data_root, tmp_path):
    large, small = read_listed_stems("exdark-sample", "report")[:2]
    sizes = {large: (1600, 200), small: (400, 300), "2015_99999": (80, 40)}
    for stem, size in sizes.items():
        write_file(tmp_path / f"ExDark/Cat/{stem}.jpg", make_pixels(size))
        write_file(
            tmp_path / f"ExDark_Annno/Cat/{stem}.jpg.txt", "% bbGt version=3\nCat 20 10 40 60 0 0 0 0 0 0 0"
        )
    archives = [
        shutil.make_archive(tmp_path / name, "zip", tmp_path, name) for name in ("ExDark", "ExDark_Annno")
    ]
    split_list = write_file(
        tmp_path / "imageclasslist.txt", "".join(f"{stem}.jpg 6 1 1 3\n" for stem in sizes)
    )
    fetch_dataset("exdark-sample", [*archives, split_list])
    dataset = DetectionData("exdark-sample", "all").load()
    assert extract_objects(dataset) == {large: [("cat", 10, 5, 30, 35)], small: [("cat", 20, 10, 60, 70)]}
    assert {sample.read_size() for sample in dataset.samples} == {(800, 100), (400, 300)}


def test_fetch_dataset_reads_bdd100k_with_one_label_file_per_image(data_root, tmp_path):
    objects = [
        {"category": "bike", "box2d": {"x1": 1, "y1": 2, "x2": 30, "y2": 20}},
        {"category": "lane/curb"},
    ]
    write_file(tmp_path / "bdd100k_images_100k/100k/val/a.jpg", make_pixels())
    write_file(tmp_path / "bdd100k_labels/100k/val/a.json", {"name": "a", "frames": [{"objects": objects}]})
    names = ("bdd100k_images_100k", "bdd100k_labels")
    directory = fetch_dataset(
        "bdd100k", [shutil.make_archive(tmp_path / name, "zip", tmp_path / name) for name in names]
    )
    for name in ("bdd100k", directory):
        dataset = DetectionData(name).load()
        assert (
            extract_objects(dataset) == {"a": [("bicycle", 1, 2, 30, 20)]}
            and "labels of 2018" in dataset.note
        )
