"""Faster, equivalent forward passes for the costliest layers of transformers' Grounding DINO."""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F


def optimize_layers(model: Any) -> None:
    """Replace the forward passes in `model`, which then accepts only one unpadded image per call."""
    for layer in model.encoder.layers:
        layer.fusion_layer.attn.forward = partial(attend_bidirectionally, layer.fusion_layer.attn)
        layer.deformable_layer.self_attn.attn.forward = _run_deformable_layer
    for layer in model.decoder.layers:
        layer.encoder_attn.attn.forward = _run_deformable_layer


def attend_bidirectionally(
    attention: Any, vision: Tensor, text: Tensor, **_masks: Any
) -> tuple[tuple[Tensor, None], ...]:
    """Attention between P pixels [1, P, D] and L tokens [1, L, D], each way.

    Each projection of the P pixels is applied to the L tokens instead, since L is much smaller.
    """
    heads, pixels = attention.num_heads, vision[0]

    def split_heads(x: Tensor) -> Tensor:
        return x.unflatten(0, (heads, -1))

    keys = split_heads(attention.text_proj(text[0]).T).mT * attention.scale
    projected_keys = (keys @ split_heads(attention.vision_proj.weight)).flatten(0, 1)
    key_bias = (keys @ split_heads(attention.vision_proj.bias)[..., None]).flatten()
    scores = F.linear(pixels, projected_keys, key_bias)

    text_values = split_heads(attention.values_text_proj(text[0]).T).mT
    values = text_values @ split_heads(attention.out_vision_proj.weight.T)
    over_tokens = scores.unflatten(1, (heads, -1)).softmax(-1).flatten(1)
    to_vision = F.linear(over_tokens, values.flatten(0, 1).T, attention.out_vision_proj.bias)

    pooled, projection = split_heads(scores.softmax(0).T @ pixels), attention.values_vision_proj
    to_text = (pooled @ split_heads(projection.weight).mT).transpose(0, 1).flatten(1) + projection.bias
    return (to_vision[None], None), (attention.out_text_proj(to_text)[None], None)


def sample_deformable(
    values: Tensor, shapes: Sequence[tuple[int, int]], points: Tensor, weights: Tensor
) -> Tensor:
    """Deformable attention: weighted sums of bilinear samples, as one lookup that never holds the samples.

    Values [P, heads, C] of all levels' maps, points [Q, heads, levels, n, 2] as fractions of a map,
    weights [Q, heads, levels, n] -> [Q, heads * C].
    """
    queries, heads, _, points_per_level = weights.shape
    # A border of zeros, one wide before and two after, is what any point outside a map reads.
    maps = zip(values.split([height * width for height, width in shapes]), shapes, strict=True)
    padded = [F.pad(x.unflatten(0, shape), (0, 0, 0, 0, 1, 2, 1, 2)).flatten(0, 2) for x, shape in maps]
    starts = accumulate(map(len, padded), initial=0)
    levels = torch.tensor([[*shape, start] for shape, start in zip(shapes, starts, strict=False)]).int()
    levels = levels.to(values.device, non_blocking=True)
    height, width, start = levels.repeat_interleave(points_per_level, 0).T

    x, y = points.flatten(2, 3).unbind(-1)
    x, y = (x * width + 0.5).relu().minimum(width + 1), (y * height + 0.5).relu().minimum(height + 1)
    column, row, stride = x.int(), y.int(), (width + 3) * heads
    head = torch.arange(heads, dtype=torch.int32, device=values.device)[:, None]
    top_left = start + head + row * stride + column * heads
    corners = torch.cat([top_left, top_left + heads, top_left + stride, top_left + (stride + heads)], -1)

    lower, x_fraction = weights.flatten(2) * (y - row), x - column
    upper = weights.flatten(2) - lower
    upper_right, lower_right = upper * x_fraction, lower * x_fraction
    corner_weights = torch.cat([upper - upper_right, upper_right, lower - lower_right, lower_right], -1)
    table = torch.cat(padded)
    sums = F.embedding_bag(
        corners.flatten(0, 1), table, mode="sum", per_sample_weights=corner_weights.flatten(0, 1)
    )
    return sums.view(queries, -1)


def _run_deformable_layer(
    values: Tensor, _: Any, shapes: Any, __: Any, points: Any, weights: Any, ___: Any
) -> Tensor:
    return sample_deformable(values[0], shapes, points[0], weights[0])[None]
