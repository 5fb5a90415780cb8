import json
import os
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image
from pycocotools.coco import COCO

import vlodtta_lib
from tests.experiments import fakes
from tests.interfaces.files import DETECT_OPTIONS, list_visible_files, read_coco, read_files, read_image_names
from vlodtta_lib.detection import episode, registry
from vlodtta_lib.errors import UserError


def test_detect_installed_command_with_defaults_detects_cat_and_prints_only_progress(installed):
    from skimage import data

    Image.fromarray(data.chelsea()).save("pet.jpg")
    result = installed("detect pet.jpg --classes 'dog, cat' --out out")
    assert result.code == 0
    progress = re.compile(r"\s*|[A-Z][\w -]+.* \[\d\d:\d\d.*\]\s*")
    assert all(map(progress.fullmatch, result.err.splitlines()))
    coco = COCO("out/detections.json")
    best = max(coco.anns.values(), key=lambda annotation: annotation["score"])
    assert coco.cats[best["category_id"]]["name"] == "cat"
    assert best["area"] > 0.3 * 451 * 300
    assert coco.dataset["info"]["method"] == "vlod-tta-plus"
    assert Image.open("out/drawn/pet.jpg").size == (451, 300)


def test_detect_boxes_are_coco_boxes_equal_to_python_table(vlodtta, save_images):
    save_images("in/a.png", "in/b.png")
    assert vlodtta(f"detect in {DETECT_OPTIONS} --min-score 0 --out out").code == 0
    annotations = read_coco("out")["annotations"]
    assert {tuple(annotation["bbox"]) for annotation in annotations} == {
        (x, y, 8, 8) for x in (0, 8) for y in (0, 8)
    }
    assert [annotation["id"] for annotation in annotations] == list(range(1, 17))
    table = vlodtta_lib.detect(
        "in", ["cat", "dog"], detector="quadrants", method="vlod-tta", min_score=0
    ).table
    assert table.score.tolist() == [annotation["score"] for annotation in annotations]
    assert table.label.tolist() == [
        ("cat", "dog")[annotation["category_id"] - 1] for annotation in annotations
    ]

    vlodtta(f"detect in {DETECT_OPTIONS} --min-score 0.5 --out high")
    assert [annotation["score"] for annotation in read_coco("high")["annotations"]] == [
        s for s in table.score if s >= 0.5
    ]


def test_detect_path_pil_image_and_array_give_equal_results(save_images):
    save_images("a.png")
    inputs = [Path("a.png"), Image.open("a.png"), fakes.create_pixels(0)]
    result = vlodtta_lib.detect(inputs, "cat,dog", detector="quadrants", out="out")
    first, *others = result.detections.values()
    assert len(others) == 2 and len(first.scores) > 0
    for other in others:
        np.testing.assert_array_equal(other.scores, first.scores)
    assert np.asarray(result.picture(2)).tolist() == np.asarray(Image.open("out/drawn/a.png")).tolist()


@pytest.mark.parametrize("out", ["in", "in/results"])
def test_detect_outputs_inside_input_directory_are_never_inputs(vlodtta, save_images, out):
    save_images("in/a.png", "in/deep/a.png")
    before = read_files("in")
    for directory in (out, out, "elsewhere"):
        assert vlodtta(f"detect in {DETECT_OPTIONS} --out {directory}").code == 0
        assert read_image_names(directory) == ["a.png", "deep/a.png"]
    assert before.items() <= read_files("in").items()


def test_detect_inputs_with_equal_base_names_get_distinct_drawings(vlodtta, save_images):
    save_images("x/a.jpg", "y/a.jpg", "y/a.JPG", "y/a.webp", "y/a.webp.jpg")
    assert vlodtta(f"detect x/a.jpg y x {DETECT_OPTIONS} --out out").code == 0
    assert len(set(read_image_names("out"))) == 5
    assert len({str(path).lower() for path in Path("out/drawn").glob("*/*")}) == 5


def test_detect_refuses_drawn_directory_of_user(vlodtta, save_images):
    save_images("in/a.png", "out/drawn/a.png")
    before = read_files(".")
    result = vlodtta(f"detect in {DETECT_OPTIONS} --out out")
    assert (result.code, read_files(".")) == (2, before)
    assert "out/drawn exists" in result.err
    assert vlodtta(f"detect in {DETECT_OPTIONS} --out out --no-draw").code == 0


def test_detect_refuses_to_replace_drawings_that_are_inputs(vlodtta, save_images):
    save_images("in/a.png")
    vlodtta(f"detect in {DETECT_OPTIONS} --out out")
    before = read_files(".")
    assert vlodtta(f"detect out/drawn {DETECT_OPTIONS} --out out").code == 2
    assert vlodtta(f"detect out/drawn {DETECT_OPTIONS} --no-draw --out out").code == 2
    assert read_files(".") == before


def test_detect_reports_unreadable_image_and_processes_the_others(vlodtta, save_images):
    save_images("in/a.png", "in/c.png")
    Path("in/b.png").write_bytes(Path("in/a.png").read_bytes()[:60])
    result = vlodtta(f"detect in {DETECT_OPTIONS} --out out")
    assert (result.code, read_image_names("out")) == (1, ["a.png", "c.png"])
    assert "b.png" in result.err and "b.png" in read_coco("out")["info"]["skipped"][0]

    result = vlodtta(f"detect in/b.png {DETECT_OPTIONS} --out out")
    assert (result.code, read_image_names("out")) == (2, ["a.png", "c.png"])
    with pytest.warns(UserWarning, match=r"b\.png"):
        vlodtta_lib.detect("in", "cat,dog", detector="quadrants")


def test_detect_resumes_after_interrupt(vlodtta, save_images, monkeypatch):
    save_images("in/a.png", "in/b.png", "in/c.png")
    adapt, calls = episode.adapt, []

    def interrupt_third_call(*arguments):
        calls.append(arguments)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return adapt(*arguments)

    monkeypatch.setattr(episode, "adapt", interrupt_third_call)
    line = f"detect in {DETECT_OPTIONS} --seed 77 --out out"
    assert vlodtta(line).code == 130
    assert not Path("out").exists()
    assert (vlodtta(line).code, len(calls), len(read_image_names("out"))) == (0, 4, 3)


def test_detect_sizes_and_drawings_follow_exif_orientation(vlodtta):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.new("RGB", (40, 20)).save("side.jpg", exif=exif)
    vlodtta(f"detect side.jpg {DETECT_OPTIONS} --out out")
    (image,), drawn = read_coco("out")["images"], Image.open("out/drawn/side.jpg")
    assert (image["width"], image["height"]) == drawn.size == (20, 40)
    assert ExifTags.Base.Orientation not in drawn.getexif()


def test_detect_special_characters_in_names_stay_text(vlodtta, save_images):
    names = ["=1+1", "50% & _x_", "$a$", "<b>", "../x", "猫"]
    save_images("in/猫 $a$.png")
    result = vlodtta(f"detect in --classes '{','.join(names)}' --detector quadrants --min-score 0 --out out")
    assert result.code == 0
    assert [category["name"] for category in read_coco("out")["categories"]] == names
    assert list_visible_files("out") == ["detections.json", "drawn/猫 $a$.png"]


def test_detect_uses_built_in_prompts_by_default():
    def compute_scores(classes, **options):
        options |= {"detector": "quadrants", "min_score": 0}
        return vlodtta_lib.detect(fakes.create_pixels(0), classes, **options).table.score.tolist()

    expected = pytest.approx(compute_scores("Cat,gizmo", method="zero-shot"))
    assert compute_scores("Cat,gizmo", method="ips") != expected
    assert compute_scores("Cat,gizmo", method="ips", prompts={"Cat": ["Cat"]}) == expected
    with pytest.raises(UserError, match="Did you mean 'Cat'"):
        compute_scores("Cat,gizmo", prompts={"Catt": ["a kitten"]})


def test_detect_defaults_to_classes_of_detector(vlodtta, save_images):
    class ClosedDetector(registry.DETECTORS["quadrants"]):
        @classmethod
        def get_default_classes(cls, weights=None, **options):
            return ["fox", "owl"]

    registry.DETECTORS.register("closed", ClosedDetector)
    save_images("a.png")
    assert vlodtta("detect a.png --detector closed --method zero-shot --out out").code == 0
    assert [category["name"] for category in read_coco("out")["categories"]] == ["fox", "owl"]
    with pytest.raises(UserError, match="`classes` is required"):
        vlodtta_lib.detect("a.png", detector="quadrants")


def test_detect_with_yolov5n_needs_no_classes(vlodtta, samples):
    from skimage import data

    Image.fromarray(data.astronaut()).save("astronaut.jpg")
    assert vlodtta("detect astronaut.jpg --detector yolov5n --out out").code == 0
    coco = read_coco("out")
    best = max(coco["annotations"], key=lambda annotation: annotation["score"])
    assert (len(coco["categories"]), coco["categories"][best["category_id"] - 1]["name"]) == (80, "person")
    result = vlodtta("detect astronaut.jpg --detector yolov5n --classes person,dragon --out out")
    assert result.code == 2 and "dragon" in result.err and "giraffe" in result.err


def test_detect_takes_default_min_score_from_detector_and_method(monkeypatch):
    thresholds = {(registry.DETECTORS["quadrants"], "zero-shot"): 0.6}
    monkeypatch.setattr("vlodtta_lib.api.detect.get_default_min_score", lambda *key: thresholds[key])
    options = {"detector": "quadrants", "method": "zero-shot"}
    scores = vlodtta_lib.detect(fakes.create_pixels(0), "cat,dog", min_score=0, **options).table.score
    result = vlodtta_lib.detect(fakes.create_pixels(0), "cat,dog", **options)
    assert 0 < len(result.table) < len(scores)
    assert (result.min_score, result.table.score.tolist()) == (0.6, scores[scores >= 0.6].tolist())


def test_detect_records_provenance_without_absolute_paths(vlodtta, save_images):
    save_images("in/a.png")
    Path("in/broken.png").write_text("no image")
    Path("in/raw.dng").write_text("no image")
    Path("scale.txt").write_text("3")
    paths = f"'{Path.cwd()}/in' --weights '{Path.cwd()}/scale.txt'"
    vlodtta(f"detect {paths} {DETECT_OPTIONS} --set rate=0.5 --out out")
    info = read_coco("out")["info"]
    assert (info["weights"], info["settings"]["rate"], info["device"]) == ("scale.txt", 0.5, "cpu")
    assert info["commit"] and info["precision"] and info["versions"]["torch"] and info["prompts"]["cat"]
    assert Path.cwd().name not in json.dumps(info)


def test_detect_counts_unused_files_and_pages(vlodtta, save_images):
    save_images("in/a.png")
    Path("in/raw.dng").write_text("not supported")
    pages = [Image.fromarray(fakes.create_pixels(index)) for index in range(3)]
    pages[0].save("in/scan.tif", save_all=True, append_images=pages[1:])
    result = vlodtta(f"detect in {DETECT_OPTIONS} --out out")
    assert "dng" in result.out + result.err and "scan.tif" in result.out + result.err
    assert "dng" in json.dumps(read_coco("out")["info"])


def test_detect_reports_unsavable_drawing_and_writes_everything_else(vlodtta, save_images):
    save_images("in/a.png")
    Image.new("RGB", (70_000, 10)).save("in/wide.tif")
    result = vlodtta(f"detect in {DETECT_OPTIONS} --out out")
    assert result.code == 1 and "wide.tif was not drawn" in result.err
    assert read_image_names("out") == ["a.png", "wide.tif"]
    assert list_visible_files("out") == ["detections.json", "drawn/a.png"]


def test_detect_accepts_longest_and_non_utf8_file_names(vlodtta, save_images):
    names = ["x" * 250 + ".webp", "x" * 249 + "y.webp", os.fsdecode(b"caf\xe9.png")]
    try:
        save_images(*(f"in/{name}" for name in names))
    except OSError:
        pytest.skip("this file system refuses names that are not UTF-8")
    for _ in range(2):
        assert vlodtta(f"detect in {DETECT_OPTIONS} --min-score 0 --format csv,yolo --out out").code == 0
    assert read_image_names("out") == sorted(names)
    assert len(list_visible_files("out/drawn")) == 3
    assert "caf\\udce9.png" in Path("out/detections.csv").read_text(encoding="utf-8")
