"""The walkthroughs' inputs: one demo photograph, and a subset of a batch."""

import torch
from PIL.Image import Image
from torch import Tensor

from vlodtta_lib.data import DetectionData
from vlodtta_lib.validation import make_unknown_name_error


def load_photograph(name: str, corruption: str | None = None, seed: int = 0) -> Image:
    """The image of `demo-photos` with this file name, under a `corruption` such as "snow:3"."""
    dataset = DetectionData("demo-photos", corruptions=(corruption,) if corruption else (), seed=seed).load()
    samples = {sample.name: sample for sample in dataset.samples}
    if name not in samples:
        raise make_unknown_name_error("photograph", name, samples)
    return samples[name].load()


def select_subset(is_known: Tensor, outlier_fraction: float) -> Tensor:
    """The mask [B] of the largest subset of a batch that has this `outlier_fraction`."""
    is_outlier = ~is_known
    size = min(is_known.sum() / (1 - outlier_fraction), is_outlier.sum() / outlier_fraction)
    rank = torch.where(is_known, is_known.cumsum(0), is_outlier.cumsum(0))
    return rank <= torch.where(is_known, size * (1 - outlier_fraction), size * outlier_fraction).round()
