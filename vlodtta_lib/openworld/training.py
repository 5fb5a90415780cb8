"""Training of a source model on labelled images, for sets without a published one, such as VisDA."""

import json
import warnings
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any, Protocol

import safetensors.torch
import torch
from PIL import Image
from pydantic import Field
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, Dataset
from tqdm.auto import tqdm

from vlodtta_lib.atomic_io import replace_atomically
from vlodtta_lib.errors import UserError
from vlodtta_lib.openworld import models
from vlodtta_lib.openworld.classifier import Preprocessing, to_channels_last
from vlodtta_lib.runtime.device import Runtime
from vlodtta_lib.runtime.pixels import normalize_pixels
from vlodtta_lib.validation import NonNegativeFloat, PositiveInt, UnitFloat

ENCODER_RATE_FACTOR = 0.1  # a pretrained encoder's rate, as a fraction of the new classifier's


class Loadable(Protocol):
    def load(self) -> Image.Image: ...


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """AdamW on a cosine schedule, with random crops and flips."""

    epochs: PositiveInt = 3
    batch_size: Annotated[int, Field(ge=2)] = 32
    rate: NonNegativeFloat = 3e-3
    weight_decay: NonNegativeFloat = 0.01
    smoothing: UnitFloat = 0.1
    pretrained: bool = True


def train_source_model(
    images: Sequence[Loadable],
    labels: Sequence[int],
    classes: Sequence[str],
    architecture: str,
    out: str | Path,
    runtime: Runtime,
    recipe: Recipe = Recipe(),
    seed: int = 0,
) -> Path:
    """Train a source model and write it to a file that `model` accepts.

    Args:
        images: Objects whose `load()` returns an image. An unreadable one is skipped with a warning.
        labels: Each image's index in `classes`.
        classes: The class names.
        architecture: Any name that `model` accepts.
        out: A new .safetensors file.
        runtime: The device and precision.
        recipe: The training settings.
        seed: The seed of the initialization, order and augmentation.

    Returns:
        The path of the checkpoint.

    Example:
        train_source_model(samples, labels, ["cat", "dog"], "resnet50", "pets.safetensors", choose_runtime())
    """
    out = Path(out).expanduser()
    if out.suffix != ".safetensors" or out.exists():
        raise UserError(f"Cannot write the model to {out}. Give a new file name that ends in .safetensors.")
    if len(set(labels)) < 2 or min(labels) < 0 or max(labels) >= len(classes):
        raise UserError("Training needs images of two or more classes, and no outliers among them.")
    description = models.describe_model(architecture)
    metadata = {
        "format": models.TRAINED_FORMAT,
        "architecture": description.architecture,
        "classes": json.dumps(list(classes)),
        "recipe": json.dumps(asdict(recipe) | {"seed": seed, "images": len(images)}),
    }
    devices = [runtime.device] if runtime.device.type == "cuda" else []
    with replace_atomically(out) as temporary_path, torch.random.fork_rng(devices):
        temporary_path.touch()  # an unwritable directory fails before the training
        torch.manual_seed(seed)
        network = models.build_architecture(description.architecture, len(classes))
        if recipe.pretrained:
            pretrained_encoder = models.load_model(architecture, runtime).encoder
            network.load_state_dict(pretrained_encoder.state_dict(), strict=False)
        _fit_network(network, _AugmentedDataset(images, labels, description.preprocessing), recipe, runtime)
        weights = {name: tensor.cpu().contiguous() for name, tensor in network.float().state_dict().items()}
        temporary_path.write_bytes(safetensors.torch.save(weights, metadata))
    return out


class _AugmentedDataset(Dataset):
    def __init__(
        self, images: Sequence[Loadable], labels: Sequence[int], preprocessing: Preprocessing
    ) -> None:
        from torchvision.transforms import v2

        self.images, self.labels, self.preprocessing = images, labels, preprocessing
        crop = v2.RandomResizedCrop(preprocessing.size, scale=(0.5, 1))
        self.augment: Callable[..., Tensor] = v2.Compose([crop, v2.RandomHorizontalFlip(), v2.PILToTensor()])

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> tuple[Tensor, int] | None:
        try:
            return self.augment(self.images[index].load()), int(self.labels[index])
        except UserError as error:
            warnings.warn(f"Skipped a training image: {error}", stacklevel=1)
            return None


def _collate_readable(items: list[tuple[Tensor, int] | None]) -> Any:
    """None where fewer than two images could be read, which is too few for BN."""
    readable = [item for item in items if item is not None]
    return torch.utils.data.default_collate(readable) if len(readable) > 1 else None


def _fit_network(network: Any, data: _AugmentedDataset, recipe: Recipe, runtime: Runtime) -> None:
    to_channels_last(network, runtime)
    network.train()
    worker_count = 0 if runtime.device.type == "cpu" else min(8, torch.get_num_threads())
    loader = DataLoader(
        data, recipe.batch_size, shuffle=True, num_workers=worker_count, collate_fn=_collate_readable
    )
    head = list(network.get_classifier().parameters())
    encoder = [
        parameter for parameter in network.parameters() if not any(parameter is other for other in head)
    ]
    for parameter in head:
        parameter.data.zero_()  # the rows become prototypes, where random values would remain as noise
    encoder_rate = recipe.rate * (ENCODER_RATE_FACTOR if recipe.pretrained else 1)
    groups: list[dict[str, Any]] = [{"params": head}, {"params": encoder, "lr": encoder_rate}]
    optimizer = torch.optim.AdamW(groups, recipe.rate, weight_decay=recipe.weight_decay)
    step_count = recipe.epochs * len(loader)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, step_count)
    batches = (batch for _ in range(recipe.epochs) for batch in loader if batch is not None)
    for crops, labels in tqdm(batches, "Training", step_count, leave=False, disable=None):
        pixels = crops.to(runtime.device, runtime.score_dtype, memory_format=torch.channels_last) / 255
        with torch.autocast(runtime.device.type, torch.bfloat16, enabled=runtime.precision == "bf16"):
            logits = network(normalize_pixels(pixels, data.preprocessing.mean, data.preprocessing.std))
            loss = cross_entropy(logits, labels.to(runtime.device), label_smoothing=recipe.smoothing)
        if not loss.isfinite():
            raise UserError(f"Training diverged at rate={recipe.rate}. Set a lower rate.")
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
    if not optimizer.state:
        raise UserError(
            "Fewer than two of the images could be read, so nothing was trained. Check the files."
        )
