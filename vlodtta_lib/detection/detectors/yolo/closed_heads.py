"""The heads of closed-vocabulary YOLO detectors, which compute only the requested classes."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.ops import box_convert

from vlodtta_lib.detection.detectors.yolo.network import decode_boxes

HeadOutput = tuple[Tensor, Tensor, Tensor | None]  # boxes [B, N, 4], logits [B, N, D], objectness [B, N, 1]


class AnchorHead(nn.Module):
    """The original YOLOv5 head. Each anchor's outputs are 4 for its box, 1 for objectness, then classes."""

    anchors: Tensor

    def __init__(self, head: Any) -> None:
        super().__init__()
        self.class_branches = nn.ModuleList()
        self.outputs, self.strides = head.m, head.stride.tolist()
        self.register_buffer("anchors", head.anchors)  # [levels, anchors, 2] in units of the stride

    def forward(self, maps: Sequence[Tensor], class_indices: Tensor) -> HeadOutput:
        boxes, logits, objectness = [], [], []
        for x, conv, anchors, stride in zip(maps, self.outputs, self.anchors, self.strides, strict=True):
            x = x.to(anchors.dtype)
            offsets = _compute_outputs(x.detach(), conv, slice(0, 4), len(anchors))
            boxes.append(_decode_anchors(offsets, anchors, *x.shape[2:]) * stride)
            objectness.append(_compute_outputs(x, conv, slice(4, 5), len(anchors)))
            logits.append(_compute_outputs(x, conv, class_indices + 5, len(anchors)))
        return torch.cat(boxes, 1), torch.cat(logits, 1), torch.cat(objectness, 1)


class AnchorFreeHead(nn.Module):
    """Ultralytics' head. Like its validator, it uses the one-to-many branches unless fusing removed them."""

    def __init__(self, head: Any) -> None:
        super().__init__()
        self.is_one_to_one = head.cv2 is None
        self.box_branches = head.one2one_cv2 if self.is_one_to_one else head.cv2
        branches = head.one2one_cv3 if self.is_one_to_one else head.cv3
        self.class_branches = nn.ModuleList(branch[:-1] for branch in branches)
        self.outputs = nn.ModuleList(branch[-1] for branch in branches)
        self.strides = head.stride.tolist()

    def forward(self, maps: Sequence[Tensor], class_indices: Tensor) -> HeadOutput:
        levels = zip(maps, self.class_branches, self.outputs, strict=True)
        logits = [_compute_outputs(branch(x), conv, class_indices) for x, branch, conv in levels]
        return decode_boxes(maps, self.box_branches, self.strides), torch.cat(logits, 1), None


def _compute_outputs(x: Tensor, conv: Any, channels: Tensor | slice, anchor_count: int = 1) -> Tensor:
    """Apply each anchor's `channels` of a 1 x 1 `conv`: [B, C, H, W] -> [B, H * W * anchors, channels]."""
    weight = conv.weight.reshape(anchor_count, -1, x.shape[1])[:, channels]
    bias = conv.bias.view(anchor_count, -1)[:, channels]
    outputs = F.linear(x.movedim(1, -1).to(weight.dtype), weight.flatten(0, 1), bias.flatten())
    return outputs.view(len(x), -1, weight.shape[1])


def _decode_anchors(offsets: Tensor, anchors: Tensor, height: int, width: int) -> Tensor:
    """Map `offsets` [B, H * W * anchors, 4] to corners of the same shape, in units of the stride."""
    rows, columns = (torch.arange(side, device=offsets.device) for side in (height, width))
    cells = torch.stack(torch.meshgrid(columns, rows, indexing="xy"), -1).view(-1, 1, 2)
    shifts, scales = (2 * offsets.sigmoid()).view(len(offsets), -1, len(anchors), 4).chunk(2, -1)
    boxes = torch.cat([shifts - 0.5 + cells, scales.square() * anchors], -1)
    return box_convert(boxes.flatten(1, 2), "cxcywh", "xyxy")
