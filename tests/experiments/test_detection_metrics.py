import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from vlodtta_lib.data import GroundTruth
from vlodtta_lib.detection.metrics import match_detections
from vlodtta_lib.detection.proposals import Detections

BOX, OTHER_BOX = [0, 0, 10, 10], [50, 50, 60, 60]


def create_truth(boxes, labels, crowd=None, ignore=None):
    boxes, no_flags = np.array(boxes, float).reshape(-1, 4), [False] * len(labels)
    return GroundTruth(
        boxes=boxes,
        labels=np.array(labels, int),
        crowd=np.array(no_flags if crowd is None else crowd, bool),
        ignore=np.array(no_flags if ignore is None else ignore, bool),
        areas=(boxes[:, 2:] - boxes[:, :2]).prod(1),
    )


def create_detections(boxes, scores, labels):
    return Detections(
        boxes=np.array(boxes, float).reshape(-1, 4), scores=np.array(scores), labels=np.array(labels, int)
    )


def create_random_dataset(seed, images=12, classes=4, objects=5, detections=30, side_range=(20, 80)):
    rng = np.random.default_rng(seed)
    truths, results = [], []
    for _ in range(images):
        count = rng.integers(1, 2 * objects)
        corners = rng.uniform(0, 200, (count, 2))
        boxes = np.hstack([corners, corners + rng.uniform(*side_range, (count, 2))])
        labels = rng.integers(classes - 1, size=count)
        truths.append(create_truth(boxes, labels, crowd=rng.random(count) < 0.1))
        near = rng.integers(count, size=detections)
        noise = rng.normal(size=(detections, 4)) * rng.choice([1, 4, 8], (detections, 1))
        guesses = np.where(rng.random(detections) < 0.6, labels[near], rng.integers(classes, size=detections))
        moved = boxes[near] + noise
        moved[:, 2:] = np.maximum(moved[:, 2:], moved[:, :2] + 1)
        results.append(create_detections(moved, rng.random(detections), guesses))
    return truths, results


def evaluate_with_pycocotools(truths, results, classes=4):
    def create_entry(image, box, label, **more):
        size = box[2:] - box[:2]
        return {
            "image_id": image,
            "category_id": label,
            "bbox": [*box[:2], *size],
            "area": size.prod(),
            **more,
        }

    annotations = [
        create_entry(image, box, label, iscrowd=int(crowd))
        for image, true in enumerate(truths)
        for box, label, crowd in zip(true.boxes, true.labels, true.crowd, strict=True)
    ]
    coco = COCO()
    coco.dataset = {
        "info": {},
        "images": [{"id": i} for i in range(len(truths))],
        "categories": [{"id": i} for i in range(classes)],
        "annotations": [{"id": i, **fields} for i, fields in enumerate(annotations, 1)],
    }
    coco.createIndex()
    detections = [
        create_entry(image, box, label, score=score)
        for image, result in enumerate(results)
        for box, label, score in zip(result.boxes, result.labels, result.scores, strict=True)
    ]
    evaluation = COCOeval(coco, coco.loadRes(detections), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return evaluation


@pytest.mark.parametrize(("seed", "images", "detections"), [(0, 12, 30), (1, 12, 30), (2, 2, 500)])
def test_metrics_equal_pycocotools_with_tied_scores_and_over_100_detections(seed, images, detections):
    truths, results = create_random_dataset(seed, images, detections=detections)
    for result in results:
        result.scores[:] = result.scores.round(2)
    reference, matches = evaluate_with_pycocotools(truths, results), match_detections(truths, results, 4)
    assert list(matches.metrics().values()) == pytest.approx(100 * reference.stats[:3], abs=1e-10)
    by_class = reference.eval["precision"][:, :, :, 0, -1].mean((0, 1))
    np.testing.assert_allclose(matches.by_class()["mAP"], np.where(by_class < 0, np.nan, 100 * by_class))


def test_weighted_metrics_equal_those_of_repeated_images():
    truths, results = create_random_dataset(3)
    weights = np.random.default_rng(0).poisson(1, (12, 3))
    ours = match_detections(truths, results, 4).weighted(weights)
    for draw, counts in enumerate(weights.T):
        copies = np.repeat(np.arange(12), counts)
        reference = evaluate_with_pycocotools([truths[i] for i in copies], [results[i] for i in copies])
        assert [value[draw] for value in ours.values()] == pytest.approx(100 * reference.stats[:3], abs=1e-10)


def compute_map(true, result):
    return match_detections([true], [result], 2).metrics()["mAP"]


def test_map_is_zero_without_detections_and_counts_low_scores():
    assert compute_map(create_truth([BOX], [0]), create_detections([], [], [])) == 0
    assert compute_map(create_truth([BOX], [0]), create_detections([BOX], [0.0005], [0])) == pytest.approx(
        100
    )


def test_map_is_nan_without_objects():
    assert np.isnan(compute_map(create_truth([], []), create_detections([BOX], [0.5], [0])))
    assert np.isnan(match_detections([], [], 2).metrics()["mAP"])


def test_match_ignores_a_difficult_box_but_not_detections_inside_it():
    true = create_truth([BOX, OTHER_BOX], [0, 0], ignore=[False, True])
    assert compute_map(true, create_detections([BOX], [0.5], [0])) == pytest.approx(100)
    assert compute_map(true, create_detections([OTHER_BOX, BOX], [0.9, 0.5], [0, 0])) == pytest.approx(100)
    assert compute_map(true, create_detections([[51, 51, 53, 53], BOX], [0.9, 0.5], [0, 0])) == pytest.approx(
        50
    )


def test_match_ignores_any_class_inside_an_ignore_region():
    true = create_truth([BOX, BOX, OTHER_BOX], [0, 1, -1])
    inside = [51, 51, 53, 53]
    result = create_detections([inside, inside, inside, BOX, BOX], [0.9, 0.9, 0.8, 0.5, 0.5], [0, 1, 1, 0, 1])
    assert compute_map(true, result) == pytest.approx(100)


@pytest.mark.parametrize("seed", [4, 5])
def test_summary_and_curves_equal_pycocotools(seed):
    truths, results = create_random_dataset(seed, detections=60, side_range=(10, 150))
    reference, matches = evaluate_with_pycocotools(truths, results), match_detections(truths, results, 4)
    assert reference.stats.min() > 0
    assert list(matches.summarize_metrics().values()) == pytest.approx(100 * reference.stats, abs=1e-10)
    curves = reference.eval["precision"][0, :, :, 0, -1].T
    np.testing.assert_allclose(matches.compute_precision_recall(), np.where(curves < 0, np.nan, 100 * curves))


def test_summary_has_nan_for_a_size_without_objects():
    summary = match_detections(
        [create_truth([BOX], [0])], [create_detections([], [], [])], 2
    ).summarize_metrics()
    assert {name for name, value in summary.items() if value != 0} == {
        "AP_medium",
        "AP_large",
        "AR_medium",
        "AR_large",
    }
    assert np.isnan(summary["AP_large"])


def test_best_threshold_maximizes_f1_and_does_not_split_equal_scores():
    truth = create_truth([BOX, OTHER_BOX], [0, 1])
    wrong = [20, 20, 30, 30]

    def find_threshold(scores):
        detections = create_detections([BOX, wrong, OTHER_BOX, wrong, wrong], scores, [0, 0, 1, 1, 1])
        return match_detections([truth], [detections], 2).find_best_threshold()

    assert find_threshold([0.9, 0.8, 0.7, 0.2, 0.1]) == pytest.approx((0.7, 80, 200 / 3, 100))
    assert find_threshold([0.9, 0.8, 0.7, 0.7, 0.7]) == pytest.approx((0.9, 200 / 3, 100, 50))
    assert np.isnan(
        match_detections([truth], [create_detections([], [], [])], 2).find_best_threshold().threshold
    )
