"""YOLO-World's text attention and head, rearranged to give ultralytics' outputs with less computation."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vlodtta_lib.detection.detectors.yolo.network import decode_boxes
from vlodtta_lib.detection.proposals import Proposals

SIMILARITY_CHUNK_SIZE = 1 << 19  # on a CPU, so that the similarities stay in its cache


class TextAttention(nn.Module):
    """Gates each pixel by its most similar class. Only that class enters the backward pass."""

    def __init__(self, block: Any) -> None:
        super().__init__()
        self.heads, self.scale, self.bias = block.nh, block.scale, block.bias
        self.ec, self.gl, self.proj_conv = block.ec or nn.Identity(), block.gl, block.proj_conv

    def forward(self, x: Tensor, text: Tensor) -> Tensor:
        image_count, _, height, width = x.shape
        keys = self.gl(text).unflatten(-1, (self.heads, -1)).transpose(1, 2).flatten(0, 1)
        queries = self.ec(x).flatten(2).unflatten(1, (self.heads, -1)).flatten(0, 1)
        similarity = compute_max_similarity(keys, queries).view(image_count, self.heads, height, width)
        gate = (similarity.movedim(1, -1) / keys.shape[-1] ** 0.5 + self.bias).sigmoid() * self.scale
        values = self.proj_conv(x).movedim(1, -1).unflatten(-1, (self.heads, -1))
        return (values * gate[..., None]).flatten(3).movedim(-1, 1)


def compute_max_similarity(keys: Tensor, queries: Tensor) -> Tensor:
    """max_k keys_k . query. Keys [G, K, C], queries [G, C, P] -> [G, P]."""
    groups, count, _ = keys.shape
    chunk_size = max(SIMILARITY_CHUNK_SIZE // (groups * count), 64) if keys.is_cpu else queries.shape[-1]
    key_indices = []
    with torch.no_grad():
        for chunk in queries.split(chunk_size, -1):
            # Pooling a channels-last map finds an argmax several times as fast as `argmax` does.
            similarities = (keys @ chunk)[:, None].movedim(-1, 1)
            key_indices.append(F.adaptive_max_pool2d(similarities, 1, return_indices=True)[1].flatten(1))
    rows = torch.cat(key_indices, 1) + count * torch.arange(groups, device=keys.device)[:, None]
    return (F.embedding(rows, keys.flatten(0, 1)) * queries.mT).sum(-1)


class WorldHead(nn.Module):
    """A level's last convolution widens C channels to D, so its features span only C + 1 dimensions.

    They are stored as coordinates in an orthonormal basis of that span, which are cheaper to score.
    """

    bases: Tensor
    weights: Tensor

    def __init__(self, head: Any) -> None:
        super().__init__()
        self.box_branches, self.strides = head.cv2, head.stride.tolist()
        self.class_branches = nn.ModuleList(branch[:-1] for branch in head.cv3)
        self.is_cosine = not hasattr(head.cv4[0], "norm")  # v2 has a batch norm instead of v1's L2 norm
        self.scales = [level.logit_scale.exp().item() for level in head.cv4]
        self.biases = [level.bias.item() for level in head.cv4]
        projections = [
            branch[-1] if self.is_cosine else nn.utils.fuse_conv_bn_eval(branch[-1], level.norm)
            for branch, level in zip(head.cv3, head.cv4, strict=True)
        ]
        affine = torch.stack(
            [torch.cat([conv.weight.flatten(1), conv.bias[:, None]], 1) for conv in projections]
        )
        bases, weights = torch.linalg.qr(affine)
        self.register_buffer("bases", bases.contiguous())
        self.register_buffer("weights", weights.contiguous())

    def forward(self, maps: Sequence[Tensor]) -> tuple[Tensor, tuple[Tensor, ...], Tensor]:
        """Return boxes [B, N, 4], coordinates [B, N_level, C + 1] per level, and the bias [B, N, 1]."""
        levels = []
        for x, branch, weight, scale in zip(
            maps, self.class_branches, self.weights, self.scales, strict=True
        ):
            coordinates = F.linear(branch(x).flatten(2).mT.to(weight.dtype), weight[:, :-1], weight[:, -1])
            length = coordinates.norm(dim=-1, keepdim=True).clamp(min=1e-12) if self.is_cosine else 1
            levels.append(coordinates * (scale / length))
        biases = [x.new_full((*x.shape[:2], 1), bias) for x, bias in zip(levels, self.biases, strict=True)]
        return decode_boxes(maps, self.box_branches, self.strides), tuple(levels), torch.cat(biases, 1)


def _expand_features(proposals: "LowRankProposals") -> Tensor:
    return torch.cat([x @ basis.T for x, basis in zip(proposals.levels, proposals.bases, strict=True)], 1)


@dataclass(frozen=True, kw_only=True)
class LowRankProposals(Proposals):
    """Proposals whose features [B, N, D] are built only for a method that reads them all."""

    levels: tuple[Tensor, ...]  # [B, N_level, C + 1]
    bases: Tensor  # [levels, D, C + 1]
    features: Tensor = field(init=False, default=property(_expand_features))  # type: ignore[assignment]

    def score(self, text: Tensor) -> Tensor:
        logits = [x @ (text @ basis).mT for x, basis in zip(self.levels, self.bases, strict=True)]
        return torch.cat(logits, 1).add_(self.bias)

    def mean_feature(self) -> Tensor:
        sums = torch.stack([x.detach().sum(1) for x in self.levels])
        return (sums @ self.bases.mT).sum(0) / self.boxes.shape[1]

    def gather_rows(self, indices: Tensor) -> Proposals:  # type: ignore[override]
        rows = torch.arange(len(indices), device=indices.device)[:, None], indices
        features, start = torch.zeros((), device=indices.device), 0
        for x, basis in zip(self.levels, self.bases, strict=True):
            level_indices = (indices - start).clamp(0, x.shape[1] - 1)
            is_in_level = (level_indices == indices - start)[..., None]
            features = features + (x[rows[0], level_indices] * is_in_level) @ basis.T
            start += x.shape[1]
        logit_residual = None if self.logit_residual is None else self.logit_residual[rows]
        return Proposals(self.boxes[rows], features, self.bias[rows], self.text, logit_residual)
