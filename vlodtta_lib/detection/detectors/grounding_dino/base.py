"""What Grounding DINO's two back ends share: from captions and queries to proposals."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from itertools import count
from typing import Any, ClassVar, Self

import torch
from PIL.Image import Image
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint
from torchvision.ops import box_convert

from vlodtta_lib.detection.detectors.base import Detector, Inputs, validate_input_size
from vlodtta_lib.detection.detectors.grounding_dino.captions import Caption, build_captions
from vlodtta_lib.detection.postprocess import Postprocessing
from vlodtta_lib.detection.proposals import Proposals
from vlodtta_lib.detection.sites import MlpAdapter, NormAffine, Offset, Updates
from vlodtta_lib.detection.vocabulary import Vocabulary
from vlodtta_lib.runtime.device import Runtime

SHORT_SIDE, LONG_SIDE = 800, 1333
STRIDES = (8, 16, 32, 64)
MASKED_LOGIT = -1e4  # a probability of zero, with a finite entropy


@dataclass(frozen=True, kw_only=True)
class CaptionProposals(Proposals):
    """Each caption has separate queries, which score only that caption's classes."""

    proposal_caption_index: Tensor  # [B, N] the caption of each proposal
    class_caption_index: Tensor  # [K] the caption of each class

    def logits(self) -> Tensor:
        is_other_caption = self.proposal_caption_index[..., None] != self.class_caption_index
        return super().logits().masked_fill(is_other_caption, MASKED_LOGIT)

    def gather_rows(self, indices: Tensor) -> Self:
        caption_index = self.proposal_caption_index.gather(1, indices)
        return replace(super().gather_rows(indices), proposal_caption_index=caption_index)


@dataclass
class SeparateInputs(Inputs):
    """Padding would change an image's result, so each image keeps its shape and has a separate pass."""

    per_image: list[Inputs] = field(default_factory=list)


class GroundingDinoBase(Detector):
    """A back end loads its network, calls `attach_sites`, and implements the four methods before that."""

    postprocessing = Postprocessing(min_score=0, nms_iou=None)
    adapter_sites = "adapters:text"
    paper_defaults: ClassVar[Mapping[str, object]] = {"fusion": 0.1}

    def __init__(self, runtime: Runtime, size: int | None) -> None:
        # bf16's three digits cannot address the pixels of a feature map, as deformable attention must.
        super().__init__(replace(runtime, precision="fp32") if runtime.precision == "bf16" else runtime)
        self.batch_size = 1
        self.short_side = SHORT_SIDE if size is None else validate_input_size(size, stride=1)
        self.long_side = round(self.short_side * LONG_SIDE / SHORT_SIDE)

    def preprocess_image(self, image: Image) -> Tensor:
        """Return the resized and normalized pixels [1, 3, H, W]."""
        raise NotImplementedError

    def encode_image(self, pixels: Tensor) -> Any:
        """Run the image backbone, which is independent of the text."""
        raise NotImplementedError

    def decode_queries(
        self, feature_maps: Any, pixels: Tensor, caption: Caption
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return relative cxcywh boxes [N, 4], queries [N, D], image-fused tokens [L, D], and a bias."""
        raise NotImplementedError

    def encode_text(self, caption: Caption) -> Tensor:
        """Return tokens [L, D] from the text layers of `decode_queries`, with no image fused in."""
        raise NotImplementedError

    def attach_sites(
        self, tokenizer: Any, bert: Any, limits: tuple[int, int], blocks: Mapping[str, Iterable[nn.Module]]
    ) -> None:
        """`limits` are the maximum tokens per caption and the query count; `blocks` the layers by module."""
        max_tokens, self.query_count = limits
        min_size = next(side for side in count() if _count_cells(side, side) >= self.query_count) + 1
        validate_input_size(self.short_side, stride=1, min_size=min_size)
        self.get_captions = lru_cache(1)(
            lambda texts: build_captions(texts, tokenizer, max_tokens, self.runtime.device)
        )
        self.pixels = self.add_site("pixels", "pixels", Offset(3, self.long_side, self.long_side))
        self.prompt = self.add_site("prompt", "prompt", Offset())
        self._text_width, self._token_offset = bert.config.hidden_size, torch.zeros(())
        bert.embeddings.word_embeddings.register_forward_hook(lambda _, __, words: words + self._token_offset)
        for module, layers in {**blocks, "text": [layer.output for layer in bert.encoder.layer]}.items():
            for index, layer in enumerate(layers):
                norm = next(child for child in layer.modules() if isinstance(child, nn.LayerNorm))
                name = f"{module}.{index}"
                self.add_site(f"adapters:{module}", name, MlpAdapter(name, len(norm.weight)).attach_to(layer))
        for name, norm in bert.named_modules():
            if isinstance(norm, nn.LayerNorm):
                self.add_site("norm", name, NormAffine(norm.weight, norm.bias).attach_to(norm))

    def prepare(self, images: Sequence[Image], vocabulary: Vocabulary) -> Inputs:
        tokens = sum(caption.ids.shape[1] for caption in self.get_captions(tuple(vocabulary.classes)))
        self.prompt.shape = (tokens, self._text_width)
        sizes = [(image.height, image.width) for image in images]
        per_image = [
            Inputs(self._prepare_pixels(image), [size]) for image, size in zip(images, sizes, strict=True)
        ]
        return SeparateInputs(torch.empty(0), sizes, per_image=per_image)

    def embed(self, texts: Sequence[str]) -> Tensor:
        """Phrases do not attend to each other, so their grouping into captions changes nothing."""
        means = [
            caption.average_phrases(self.encode_text(caption))
            for caption in self.get_captions.__wrapped__(texts)
        ]
        return F.normalize(torch.cat(means), dim=-1)

    def compute_proposals(
        self, inputs: Inputs, vocabulary: Vocabulary, updates: Updates, probing: bool = False
    ) -> Proposals:
        assert isinstance(inputs, SeparateInputs)
        captions = self.get_captions(tuple(vocabulary.classes))
        outputs = []
        for index, image_inputs in enumerate(inputs.per_image):
            image_updates = {name: update[index, None] for name, update in updates.items()}
            outputs.append(self._propose_image(image_inputs, captions, image_updates, probing))
        boxes, features, bias, text, logit_residual = map(torch.stack, zip(*outputs, strict=True))
        indices = torch.arange(len(captions), device=boxes.device)
        class_indices = [
            index.expand(len(caption.spans)) for index, caption in zip(indices, captions, strict=True)
        ]
        return CaptionProposals(
            *(boxes, features, bias, text, logit_residual),
            proposal_caption_index=indices.repeat_interleave(self.query_count).expand(len(boxes), -1),
            class_caption_index=torch.cat(class_indices),
        )

    def _propose_image(
        self, inputs: Inputs, captions: list[Caption], updates: Updates, probing: bool
    ) -> tuple[Tensor, ...]:
        with self._apply_updates(updates, probing):
            feature_maps = self.once(
                inputs,
                "pixels,adapters:vision",
                lambda: self.encode_image(self._apply_pixel_site(inputs.pixels)),
            )
            offsets = self.prompt(inputs.pixels.new_zeros(self.prompt.shape))

        def run_caption(caption: Caption, offset: Tensor) -> tuple[Tensor, ...]:
            with self._apply_updates(updates, probing):
                self._token_offset = offset
                try:
                    boxes, queries, tokens, bias = self.decode_queries(feature_maps, inputs.pixels, caption)
                finally:
                    self._token_offset = torch.zeros(())
            text = caption.average_phrases(tokens)
            logits = caption.compute_phrase_logits(queries @ tokens.T + bias)
            logit_residual = logits - (queries @ text.T + bias)
            return boxes.detach(), queries, bias.expand(len(queries), 1), text, logit_residual

        # With several captions the backward pass computes each again, or memory would grow with the classes.
        run: Any = (
            run_caption if len(captions) == 1 else partial(checkpoint, run_caption, use_reentrant=False)
        )
        outputs = map(run, captions, offsets.split([caption.ids.shape[1] for caption in captions]))
        *columns, logit_residuals = zip(*outputs, strict=True)
        boxes, queries, bias, text = map(torch.cat, columns)
        [(height, width)] = inputs.sizes
        extent = torch.tensor([width, height] * 2).to(boxes.device, non_blocking=True)
        boxes = box_convert(boxes, "cxcywh", "xyxy") * extent
        length = text.detach().norm(dim=-1).mean()  # unit embeddings are scored as if of this length
        return boxes, queries * length, bias, text / length, torch.block_diag(*logit_residuals)

    def _prepare_pixels(self, image: Image) -> Tensor:
        """An image with fewer feature cells than queries is stretched; relative boxes are unaffected."""
        scale = min(self.short_side / min(image.size), self.long_side / max(image.size))
        short_side, long_side = sorted(int(side * scale) for side in image.size)
        min_short_side = next(
            side for side in count(short_side) if _count_cells(side, long_side) >= self.query_count
        )
        if min_short_side > short_side:
            sides = (min_short_side, long_side)
            image = image.resize(sides[::-1] if image.width > image.height else sides)
        return self.preprocess_image(image).to(self.runtime.device, self.runtime.dtype)

    def _apply_pixel_site(self, pixels: Tensor) -> Tensor:
        """The pixels' site is a square that every image fits in, so that one update applies to any image."""
        if self.pixels.update is None:
            return pixels
        height, width = pixels.shape[2:]
        return pixels + self.pixels(pixels.new_zeros(1, *self.pixels.shape))[..., :height, :width]


def _count_cells(height: int, width: int) -> int:
    """Return a lower bound on the cells of the feature maps: resizing may round each side down a pixel."""
    return sum(math.ceil((height - 1) / stride) * math.ceil((width - 1) / stride) for stride in STRIDES)
