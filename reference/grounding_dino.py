"""Grounding DINO for the plain reference: transformers' forward pass, with adapters in BERT.

The class names must fit one caption. Prompts are encoded once, apart from any image, as the library does.
"""

import torch
from torch import nn
from torch.nn import functional as F
from torchvision.ops import box_convert, clip_boxes_to_image
from transformers import AutoTokenizer, GroundingDinoForObjectDetection, GroundingDinoImageProcessorPil

from reference.vlod_tta import MlpAdapter


class GroundingDino:
    def __init__(self, directory, classes, size=800, dtype=torch.float32, device="cpu"):
        self.model = GroundingDinoForObjectDetection.from_pretrained(directory).to(device, dtype)
        self.model.eval().requires_grad_(False)
        self.tokenizer = AutoTokenizer.from_pretrained(directory)
        sides = {"shortest_edge": size, "longest_edge": round(size * 1333 / 800)}
        self.processor = GroundingDinoImageProcessorPil(size=sides)

        self.caption = self.tokenizer("".join(f"{name}. " for name in classes), return_tensors="pt").to(
            device
        )
        self.spans = torch.zeros(len(classes), self.caption.input_ids.shape[1], dtype=dtype, device=device)
        start = 0
        for row, name in zip(self.spans, classes, strict=True):
            first, last = self.caption.char_to_token(start), self.caption.char_to_token(start + len(name) - 1)
            row[first : last + 1] = 1 / (last + 1 - first)
            start += len(name) + 2

        bert = self.model.model.text_backbone
        self.adapters = nn.ModuleList(MlpAdapter(bert.config.hidden_size) for _ in bert.encoder.layer)
        for block, adapter in zip(bert.encoder.layer, self.adapters.to(device, dtype), strict=True):
            block.output.register_forward_hook(
                lambda _module, _inputs, output, adapter=adapter: adapter(output)
            )

    def embed(self, texts):
        network, rows = self.model.model, []
        for text in texts:
            ids = self.tokenizer(f"{text}.", add_special_tokens=False, return_tensors="pt").input_ids
            ids = ids.to(self.model.device)
            tokens = network.text_projection(network.text_backbone(ids).last_hidden_state)
            attention_mask = torch.ones_like(ids, dtype=torch.bool)[..., None].repeat(1, 1, ids.shape[1])
            for layer in network.encoder.layers:
                positions = layer.get_text_position_embeddings(tokens, None, None)
                tokens = layer.fusion_layer.layer_norm_text(tokens)
                tokens = layer.text_enhancer_layer(tokens, attention_mask, positions)[0]
            rows.append(tokens[0, :-1].mean(0))
        return F.normalize(torch.stack(rows), dim=-1)

    embed_classes = embed

    def prepare(self, image):
        return self.processor(image, return_tensors="pt").pixel_values.to(self.model.device, self.model.dtype)

    def __call__(self, pixels, size, _text):
        output = self.model(pixels, **self.caption)
        queries, tokens = output.last_hidden_state[0], output.encoder_last_hidden_state_text[0]
        scores = (queries @ tokens.T).sigmoid() @ self.spans.T
        length = (self.spans @ tokens).detach().norm(dim=-1).mean()
        boxes = box_convert(output.pred_boxes[0].detach(), "cxcywh", "xyxy")
        boxes = boxes * boxes.new_tensor([size[1], size[0]] * 2)
        return boxes, scores.logit(), lambda embeddings: length * queries @ embeddings.T

    @staticmethod
    def detections(boxes, logits, size):
        scores, pairs = logits.sigmoid().flatten().topk(min(300, logits.numel()))
        return clip_boxes_to_image(boxes[pairs // logits.shape[1]], size), scores, pairs % logits.shape[1]
