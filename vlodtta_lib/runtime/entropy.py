"""Entropy terms that the objectives of both papers and their baselines share."""

import math

from torch import Tensor


def entropy(logits: Tensor) -> Tensor:
    """H(softmax(logits)) in nats: [..., K] to [...]."""
    return -(logits.softmax(dim=-1) * logits.log_softmax(dim=-1)).sum(dim=-1)


def entropy_of_mean(logits: Tensor) -> Tensor:
    """The entropy of the mean of N predictions: [..., N, K] to [...]. VLBO's L_Div is its negative."""
    return entropy(logits.log_softmax(dim=-1).logsumexp(dim=-2) - math.log(logits.shape[-2]))


def confident_entropy(logits: Tensor, fraction: float) -> Tensor:
    """TPT's loss: `entropy_of_mean` of the lowest-entropy `fraction` of N rows. [..., N, K] to [...]."""
    count = max(int(fraction * logits.shape[-2]), 1)
    indices = entropy(logits.detach()).topk(count, largest=False).indices
    return entropy_of_mean(logits.take_along_dim(indices[..., None], dim=-2))
