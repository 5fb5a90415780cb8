"""The backbone and neck that all YOLO detectors share, run on ultralytics' layers."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from vlodtta_lib.detection.detectors.yolo import offline_ultralytics  # noqa: F401

# isort: split
from ultralytics.nn.modules.block import C2fAttn, ImagePoolingAttn
from ultralytics.nn.modules.conv import Conv
from ultralytics.utils.tal import dist2bbox, make_anchors


def find_conv_blocks(module: nn.Module) -> dict[str, Conv]:
    """Return each block of one convolution, its batch norm and its activation, by name."""
    return {name: block for name, block in module.named_modules() if type(block).forward is Conv.forward}


def find_adapter_layers(module: nn.Module) -> dict[str, tuple[nn.Module, int]]:
    """Return appendix A.4's ConvModules and their widths. YOLO-World v1's pooling projections count too."""
    layers: dict[str, tuple[nn.Module, int]] = {}
    for name, layer in module.named_modules():
        if isinstance(layer, Conv):
            layers[name] = layer, layer.conv.out_channels
        elif isinstance(layer, nn.Conv2d) and ".projections." in name:
            layers[name] = layer, layer.out_channels
    return layers


def fuse_batch_norms(module: nn.Module) -> None:
    """Fold each block's batch norm into its convolution."""
    for block in find_conv_blocks(module).values():
        if hasattr(block, "bn"):
            block.conv = nn.utils.fuse_conv_bn_eval(block.conv, block.bn)
        block.bn = nn.Identity()  # type: ignore[assignment]
        vars(block).pop("forward", None)
        block.act.inplace = False  # type: ignore[assignment]  # a norm site saves the activation's input


def compute_feature_maps(model: Any, pixels: Tensor, text: Tensor | None = None) -> list[Tensor]:
    """Map `pixels` [B, 3, S, S] and YOLO-World's `text` [B, K, D] to one map [B, C, H, W] per level."""
    *layers, head = model.model
    x, outputs = pixels, {}
    for layer in layers:
        outputs[-1] = x
        inputs: Any = outputs[layer.f] if isinstance(layer.f, int) else [outputs[index] for index in layer.f]
        if isinstance(layer, ImagePoolingAttn):  # v1 updates the text that the rest of the neck reads
            text = layer(inputs, text)
            continue
        x = layer(inputs, text) if isinstance(layer, C2fAttn) else layer(inputs)
        if layer.i in model.save:
            outputs[layer.i] = x
    return [outputs[index] for index in head.f]


@torch.no_grad()
def decode_boxes(maps: Sequence[Tensor], branches: nn.ModuleList, strides: Sequence[float]) -> Tensor:
    """Run an anchor-free head's box `branches`, and return corners [B, N, 4] in input pixels.

    A side's distance from its cell is the mean of a distribution over bins, or YOLO26's single output.
    """
    dtype = torch.promote_types(maps[0].dtype, torch.float32)
    outputs = [branch(x).to(dtype) for x, branch in zip(maps, branches, strict=True)]
    centers, cell_strides = make_anchors(outputs, strides)
    logits = torch.cat([output.flatten(2) for output in outputs], 2).unflatten(1, (4, -1))
    bins = torch.arange(logits.shape[2], dtype=dtype, device=logits.device)
    distances = bins @ logits.softmax(2) if len(bins) > 1 else logits[:, :, 0]
    return dist2bbox(distances.mT, centers, xywh=False) * cell_strides
