"""Image-conditioned prompt selection (section 3.3): each class keeps its max_count relevant prompts.

A logit is linear in the text embedding. So a mean over proposals is the score of the mean feature, a mean
over prompts is the score of the mean embedding, and the paper's tensor z [N, K, T] never has to exist.
"""

import math
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional as F

from vlodtta_lib.detection.proposals import Proposals


def shift_prompts(prompts: Tensor, residual: Tensor) -> Tensor:
    """Eq. 4. Prompts [B, K, T, D] or [K, T, D], residual [B, D] -> [B, K, T, D]."""
    return F.normalize(prompts + residual[:, None, None], dim=-1)


def prompt_relevance(mean_feature: Tensor, prompts: Tensor, residual: Tensor) -> Tensor:
    """r_kt: the mean score of Eq. 4's prompts, with the norm multiplied out so that none of them is built.

    Mean feature [B, D], unit prompts [K, T, D], residual [B, D] -> [B, K, T].
    """
    feature_dot, residual_dot = torch.einsum("vbd,ktd->vbkt", torch.stack([mean_feature, residual]), prompts)
    numerator = feature_dot + (mean_feature * residual).sum(-1)[:, None, None]
    return numerator / (1 + 2 * residual_dot + residual.square().sum(-1)[:, None, None]).sqrt()


def select_prompts(relevance: Tensor, prompt_mask: Tensor, rho: float) -> tuple[Tensor, Tensor]:
    """S_k: the top rho of each class's pool, rounded up, and at least one.

    Relevance [B, K, T], prompt mask [K, T] -> indices [B, K, S], and their weights in the class mean [K, S].
    """
    tolerance = 1e-4  # without it, 0.28 * 25 rounds up to 8
    max_count = max(math.ceil(rho * prompt_mask.shape[1] - tolerance), 1)
    counts = (rho * prompt_mask.sum(-1, keepdim=True) - tolerance).ceil().clamp(min=1).to(relevance.dtype)
    weights = (torch.arange(max_count, device=prompt_mask.device) < counts) / counts
    return relevance.masked_fill(~prompt_mask, -math.inf).topk(max_count).indices, weights


def selected_text(
    mean_feature: Tensor, prompts: Tensor, prompt_mask: Tensor, residual: Tensor, rho: float
) -> Tensor:
    """The embedding [B, K, D] whose score is the paper's z-tilde. It is a mean, not normalised again."""
    relevance = prompt_relevance(mean_feature, prompts, residual.detach())
    indices, weights = select_prompts(relevance, prompt_mask, rho)
    selected = prompts[torch.arange(len(prompts), device=prompts.device)[:, None], indices]
    return (shift_prompts(selected, residual) * weights[..., None]).sum(2)


def fuse(proposals: Proposals, text: Tensor, fusion: float) -> Proposals:
    """Eq. 5, with `fusion` for lambda: the proposals' logits become g. Text [B, K, D]."""
    logit_residual = None if proposals.logit_residual is None else (1 - fusion) * proposals.logit_residual
    return replace(
        proposals, text=fusion * text + (1 - fusion) * proposals.text, logit_residual=logit_residual
    )
