"""Weighted box fusion across views, and the score decay of overlapping boxes. One image at a time."""

import torch
from torch import Tensor
from torchvision.ops import batched_nms, box_iou

SAME_OBJECT_IOU = 0.7


def cluster_boxes(boxes: Tensor, scores: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Group n boxes by class-wise NMS: a cluster is a selected box and the boxes that it suppresses.

    Returns the index of each cluster's selected box [C], and the cluster of each box [n].
    """
    selected = batched_nms(boxes, scores, labels, SAME_OBJECT_IOU)
    is_member = (box_iou(boxes[selected], boxes) > SAME_OBJECT_IOU) & (labels[selected, None] == labels)
    clusters = is_member.byte().argmax(0)
    clusters[selected] = torch.arange(len(selected))
    return selected, clusters


def fuse_clusters(
    boxes: Tensor, scores: Tensor, views: Tensor, clusters: Tensor, view_weights: Tensor
) -> tuple[Tensor, Tensor]:
    """Return each cluster's weighted mean box [C, 4], and the weighted mean of its best score per view [C].

    `views` [n] and `clusters` [n] index the rows and columns of `view_weights` [V, C]. A view with no box
    in a cluster contributes a score of 0.
    """
    view_count, cluster_count = view_weights.shape
    view_weights = view_weights / view_weights.sum(0)
    view_scores = scores.new_zeros(view_count * cluster_count)
    view_scores.scatter_reduce_(0, views * cluster_count + clusters, scores, "amax")
    fused_scores = (view_weights * view_scores.view_as(view_weights)).sum(0)

    box_weights = (scores * view_weights[views, clusters])[:, None]
    box_sums = boxes.new_zeros(cluster_count, 4).index_add(0, clusters, box_weights * boxes)
    weight_sums = boxes.new_zeros(cluster_count, 1).index_add(0, clusters, box_weights)
    return box_sums / weight_sums, fused_scores


def compute_soft_nms_factors(iou: Tensor, scores: Tensor, labels: Tensor, decay: float) -> Tensor:
    """exp(-`decay` u^2), where u is a box's largest IoU with a higher-scoring box of its class. [C]"""
    is_suppressor = (labels[:, None] == labels) & (scores[:, None] > scores)
    return torch.exp(-decay * (iou * is_suppressor).amax(0).square())


def compute_class_probabilities(iou: Tensor, scores: Tensor, labels: Tensor) -> Tensor:
    """Each score's fraction of the total score of all classes on the same object. [C]"""
    is_competitor = (labels[:, None] != labels) & (iou > SAME_OBJECT_IOU)
    return scores / (scores + scores @ is_competitor.to(scores.dtype))


def cap_duplicate_scores(iou: Tensor, scores: Tensor, cap: float) -> Tensor:
    """Map the score of every box but an object's best into (0, `cap`), preserving their order. [C]"""
    ranks = scores.argsort(descending=True, stable=True).argsort()
    is_duplicate = ((iou > SAME_OBJECT_IOU) & (ranks[:, None] < ranks)).any(0)
    return torch.where(is_duplicate, cap * scores / (scores.square() + cap**2).sqrt(), scores)
