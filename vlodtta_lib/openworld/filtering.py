"""Which images of a batch are known: the filter that every method shares (Eq. 4 to 9)."""

from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import normalize

Criterion = Literal["weighted", "unweighted"]


def cosines(features: Tensor, prototypes: Tensor) -> Tensor:
    """[B, d] against [K, d] gives [B, K]."""
    return normalize(features, dim=-1) @ normalize(prototypes, dim=-1).T


def confidence(features: Tensor, prototypes: Tensor) -> Tensor:
    """Eq. 4, and Eq. 8 for CLIP's image and text embeddings: the largest cosine, [B].

    The non-finite features of a diverged model get the lowest cosine, so that Eq. 7 stays defined.
    """
    return cosines(features, prototypes).amax(dim=1).nan_to_num(-1)


def two_cluster_split(scores: Tensor, criterion: Criterion = "weighted") -> Tensor:
    """Eq. 7, solved exactly by trying every threshold between the sorted scores.

    Equal scores stay together, so one image, or a batch of equal scores, is accepted whole.

    Args:
        scores: [B] confidences.
        criterion: "unweighted" adds the two clusters' variances, as printed. "weighted" weights each by its
            cluster's size, which is the k-means loss that the paper derives Eq. 7 from.

    Returns:
        [B] mask of the upper cluster.

    Example:
        two_cluster_split(torch.tensor([0.1, 0.2, 0.9]))  # [False, False, True]
    """
    if len(scores) < 2:
        return torch.ones_like(scores, dtype=torch.bool)
    ordered = scores.detach().cpu().double().sort().values  # on the CPU: not every device has float64
    centered = ordered - ordered.mean()
    lower_count = torch.arange(1, len(scores))
    upper_count = len(scores) - lower_count
    sums, squares = centered.cumsum(0), centered.square().cumsum(0)
    lower = squares[:-1] - sums[:-1].square() / lower_count
    upper = squares[-1] - squares[:-1] - (sums[-1] - sums[:-1]).square() / upper_count
    cost = lower + upper if criterion == "weighted" else lower / lower_count + upper / upper_count
    index = cost.masked_fill(ordered[1:] == ordered[:-1], torch.inf).argmin()
    return scores >= ordered[1:][index].item()


def agreement(accepted: Tensor, accepted_by_clip: Tensor) -> Tensor:
    """Eq. 9's alpha: the fraction of the source model's accepted images [B] that CLIP accepts too."""
    return accepted_by_clip[accepted].cpu().double().mean()


def boosted_confidence(scores: Tensor, clip_scores: Tensor, alpha: Tensor) -> Tensor:
    """Eq. 9: the weighted average of the two confidences, [B]."""
    return (scores + alpha * clip_scores) / (1 + alpha)


def standardise(scores: Tensor) -> Tensor:
    """Shift and scale `scores` [B] to zero mean and unit standard deviation. Equal scores become zero."""
    return (scores - scores.mean()) / scores.std(correction=0).clamp_min(1e-6)
