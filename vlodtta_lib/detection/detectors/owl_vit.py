"""OWL-ViT (Minderer et al., 2022) and OWLv2 (2023) on transformers: one proposal per patch of a CLIP ViT."""

import re
import string
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import batched
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.ops import box_convert

from vlodtta_lib.detection.detectors.base import Detector, Inputs, validate_input_size
from vlodtta_lib.detection.detectors.pretrained import load_pretrained, locate_pretrained
from vlodtta_lib.detection.proposals import Proposals
from vlodtta_lib.detection.sites import MlpAdapter, NormAffine, Offset
from vlodtta_lib.detection.tuned_settings import OWL_VIT_SETTINGS
from vlodtta_lib.detection.vocabulary import Vocabulary
from vlodtta_lib.errors import UserError
from vlodtta_lib.runtime.device import Runtime
from vlodtta_lib.runtime.optimizations import fold_quick_gelu
from vlodtta_lib.runtime.pixels import normalize_pixels
from vlodtta_lib.validation import PositiveInt, validate_value

PROCESSOR_FILES = (
    (["preprocessor_config.json"], ["processor_config.json"]),
    (["tokenizer_config.json"],),
    (["vocab.json", "merges.txt", "special_tokens_map.json"], ["tokenizer.json"]),
)
# The makers' evaluator (google-research/scenic) averages logits over these.
TEMPLATES = (
    "itap of a {}.",
    "a bad photo of the {}.",
    "a origami {}.",
    "a photo of the large {}.",
    "a {} in a video game.",
    "art of the {}.",
    "a photo of the small {}.",
)
PUNCTUATION = re.compile(f"[{re.escape(string.punctuation.replace('-', ''))}]")
IMAGE_SITES = "pixels,norm,adapters:vision,adapters:head"
TEXT_BATCH_SIZE = 256


@dataclass(kw_only=True)
class OwlInputs(Inputs):
    long_side: int  # of the resized images, in input pixels


class OwlVit(Detector):
    """OWL-ViT, prompted and padded as its makers evaluate it.

    Args:
        runtime: The device and precision.
        weights: A directory that transformers saved, or a Hugging Face id.
        size: The side of the square input; by default the size that the model was trained at.
        adapter_blocks: How many of the last vision blocks `sites=adapters` tunes.
    """

    defaults = OWL_VIT_SETTINGS
    adapter_sites = "adapters:late"
    is_resizable = True
    padding_value: ClassVar[float] = 0.5
    repository: ClassVar[str] = "google/owlvit-base-patch32"
    title: ClassVar[str] = "OWL-ViT"
    class_prefix: ClassVar[str] = "OwlViT"  # of the model's classes in transformers

    @classmethod
    def locate(cls, weights: str | Path | None = None, **options: Any) -> list[Path]:
        return locate_pretrained(weights, cls.repository, PROCESSOR_FILES, cls.title)

    def __init__(
        self,
        runtime: Runtime,
        weights: str | Path | None = None,
        size: int | None = None,
        adapter_blocks: int = 5,
    ) -> None:
        import transformers

        super().__init__(runtime)
        adapter_blocks = validate_value("adapter_blocks", adapter_blocks, PositiveInt)
        if size is not None:
            validate_input_size(size, stride=1)
        model_class = getattr(transformers, f"{self.class_prefix}ForObjectDetection")
        processor_class = getattr(transformers, f"{self.class_prefix}Processor")
        directory = self.locate(weights)[0].parent
        self.model, self.processor = load_pretrained(directory, model_class, processor_class, self.title)
        self.clip = getattr(self.model, self.class_prefix.lower())
        vision, text = self.clip.vision_model, self.clip.text_model
        self.patch_size = vision.config.patch_size
        self.size = validate_input_size(size or vision.config.image_size, self.patch_size)

        self.model.to(runtime.device, runtime.score_dtype)
        grid_size = self.size // self.patch_size
        self.box_bias = self.model.compute_box_bias(grid_size, grid_size).to(runtime.device)
        self.positions = vision.embeddings.position_embedding.weight
        if self.size != vision.config.image_size:
            tokens = self.positions.new_empty(1, 1 + grid_size**2, vision.config.hidden_size)
            self.positions = vision.embeddings.interpolate_pos_encoding(tokens, self.size, self.size)[0]
        for block in (*vision.encoder.layers, *text.encoder.layers):
            if block.mlp.config.hidden_act == "quick_gelu":
                block.mlp.activation_fn = fold_quick_gelu(block.mlp.fc1, block.mlp.fc2)
        # Patches are embedded in fp32: rounding the pixels moves logits as much as all later rounding does.
        for module in (vision.encoder, vision.post_layernorm, text):
            module.to(runtime.dtype)
        self._add_sites(adapter_blocks)

    def _add_sites(self, adapter_blocks: int) -> None:
        vision, text = self.clip.vision_model, self.clip.text_model
        self.pixels = self.add_site("pixels", "pixels", Offset(3, self.size, self.size))
        self.prompt = self.add_site("prompt", "prompt", Offset().attach_to(text.embeddings.token_embedding))
        self.vision_adapters = [
            self.add_site(
                "adapters:vision", f"vision.{index}", MlpAdapter(f"vision.{index}", block.embed_dim)
            )
            for index, block in enumerate(vision.encoder.layers)
        ]
        for name, adapter in list(self.get_sites("adapters:vision").items())[-adapter_blocks:]:
            self.add_site("adapters:late", name, adapter)
        for index, block in enumerate(text.encoder.layers):
            name = f"text.{index}"
            self.add_site("adapters:text", name, MlpAdapter(name, block.embed_dim).attach_to(block))
        self.head_adapter = self.add_site(
            "adapters:head", "head", MlpAdapter("head", vision.config.hidden_size)
        )
        self.head_adapter.to(self.runtime.score_dtype)
        for name, layer in vision.named_modules():
            if isinstance(layer, nn.LayerNorm):
                self.add_site("norm", name, NormAffine(layer.weight, layer.bias).attach_to(layer))

    def fill_templates(self, name: str) -> list[str]:
        """Punctuation is removed, as in training. `name` replaces a prompt that exceeds the token limit."""
        prompts = [" ".join(PUNCTUATION.sub(" ", template.format(name)).split()) for template in TEMPLATES]
        token_ids = self.processor.tokenizer(prompts, verbose=False).input_ids
        limit = self.model.config.text_config.max_position_embeddings
        return [prompt if len(ids) <= limit else name for prompt, ids in zip(prompts, token_ids, strict=True)]

    def prepare(self, images: Sequence[Image.Image], vocabulary: Vocabulary) -> Inputs:
        return self.prepare_at_size(images, vocabulary, self.size)

    def prepare_at_size(self, images: Sequence[Image.Image], vocabulary: Vocabulary, size: int) -> Inputs:
        """A smaller `size` shrinks the image within the full input, as the mosaics of training do.

        All padding but a border of one patch is then cropped away. `size` is capped at the detector's.
        """
        token_width = self.model.config.text_config.hidden_size
        self.prompt.shape = (*self._tokenize_texts(vocabulary.classes).shape, token_width)
        long_side = min(max(round(size / self.patch_size), 1) * self.patch_size, self.size)
        side = min(long_side + self.patch_size, self.size)
        runtime, statistics = self.runtime, self.processor.image_processor
        shape = (len(images), 3, side, side)
        pixels = torch.full(shape, self.padding_value, dtype=runtime.score_dtype, device=runtime.device)
        for padded, image in zip(pixels, images, strict=True):
            resized = self._resize_image(image, long_side)
            padded[:, : resized.shape[1], : resized.shape[2]] = resized
        pixels = normalize_pixels(pixels, statistics.image_mean, statistics.image_std)
        return OwlInputs(pixels, [(image.height, image.width) for image in images], long_side=long_side)

    def embed(self, texts: Sequence[str]) -> Tensor:
        return torch.cat([self._encode_texts(batch) for batch in batched(texts, TEXT_BATCH_SIZE)])

    def forward(self, inputs: Inputs, vocabulary: Vocabulary) -> Proposals:
        boxes, features, bias = self.once(inputs, IMAGE_SITES, lambda: self._encode_regions(inputs))
        text = self.compute_class_embeddings(vocabulary, len(boxes), self._encode_texts)
        return Proposals(boxes, features, bias, text)

    def _resize_image(self, image: Image.Image, long_side: int) -> Tensor:
        """Return pixels [3, H, W] in [0, 1], with max(H, W) equal to `long_side`."""
        width, height = (max(side * long_side // max(image.size), 1) for side in image.size)
        resized = torch.from_numpy(np.array(image.resize((width, height), Image.Resampling.BILINEAR)))
        return (
            resized.to(self.runtime.device, non_blocking=True).movedim(-1, 0).to(self.runtime.score_dtype)
            / 255
        )

    def _tokenize_texts(self, texts: Sequence[str]) -> Tensor:
        """Pad only to the longest text: under a causal mask, padding changes nothing."""
        tokens = self.processor.tokenizer(list(texts), padding="longest", return_tensors="pt", verbose=False)
        limit = self.model.config.text_config.max_position_embeddings
        if tokens.input_ids.shape[1] > limit:
            longest = texts[int(tokens.attention_mask.sum(1).argmax())]
            raise UserError(
                f"{self.title} reads at most {limit - 2} tokens of a class or prompt. Shorten {longest!r}."
            )
        return tokens.input_ids

    def _encode_texts(self, texts: Sequence[str]) -> Tensor:
        pooled = self.clip.text_model(self._tokenize_texts(texts).to(self.runtime.device)).pooler_output
        return F.normalize(self.clip.text_projection(pooled.to(self.runtime.score_dtype)), dim=-1)

    def _crop_grid(self, values: Tensor, inputs: Inputs) -> Tensor:
        """Select from `values` [patches, C] of the full input the top-left patches that `inputs` covers."""
        full_size, size = self.size // self.patch_size, inputs.pixels.shape[-1] // self.patch_size
        return values.view(full_size, full_size, -1)[:size, :size].flatten(0, 1)

    def _embed_patches(self, inputs: Inputs) -> Tensor:
        vision = self.clip.vision_model
        patches = vision.embeddings.patch_embedding(self.pixels(inputs.pixels)).flatten(2).mT
        class_token = (vision.embeddings.class_embedding + self.positions[0]).expand(len(patches), 1, -1)
        tokens = torch.cat([class_token, patches + self._crop_grid(self.positions[1:], inputs)], 1)
        return vision.pre_layernorm(tokens).to(self.runtime.dtype)

    def _run_blocks(self, inputs: Inputs, block_count: int) -> Tensor:
        """Return the tokens after `block_count` blocks. A pass resumes from the first updated adapter."""
        if block_count == 0:
            return self._embed_patches(inputs)
        index = block_count - 1
        block = self.clip.vision_model.encoder.layers[index]
        earlier_sites = ",".join(["pixels", "norm", *(f"vision.{earlier}" for earlier in range(index))])
        tokens = self.once(inputs, earlier_sites, lambda: block(self._run_blocks(inputs, index), None))
        return self.vision_adapters[index](tokens)

    def _encode_regions(self, inputs: Inputs) -> tuple[Tensor, Tensor, Tensor]:
        """Return the boxes, features and bias of `Proposals`."""
        tokens = self._run_blocks(inputs, len(self.vision_adapters))
        tokens = self.clip.vision_model.post_layernorm(tokens).to(self.runtime.score_dtype)
        regions = self.head_adapter(self.model.layer_norm(tokens[:, 1:] * tokens[:, :1]))

        assert isinstance(inputs, OwlInputs)
        relative_boxes = (
            self.model.box_head(regions.detach()) + self._crop_grid(self.box_bias, inputs)
        ).sigmoid()
        extents = [max(size) * self.size / inputs.long_side for size in inputs.sizes]  # of the full input
        extent = torch.tensor(extents, dtype=regions.dtype).to(regions.device, non_blocking=True)
        boxes = box_convert(relative_boxes, "cxcywh", "xyxy") * extent[:, None, None]

        head = self.model.class_head
        scale = head.elu(head.logit_scale(regions)) + 1
        embeddings = head.dense0(regions)
        features = embeddings * (scale / (embeddings.norm(dim=-1, keepdim=True) + 1e-6))
        return boxes, features, head.logit_shift(regions) * scale


class OwlV2(OwlVit):
    """OWLv2. Its objectness head is not used: class scores rank the boxes, as in transformers."""

    repository = "google/owlv2-base-patch16-ensemble"
    title = "OWLv2"
    class_prefix = "Owlv2"
    padding_value = 0.0

    def _resize_image(self, image: Image.Image, long_side: int) -> Tensor:
        # The processor pads before it resizes, so a panorama is shrunk first to bound the memory.
        image = image.copy()
        image.thumbnail((4 * self.size, 4 * self.size))
        size = {"height": long_side, "width": long_side}
        processed = self.processor.image_processor(image, size=size, do_normalize=False, return_tensors="pt")
        return processed.pixel_values[0]
