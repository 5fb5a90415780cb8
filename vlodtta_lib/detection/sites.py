"""Sites: the points at which a frozen detector can be tuned (appendix A.4).

No weight of the detector ever changes. A site takes an *update*, a tensor with one row per image whose
zero changes nothing, so each image of a batch has a separate model and there is nothing to reset.
"""

import math
import zlib
from collections.abc import Mapping
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

Updates = Mapping[str, Tensor]  # site name -> [B, *site.shape]


class Site(nn.Module):
    """Its input may hold several consecutive rows per image, such as the K texts of a text encoder."""

    shape: tuple[int, ...]
    update: Tensor | None = None
    probing: bool = False  # the update is known to be zero, and only its gradient is needed

    def forward(self, x: Tensor) -> Tensor:
        if self.update is None:
            return x
        if self.probing:
            return _Probe.apply(x, self.update, self)
        return self.apply_update(x, self.update.to(x.dtype))

    def apply_update(self, x: Tensor, update: Tensor) -> Tensor:
        """Return `x` under `update`. The result is linear in `update`, and equals `x` at zero."""
        raise NotImplementedError

    def compute_saved_tensor(self, x: Tensor) -> Tensor:
        """Return the function of the input that `compute_gradient` needs."""
        return x

    def compute_gradient(self, saved: Tensor, output_gradient: Tensor, image_count: int) -> Tensor:
        """Return the gradient for the update, from the gradient for the output of `apply_update`."""
        raise NotImplementedError

    def initialize_weights(self, seed: int, dtype: torch.dtype) -> None:
        """Draw the site's frozen weights, if it has random ones, rounded to the precision of `dtype`."""

    def count_parameters(self) -> int:
        return math.prod(self.shape)

    def attach_to(self, layer: nn.Module) -> Self:
        """Apply this site to the output of `layer`, or to the first element of a tuple output."""
        layer.register_forward_hook(
            lambda _layer, _inputs, x: (self(x[0]), *x[1:]) if isinstance(x, tuple) else self(x)
        )
        return self


class _Probe(torch.autograd.Function):
    """A site at zero is the identity: the forward pass skips it, and so does the input's gradient."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, update: Tensor, site: Site) -> Tensor:
        ctx.site, ctx.image_count, ctx.dtype = site, len(update), update.dtype
        ctx.save_for_backward(site.compute_saved_tensor(x))
        return x.view_as(x)

    @staticmethod
    def backward(ctx: Any, output_gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        gradient = ctx.site.compute_gradient(*ctx.saved_tensors, output_gradient, ctx.image_count)
        return output_gradient, gradient.to(ctx.dtype), None


def _group_by_image(x: Tensor, image_count: int) -> Tensor:
    """Reshape [B * rows, ..., C] to [B, positions, C]."""
    return x.reshape(image_count, -1, x.shape[-1])


def _draw_weight(name: str, seed: int, *shape: int) -> Tensor:
    """Draw PyTorch's default initialization from `name` and `seed`, so that runs have equal adapters."""
    generator = torch.Generator().manual_seed(zlib.crc32(name.encode(), seed))
    return (2 * torch.rand(shape, generator=generator) - 1) / math.sqrt(math.prod(shape[1:]))


class MlpAdapter(Site):
    """x + GELU(x down) up. The update is `up`: while that is zero, `down` has no gradient.

    Args:
        name: The site's name, which seeds `down`.
        width: The last dimension of the input.
        reduction: The ratio of `width` to the hidden width.

    Example:
        detector.add_site("adapters:head", "head", MlpAdapter("head", 512))
    """

    down: Tensor

    def __init__(self, name: str, width: int, reduction: int = 16) -> None:
        super().__init__()
        self.name, self.shape = name, (max(width // reduction, 1), width)
        self.register_buffer("down", _draw_weight(name, 0, *self.shape))

    def initialize_weights(self, seed: int, dtype: torch.dtype) -> None:
        self.down = _draw_weight(self.name, seed, *self.shape).to(dtype).to(self.down)

    def count_parameters(self) -> int:
        return math.prod(self.shape) + sum(weight.numel() for weight in self.buffers())

    def compute_saved_tensor(self, x: Tensor) -> Tensor:
        return F.gelu(F.linear(x, self.down))

    def apply_update(self, x: Tensor, update: Tensor) -> Tensor:
        hidden = _group_by_image(self.compute_saved_tensor(x), len(update))
        return torch.baddbmm(_group_by_image(x, len(update)), hidden, update).view(x.shape)

    def compute_gradient(self, saved: Tensor, output_gradient: Tensor, image_count: int) -> Tensor:
        return _group_by_image(saved, image_count).mT @ _group_by_image(output_gradient, image_count)


class ConvAdapter(MlpAdapter):
    """x + up(depthwise(down(x))) on [B, C, H, W]. A 1 x 1 convolution is a linear layer on each pixel."""

    depthwise: Tensor

    def __init__(self, name: str, channels: int, reduction: int = 4, kernel_size: int = 3) -> None:
        super().__init__(name, channels, reduction)
        self.register_buffer("depthwise", torch.empty(self.shape[0], 1, kernel_size, kernel_size))
        self.initialize_weights(0, torch.float32)

    def initialize_weights(self, seed: int, dtype: torch.dtype) -> None:
        super().initialize_weights(seed, dtype)
        depthwise = _draw_weight(f"{self.name}.depthwise", seed, *self.depthwise.shape)
        self.depthwise = depthwise.to(dtype).to(self.depthwise)

    def forward(self, x: Tensor) -> Tensor:
        return x if self.update is None else super().forward(x.movedim(1, -1)).movedim(-1, 1)

    def compute_saved_tensor(self, x: Tensor) -> Tensor:
        hidden = F.linear(x, self.down).movedim(-1, 1)
        padding = self.depthwise.shape[-1] // 2
        return F.conv2d(hidden, self.depthwise, padding=padding, groups=self.shape[0]).movedim(1, -1)


class NormAffine(Site):
    """An update to the scale and shift of a normalization layer, applied to that layer's output."""

    scale: Tensor
    shift: Tensor

    def __init__(self, scale: Tensor, shift: Tensor, channel_axis: int = -1) -> None:
        super().__init__()
        self.shape, self.channel_axis = (2, len(scale)), channel_axis
        self.register_buffer("scale", scale.detach().clone())
        self.register_buffer("shift", shift.detach().clone())

    def forward(self, x: Tensor) -> Tensor:
        if self.update is None:
            return x
        return super().forward(x.movedim(self.channel_axis, -1)).movedim(-1, self.channel_axis)

    def apply_update(self, x: Tensor, update: Tensor) -> Tensor:
        change = self._invert_affine(x, len(update)) * update[:, :1] + update[:, 1:]
        return x + change.view(x.shape)

    def compute_gradient(self, saved: Tensor, output_gradient: Tensor, image_count: int) -> Tensor:
        output_gradient = _group_by_image(output_gradient, image_count)
        scale_gradient = (output_gradient * self._invert_affine(saved, image_count)).sum(1)
        return torch.stack([scale_gradient, output_gradient.sum(1)], 1)

    def _invert_affine(self, x: Tensor, image_count: int) -> Tensor:
        return (_group_by_image(x, image_count) - self.shift) * torch.where(
            self.scale == 0, 0, 1 / self.scale
        )


class Offset(Site):
    """x + update, for pixels and prompt tokens. The detector sets `shape` to that of one image's input."""

    def __init__(self, *shape: int) -> None:
        super().__init__()
        self.shape = shape

    def compute_saved_tensor(self, x: Tensor) -> Tensor:
        return x.new_empty(0)

    def apply_update(self, x: Tensor, update: Tensor) -> Tensor:
        return x + update.reshape(x.shape)

    def compute_gradient(self, saved: Tensor, output_gradient: Tensor, image_count: int) -> Tensor:
        return output_gradient.reshape(image_count, *self.shape)
