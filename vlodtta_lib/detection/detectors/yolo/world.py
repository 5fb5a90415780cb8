"""YOLO-World (Cheng et al., 2024) on ultralytics' layers, with class names embedded by open_clip."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from PIL.Image import Image
from torch import Tensor

from vlodtta_lib.detection.detectors.base import TEXT_SITES, Inputs, validate_input_size
from vlodtta_lib.detection.detectors.yolo.base import DEFAULT_SIZE, IMAGE_SITES, MIN_STRIDE, YoloDetector
from vlodtta_lib.detection.detectors.yolo.checkpoint import read_yolo_model
from vlodtta_lib.detection.detectors.yolo.letterbox import restore_boxes
from vlodtta_lib.detection.proposals import Proposals
from vlodtta_lib.detection.sites import MlpAdapter, Offset, Site
from vlodtta_lib.detection.vocabulary import Vocabulary
from vlodtta_lib.runtime.checkpoints import locate_weights
from vlodtta_lib.runtime.clip import Clip, locate_clip
from vlodtta_lib.runtime.device import Runtime

RELEASE_URL = "https://github.com/ultralytics/assets/releases/download/v8.4.0"
TEXT_ENCODER = "vit-b-32"


class YoloWorld(YoloDetector):
    """YOLO-World of any scale, v1 or v2.

    Args:
        runtime: The device and precision.
        weights: An Ultralytics `.pt` file, or a `.pth` file of the official mmyolo code.
        size: The side of the square input; 640 by default.
        clip: The CLIP whose text encoder embeds the classes; OpenAI's ViT-B/32 by default.
    """

    filename: ClassVar[str]

    @classmethod
    def locate(cls, weights: str | Path | None = None, **options: Any) -> list[Path]:
        checkpoint = locate_weights(weights, cls.filename, f"{RELEASE_URL}/{cls.filename}")
        return [checkpoint, locate_clip(options.get("clip") or TEXT_ENCODER)]

    def __init__(
        self,
        runtime: Runtime,
        weights: str | Path | None = None,
        size: int | None = None,
        clip: str | Path | None = None,
    ) -> None:
        super().__init__(runtime)
        size = validate_input_size(DEFAULT_SIZE if size is None else size, MIN_STRIDE)
        self.path, text_encoder = self.locate(weights, clip=clip)
        self.clip = Clip(text_encoder, runtime)
        self._classes: list[str] = []
        from vlodtta_lib.detection.detectors.yolo.world_network import TextAttention, WorldHead

        model = read_yolo_model(self.path, is_world=True)
        for layer in model.model:
            if hasattr(layer, "attn"):
                layer.attn = TextAttention(layer.attn)
        self.set_model(model, size)
        self.head = WorldHead(model.model[-1]).to(runtime.device)
        self.move_layers(model.model[-1])
        self.add_adapters("head", self.head.class_branches)
        self._site_groups |= {group: {} for group in TEXT_SITES.split(",")}

    def get_sites(self, groups: str) -> dict[str, Site]:
        if set(TEXT_SITES.split(",")) & set(map(str.strip, groups.split(","))):
            self._prompt.shape = tuple(self.clip.token_embeddings(self._classes or [""])[0].shape)
        return super().get_sites(groups)

    def prepare_at_size(self, images: Sequence[Image], vocabulary: Vocabulary, size: int) -> Inputs:
        self._classes = vocabulary.classes
        return super().prepare_at_size(images, vocabulary, size)

    def embed(self, texts: Sequence[str]) -> Tensor:
        return self.clip.embed_texts(texts)

    def forward(self, inputs: Inputs, vocabulary: Vocabulary) -> Proposals:
        from vlodtta_lib.detection.detectors.yolo.network import compute_feature_maps
        from vlodtta_lib.detection.detectors.yolo.world_network import LowRankProposals

        text = self.compute_class_embeddings(vocabulary, len(inputs.pixels), self._encode_texts)

        def run_network() -> tuple[Tensor, tuple[Tensor, ...], Tensor]:
            maps = compute_feature_maps(self.model, self.pixels(inputs.pixels), text.to(self.runtime.dtype))
            boxes, levels, bias = self.head(maps)
            return restore_boxes(boxes, inputs.sizes, inputs.pixels.shape[-1]), levels, bias

        # The text guides the neck, so the text sites change the boxes too.
        boxes, levels, bias = self.once(inputs, f"{IMAGE_SITES},{TEXT_SITES}", run_network)
        return LowRankProposals(boxes, bias, text, levels=levels, bases=self.head.bases)

    @cached_property
    def _prompt(self) -> Site:
        """The text encoder's sites are added on demand: with embeddings cached, most runs never load it."""
        for index, block in enumerate(self.clip.network.transformer.resblocks):
            name = f"text.{index}"
            self.add_site("adapters:text", name, MlpAdapter(name, len(block.ln_1.weight)).attach_to(block))
        return self.add_site("prompt", "prompt", Offset())

    def _encode_texts(self, texts: Sequence[str]) -> Tensor:
        tokens, end_indices = self.clip.token_embeddings(texts)
        return self.clip.encode_tokens(self._prompt(tokens), end_indices)


class YoloWorldS(YoloWorld):
    filename = "yolov8s-world.pt"


class YoloWorldL(YoloWorld):
    filename = "yolov8l-world.pt"
