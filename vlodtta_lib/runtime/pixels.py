"""Images as the square tensors that classifiers read."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from PIL import Image
from torch import Tensor


def stack_images(
    resize: Callable[[Image.Image], Image.Image | np.ndarray], images: Sequence[Image.Image]
) -> Tensor:
    """Apply `resize` in threads and stack the [H, W, 3] results: [B, 3, H, W], channels last."""
    for image in images:
        image.load()  # a batch may hold one open file twice
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        arrays = [np.asarray(resized) for resized in pool.map(resize, images)]
    return torch.from_numpy(np.stack(arrays)).movedim(-1, 1)


def normalize_pixels(pixels: Tensor, mean: Sequence[float], std: Sequence[float]) -> Tensor:
    """Standardize pixels [B, 3, H, W] in [0, 1] by the per-channel `mean` and `std`."""
    return (pixels - pixels.new_tensor(mean)[:, None, None]) / pixels.new_tensor(std)[:, None, None]
