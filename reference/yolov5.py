"""YOLOv5 for the plain reference: its layers written out, with appendix A.4's adapters. Use `fusion=0`."""

from functools import partial

import torch
from torch import nn
from torchvision.ops import box_convert

from reference.convolutional import attach_adapters, letterbox_image, restore_boxes
from reference.vlod_tta import apply_class_wise_nms

COCO_NAMES = {
    "aeroplane": "airplane",
    "motorbike": "motorcycle",
    "sofa": "couch",
    "table": "dining table",
    "tv monitor": "tv",
}


# The checkpoint holds each layer's attributes, so these classes need no constructors.
class Conv(nn.Module):
    def forward(self, x):
        return self.act(self.bn(self.conv(x)))


class Bottleneck(nn.Module):
    def forward(self, x):
        return x + self.cv2(self.cv1(x)) if self.add else self.cv2(self.cv1(x))


class C3(nn.Module):
    def forward(self, x):
        return self.cv3(torch.cat([self.m(self.cv1(x)), self.cv2(x)], 1))


class SPPF(nn.Module):
    def forward(self, x):
        maps = [self.cv1(x)]
        for _ in range(3):
            maps.append(self.m(maps[-1]))
        return self.cv2(torch.cat(maps, 1))


class Concat(nn.Module):
    def forward(self, maps):
        return torch.cat(maps, 1)


class Detect(nn.Module):
    def forward(self, maps):
        """Return one image's boxes [N, 4] and scores [N, classes]."""
        boxes, scores = [], []
        for x, conv, anchors, stride in zip(maps, self.m, self.anchors, self.stride.tolist(), strict=True):
            height, width = x.shape[2:]
            y = conv(x).view(self.na, self.no, height, width).permute(0, 2, 3, 1).sigmoid()
            cells = torch.cartesian_prod(torch.arange(height), torch.arange(width)).flip(1).to(y)
            centers = 2 * y[..., :2] - 0.5 + cells.view(height, width, 2)
            sides = (2 * y[..., 2:4]) ** 2 * anchors[:, None, None]
            boxes.append(torch.cat([centers, sides], -1).flatten(0, 2) * stride)
            scores.append((y[..., 4:5] * y[..., 5:]).flatten(0, 2))
        return box_convert(torch.cat(boxes), "cxcywh", "xyxy"), torch.cat(scores)


class Model(nn.Module):
    def forward(self, x):
        outputs = [x]
        for layer in self.model:
            sources = [outputs[index + (index >= 0)] for index in torch.tensor(layer.f).view(-1).tolist()]
            outputs.append(layer(sources if isinstance(layer.f, list) else sources[0]))
        return outputs[-1]


class Ignored:
    """Replaces the training statistics, which are NumPy arrays."""

    def __init__(self, *arguments):
        pass

    def __setstate__(self, state):
        pass


def load_model(checkpoint):
    layers = [Conv, Bottleneck, C3, SPPF, Concat, Detect, Model]
    layers += [nn.Sequential, nn.ModuleList, nn.Conv2d, nn.BatchNorm2d, nn.SiLU, nn.MaxPool2d, nn.Upsample]
    classes = {layer.__name__: layer for layer in layers}
    names = torch.serialization.get_unsafe_globals_in_checkpoint(checkpoint)
    with torch.serialization.safe_globals(
        [(classes.get(name.split(".")[-1], Ignored), name) for name in names]
    ):
        return torch.load(checkpoint, map_location="cpu", weights_only=True)["model"]


class YoloV5:
    def __init__(self, checkpoint, size=640, dtype=torch.float32, device="cpu"):
        self.model = load_model(checkpoint).to(device, dtype).eval().requires_grad_(False)
        self.size, self.dtype, self.device = size, dtype, device
        blocks = [block for block in self.model.modules() if isinstance(block, Conv)]
        self.adapters = attach_adapters(blocks).to(device, dtype)

    def embed_classes(self, names):
        """Return one-hot vectors over the model's classes."""
        indices = [self.model.names.index(COCO_NAMES.get(name, name)) for name in names]
        return torch.eye(len(self.model.names), dtype=self.dtype, device=self.device)[indices]

    def prepare(self, image):
        return letterbox_image(image, self.size).to(self.device, self.dtype) / 255

    def __call__(self, pixels, size, text):
        boxes, scores = self.model(pixels)
        logits = scores[:, text.argmax(1)].logit(torch.finfo(self.dtype).tiny)
        return restore_boxes(boxes.detach(), size, self.size), logits, None

    detections = staticmethod(partial(apply_class_wise_nms, iou_threshold=0.6))
