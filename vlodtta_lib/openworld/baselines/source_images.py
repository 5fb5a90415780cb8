"""Clean images of the source domain, which EATA and OWTTT read once before the stream."""

import warnings
from collections.abc import Iterator, Sequence

import torch
from PIL import Image
from torch import Tensor

from vlodtta_lib.errors import MissingError, UserError
from vlodtta_lib.openworld.context import AdaptationContext
from vlodtta_lib.openworld.loop import split_batches
from vlodtta_lib.runtime.progress import show_progress

SOURCE_IMAGES_HINT = "Set `source_images` to a directory of clean images of the source model's classes."


def iterate_source_batches(context: AdaptationContext, size: int, limit: int) -> Iterator[Tensor]:
    """Pixels of at most `limit` images. They are shuffled, since class order would skew BN's statistics."""
    assert context.source is not None, "the method must declare needs_source"
    crops = map(context.source.crop, _read_shuffled(context.source_images or [], limit))
    return map(context.source.pixels, split_batches(crops, size))


def _read_shuffled(images: Sequence[Image.Image], limit: int) -> Iterator[Image.Image]:
    """`images` may decode on access. An unreadable image is skipped with a warning."""
    indices = torch.randperm(len(images), generator=torch.Generator().manual_seed(0))[:limit].tolist()
    failure_count = 0
    with show_progress("Source images", len(indices), "image") as advance:
        for index in indices:
            try:
                yield images[index]
            except UserError as error:
                failure_count += 1
                warnings.warn(f"Skipped a source image: {error}", stacklevel=1)
            advance(1)
    if failure_count == len(indices):
        raise MissingError(f"This method needs source images, and none is readable. {SOURCE_IMAGES_HINT}")
