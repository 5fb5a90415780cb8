"""The loop that feeds a stream of images to any open-world method."""

import dataclasses
import itertools
from collections.abc import Collection, Iterable, Iterator
from functools import partial

import numpy as np
import torch
from PIL import Image

from vlodtta_lib.openworld.context import Batch
from vlodtta_lib.openworld.method import Learner, Prediction

MIN_BATCH_SIZE = 16
MAX_BUFFERED_PIXELS = 512 * 512  # a larger image is cropped before it waits for the rest of its batch


def run(
    learner: Learner, images: Iterable[Image.Image], extras: Collection[str] = ()
) -> Iterator[Prediction]:
    """Make one pass over a stream.

    To pause, save `learner.get_state()` after any batch. To resume, `restore` it into a newly started learner
    and pass the images from index `learner.seen` onwards.

    Args:
        learner: The result of `method.start(context)`.
        images: The stream. It is consumed lazily, and large images are not held at full size.
        extras: The names to keep in `Prediction.extras`, where the method has them.

    Returns:
        An iterator with one prediction per batch.

    Example:
        labels = np.concatenate([prediction.labels for prediction in run(learner, images)])
    """
    device = learner.context.runtime.device
    extra_names = {*extras, "label_if_accepted"}
    for batch in _iterate_batches(learner, images):
        with (
            torch.random.fork_rng([device] if device.type == "cuda" else []),
            torch.inference_mode(False),
            torch.enable_grad(),
        ):
            torch.manual_seed(hash((learner.context.seed, learner.seen)))
            prediction = learner.step(batch)
        learner.seen += len(batch)
        requested = {name: array for name, array in prediction.extras.items() if name in extra_names}
        yield dataclasses.replace(prediction, extras=requested)


@torch.no_grad()
def extract_features(learner: Learner, images: Iterable[Image.Image]) -> np.ndarray:
    """[N, d] features of all `images` under the learner's current state, which does not change."""
    features = [learner.extract_features(batch) for batch in _iterate_batches(learner, images)]
    return torch.cat(features).numpy(force=True)


def split_batches[T](items: Iterable[T], size: int) -> Iterator[list[T]]:
    """Consecutive batches of `size` items. A remainder under MIN_BATCH_SIZE joins the last batch."""
    remaining = iter(items)
    buffer_size = size + min(MIN_BATCH_SIZE, size)
    buffer = list(itertools.islice(remaining, buffer_size))
    while len(buffer) == buffer_size:
        yield buffer[:size]
        buffer = buffer[size:] + list(itertools.islice(remaining, size))
    if buffer:
        yield buffer


def _iterate_batches(learner: Learner, images: Iterable[Image.Image]) -> Iterator[Batch]:
    for pairs in split_batches(map(partial(_crop_inputs, learner), images), learner.method.batch_size):
        clip_crops, source_crops = zip(*pairs, strict=True)
        yield Batch(learner.context, clip_crops, source_crops)


def _crop_inputs(learner: Learner, image: Image.Image) -> tuple[Image.Image, Image.Image]:
    """CLIP's input and the source model's. A model's output is the same for its crop as for `image`."""
    clip, source = learner.context.clip, learner.context.source
    if image.width * image.height <= MAX_BUFFERED_PIXELS or learner.method.needs_full_images:
        return image, image
    crops = [model.crop(image) for model in (clip, source) if model is not None] or [image]
    return crops[0], crops[-1]
