"""What YOLO-World and the closed-vocabulary YOLO detectors share: preprocessing and convolutional sites."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import torch
from PIL.Image import Image
from torch import nn

from vlodtta_lib.detection.detectors.base import Detector, Inputs, validate_input_size
from vlodtta_lib.detection.detectors.yolo.letterbox import letterbox_image
from vlodtta_lib.detection.sites import ConvAdapter, NormAffine, Offset, Site
from vlodtta_lib.detection.vocabulary import Vocabulary
from vlodtta_lib.errors import UserError
from vlodtta_lib.runtime.pixels import stack_images

DEFAULT_SIZE = 640
MIN_STRIDE = 32
IMAGE_SITES = "pixels,norm,adapters:vision,adapters:neck,adapters:head"


class YoloDetector(Detector):
    """A subclass reads its checkpoint, calls `set_model`, and adds a head."""

    adapter_sites = "adapters:vision,adapters:neck"
    is_resizable: ClassVar[bool] = True
    antialias = True  # whether the makers shrink images by area interpolation
    path: Path

    def set_model(self, model: Any, size: int) -> None:
        """Fuse `model`, add its sites, and move its backbone and neck to the runtime's device and dtype."""
        from vlodtta_lib.detection.detectors.yolo import network

        self.model = model.to(self.runtime.score_dtype).requires_grad_(False)
        self.stride = max(int(model.model[-1].stride.max()), MIN_STRIDE)
        self.size = validate_input_size(size, self.stride)
        self.pixels = self.add_site("pixels", "pixels", Offset(3, self.size, self.size))
        layers, backbone_length = model.model[:-1], len(model.yaml["backbone"])
        for name, block in network.find_conv_blocks(layers).items():
            if hasattr(block, "bn"):
                self.add_site(
                    "norm", f"{name}.bn", NormAffine(block.bn.weight, block.bn.bias, channel_axis=1)
                )
        network.fuse_batch_norms(model)
        for name, site in self._site_groups.get("norm", {}).items():
            site.attach_to(layers.get_submodule(name))
        self.add_adapters("vision", layers[:backbone_length])
        self.add_adapters("neck", layers[backbone_length:])
        self.move_layers(layers)

    def add_adapters(self, component: str, layers: nn.Module) -> None:
        """Add an adapter after each convolution block of `layers`, in the group adapters:`component`."""
        from vlodtta_lib.detection.detectors.yolo.network import find_adapter_layers

        for layer_name, (layer, width) in find_adapter_layers(layers).items():
            name = f"{component}.{layer_name}"
            self.add_site(f"adapters:{component}", name, ConvAdapter(name, width).attach_to(layer))

    def move_layers(self, layers: nn.Module) -> None:
        layers.requires_grad_(False)
        layers.to(self.runtime.device, self.runtime.dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def get_sites(self, groups: str) -> dict[str, Site]:
        if "norm" in map(str.strip, groups.split(",")) and "norm" not in self._site_groups:
            raise UserError(
                f"{self.path} was saved fused, so it has no norm layers to tune. "
                "Use the checkpoint from before fusing, or sites=adapters."
            )
        return super().get_sites(groups)

    def prepare(self, images: Sequence[Image], vocabulary: Vocabulary) -> Inputs:
        return self.prepare_at_size(images, vocabulary, self.size)

    def prepare_at_size(self, images: Sequence[Image], vocabulary: Vocabulary, size: int) -> Inputs:
        size = max(round(size / self.stride), 1) * self.stride
        antialias = self.antialias or size < self.size
        letterboxed = stack_images(lambda image: letterbox_image(image, size, antialias), images)
        pixels = letterboxed.to(self.runtime.device, non_blocking=True).to(self.runtime.dtype)
        return Inputs(pixels.div_(255), [(image.height, image.width) for image in images])
