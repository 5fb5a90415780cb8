"""Decoding images for a method. An unreadable image is skipped."""

import heapq
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import overload

from PIL.Image import Image

from vlodtta_lib.data import Sample, prefetch_images
from vlodtta_lib.errors import UserError

MAX_CACHED_PIXELS = 100_000_000  # 400 MB


def load_images(samples: Sequence[Sample], indices: Sequence[int]) -> Iterator[tuple[int, Image]]:
    """Yield the readable images at `indices`, in order. Threads decode ahead while the model runs."""
    for index, (_, image) in zip(indices, prefetch_images(samples[index] for index in indices), strict=True):
        if not isinstance(image, UserError):
            yield index, image


class ImageCache:
    """Corrupting an image can cost as much as classifying it, so streams of the same images share them."""

    def __init__(self, enabled: bool) -> None:
        self._images: dict[str, Image] = {}
        self._free_pixels = MAX_CACHED_PIXELS if enabled else 0

    def load_images(self, samples: Sequence[Sample], indices: Sequence[int]) -> Iterator[tuple[int, Image]]:
        cached = {
            index: self._images[samples[index].key] for index in indices if samples[index].key in self._images
        }
        decoded = load_images(samples, [index for index in indices if index not in cached])
        for index, image in heapq.merge(cached.items(), decoded, key=lambda pair: pair[0]):
            if index not in cached and image.width * image.height <= self._free_pixels:
                self._images[samples[index].key] = image
                self._free_pixels -= image.width * image.height
            yield index, image


@dataclass(frozen=True)
class LazyImages(Sequence[Image]):
    """Samples as a sequence of images, each decoded on access."""

    samples: Sequence[Sample]

    def __len__(self) -> int:
        return len(self.samples)

    @overload
    def __getitem__(self, index: int) -> Image: ...
    @overload
    def __getitem__(self, index: slice) -> "LazyImages": ...
    def __getitem__(self, index: int | slice) -> "Image | LazyImages":
        return LazyImages(self.samples[index]) if isinstance(index, slice) else self.samples[index].load()
