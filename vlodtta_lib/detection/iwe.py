"""IoU-weighted entropy (section 3.2): proposals in large same-class clusters get more weight."""

import math

import numpy as np
import torch
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor
from torchvision.ops import box_iou

from vlodtta_lib.runtime.entropy import entropy


def iou_graph(boxes: Tensor, labels: Tensor, theta: float) -> Tensor:
    """The class-wise graphs G_c as one adjacency matrix. Boxes [B, M, 4], labels [B, M] -> [B, M, M]."""
    same_class = labels[:, :, None] == labels[:, None, :]
    diagonal = torch.eye(labels.shape[1], dtype=torch.bool, device=labels.device)
    return same_class & (box_iou(boxes, boxes) >= theta) | diagonal


def compute_reachability(graph: Tensor) -> Tensor:
    """Whether two proposals lie in the same connected component. [B, M, M] -> [B, M, M]."""
    if not graph.is_cpu:
        return compute_transitive_closure(graph)
    labels = [connected_components(csr_array(edges), directed=False)[1] for edges in graph.numpy()]
    components = torch.from_numpy(np.stack(labels))
    return components[:, :, None] == components[:, None, :]


def compute_transitive_closure(graph: Tensor) -> Tensor:
    """`compute_reachability` with no host synchronisation: each squaring doubles the path length covered."""
    reachable = graph.float()
    for _ in range(math.ceil(math.log2(graph.shape[-1]))):
        reachable = (reachable @ reachable).clamp_(max=1)
    return reachable.bool()


def cluster_weights(boxes: Tensor, logits: Tensor, theta: float, gamma: float) -> Tensor:
    """w_i = |C(i)|^gamma, a constant in the backward pass. Boxes [B, M, 4], logits [B, M, K] -> [B, M]."""
    sizes = compute_reachability(iou_graph(boxes, logits.argmax(-1), theta)).sum(-1)
    return sizes.to(logits.dtype) ** gamma


def iou_weighted_entropy(boxes: Tensor, logits: Tensor, theta: float, gamma: float) -> Tensor:
    """Eq. 3; with gamma = 0 it is Eq. 2. Boxes [B, M, 4], logits [B, M, K] -> [B]."""
    weights = cluster_weights(boxes, logits, theta, gamma)
    return (weights * entropy(logits)).sum(-1) / weights.sum(-1)
