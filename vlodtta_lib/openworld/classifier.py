"""A source model in the paper's terms: an encoder f and a linear classifier (w, b)."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

import torch
from PIL import Image
from torch import Tensor, nn

from vlodtta_lib.errors import UserError
from vlodtta_lib.runtime.crops import crop_center
from vlodtta_lib.runtime.device import Runtime
from vlodtta_lib.runtime.pixels import normalize_pixels, stack_images

Statistics = Literal["stored", "batch"]


@dataclass(frozen=True)
class Preprocessing:
    size: int = 224
    short_side: int = 256
    resampling: str = "bilinear"
    mean: Sequence[float] = (0.485, 0.456, 0.406)
    std: Sequence[float] = (0.229, 0.224, 0.225)


class Classifier(nn.Module):
    """Weights and outputs stay in full precision, so small updates survive; only the encoder runs in bf16.

    It starts frozen, and its mode is never set from outside: each pass names its BN statistics.
    """

    def __init__(
        self,
        encoder: nn.Module,
        head: nn.Linear,
        classes: Sequence[str],
        preprocessing: Preprocessing,
        runtime: Runtime,
    ) -> None:
        super().__init__()
        self.encoder, self.head = encoder, head
        self.classes, self.preprocessing, self.runtime = list(classes), preprocessing, runtime
        to_channels_last(self, runtime)
        self.eval().requires_grad_(False)

    def crop(self, image: Image.Image) -> Image.Image:
        """The S x S center crop that the model reads."""
        recipe = self.preprocessing
        return crop_center(image, recipe.size, recipe.short_side, recipe.resampling)

    def pixels(self, images: Sequence[Image.Image]) -> Tensor:
        """[B, 3, S, S] in [0, 1]."""
        crops = stack_images(self.crop, images)
        return crops.to(self.runtime.device, self.runtime.score_dtype) / 255

    def forward(
        self, pixels: Tensor, statistics: Statistics = "stored", momentum: float = 0.0
    ) -> tuple[Tensor, Tensor]:
        """Pixels in [0, 1] to features [B, d] and logits [B, K].

        With "batch", BN uses the batch's statistics and moves the stored ones towards them by `momentum`.
        One image has no batch statistics, and gets the stored ones.
        """
        from_batch = statistics == "batch" and len(pixels) > 1
        for layer in self.get_batch_norms():
            layer.training, layer.momentum = from_batch, momentum
        inputs = normalize_pixels(pixels, self.preprocessing.mean, self.preprocessing.std)
        inputs = inputs.contiguous(memory_format=torch.channels_last)
        # Independent images run in chunks whose activations stay in a CPU's cache.
        is_chunked = inputs.is_cpu and not from_batch and not torch.is_grad_enabled()
        chunks = inputs.split(max(1, 200_000 // self.preprocessing.size**2)) if is_chunked else [inputs]
        with torch.autocast(inputs.device.type, torch.bfloat16, enabled=self.runtime.precision == "bf16"):
            features = torch.cat([self.encoder(chunk) for chunk in chunks])
        features = features.to(self.runtime.score_dtype)
        return features, self.head(features)

    def copy(self) -> "Classifier":
        return copy.deepcopy(self)

    def get_batch_norms(self) -> list[nn.modules.batchnorm._BatchNorm]:
        return [m for m in self.encoder.modules() if isinstance(m, nn.modules.batchnorm._BatchNorm)]

    def unfreeze_parameters(self, scope: Literal["norm", "encoder", "all"]) -> list[nn.Parameter]:
        """Make the norm layers' scales and shifts, the encoder, or everything trainable, and return it."""
        kinds = (nn.modules.batchnorm._BatchNorm, nn.LayerNorm, nn.GroupNorm)
        norms = [module for module in self.encoder.modules() if isinstance(module, kinds)]
        modules: Sequence[nn.Module] = (
            norms if scope == "norm" else [self if scope == "all" else self.encoder]
        )
        parameters = [p for module in modules for p in module.requires_grad_().parameters()]
        if not parameters:
            raise UserError(
                "This source model has no norm layers to adapt. Choose another `model` or `method`."
            )
        return parameters


def to_channels_last(network: nn.Module, runtime: Runtime) -> None:
    """Move `network` to the runtime's device, in the memory format where convolutions are fastest.

    There oneDNN's backward pass of a strided 1 x 1 convolution on under 16 channels, as in RepVGG's stem,
    overruns a buffer (https://github.com/uxlfoundation/oneDNN/issues/6035). Such a layer gets stride 1 and
    a subsampled input.
    """
    network.to(runtime.device, runtime.score_dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
    for layer in network.modules():
        if not isinstance(layer, nn.Conv2d) or layer.stride == (1, 1):
            continue
        if layer.kernel_size == (1, 1) and layer.padding == (0, 0) and layer.weight.shape[1] < 16:
            layer.register_forward_pre_hook(partial(_subsample_input, layer.stride))
            layer.stride = (1, 1)


def _subsample_input(stride: Sequence[int], _layer: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    return inputs[0][..., :: stride[0], :: stride[1]]
