"""A sample describes one image, and has a cache key before anything is decoded."""

import hashlib
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from vlodtta_lib.data.corruptions import CORRUPTIONS
from vlodtta_lib.data.images import Noise, Origin, read_header, render_image
from vlodtta_lib.data.splits import stable_hash
from vlodtta_lib.digests import compute_file_digest
from vlodtta_lib.errors import UserError
from vlodtta_lib.validation import make_unknown_name_error

MAX_PREFETCH_PIXELS = 40_000_000  # Pillow stores 4 bytes per pixel

Transform = Callable[[Image.Image], Image.Image]


@dataclass(frozen=True, eq=False)
class Sample:
    name: str  # relative to its data set
    origin: Origin
    source: str  # identifies the uncorrupted image, which is the unit of resampling
    corruption: str | None = None
    seed: int = 0
    corruption_size: int | None = None  # the side of the square in which it is corrupted; None keeps its size
    size: int | None = None  # the side of the square that is returned; None keeps its size

    @property
    def path(self) -> Path | None:
        return self.origin if isinstance(self.origin, Path) else None

    def load(self) -> Image.Image:
        """Return the upright RGB image, with its corruption. An unreadable file raises UserError."""
        return render_image(self.origin, self.corruption, self._image_seed, self.corruption_size, self.size)

    def read_size(self) -> tuple[int, int]:
        """Return the width and height of `load()`, without decoding."""
        if side := self.size or self.corruption_size:
            return side, side
        if isinstance(self.origin, Noise):
            return self.origin.side, self.origin.side
        if isinstance(self.origin, Path):
            return read_header(self.origin).size
        return self.origin.shape[1], self.origin.shape[0]

    @cached_property
    def key(self) -> str:
        """A digest of the image's content, the corruption, its seed and the sizes."""
        recipe: list[object] = [_compute_content_digest(self.origin), self.size]
        if self.corruption:
            recipe += [self.corruption, self._image_seed, self.corruption_size]
        return hashlib.sha256(repr(recipe).encode()).hexdigest()[:32]

    @property
    def _image_seed(self) -> int:
        return stable_hash(f"{self.seed}/{self.corruption}/{self.name}")


def _compute_content_digest(origin: Origin) -> str:
    if isinstance(origin, np.ndarray):
        return f"{origin.shape}{hashlib.sha256(origin.tobytes()).hexdigest()}"
    if not isinstance(origin, Path):
        return repr(origin)
    try:
        return compute_file_digest(origin)
    except OSError:
        return f"unreadable {origin}"


def parse_corruption(text: str) -> str:
    """Return the standard spelling of NAME:SEVERITY."""
    name, _, severity = map(str.strip, text.lower().partition(":"))
    name = name.replace("-", "_").replace(" ", "_")
    if name not in CORRUPTIONS:
        raise make_unknown_name_error("corruption", name, CORRUPTIONS)
    if severity not in ("1", "2", "3", "4", "5"):
        raise UserError(f"The corruption {text!r} needs a severity from 1 to 5, as in {name}:5.")
    return f"{name}:{severity}"


class _PendingImage(NamedTuple):
    sample: Sample
    pixel_count: int
    future: Future[Image.Image | UserError]


def prefetch_images(
    samples: Iterable[Sample], ahead: int = 8, transform: Transform | None = None
) -> Iterator[tuple[Sample, Image.Image | UserError]]:
    """Yield each sample in order with its image, or with the error of an unreadable file.

    Args:
        samples: Consumed lazily.
        ahead: The most images that threads decode in advance. Large images are limited to
            MAX_PREFETCH_PIXELS, but the next one is always decoded while the caller works.
        transform: Applied to each image in its decoding thread.
    """
    pending: deque[_PendingImage] = deque()
    with ThreadPoolExecutor(min(ahead, max((os.cpu_count() or 1) // 2, 1))) as pool:
        for sample in samples:
            pending.append(
                _PendingImage(sample, _count_pixels(sample), pool.submit(_load_image, sample, transform))
            )
            while len(pending) >= ahead or _exceeds_pixel_limit(pending):
                yield pending[0].sample, pending.popleft().future.result()
        while pending:
            yield pending[0].sample, pending.popleft().future.result()


def _exceeds_pixel_limit(pending: deque[_PendingImage]) -> bool:
    return len(pending) > 1 and sum(image.pixel_count for image in pending) > MAX_PREFETCH_PIXELS


def _count_pixels(sample: Sample) -> int:
    try:
        width, height = sample.read_size()
    except UserError:
        return 0
    return width * height


def _load_image(sample: Sample, transform: Transform | None) -> Image.Image | UserError:
    try:
        image = sample.load()
    except UserError as error:
        return error
    return transform(image) if transform else image
