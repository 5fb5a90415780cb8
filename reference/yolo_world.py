"""YOLO-World for the plain reference: ultralytics' forward pass, with appendix A.4's adapters."""

import torch

from reference.convolutional import attach_adapters, letterbox_image, restore_boxes
from reference.vlod_tta import apply_class_wise_nms
from vlodtta_lib.detection.detectors.yolo import offline_ultralytics  # noqa: F401

# isort: split
from ultralytics.nn.modules import Conv
from ultralytics.nn.tasks import load_checkpoint
from ultralytics.utils.ops import xywh2xyxy


class YoloWorld:
    """`embed` gives CLIP's unit embeddings of texts, which the paper computes offline."""

    def __init__(self, checkpoint, embed, size=640, dtype=torch.float32, device="cpu"):
        self.model = load_checkpoint(str(checkpoint))[0].to(device, dtype).requires_grad_(False)
        self.embed = self.embed_classes = embed
        self.size, self.dtype, self.device = size, dtype, device
        modules = self.model.model[:-1].named_modules()
        blocks = [block for name, block in modules if isinstance(block, Conv) or ".projections." in name]
        self.adapters = attach_adapters(blocks).to(device, dtype)
        self.head, self.regions = self.model.model[-1], []
        for branch in self.head.cv3:
            branch.register_forward_hook(lambda _module, _inputs, output: self.regions.append(output))

    def prepare(self, image):
        return letterbox_image(image, self.size).to(self.device, self.dtype) / 255

    def __call__(self, pixels, size, text):
        self.head.nc = len(text)
        decoded, raw = self.model.predict(pixels, txt_feats=text[None])
        regions, self.regions = self.regions, []

        def score_embeddings(embeddings):
            levels = [level(x, embeddings[None]) for level, x in zip(self.head.cv4, regions, strict=True)]
            return torch.cat([logits[0].flatten(1) for logits in levels], 1).T

        boxes = restore_boxes(xywh2xyxy(decoded[0, :4].T.detach()), size, self.size)
        return boxes, raw["scores"][0].T, score_embeddings

    detections = staticmethod(apply_class_wise_nms)
