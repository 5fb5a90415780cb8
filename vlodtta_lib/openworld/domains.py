"""Unsupervised partition of a stream into domains, such as snowy photographs, digits and noise."""

import torch
from scipy.cluster.hierarchy import linkage, to_tree
from torch import Tensor

MIN_SEPARATION = 0.5
MIN_SPLIT_SIZE = 8
# The sample means of two groups lie apart by chance, and clustering selects the groups that lie farthest.
SAMPLING_PENALTY = 5.0


def compute_separation(left: Tensor, right: Tensor) -> float:
    """The squared distance of the means of [M, D] and [N, D] over the pooled variance, less a penalty."""
    left_mean, right_mean = left.mean(dim=0), right.mean(dim=0)
    residuals = torch.cat([left - left_mean, right - right_mean])
    variance = residuals.square().sum() / (len(residuals) - 2)
    ratio = (left_mean - right_mean).square().sum() / variance.clamp_min(1e-6)
    return ratio.item() - SAMPLING_PENALTY * (1 / len(left) + 1 / len(right))


def split_domains(features: Tensor) -> list[Tensor]:
    """Each domain's indices in `features` [N, D]: Ward's tree, split from the root while separated."""
    if len(features) < 2:
        return [torch.arange(len(features))]
    features = features.cpu()
    domains = []
    nodes = [to_tree(linkage(features.numpy(), "ward"))]
    while nodes:
        node = nodes.pop()
        children = [node.left, node.right] if node.count >= MIN_SPLIT_SIZE else []
        if (
            children
            and compute_separation(*(features[child.pre_order()] for child in children)) > MIN_SEPARATION
        ):
            nodes += children
        else:
            domains.append(torch.tensor(node.pre_order()))
    return domains
