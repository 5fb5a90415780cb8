"""Fine-tuning YOLO-World on a labelled set before adapting (appendix A.12, which gives no recipe).

The loss is ultralytics' and the text encoder stays frozen. Ultralytics' trainer would install its CLIP.
"""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from PIL.Image import Image
from torch import Tensor
from torchvision.ops import box_convert
from tqdm.auto import tqdm

from vlodtta_lib.atomic_io import replace_atomically
from vlodtta_lib.detection.detectors.base import validate_input_size
from vlodtta_lib.detection.detectors.yolo.base import DEFAULT_SIZE, MIN_STRIDE
from vlodtta_lib.detection.detectors.yolo.checkpoint import read_yolo_model
from vlodtta_lib.detection.detectors.yolo.letterbox import compute_letterbox_region, letterbox_image
from vlodtta_lib.detection.detectors.yolo.world import YoloWorldS
from vlodtta_lib.errors import UserError
from vlodtta_lib.runtime.clip import Clip
from vlodtta_lib.runtime.device import choose_runtime
from vlodtta_lib.validation import NonNegativeFloat, NonNegativeInt, PositiveInt

LOSS_WEIGHTS = SimpleNamespace(box=7.5, cls=0.5, dfl=1.5)  # ultralytics' defaults
MAX_GRADIENT_NORM = 10.0


@dataclass(frozen=True)
class Recipe:
    """AdamW under a warm-up and a cosine decay, with horizontal flips."""

    epochs: PositiveInt = 10
    batch_size: PositiveInt = 16
    rate: NonNegativeFloat = 2e-4
    weight_decay: NonNegativeFloat = 0.05
    size: PositiveInt = DEFAULT_SIZE
    seed: NonNegativeInt = 0


def fine_tune(
    data: Any,
    out: str | Path,
    weights: str | Path | None = None,
    recipe: Recipe | None = None,
    device: str = "auto",
) -> Path:
    """Train `weights` (by default YOLO-World-S) on the DetectionSet `data`, and save the model at `out`."""
    out, recipe, runtime = Path(out), recipe or Recipe(), choose_runtime(device, "fp32")
    if out.exists():
        raise UserError(f"{out} exists already. Choose another `out` for the fine-tuned weights.")
    size = validate_input_size(recipe.size, MIN_STRIDE)
    out.parent.mkdir(parents=True, exist_ok=True)
    checkpoint, text_encoder = YoloWorldS.locate(weights)
    text = Clip(text_encoder, runtime).embed_texts(data.classes)
    model = read_yolo_model(checkpoint, is_world=True).to(runtime.device).train()
    model.names, model.txt_feats = dict(enumerate(data.classes)), text[None].cpu()
    model.args, model.model[-1].nc = LOSS_WEIGHTS, len(text)
    criterion = model.init_criterion()
    del model.args

    generator = torch.Generator().manual_seed(recipe.seed)
    readable = _find_readable_indices(data.samples)
    orders = [readable[torch.randperm(len(readable), generator=generator)] for _ in range(recipe.epochs)]
    batches = torch.cat(orders).split(recipe.batch_size)
    optimizer = _create_optimizer(model, recipe)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: _compute_rate_factor(step / len(batches))
    )
    for indices in tqdm(batches, desc="fine-tuning", disable=None):
        examples = [(data.samples[index].load(), data.truths[index]) for index in indices.tolist()]
        pixels, targets = _collate_batch(examples, size, torch.rand(len(indices), generator=generator) < 0.5)
        losses, _ = criterion(model.predict(pixels.to(runtime.device), txt_feats=text[None]), targets)
        optimizer.zero_grad()
        losses.sum().backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), MAX_GRADIENT_NORM)
        optimizer.step()
        schedule.step()

    with replace_atomically(out) as temporary_path:
        torch.save({"model": model.cpu().eval(), "format": "vlodtta-yolo-world-1"}, temporary_path)
    return out


def _find_readable_indices(samples: Sequence[Any]) -> Tensor:
    """Every image is decoded before training, so that a damaged file cannot end a run of hours."""
    indices = []
    for index, sample in enumerate(tqdm(samples, desc="reading", disable=None)):
        try:
            sample.load()
            indices.append(index)
        except UserError as error:
            warnings.warn(f"Skipped: {error}", stacklevel=3)
    if not indices:
        raise UserError("None of the images can be read, so there is nothing to fine-tune on.")
    return torch.tensor(indices)


def _create_optimizer(model: Any, recipe: Recipe) -> torch.optim.Optimizer:
    model.requires_grad_(True).model[-1].dfl.requires_grad_(False)  # its weights are the bin indices
    parameters = [weight for weight in model.parameters() if weight.requires_grad]
    groups = [
        {"params": [weight for weight in parameters if weight.ndim > 1], "weight_decay": recipe.weight_decay},
        {"params": [weight for weight in parameters if weight.ndim <= 1], "weight_decay": 0.0},
    ]
    return torch.optim.AdamW(groups, lr=recipe.rate, fused=True)


def _compute_rate_factor(progress: float) -> float:
    return min(0.1 + 10 * progress, 1) * (1 + math.cos(math.pi * progress)) / 2


def _collate_batch(
    examples: Sequence[tuple[Image, Any]], size: int, flips: Tensor
) -> tuple[Tensor, dict[str, Tensor]]:
    """Return pixels [B, 3, S, S], and targets as ultralytics' loss takes them: cxcywh as fractions of S."""
    arrays, rows = [], []
    for index, (image, truth) in enumerate(examples):
        left, top, width, height = compute_letterbox_region(image.height, image.width, size)
        is_object = (truth.labels >= 0) & ~truth.crowd
        scale = [width / image.width, height / image.height] * 2
        corners = truth.boxes[is_object] * scale + [left, top] * 2
        boxes = box_convert(torch.tensor(corners / size, dtype=torch.float32), "xyxy", "cxcywh")
        array = letterbox_image(image, size, antialias=True)
        if flips[index]:
            array, boxes[:, 0] = array[:, ::-1], 1 - boxes[:, 0]
        labels = torch.tensor(truth.labels[is_object])
        arrays.append(array)
        rows.append(torch.column_stack([torch.full_like(labels, index), labels, boxes]))
    table = torch.cat(rows)
    targets = {"batch_idx": table[:, 0], "cls": table[:, 1], "bboxes": table[:, 2:]}
    return torch.from_numpy(np.stack(arrays)).movedim(-1, 1).contiguous() / 255, targets
