import json
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import vlodtta_lib
from tests.experiments import fakes
from tests.interfaces.files import list_visible_files
from vlodtta_lib.api import figures
from vlodtta_lib.data import DetectionData
from vlodtta_lib.report import gallery

IMAGE_COUNT = 32
EVALUATE_OPTIONS = "--detector quadrants --method vlod-tta --method zero-shot"


def read_metrics(directory="out"):
    return pd.read_csv(Path(directory, "metrics.csv"), index_col="method")


@pytest.fixture
def labelled_sets(save_images):
    """One set of images and boxes, in three layouts."""
    objects = [(index, index % 2, fakes.BOXES[index % 4]) for index in range(IMAGE_COUNT)]
    for directory in ("coco", "voc", "yolo/images"):
        save_images(*(f"{directory}/{index:02}.png" for index in range(IMAGE_COUNT)))
    Path("yolo/labels").mkdir()
    Path("yolo/classes.txt").write_text("cat\ndog\n")
    coco = {
        "categories": [{"id": 1, "name": "cat"}, {"id": 2, "name": "dog"}],
        "images": [],
        "annotations": [],
    }
    for index, label, (left, top, right, bottom) in objects:
        Path(f"yolo/labels/{index:02}.txt").write_text(f"{label} {(left + 4) / 16} {(top + 4) / 16} 0.5 0.5")
        corners = f"<xmin>{left + 1}</xmin><ymin>{top + 1}</ymin><xmax>{right}</xmax><ymax>{bottom}</ymax>"
        element = f"<object><name>{fakes.CLASSES[label]}</name><bndbox>{corners}</bndbox></object>"
        Path(f"voc/{index:02}.xml").write_text(f"<annotation>{element}</annotation>")
        coco["images"].append({"id": index + 1, "file_name": f"{index:02}.png", "width": 16, "height": 16})
        ids = {"id": index + 1, "image_id": index + 1, "category_id": label + 1}
        coco["annotations"].append(ids | {"bbox": [left, top, 8, 8], "area": 64, "iscrowd": 0})
    Path("coco/labels.json").write_text(json.dumps(coco | {"info": {}}))


def test_evaluate_every_layout_matches_pycocotools_on_detect_output(vlodtta, labelled_sets):
    vlodtta("detect coco --classes cat,dog --detector quadrants --method vlod-tta --min-score 0 --out coco")
    truth = COCO("coco/labels.json")
    annotations = json.loads(Path("coco/detections.json").read_text())["annotations"]
    scorer = COCOeval(truth, truth.loadRes(annotations), "bbox")
    scorer.evaluate(), scorer.accumulate(), scorer.summarize()
    assert 0 < scorer.stats[0] < 1
    for dataset in ("./coco", "coco/labels.json", "voc", "yolo"):
        assert vlodtta(f"evaluate {dataset} {EVALUATE_OPTIONS} --out out").code == 0
        row = read_metrics().loc["vlod-tta"]
        assert [row.mAP, row.AP50, row.AP75] == pytest.approx(100 * scorer.stats[:3], abs=1e-3)


def test_evaluate_writes_protocol_and_gain_over_unadapted_method(vlodtta, labelled_sets):
    result = vlodtta(f"evaluate voc {EVALUATE_OPTIONS} --limit 30 --corruption fog:2 --seed 3 --out out")
    table = read_metrics()
    assert table.index.tolist() == ["vlod-tta", "zero-shot"]
    row = table.loc["vlod-tta"]
    assert (row.n, row.model, row.seed, row.corruption, row.data) == (
        30,
        "quadrants",
        3,
        "fog:2",
        "voc",
    )
    assert row.gain_mAP == pytest.approx(row.mAP - table.mAP["zero-shot"], abs=1e-3)
    assert row.gain_mAP != 0 and row.gain_mAP_low < row.gain_mAP_high and row.mAP_low < row.mAP_high
    assert "over zero-shot" in result.out
    result = vlodtta(f"evaluate voc {EVALUATE_OPTIONS} --limit 10 --out out")
    assert "at least 30 images" in result.out and read_metrics().mAP_low.isna().all()


def test_evaluate_assigns_setting_to_methods_that_have_it(vlodtta, labelled_sets):
    options = "--method iwe,adapter --set iwe.rate=0 --set rate=0.1 --set theta=0.7"
    assert vlodtta(f"evaluate voc {EVALUATE_OPTIONS} {options} --out out").code == 0
    assert {name: sorted(text.split()) for name, text in read_metrics().settings.fillna("").items()} == {
        "vlod-tta": ["rate=0.1", "theta=0.7"],
        "zero-shot": [],
        "iwe": ["rate=0", "theta=0.7"],
        "adapter": ["rate=0.1"],
    }
    assert read_metrics().gain_mAP["iwe"] == 0


def test_evaluate_reports_unreadable_image_and_excludes_it_from_n(vlodtta, labelled_sets):
    Path("voc/03.png").write_text("no image")
    result = vlodtta(f"evaluate voc {EVALUATE_OPTIONS} --out out")
    assert (result.code, result.err.count("03.png"), set(read_metrics().n)) == (1, 1, {IMAGE_COUNT - 1})
    Path("voc/04.png").write_bytes(Path("voc/04.png").read_bytes()[:60])  # only the header is readable
    assert (
        f"images: {IMAGE_COUNT - 2} (2 skipped)" in vlodtta(f"evaluate voc {EVALUATE_OPTIONS} --out out").out
    )


def test_evaluate_class_directories_with_outlier_directory(vlodtta, save_images, tiny_clip):
    save_images(
        *(f"{kind}/{index}.png" for kind in ("set/$a$", "set/猫", "others", "others/b") for index in range(6))
    )
    line = f"evaluate set --outliers others --method brightness,clip --clip {tiny_clip}"
    assert vlodtta(f"{line} --out out").code == 0
    row = read_metrics().loc["brightness"]
    assert (row.n, row.gain_over) == (24, "clip")
    predictions = pd.read_csv("out/predictions/brightness.csv")
    is_outlier = predictions.true_label == "unknown"
    assert pytest.approx(100 * (predictions.label[is_outlier] == "unknown").mean(), abs=1e-3) == row.ACC_O
    assert pytest.approx(2 * row.ACC_I * row.ACC_O / (row.ACC_I + row.ACC_O), abs=1e-3) == row.ACC_H

    result = vlodtta_lib.evaluate(
        Path("set"), ["brightness", "clip"], outliers="others", clip=tiny_clip, orders=3
    )
    assert result.table.runs.tolist() == [3, 3]
    plots = {"examples": figures.examples(result, count=5), "intervals": figures.intervals(result)}
    figures.save_figures(plots, Path("set/figures"))
    assert vlodtta(f"{line} --out again").code == 0
    assert read_metrics("again").equals(read_metrics())


def test_evaluate_never_uses_test_images_as_source_images(vlodtta, save_images):
    save_images("set/cat/a.png", "set/dog/a.png")
    result = vlodtta("evaluate set --model cifar10-resnet32 --method eata --out out")
    assert result.code == 2 and "--source-images" in result.err


def test_evaluate_manifest_name_with_real_weights(vlodtta, samples):
    line = "evaluate cifar10 --model cifar10-resnet32 --outliers noise --method test --limit 32 --out out"
    assert vlodtta(line).code == 0
    row = read_metrics().loc["test"]
    assert (row.data, row.n) == ("cifar10 + noise", 64)
    assert row.accuracy > 80


def test_evaluate_accepts_fine_tuned_weights(vlodtta, labelled_sets, tmp_path):
    from tests.detection.tiny import save_yolo_world

    checkpoint, detector = save_yolo_world(tmp_path), "--detector yolo-world-s"
    line = f"train voc {detector} --weights {checkpoint} --set epochs=1 --set size=64 --out tuned.pt"
    assert "no split 'train'" in vlodtta(line).err
    assert vlodtta(f"{line} --split report").code == 0
    assert (
        vlodtta(f"evaluate voc {detector} --weights tuned.pt --size 64 --method zero-shot --out out").code
        == 0
    )
    assert read_metrics().weights.tolist() == ["tuned.pt"]


def test_evaluate_predictions_have_ids_of_set_and_reproduce_all_coco_metrics(vlodtta, labelled_sets):
    coco = json.loads(Path("coco/labels.json").read_text())
    for image, annotation in zip(coco["images"], coco["annotations"], strict=True):
        image["id"] = annotation["image_id"] = 1000 - 7 * image["id"]
        annotation["category_id"] *= 17
        annotation["area"] = (64, 5000, 20000)[annotation["id"] % 3]
    for category in coco["categories"]:
        category["id"] *= 17
    Path("coco/labels.json").write_text(json.dumps(coco))
    assert vlodtta(f"evaluate ./coco {EVALUATE_OPTIONS} --out out").code == 0

    truth = COCO("coco/labels.json")
    scorer = COCOeval(truth, truth.loadRes("out/predictions/vlod-tta.json"), "bbox")
    scorer.evaluate(), scorer.accumulate(), scorer.summarize()
    columns = ["mAP", "AP50", "AP75", "AP_small", "AP_medium", "AP_large"]
    columns += ["AR1", "AR10", "AR100", "AR_small", "AR_medium", "AR_large"]
    assert read_metrics().loc["vlod-tta", columns].tolist() == pytest.approx(100 * scorer.stats, abs=1e-3)

    precision = 100 * scorer.eval["precision"][..., 0, -1]  # [IoU threshold, recall, class]
    per_class = pd.read_csv("out/per-class.csv").query("method == 'vlod-tta'")
    assert per_class["class"].tolist() == ["cat", "dog"]
    assert per_class.mAP.tolist() == pytest.approx(precision.mean((0, 1)), abs=1e-3)
    curves = pd.read_csv("out/precision-recall.csv").query("method == 'vlod-tta'")
    assert curves.precision.tolist() == pytest.approx(precision[0].T.ravel(), abs=1e-3)
    assert Image.open("out/plots/precision-recall.png").width > 500


def test_evaluate_best_threshold_gives_best_f1_in_detect(vlodtta, labelled_sets):
    result = vlodtta("evaluate voc --detector quadrants --method zero-shot --out out")
    row = read_metrics().loc["zero-shot"]
    options = {"detector": "quadrants", "method": "zero-shot", "min_score": row.best_threshold}
    table = vlodtta_lib.detect("voc", "cat,dog", **options).table
    truths = {
        (f"{index:02}.png", fakes.CLASSES[index % 2], *fakes.BOXES[index % 4]) for index in range(IMAGE_COUNT)
    }
    hit_count = len(truths & set(table.drop(columns="score").itertuples(index=False, name=None)))
    assert row.best_f1 == pytest.approx(200 * hit_count / (len(table) + IMAGE_COUNT), abs=1e-3)
    assert "F1" in result.out


def test_evaluate_records_provenance_without_absolute_paths(vlodtta, labelled_sets, tiny_clip):
    Path("scale.txt").write_text("3")
    vlodtta_lib.evaluate(
        Path("voc"), "vlod-tta", detector="quadrants", weights=Path("scale.txt").absolute(), out="out"
    )
    row = read_metrics().loc["vlod-tta"]
    assert (row.data, row.weights, row.device) == ("voc", "scale.txt", "cpu") and row.commit and row.precision
    assert "torch" in json.loads(row.versions) and "theta" in json.loads(row.resolved_settings)
    assert json.loads(row.prompts)["cat"]
    assert Path.cwd().name not in Path("out/metrics.csv").read_text()

    Path("classes").mkdir()
    Path("voc").rename("classes/cat")
    for path in Path("classes/cat").glob("*.xml"):
        path.unlink()
    vlodtta_lib.evaluate(
        Path("classes"), "clip", outliers=Path("yolo/images").rename("images"), clip=tiny_clip, out="out"
    )
    assert read_metrics().data.tolist() == ["classes + images"]
    assert str(Path.cwd().parent.parent) not in Path("out/metrics.csv").read_text()
    assert list_visible_files("out") == ["metrics.csv", "predictions/clip.csv"]


def test_data_check_and_evaluate_print_same_counts(vlodtta, labelled_sets):
    Path("yolo/labels/00.txt").write_text("0 0.9 0.5 0.5 0.5")
    summary = str(DetectionData("yolo").load().summary)
    assert "cat" in summary and f"{IMAGE_COUNT} " in summary and "clipped" in summary
    assert summary in vlodtta("data check yolo").out
    assert summary in vlodtta(f"evaluate yolo {EVALUATE_OPTIONS} --out out").out


def test_data_check_draws_true_boxes_outside_set_images(vlodtta, labelled_sets, monkeypatch):
    galleries, plot_gallery = [], gallery.plot_gallery

    def record_panels(panels, column_count):
        galleries.append(panels)
        return plot_gallery(panels[:2], 2)

    monkeypatch.setattr(gallery, "plot_gallery", record_panels)
    first, second = (vlodtta("data check voc --out voc") for _ in range(2))
    assert first == second and first.code == 0
    assert Image.open("voc/plots/contact-sheet.png").width > 1000
    assert len(galleries[0]) == 12
    for panel in galleries[0]:
        index, (box,) = int(Path(panel.caption).stem), panel.boxes
        assert (box.text, box.corners.tolist()) == (fakes.CLASSES[index % 2], fakes.BOXES[index % 4])

    Path("voc/03.png").write_text("no image")
    result = vlodtta("data check voc")
    assert result.code == 2 and "03.png" in result.err and "contact-sheet.png" in result.err
