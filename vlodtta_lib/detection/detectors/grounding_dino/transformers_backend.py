"""Grounding DINO (Liu et al., 2024) on transformers."""

from pathlib import Path
from typing import Any, ClassVar

import torch
from PIL.Image import Image
from torch import Tensor

from vlodtta_lib.detection.detectors.grounding_dino.base import GroundingDinoBase
from vlodtta_lib.detection.detectors.grounding_dino.captions import Caption
from vlodtta_lib.detection.detectors.grounding_dino.layers import optimize_layers
from vlodtta_lib.detection.detectors.pretrained import load_pretrained, locate_pretrained
from vlodtta_lib.runtime.device import Runtime

TOKENIZER_FILES = ((["tokenizer.json"], ["vocab.txt"]), (["tokenizer_config.json"],))


class GroundingDino(GroundingDinoBase):
    """`weights` is a transformers directory or a hub id. `size` is the input's short side, 800 by default."""

    repository: ClassVar[str]

    @classmethod
    def locate(cls, weights: str | Path | None = None, **options: Any) -> list[Path]:
        return locate_pretrained(weights, cls.repository, TOKENIZER_FILES, "Grounding DINO")

    def __init__(self, runtime: Runtime, weights: str | Path | None = None, size: int | None = None) -> None:
        super().__init__(runtime, size)
        directory = self.locate(weights)[0].parent
        from transformers import (
            AutoTokenizer,
            GroundingDinoForObjectDetection,
            GroundingDinoImageProcessorPil,
        )

        self.model, tokenizer = load_pretrained(
            directory, GroundingDinoForObjectDetection, AutoTokenizer, "Grounding DINO"
        )
        network, config = self.model.to(self.runtime.device, self.runtime.dtype).model, self.model.config
        optimize_layers(network)
        sides = {"shortest_edge": self.short_side, "longest_edge": self.long_side}
        self.processor = GroundingDinoImageProcessorPil(size=sides)
        # The network reads precomputed feature maps, so that passes and captions can reuse them.
        self.backbone, network.backbone.conv_encoder = network.backbone.conv_encoder, _CachedBackbone()
        blocks = {
            "vision": [block for stage in self.backbone.model.swin.encoder.layers for block in stage.blocks],
            "neck": [layer.deformable_layer for layer in network.encoder.layers],
            "head": network.decoder.layers,
        }
        self.attach_sites(tokenizer, network.text_backbone, (config.max_text_len, config.num_queries), blocks)

    def preprocess_image(self, image: Image) -> Tensor:
        return self.processor(image, input_data_format="channels_last", return_tensors="pt").pixel_values

    def encode_image(self, pixels: Tensor) -> Any:
        return self.backbone(pixels, torch.ones_like(pixels[:, 0]))

    def decode_queries(
        self, feature_maps: Any, pixels: Tensor, caption: Caption
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        self.model.model.backbone.conv_encoder.maps = feature_maps
        output = self.model(pixels, caption.ids)
        queries, tokens = output.last_hidden_state[0], output.encoder_last_hidden_state_text[0]
        return output.pred_boxes[0], queries, tokens, queries.new_zeros(())

    def encode_text(self, caption: Caption) -> Tensor:
        network = self.model.model
        words = network.text_backbone(
            caption.ids, caption.attention_mask[:, None], position_ids=caption.positions
        )
        tokens = network.text_projection(words.last_hidden_state)
        for layer in network.encoder.layers:
            positions = layer.get_text_position_embeddings(tokens, None, caption.positions)
            tokens = layer.fusion_layer.layer_norm_text(tokens)
            tokens, _ = layer.text_enhancer_layer(tokens, caption.attention_mask, positions)
        return tokens[0]


class _CachedBackbone(torch.nn.Module):
    maps: Any

    def forward(self, *_pixels: Tensor) -> Any:
        return vars(self).pop("maps")


class GroundingDinoT(GroundingDino):
    repository = "IDEA-Research/grounding-dino-tiny"


class GroundingDinoB(GroundingDino):
    repository = "IDEA-Research/grounding-dino-base"
