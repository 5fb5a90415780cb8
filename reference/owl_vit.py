"""OWL-ViT for the plain reference: transformers' model, prompted and padded as its makers evaluate it."""

import re

import torch
from PIL import Image
from torch import nn
from torch.nn import functional as F
from torchvision.ops import box_convert
from torchvision.transforms.functional import normalize, pil_to_tensor
from transformers import OwlViTForObjectDetection, OwlViTProcessor

from reference.vlod_tta import MlpAdapter, apply_class_wise_nms

TEMPLATES = [
    "itap of a {}.",
    "a bad photo of the {}.",
    "a origami {}.",
    "a photo of the large {}.",
    "a {} in a video game.",
    "art of the {}.",
    "a photo of the small {}.",
]


def fill_template(template, name):
    """The makers keep only letters, digits and hyphens."""
    return " ".join(re.findall("[a-z0-9-]+", template.format(name).lower()))


class OwlVit:
    """An adapter follows each of the last `adapter_blocks` vision blocks; 12 adapts every block."""

    def __init__(self, directory, dtype=torch.float32, device="cpu", adapter_blocks=5):
        self.model = OwlViTForObjectDetection.from_pretrained(directory).to(device, dtype)
        self.model.eval().requires_grad_(False)
        self.processor = OwlViTProcessor.from_pretrained(directory)
        self.size = self.model.config.vision_config.image_size
        blocks = self.model.owlvit.vision_model.encoder.layers[-adapter_blocks:]
        self.adapters = nn.ModuleList(MlpAdapter(block.embed_dim) for block in blocks).to(device, dtype)
        for block, adapter in zip(blocks, self.adapters, strict=True):
            block.register_forward_hook(lambda _module, _inputs, output, adapter=adapter: adapter(output))

    def embed(self, texts):
        tokens = self.processor(text=texts, return_tensors="pt").to(self.model.device)
        return F.normalize(self.model.owlvit.get_text_features(**tokens).pooler_output, dim=-1)

    def embed_classes(self, names):
        """The head is linear in the text, so the mean embedding scores the mean logit."""
        embeddings = [self.embed([fill_template(template, name) for name in names]) for template in TEMPLATES]
        return torch.stack(embeddings).mean(0)

    def prepare(self, image):
        width, height = (side * self.size // max(image.size) for side in image.size)
        resized = pil_to_tensor(image.resize((width, height), Image.Resampling.BILINEAR))
        pixels = resized.to(self.model.device, self.model.dtype) / 255
        pixels = F.pad(pixels, (0, self.size - width, 0, self.size - height), value=0.5)
        statistics = self.processor.image_processor
        return normalize(pixels, statistics.image_mean, statistics.image_std)[None]

    def __call__(self, pixels, size, text):
        """Return boxes [N, 4], the detector's logits [N, K], and its head as a function of embeddings."""
        grid, _ = self.model.image_embedder(pixels)
        regions, layers = grid.flatten(1, 2), self.model.class_head
        boxes = box_convert(self.model.box_predictor(regions, grid)[0], "cxcywh", "xyxy") * max(size)
        features = layers.dense0(regions[0])
        features = features / (features.norm(dim=-1, keepdim=True) + 1e-6)
        shift, scale = layers.logit_shift(regions[0]), F.elu(layers.logit_scale(regions[0])) + 1

        def score_embeddings(embeddings):
            return (features @ embeddings.T + shift) * scale

        return boxes, score_embeddings(text), score_embeddings

    detections = staticmethod(apply_class_wise_nms)
