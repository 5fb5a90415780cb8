"""open_clip's image and text encoders, without the computation that cannot change their output."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, scaled_dot_product_attention


def infer_vision_config(weights: Mapping[str, Tensor]) -> dict[str, Any]:
    """The arguments of open_clip's `CLIPVisionCfg` that match OpenAI-style `weights`."""
    if "visual.proj" in weights:
        width, _, patch, _ = weights["visual.conv1.weight"].shape
        grid = round((len(weights["visual.positional_embedding"]) - 1) ** 0.5)
        layers = _count_keys(weights, "visual.", "ln_1.weight")
        return {"width": width, "layers": layers, "patch_size": patch, "image_size": patch * grid}
    grid = round((len(weights["visual.attnpool.positional_embedding"]) - 1) ** 0.5)
    stages = tuple(_count_keys(weights, f"visual.layer{stage}.", "conv1.weight") for stage in (1, 2, 3, 4))
    return {"width": len(weights["visual.conv3.weight"]), "layers": stages, "image_size": 32 * grid}


def _count_keys(weights: Mapping[str, Tensor], prefix: str, suffix: str) -> int:
    return sum(name.startswith(prefix) and name.endswith(suffix) for name in weights)


def build_network(weights: Mapping[str, Tensor]) -> Any:
    """The frozen open_clip model that these OpenAI-style weights describe, always with QuickGELU."""
    import open_clip

    vision = infer_vision_config(weights)
    width, embedding = weights["text_projection"].shape
    text = {
        "width": width,
        "heads": width // 64,
        "layers": _count_keys(weights, "transformer.", "ln_1.weight"),
    }
    with torch.device("meta"):  # skips a random initialisation that would be overwritten
        network = open_clip.CLIP(embedding, vision, text, quick_gelu=True)
    network.load_state_dict({name: weights[name].float() for name in network.state_dict()}, assign=True)
    network.attn_mask = torch.full(network.attn_mask.shape, -torch.inf).triu(1)
    return network.eval().requires_grad_(False)


def find_mlps(network: nn.Module) -> list[Any]:
    """The MLP of every transformer block. Each has the layers `c_fc`, `gelu` and `c_proj`."""
    return [module for module in network.modules() if hasattr(module, "c_fc")]


def encode_image(visual: Any, pixels: Tensor) -> Tensor:
    """`visual(pixels)` [B, D], for normalized pixels. A ViT's last block serves the class token alone."""
    if not hasattr(visual, "transformer"):
        return visual(pixels)
    tokens = visual.conv1(pixels).flatten(2).transpose(1, 2)
    tokens = torch.cat([visual.class_embedding.expand(len(tokens), 1, -1).to(tokens.dtype), tokens], dim=1)
    tokens = visual.ln_pre(tokens + visual.positional_embedding)
    *blocks, last = visual.transformer.resblocks
    for block in blocks:
        tokens = _run_block(block, tokens, output_count=tokens.shape[1])
    return visual.ln_post(_run_block(last, tokens, output_count=1)[:, 0]) @ visual.proj


def _run_block(block: Any, tokens: Tensor, output_count: int) -> Tensor:
    """A transformer block on [B, L, W], for its first `output_count` tokens."""
    attention = block.attn
    projected = linear(block.ln_1(tokens), attention.in_proj_weight, attention.in_proj_bias)
    queries, keys, values = projected.unflatten(-1, (3, attention.num_heads, -1)).permute(2, 0, 3, 1, 4)
    queries = queries[:, :, :output_count]
    if tokens.is_cpu:  # at 197 tokens, two matrix products are faster than the fused kernel
        attended = ((queries * attention.scale) @ keys.mT).softmax(dim=-1) @ values
    else:
        attended = scaled_dot_product_attention(queries, keys, values)
    tokens = tokens[:, :output_count] + attention.out_proj(attended.transpose(1, 2).flatten(2))
    return tokens + block.mlp(block.ln_2(tokens))


def encode_text(network: Any, embeddings: Tensor, ends: Tensor) -> Tensor:
    """Token embeddings [N, L, W] to features [N, D], read at the positions `ends` [N]. Differentiable.

    Attention is causal, so L need not be padded to 77.
    """
    length = embeddings.shape[1]
    tokens = embeddings.to(network.positional_embedding.dtype) + network.positional_embedding[:length]
    tokens = network.transformer(tokens, attn_mask=network.attn_mask[:length, :length])
    return network.ln_final(tokens[torch.arange(len(tokens)), ends]) @ network.text_projection


def encode_prefix_tree(network: Any, prompts: Sequence[Sequence[int]]) -> Tensor:
    """`encode_text` of tokenized prompts [N, D], with each common prefix computed once.

    The prompts form a tree of tokens, which is run as one sequence in which a token attends to its ancestors.
    """
    nodes: dict[tuple[int, int, int], int] = {}
    paths = []
    for prompt in prompts:
        path = [-1]
        for position, token in enumerate(prompt):
            path.append(nodes.setdefault((path[-1], position, token), len(nodes)))
        paths.append(path[1:])
    device = network.positional_embedding.device
    _, positions, ids = torch.tensor(list(nodes), device=device).T
    length = max(map(len, paths))
    padded = torch.tensor([path + path[-1:] * (length - len(path)) for path in paths], device=device)
    later, earlier = torch.tril_indices(length, length, device=device)
    attention_mask = torch.zeros(len(nodes), len(nodes), dtype=torch.bool, device=device)
    attention_mask[padded[:, later], padded[:, earlier]] = True
    tokens = network.token_embedding(ids) + network.positional_embedding[positions]
    tokens = network.transformer(tokens[None], attn_mask=attention_mask)[0]
    return network.ln_final(tokens[padded[:, -1]]) @ network.text_projection
