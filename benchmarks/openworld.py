"""VLBO on a stream of decoded images, one batch per round, after a small batch to warm up."""

from itertools import batched
from pathlib import Path

import open_clip
import safetensors.torch

from reference import vlbo
from vlodtta_lib.data import StreamData
from vlodtta_lib.openworld import loop, registry
from vlodtta_lib.runtime.clip import Clip
from vlodtta_lib.runtime.device import choose_runtime

WARM_UP_IMAGE_COUNT = 4


def save_text_embeddings(directory: Path, device: str) -> Path:
    """Embed the bare names: the 80 templates are a cost of the label set, not of the stream."""
    clip = Clip("vit-b-16", choose_runtime(device), cache=False)
    path = directory / "text.safetensors"
    safetensors.torch.save_file({"text": clip.embed_texts(open_clip.IMAGENET_CLASSNAMES).cpu()}, path)
    return path


def _make_batches(batch_size: int, batch_count: int) -> list[list]:
    count = WARM_UP_IMAGE_COUNT + batch_size * batch_count
    crops = [sample.load() for sample in StreamData("demo-crops", "noise", limit=count // 2).load().samples]
    images = [crops[index % len(crops)].rotate(index // len(crops)) for index in range(count)]
    return [images[:WARM_UP_IMAGE_COUNT], *map(list, batched(images[WARM_UP_IMAGE_COUNT:], batch_size))]


def set_up_library(text_path, batch_size, batch_count, device, precision="fp32", cache_images=False):
    method = registry.make_method("vlbo", "resnet50", {"batch_size": batch_size})
    context = registry.make_context(method, choose_runtime(device, precision), "resnet50")
    vars(context)["text"] = safetensors.torch.load_file(text_path)["text"].to(context.runtime.device)
    learner, batches = method.start(context), _make_batches(batch_size, batch_count)
    if cache_images:
        context.vlm.embed_images([image for batch in batches for image in batch])
    list(loop.run(learner, batches.pop(0)))
    return lambda: list(loop.run(learner, batches.pop(0)))


def set_up_reference(text_path: Path, batch_size: int, batch_count: int, device: str):
    settings, batches = registry.make_method("vlbo", "resnet50"), _make_batches(batch_size, batch_count)
    learner = vlbo.pretrained(settings, safetensors.torch.load_file(text_path)["text"], device)
    learner.step(batches.pop(0))
    return lambda: learner.step(batches.pop(0))
