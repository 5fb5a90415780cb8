"""Self-training with a mean teacher, with and without IoU weights (appendix A.3, which gives no settings).

The teacher is an update that persists between images. It labels an image; the student starts from it,
takes one step on those labels and predicts; the teacher is the exponential moving average of the students.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from vlodtta_lib.detection.episode import Episode
from vlodtta_lib.detection.iwe import cluster_weights
from vlodtta_lib.detection.method_base import GradientMethod, State, includes_text_sites
from vlodtta_lib.detection.proposals import Detections
from vlodtta_lib.detection.step import compute_gradients
from vlodtta_lib.validation import PositiveInt, UnitFloat


def pseudo_label_loss(logits: Tensor, weights: Tensor, keep_above: float) -> Tensor:
    """Weighted binary cross-entropy against the best class of each proposal that is kept as a label.

    Logits [B, M, K], weights [B, M] -> [B]. `keep_above` is a fraction of the image's best score.
    """
    scores, labels = logits.detach().sigmoid().max(-1)
    weights = weights * (scores >= keep_above * scores.amax(-1, keepdim=True))
    targets = torch.zeros_like(logits).scatter(-1, labels[..., None], 1.0)
    losses = F.binary_cross_entropy_with_logits(logits, targets, reduction="none").sum(-1)
    return (weights * losses).sum(-1) / weights.sum(-1)


@dataclass(frozen=True)
class PseudoLabel(GradientMethod):
    """Self-training on a mean teacher's pseudo-labels. The teacher persists between images."""

    sites: str = "adapters"
    top_m: PositiveInt = 600
    keep_above: UnitFloat = 0.5
    momentum: UnitFloat = 0.99

    @property
    def independent(self) -> bool:
        return False

    @property
    def requires_text_encoder(self) -> bool:
        return includes_text_sites(self.sites)

    def compute_weights(self, boxes: Tensor, logits: Tensor) -> Tensor:
        return torch.ones_like(logits[..., 0])

    def detect(self, episode: Episode, state: State) -> list[Detections]:
        zeros = episode.create_zero_updates(self.sites)
        teacher = {
            name: state.get(name, zero).to(zero).detach().requires_grad_() for name, zero in zeros.items()
        }
        with torch.enable_grad():
            top = episode.run_forward_pass(teacher).top(self.top_m)
            logits = top.logits()
            weights = self.compute_weights(top.boxes, logits.detach())
            loss = pseudo_label_loss(logits, weights, self.keep_above)
        step = self.compute_updates(compute_gradients(loss, teacher))
        student = {name: teacher[name] + step[name] for name in teacher}
        state.update({name: student[name].lerp(teacher[name], self.momentum) for name in teacher})
        return episode.detections(episode.run_forward_pass(student))


@dataclass(frozen=True)
class Iwpl(PseudoLabel):
    """Self-training with a mean teacher, each pseudo-label weighted by the size of its IoU cluster."""

    theta: UnitFloat = 0.5

    def compute_weights(self, boxes: Tensor, logits: Tensor) -> Tensor:
        return cluster_weights(boxes, logits, self.theta, gamma=1)
