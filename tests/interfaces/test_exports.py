import csv
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import supervision
from PIL import Image
from pycocotools.coco import COCO

import vlodtta_lib
from tests.experiments import fakes
from tests.interfaces.files import DETECT_OPTIONS
from vlodtta_lib.detection.detectors.yolo import offline_ultralytics  # noqa: F401  imports it without network use
from vlodtta_lib.errors import UserError

WIDTH, HEIGHT = 40, 20
NAMES = ["a.png", "deep/b.jpg"]


@pytest.fixture
def detected():
    for index, name in enumerate(NAMES):
        Path("images", name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(fakes.create_pixels(index)).resize((WIDTH, HEIGHT)).save(f"images/{name}")
    options = {"detector": "quadrants", "method": "zero-shot", "min_score": 0.3}
    result = vlodtta_lib.detect("images", "cat,=dog", out=".", format=["coco-results", "yolo,csv"], **options)
    assert all(len(detections) > 1 for detections in result.detections.values())
    return result


def test_coco_results_load_in_pycocotools_with_scores(detected):
    results = COCO("detections.json").loadRes("coco-results.json")
    for image_id, image in results.imgs.items():
        annotations, expected = results.imgToAnns[image_id], detected.detections[image["file_name"]]
        assert [annotation["score"] for annotation in annotations] == expected.scores.tolist()
        assert [annotation["category_id"] - 1 for annotation in annotations] == expected.labels.tolist()
        boxes = supervision.xywh_to_xyxy(np.array([annotation["bbox"] for annotation in annotations]))
        np.testing.assert_allclose(boxes, expected.boxes)


def test_csv_has_supervision_columns_with_scores(detected):
    """supervision has a CSV writer and no reader, so the rows make a round trip through the writer."""
    table = pd.read_csv("detections.csv")
    assert set(table.class_name) == {"cat", "'=dog"}
    with supervision.CSVSink("sink.csv") as sink:
        for name, rows in table.groupby("file"):
            boxes = rows[["x_min", "y_min", "x_max", "y_max"]].to_numpy()
            detections = supervision.Detections(
                boxes, confidence=rows.confidence.to_numpy(), class_id=rows.class_id.to_numpy()
            )
            np.testing.assert_allclose(detections.xyxy, detected.detections[name].boxes)
            np.testing.assert_allclose(detections.confidence, detected.detections[name].scores, atol=1e-6)
            np.testing.assert_array_equal(detections.class_id, detected.detections[name].labels)
            sink.append(detections, {"file": name})
    written = pd.read_csv("sink.csv").drop(columns="tracker_id")
    pd.testing.assert_frame_equal(written, table[list(written)], check_dtype=False)


def test_coco_file_loads_in_supervision(detected):
    dataset = supervision.DetectionDataset.from_coco("images", "detections.json")
    assert dataset.classes == detected.classes
    for name, (_, _, detections) in zip(NAMES, dataset, strict=True):
        np.testing.assert_allclose(detections.xyxy, detected.detections[name].boxes)
        np.testing.assert_array_equal(detections.class_id, detected.detections[name].labels)


@pytest.mark.parametrize("name", NAMES)
def test_yolo_labels_load_in_ultralytics_and_equal_its_scored_format(detected, name):
    import torch
    from ultralytics.data.utils import img2label_paths, verify_image_label
    from ultralytics.engine.results import Results
    from ultralytics.utils import YAML

    expected, image_path = detected.detections[name], str(Path("images", name).absolute())
    rows = torch.tensor(np.column_stack([expected.boxes, expected.scores, expected.labels]))
    names = YAML.load("labels/data.yaml")["names"]
    assert names == dict(enumerate(detected.classes))
    results = Results(np.zeros((HEIGHT, WIDTH, 3), np.uint8), image_path, names, boxes=rows)

    (label_path,) = img2label_paths([image_path])
    labels = verify_image_label((image_path, label_path, "", False, len(names), 0, 0, False))[1]
    np.testing.assert_allclose(labels, np.column_stack([expected.labels, results.boxes.xywhn]), atol=1e-6)
    results.save_txt("ultralytics.txt", save_conf=True)
    assert (
        Path("labels-with-scores", name).with_suffix(".txt").read_text()
        == Path("ultralytics.txt").read_text()
    )


def test_image_without_boxes_gets_empty_label_file_and_no_row(vlodtta, save_images):
    save_images("a.png")
    assert (
        vlodtta(f"detect a.png {DETECT_OPTIONS} --min-score 1 --format yolo --format csv --out out").code == 0
    )
    assert Path("out/labels/a.txt").read_text() == ""
    assert len(list(csv.reader(Path("out/detections.csv").read_text().splitlines()))) == 1


def test_yolo_format_refuses_images_with_equal_stems(vlodtta, save_images):
    save_images("in/a.png", "in/a.jpg")
    result = vlodtta(f"detect in {DETECT_OPTIONS} --format yolo --out out")
    assert result.code == 2 and "a.jpg and a.png" in result.err


def test_format_requires_out():
    with pytest.raises(UserError, match="`format` does not apply without `out`"):
        vlodtta_lib.detect(fakes.create_pixels(0), "cat", detector="quadrants", format="csv")
