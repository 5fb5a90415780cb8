"""UniEnt (Gao et al., 2024): lower the entropy of images that look known, and raise that of the others."""

from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import torch
from torch import Tensor

from vlodtta_lib.openworld.baselines.tent import Tent, TentLearner
from vlodtta_lib.openworld.context import AdaptationContext, Batch
from vlodtta_lib.openworld.filtering import confidence
from vlodtta_lib.openworld.method import Learner
from vlodtta_lib.runtime.entropy import entropy, entropy_of_mean
from vlodtta_lib.validation import NonNegativeFloat


def estimate_known_posterior(scores: Tensor) -> Tensor:
    """Scores [N] to the probability [N] of the upper of two Gaussians. Equal scores are all known."""
    from sklearn.mixture import GaussianMixture

    low, high = scores.aminmax()
    if low == high:
        return torch.ones_like(scores)
    scaled = ((scores - low) / (high - low)).cpu().double().numpy()[:, None]
    mixture = GaussianMixture(2, random_state=0).fit(scaled)
    return scores.new_tensor(mixture.predict_proba(scaled)[:, mixture.means_.argmax()])


def unient_loss(logits: Tensor, known: Tensor, outlier_weight: float, diversity: float, soft: bool) -> Tensor:
    """From logits [N, K] and the posterior [N]. Each term averages over its images, or if `soft` over all."""
    weights = torch.stack([known, 1 - known]) if soft else torch.stack([known >= 0.5, known < 0.5])
    counts = len(logits) if soft else weights.sum(dim=1).clamp_min(1)
    known_entropy, outlier_entropy = (weights * entropy(logits)).sum(dim=1) / counts
    return known_entropy - outlier_weight * outlier_entropy - diversity * entropy_of_mean(logits)


class UnientLearner(TentLearner["Unient"]):
    def __init__(self, method: "Unient", context: AdaptationContext) -> None:
        super().__init__(method, context)
        self.source = partial(context.copy_source_model(), statistics=self.statistics)

    def loss(self, batch: Batch, accepted: Tensor, features: Tensor, logits: Tensor) -> Tensor:
        source_features, _ = self.source(batch.pixels)
        known = estimate_known_posterior(confidence(source_features[accepted], self.prototypes))
        method = self.method
        return unient_loss(logits[accepted], known, method.outlier_weight, method.diversity, method.soft)


@dataclass(frozen=True, kw_only=True)
class Unient(Tent):
    """UniEnt: lower the entropy of probably known images, and raise that of the others."""

    rate: NonNegativeFloat = 1e-3
    outlier_weight: NonNegativeFloat = 0.2  # lambda 1
    diversity: NonNegativeFloat = 0.2  # lambda 2
    soft: bool = False  # UniEnt+

    learner_class: ClassVar[type[Learner]] = UnientLearner
