"""What the plain YOLO detectors share: appendix A.4's adapter, and the makers' letterbox."""

import cv2
import numpy as np
import torch
from torch import nn
from torch.nn import functional as F


class ConvAdapter(nn.Module):
    def __init__(self, channels, reduction=4, kernel_size=3):
        super().__init__()
        hidden = channels // reduction
        self.down = nn.Conv2d(channels, hidden, 1, bias=False)
        self.depthwise = nn.Conv2d(hidden, hidden, kernel_size, padding="same", groups=hidden, bias=False)
        self.up = nn.Conv2d(hidden, channels, 1, bias=False)
        nn.init.zeros_(self.up.weight)

    def forward(self, x):
        return x + self.up(self.depthwise(self.down(x)))


def attach_adapters(blocks):
    adapters = nn.ModuleList(ConvAdapter(getattr(block, "conv", block).out_channels) for block in blocks)
    for block, adapter in zip(blocks, adapters, strict=True):
        block.register_forward_hook(lambda _module, _inputs, output, adapter=adapter: adapter(output))
    return adapters


def scale_sides(image_size, size):
    return [round(side * size / max(image_size)) for side in image_size]


def letterbox_image(image, size):
    """Return uint8 [1, 3, size, size]."""
    width, height = scale_sides(image.size, size)
    interpolation = cv2.INTER_AREA if size < max(image.size) else cv2.INTER_LINEAR
    resized = torch.from_numpy(cv2.resize(np.asarray(image), (width, height), interpolation=interpolation))
    left, top = (size - width) // 2, (size - height) // 2
    padding = (left, size - width - left, top, size - height - top)
    return F.pad(resized.permute(2, 0, 1), padding, value=114)[None].contiguous()


def restore_boxes(boxes, image_size, size):
    """Map `boxes` [N, 4] from the letterboxed input to an image of `image_size` (height, width)."""
    height, width = scale_sides(image_size, size)
    offset = boxes.new_tensor([(size - width) // 2, (size - height) // 2] * 2)
    return (boxes - offset) * boxes.new_tensor([image_size[1] / width, image_size[0] / height] * 2)
