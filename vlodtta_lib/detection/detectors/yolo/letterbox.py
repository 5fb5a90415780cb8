"""Letterboxing: an image scaled to fit a square input, and centred on grey."""

from collections.abc import Sequence

import numpy as np
import torch
from PIL.Image import Image
from torch import Tensor

PADDING_VALUE = 114


def compute_letterbox_region(height: int, width: int, size: int) -> tuple[int, int, int, int]:
    """Return the (left, top, width, height) that an image occupies in a square of side `size`."""
    scale = size / max(height, width)
    width, height = (max(round(side * scale), 1) for side in (width, height))
    return (size - width) // 2, (size - height) // 2, width, height


def letterbox_image(image: Image, size: int, antialias: bool) -> np.ndarray:
    """Return uint8 [size, size, 3]. With `antialias`, shrinking uses area interpolation, not bilinear."""
    import cv2

    left, top, width, height = compute_letterbox_region(image.height, image.width, size)
    interpolation = cv2.INTER_AREA if antialias and size < max(image.size) else cv2.INTER_LINEAR
    resized = cv2.resize(np.asarray(image), (width, height), interpolation=interpolation)
    pixels = np.full((size, size, 3), PADDING_VALUE, np.uint8)
    pixels[top : top + height, left : left + width] = resized
    return pixels


def restore_boxes(boxes: Tensor, image_sizes: Sequence[tuple[int, int]], size: int) -> Tensor:
    """Map `boxes` [B, N, 4] from the letterboxed input to the pixels of images of (height, width)."""
    transforms = []
    for height, width in image_sizes:
        left, top, scaled_width, scaled_height = compute_letterbox_region(height, width, size)
        transforms.append([[left, top] * 2, [width / scaled_width, height / scaled_height] * 2])
    offset, scale = (
        torch.tensor(transforms, dtype=boxes.dtype).to(boxes.device, non_blocking=True).split(1, 1)
    )
    return (boxes - offset) * scale
