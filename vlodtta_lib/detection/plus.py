"""`vlod-tta-plus`, which is not in the paper: weighted box fusion over views. See docs/vlod-tta-plus.md."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torchvision.ops import box_area, box_iou

from vlodtta_lib.detection import box_fusion
from vlodtta_lib.detection.baselines.prompt_average import PromptAverage
from vlodtta_lib.detection.episode import Episode
from vlodtta_lib.detection.method_base import State
from vlodtta_lib.detection.proposals import Detections
from vlodtta_lib.detection.views import View, parse_views
from vlodtta_lib.validation import NonNegativeFloat, UnitFloat

CONFIDENCE_BOX_COUNT = 3  # a view's confidence is the mean score of this many top boxes
SIZE_WEIGHT_EXPONENT = 4  # how steeply a view's weight falls for a box below `min_box_size`
MIN_WEIGHT = 1e-12  # keeps the weighted means defined for empty views, zero-area boxes and zero scores


@dataclass(frozen=True)
class VlodTtaPlus(PromptAverage):
    """Detects in several resized and mirrored views, and fuses their boxes. It takes no gradient step.

    The field defaults are for a detector without tuned settings. A numeric setting of 0 disables its step.
    """

    fusion: UnitFloat = 0.3
    normalize: bool = False
    views: str = "1,1+mirror"
    confidence_exponent: NonNegativeFloat = 1.0
    scale_exponent: NonNegativeFloat = 0.0
    min_box_size: UnitFloat = 0.1  # as a fraction of the full input's side
    soft_nms_decay: NonNegativeFloat = 2.0
    class_exponent: NonNegativeFloat = 0.3
    duplicate_cap: UnitFloat = 0.1

    def __post_init__(self) -> None:
        parse_views(self.views)

    @property
    def requires_text_encoder(self) -> bool:
        return self.fusion > 0

    def detect(self, episode: Episode, state: State) -> list[Detections]:
        views = parse_views(self.views)
        per_view = [self.detect_view(episode, view) for view in views]
        scales = torch.tensor([view.scale for view in views])
        max_count = episode.detector.postprocessing.max_detections
        return [
            self.fuse_views(detections, scales, max(size), max_count)
            for size, *detections in zip(episode.sizes, *per_view, strict=True)
        ]

    def detect_view(self, episode: Episode, view: View) -> list[Detections]:
        """Each image's post-processed detections in `view`, in the pixels of the original image."""
        transformed = episode.get_view(view)
        results = self.score(
            episode.detector, episode.vocabulary, transformed.initial_proposals, transformed.sizes
        )
        return [
            replace(result, boxes=view.restore_boxes(result.boxes, view_image.size, image.size))
            for result, view_image, image in zip(results, transformed.images, episode.images, strict=True)
        ]

    def fuse_views(
        self, detections: Sequence[Detections], scales: Tensor, long_side: int, max_count: int
    ) -> Detections:
        """Fuse one image's `detections` in views of `scales` [V] into at most `max_count` boxes."""
        boxes = torch.from_numpy(np.concatenate([result.boxes for result in detections]))
        scores = torch.from_numpy(np.concatenate([result.scores for result in detections]))
        labels = torch.from_numpy(np.concatenate([result.labels for result in detections]))
        if not len(boxes):
            return detections[0]
        scores = scores.clamp(min=MIN_WEIGHT)
        views = torch.repeat_interleave(torch.tensor([len(result) for result in detections]))

        selected, clusters = box_fusion.cluster_boxes(boxes, scores, labels)
        top_scores = [result.scores[:CONFIDENCE_BOX_COUNT].sum() for result in detections]
        confidences = torch.tensor(top_scores) / CONFIDENCE_BOX_COUNT
        box_sizes = box_area(boxes[selected]).sqrt() / long_side
        weights = self.compute_view_weights(confidences, scales, box_sizes)
        boxes, scores = box_fusion.fuse_clusters(boxes, scores, views, clusters, weights)

        top = scores.topk(min(max_count, len(scores))).indices
        boxes, labels = boxes[top], labels[selected[top]]
        scores = self.decay_scores(boxes, scores[top], labels)
        order = scores.argsort(descending=True, stable=True)
        return Detections(boxes[order].numpy(), scores[order].numpy(), labels[order].numpy())

    def compute_view_weights(self, confidences: Tensor, scales: Tensor, box_sizes: Tensor) -> Tensor:
        """Weights [V, C] from the views' `confidences` and `scales` [V], and relative `box_sizes` [C]."""
        weights = confidences**self.confidence_exponent * scales**self.scale_exponent
        weights = weights[:, None].expand(-1, len(box_sizes))
        if self.min_box_size:
            size_ratios = scales[:, None] * box_sizes / self.min_box_size
            weights = weights * size_ratios.clamp(max=1) ** SIZE_WEIGHT_EXPONENT
        return (weights / weights.amax(0)).nan_to_num(1).clamp(min=MIN_WEIGHT)

    def decay_scores(self, boxes: Tensor, scores: Tensor, labels: Tensor) -> Tensor:
        """Lower the `scores` [C] of boxes that overlap other boxes."""
        iou = box_iou(boxes, boxes).nan_to_num()
        soft_nms_factors = box_fusion.compute_soft_nms_factors(iou, scores, labels, self.soft_nms_decay)
        class_probabilities = box_fusion.compute_class_probabilities(iou, scores, labels)
        scores = scores * soft_nms_factors * class_probabilities**self.class_exponent
        if self.duplicate_cap:
            scores = box_fusion.cap_duplicate_scores(iou, scores, self.duplicate_cap)
        return scores
