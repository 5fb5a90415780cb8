"""COCO's detection metrics. pycocotools matches the boxes once; any weighting of the images is then cheap.

A bootstrap needs the weights: an image of weight 2 counts as if the set held it twice.
"""

import contextlib
import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from pycocotools import mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval, Params
from scipy.sparse import csr_array

from vlodtta_lib.detection.proposals import Detections

METRICS = ("mAP", "AP50", "AP75")
EVERY_CLASS = -1
_COCO = Params("bbox")
RECALL_THRESHOLDS = _COCO.recThrs  # 0, 0.01, ..., 1
_AREA_RANGES = dict(zip(_COCO.areaRngLbl, _COCO.areaRng, strict=True))
_FALSE_POSITIVE, _TRUE_POSITIVE, _IGNORED = 0, 1, 2


class Annotations(Protocol):
    """`data.GroundTruth`, which this package does not import. Label -1 is ignored for every class."""

    @property
    def boxes(self) -> np.ndarray: ...
    @property
    def labels(self) -> np.ndarray: ...
    @property
    def crowd(self) -> np.ndarray: ...
    @property
    def ignore(self) -> np.ndarray: ...
    @property
    def areas(self) -> np.ndarray: ...


class OperatingPoint(NamedTuple):
    """A score threshold, and the metrics in percent of the detections that score at least that."""

    threshold: float
    f1: float
    precision: float
    recall: float


@dataclass(frozen=True)
class Matches:
    """A set's n detections, sorted by class and then by descending score, with the outcome of each."""

    labels: np.ndarray  # [n]
    scores: np.ndarray  # [n]
    image_indices: np.ndarray  # [n]
    ranks: np.ndarray  # [n] among the detections of one class in one image
    outcomes: np.ndarray  # [n, 10 IoU thresholds]
    object_counts: csr_array  # [classes, images]: the true boxes that are not ignored
    truths: Sequence[Annotations]
    detections: Sequence[Detections]

    def metrics(self) -> dict[str, float]:
        """Return mAP, AP50 and AP75 in percent."""
        return {name: float(value[0]) for name, value in self.weighted(self._get_unit_weights()).items()}

    def by_class(self) -> dict[str, np.ndarray]:
        """Return the same per class, [classes]. A class without a true box has NaN."""
        return _name_metrics(self._compute_average_precision(self._get_unit_weights())[:, :, 0])

    def weighted(self, weights: np.ndarray) -> dict[str, np.ndarray]:
        """Return the metrics [draws] under image weights [images, draws]."""
        precision = self._compute_average_precision(weights)
        class_counts = np.isfinite(precision[0]).sum(0)
        return _name_metrics(np.nansum(precision, axis=1) / np.where(class_counts > 0, class_counts, np.nan))

    def summarize_metrics(self) -> dict[str, float]:
        """Compute the twelve numbers of `COCOeval.summarize`.

        Returns:
            In percent: mAP, AP50, AP75, AP_small, AP_medium, AP_large, AR1, AR10, AR100, AR_small,
            AR_medium and AR_large. A size without a true box has NaN, where pycocotools has -1.

        Example:
            results.get_matches(cell).summarize_metrics()["AP_small"]
        """
        by_size = {
            size: match_detections(self.truths, self.detections, self.object_counts.shape[0], size)
            for size in ("small", "medium", "large")
        }
        summary = self.metrics()
        summary |= {f"AP_{size}": matches.metrics()["mAP"] for size, matches in by_size.items()}
        summary |= {f"AR{count}": self.compute_average_recall(count) for count in _COCO.maxDets}
        return summary | {f"AR_{size}": matches.compute_average_recall() for size, matches in by_size.items()}

    def compute_average_recall(self, max_detections: int = 100) -> float:
        """Return the mean recall in percent, counting `max_detections` per class and image."""
        object_counts = self.object_counts.sum(1)
        hit_rates = (self.outcomes == _TRUE_POSITIVE).mean(1) * (self.ranks < max_detections)
        hit_counts = np.bincount(self.labels, hit_rates, len(object_counts))
        classes = np.flatnonzero(object_counts)
        return float(100 * np.mean(hit_counts[classes] / object_counts[classes])) if len(classes) else np.nan

    def compute_precision_recall(self) -> np.ndarray:
        """Compute the precision-recall curves at IoU 0.5.

        Returns:
            Interpolated precision [classes, 101] in percent at `RECALL_THRESHOLDS`. The mean of a row is that
            class's AP50. A class without a true box has NaN.

        Example:
            plt.plot(RECALL_THRESHOLDS, results.get_matches(cell).compute_precision_recall().T)
        """
        object_counts = self.object_counts.sum(1)
        curves = np.full((len(object_counts), len(RECALL_THRESHOLDS)), np.nan)
        for label in np.flatnonzero(object_counts):
            outcomes = self.outcomes[self.labels == label, 0]
            precision, recall = _compute_curve(outcomes[outcomes != _IGNORED], object_counts[label])
            envelope = np.maximum.accumulate(np.append(precision, 0)[::-1])[::-1]
            curves[label] = 100 * envelope[np.searchsorted(recall, RECALL_THRESHOLDS)]
        return curves

    def find_best_threshold(self) -> OperatingPoint:
        """Find the one score threshold that maximizes F1 at IoU 0.5, over the boxes of all classes.

        Returns:
            The threshold with its F1, precision and recall. Without a true positive the threshold is NaN.

        Example:
            results.get_matches(cell).find_best_threshold().threshold
        """
        rows = np.flatnonzero(self.outcomes[:, 0] != _IGNORED)
        rows = rows[np.argsort(-self.scores[rows], kind="stable")]
        if not (self.outcomes[rows, 0] == _TRUE_POSITIVE).any():
            return OperatingPoint(np.nan, 0.0, 0.0, 0.0)
        scores = self.scores[rows]
        precision, recall = _compute_curve(self.outcomes[rows, 0], self.object_counts.sum())
        f1 = 2 * precision * recall / np.maximum(precision + recall, np.spacing(1))
        is_last_of_tie = np.append(scores[1:] < scores[:-1], True)  # a threshold cannot separate equal scores
        best = np.argmax(f1 * is_last_of_tie)
        return OperatingPoint(
            float(scores[best]), *(float(100 * values[best]) for values in (f1, precision, recall))
        )

    def _get_unit_weights(self) -> np.ndarray:
        return np.ones((self.object_counts.shape[1], 1))

    def _compute_average_precision(self, weights: np.ndarray) -> np.ndarray:
        """Return [IoU thresholds, classes, draws]."""
        weights = np.ascontiguousarray(weights, dtype=np.float64)
        object_counts = self.object_counts @ weights
        precision = np.zeros((len(_COCO.iouThrs), *object_counts.shape))
        starts = np.searchsorted(self.labels, np.arange(len(object_counts) + 1))
        for label in np.flatnonzero(object_counts.any(1)):
            rows = slice(starts[label], starts[label + 1])
            for threshold_index, outcomes in enumerate(self.outcomes[rows].T):
                precision[threshold_index, label] = _integrate_precision(
                    outcomes, self.image_indices[rows], weights, object_counts[label]
                )
        return np.where(object_counts > 0, precision, np.nan)


def match_detections(
    truths: Sequence[Annotations], detections: Sequence[Detections], class_count: int, size: str = "all"
) -> Matches:
    """Match each image's detections to its true boxes. Every score counts, however low.

    With `size` "small", "medium" or "large", true boxes and unmatched detections of other areas are ignored.
    """
    columns = [
        [np.zeros(0, int)],
        [np.zeros(0)],
        [np.zeros(0, int)],
        [np.zeros(0, int)],
        [_create_outcomes(0)],
    ]
    object_counts = np.zeros((class_count, len(truths)))
    for index, (truth, image_detections) in enumerate(zip(truths, detections, strict=True)):
        boxes, scores, labels, ranks = _rank_detections(image_detections)
        is_ignored = truth.ignore.astype(bool)
        if size != "all":
            is_ignored = is_ignored | _is_outside_range(truth.areas, size)
        outcomes = _match_image(truth, is_ignored, boxes, scores, labels)
        if size != "all":
            is_outside = _is_outside_range(boxes[:, 2] * boxes[:, 3], size)
            outcomes[is_outside[:, None] & (outcomes == _FALSE_POSITIVE)] = _IGNORED
        np.add.at(object_counts[:, index], truth.labels[~_is_region(truth) & ~is_ignored].astype(int), 1)
        for column, values in zip(
            columns, (labels, scores, np.full(len(labels), index), ranks, outcomes), strict=True
        ):
            column.append(values)
    labels, scores, image_indices, ranks, outcomes = map(np.concatenate, columns)
    order = np.lexsort((-scores, labels))
    return Matches(
        labels[order],
        scores[order],
        image_indices[order],
        ranks[order],
        outcomes[order],
        csr_array(object_counts),
        truths,
        detections,
    )


def _compute_curve(outcomes: np.ndarray, object_count: float) -> tuple[np.ndarray, np.ndarray]:
    """Return precision and recall after each of the detections, which are sorted and not ignored."""
    true_positives = np.cumsum(outcomes == _TRUE_POSITIVE)
    return true_positives / np.arange(1, len(outcomes) + 1), true_positives / object_count


def _integrate_precision(
    outcomes: np.ndarray, image_indices: np.ndarray, weights: np.ndarray, object_counts: np.ndarray
) -> np.ndarray:
    """Return COCO's 101-point area under one class's precision-recall curve, [draws].

    Precision peaks only at true positives, so the false ones between them are summed in one sparse product.
    """
    true_rows = np.flatnonzero(outcomes == _TRUE_POSITIVE)
    if not len(true_rows):
        return np.zeros(weights.shape[1])
    false_rows = np.flatnonzero(outcomes[: true_rows[-1]] == _FALSE_POSITIVE)
    row_starts = np.append(0, np.searchsorted(false_rows, true_rows))
    false_between = csr_array(
        (np.ones(len(false_rows)), image_indices[false_rows], row_starts),
        shape=(len(true_rows), len(weights)),
    )
    true_positives = weights[image_indices[true_rows]].cumsum(0)
    false_positives = (false_between @ weights).cumsum(0)
    precision = true_positives / (true_positives + false_positives + np.spacing(1))
    envelope = np.maximum.accumulate(precision[::-1])[::-1]
    point_counts = np.searchsorted(
        RECALL_THRESHOLDS, true_positives / np.maximum(object_counts, 1), side="right"
    )
    return (envelope * np.diff(point_counts, axis=0, prepend=0)).sum(0) / len(RECALL_THRESHOLDS)


def _name_metrics(by_iou_threshold: np.ndarray) -> dict[str, np.ndarray]:
    values = by_iou_threshold.mean(0), by_iou_threshold[0], by_iou_threshold[5]
    return {name: 100 * value for name, value in zip(METRICS, values, strict=True)}


def _rank_detections(detections: Detections) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the xywh boxes, scores, labels and ranks of the 100 best per class, which COCO scores."""
    order = np.lexsort((-detections.scores, detections.labels))
    labels = detections.labels[order].astype(int)
    ranks = np.arange(len(order)) - np.searchsorted(labels, labels)
    is_scored = ranks < _COCO.maxDets[-1]
    order = order[is_scored]
    return (
        _convert_to_xywh(detections.boxes[order]),
        detections.scores[order],
        labels[is_scored],
        ranks[is_scored],
    )


def _match_image(
    truth: Annotations, is_ignored: np.ndarray, boxes: np.ndarray, scores: np.ndarray, labels: np.ndarray
) -> np.ndarray:
    """Return the outcome of each xywh box at each IoU threshold, [n, 10]."""
    outcomes = _create_outcomes(len(boxes))
    if not len(boxes) or not len(truth.boxes):
        return outcomes
    true_boxes, is_region = _convert_to_xywh(truth.boxes), _is_region(truth)
    # pycocotools loops in Python, so it receives only the detections that could match something.
    is_eligible = (labels[:, None] == truth.labels) | (truth.labels == EVERY_CLASS)
    is_overlapping = mask.iou(boxes, true_boxes, is_region.astype(np.uint8)) >= _COCO.iouThrs[0]
    candidates = np.flatnonzero((is_eligible & is_overlapping).any(1))
    if not len(candidates):
        return outcomes
    classes = np.unique(labels[candidates]).tolist()
    # It overwrites `ignore` with `iscrowd`, but does ignore a box whose area is out of range.
    annotations = [
        {
            "bbox": true_boxes[i],
            "category_id": label,
            "iscrowd": is_region[i],
            "area": -1 if is_ignored[i] else 1,
        }
        for label in classes
        for i in np.flatnonzero((truth.labels == label) | (truth.labels == EVERY_CLASS))
    ]
    results = [
        {"bbox": boxes[i], "category_id": labels[i], "score": scores[i], "area": 1} for i in candidates
    ]
    with contextlib.redirect_stdout(io.StringIO()):
        evaluation = COCOeval(_create_coco(annotations, classes), _create_coco(results, classes), "bbox")
        evaluation.params.areaRng = [_AREA_RANGES["all"]]
        evaluation.evaluate()
    for result in evaluation.evalImgs:
        rows = candidates[np.array(result["dtIds"]) - 1]
        outcomes[rows] = np.where(result["dtIgnore"], _IGNORED, result["dtMatches"] > 0).T
    return outcomes


def _create_coco(annotations: list[dict], classes: list[int]) -> COCO:
    """Return a data set of one image."""
    coco = COCO()
    coco.dataset = {
        "images": [{"id": 1}],
        "categories": [{"id": label} for label in classes],
        # Ids start at 1 because pycocotools writes 0 for "no match".
        "annotations": [{"id": i, "image_id": 1, **fields} for i, fields in enumerate(annotations, 1)],
    }
    coco.createIndex()
    return coco


def _is_region(truth: Annotations) -> np.ndarray:
    """Which boxes absorb any number of detections inside them."""
    return truth.crowd.astype(bool) | (truth.labels == EVERY_CLASS)


def _is_outside_range(areas: np.ndarray, size: str) -> np.ndarray:
    low, high = _AREA_RANGES[size]
    return (areas < low) | (areas > high)


def _create_outcomes(count: int) -> np.ndarray:
    return np.full((count, len(_COCO.iouThrs)), _FALSE_POSITIVE, dtype=np.int8)


def _convert_to_xywh(boxes: np.ndarray) -> np.ndarray:
    boxes = boxes.astype(np.float64)
    return np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])
