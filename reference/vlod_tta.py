"""VLOD-TTA written plainly: autograd, a stock optimiser, and the equations as printed.

The library is tested against this file and timed against it, so it shares no code with the library.
A model here has `adapters`, `embed`, `embed_classes`, `prepare`, `__call__` and `detections`; see owl_vit.py.
"""

import copy
import math

import numpy as np
import torch
from scipy.sparse.csgraph import connected_components
from torch import nn
from torch.nn import functional as F
from torchvision.ops import batched_nms, box_iou, clip_boxes_to_image


class MlpAdapter(nn.Module):
    def __init__(self, width, reduction=16):
        super().__init__()
        self.down = nn.Linear(width, width // reduction, bias=False)
        self.up = nn.Linear(width // reduction, width, bias=False)
        nn.init.zeros_(self.up.weight)

    def forward(self, x):
        return x + self.up(F.gelu(self.down(x)))


def apply_class_wise_nms(boxes, logits, size, iou_threshold=0.7):
    scores = logits.sigmoid()
    rows, labels = (scores > 0.001).nonzero(as_tuple=True)
    scores, order = scores[rows, labels].topk(min(30_000, len(rows)))
    rows, labels = rows[order], labels[order]
    indices = batched_nms(boxes[rows], scores, labels, iou_threshold)[:300]
    return clip_boxes_to_image(boxes[rows[indices]], size), scores[indices], labels[indices]


def compute_cluster_sizes(boxes, labels, theta):
    sizes = torch.ones(len(boxes), dtype=boxes.dtype, device=boxes.device)
    for label in labels.unique():
        members = (labels == label).nonzero()[:, 0]
        graph = box_iou(boxes[members], boxes[members]) >= theta
        _, components = connected_components(graph.cpu().numpy(), directed=False)
        sizes[members] = torch.as_tensor(np.bincount(components)[components]).to(sizes)
    return sizes


class VlodTta:
    """`gamma=0` is plain entropy, `fusion=0` leaves out prompt selection, `rate=0` takes no step.

    `rate=None` is the automatic step.
    """

    def __init__(
        self,
        model,
        classes,
        pools,
        rate=5e-3,
        theta=0.5,
        gamma=1.1,
        top_m=600,
        rho=0.25,
        fusion=0.3,
        optimizer="adam",
        target_decrease=0.15,
    ):
        self.model = model
        self.rate = rate
        self.theta = theta
        self.gamma = gamma
        self.top_m = top_m
        self.rho = rho
        self.fusion = fusion
        self.optimizer_class = {"adam": torch.optim.Adam, "sgd": torch.optim.SGD}[optimizer]
        self.target_decrease = target_decrease
        with torch.no_grad():
            self.text = model.embed_classes(classes)
            self.prompts = torch.stack([model.embed(pools[name]) for name in classes]) if fusion else None
        self.residual = torch.zeros_like(self.text[0], requires_grad=True)
        self.initial = copy.deepcopy(model.adapters.state_dict())

    def compute_scores(self, pixels, size):
        boxes, s, head = self.model(pixels, size, self.text)
        if not self.fusion:
            return boxes, s
        classes, prompts, _ = self.prompts.shape
        e = F.normalize(self.prompts + self.residual, dim=-1)  # Eq. 4
        z = head(e.flatten(0, 1)).view(-1, classes, prompts)
        selected = z.mean(0).topk(max(math.ceil(self.rho * prompts), 1)).indices
        z_tilde = z.gather(2, selected.expand(len(z), -1, -1)).mean(2)
        return boxes, self.fusion * z_tilde + (1 - self.fusion) * s  # Eq. 5

    def loss(self, boxes, g):
        top = g.amax(1).topk(min(self.top_m, len(g))).indices
        p = g[top].softmax(1)
        entropy = -(p * g[top].log_softmax(1)).sum(1)
        if not self.gamma:
            return entropy.mean()  # Eq. 2
        w = compute_cluster_sizes(boxes[top].detach(), p.argmax(1), self.theta) ** self.gamma
        return (w * entropy).sum() / w.sum()  # Eq. 3

    def compute_polyak_rate(self, loss, parameters):
        """The rate at which the first step lowers `loss` by `target_decrease` of it, to first order.

        No weight moves by more than 0.1.
        """
        g = torch.cat([parameter.grad.flatten() for parameter in parameters if parameter.grad is not None])
        update = g / (g.abs() + 1e-8) if self.optimizer_class is torch.optim.Adam else g
        return min(self.target_decrease * loss.item() / (g @ update).item(), 0.1 / update.abs().max().item())

    def __call__(self, image):
        """Boxes, scores and labels."""
        pixels, size = self.model.prepare(image), (image.height, image.width)
        if self.rate != 0:
            parameters = [*self.model.adapters.parameters(), self.residual]
            loss = self.loss(*self.compute_scores(pixels, size))
            loss.backward()
            rate = self.rate or self.compute_polyak_rate(loss, parameters)
            optimizer = self.optimizer_class(parameters, lr=rate)
            optimizer.step()
            optimizer.zero_grad()
        with torch.no_grad():
            detections = self.model.detections(*self.compute_scores(pixels, size), size)
            self.model.adapters.load_state_dict(self.initial)
            self.residual.zero_()
        return detections
