"""OWT3: OWTTT (Li et al., 2023) as VLBO runs it, on the classifier's rows and without source images.

Known images are pulled towards their class's prototype, and outliers towards a pool of outlier prototypes.
"""

from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize

from vlodtta_lib.openworld.classifier import Statistics
from vlodtta_lib.openworld.context import AdaptationContext, Batch
from vlodtta_lib.openworld.filtering import Criterion, confidence, cosines, two_cluster_split
from vlodtta_lib.openworld.learners import GradientLearner, GradientMethod
from vlodtta_lib.openworld.method import Learner, Prediction, is_cifar
from vlodtta_lib.validation import NonNegativeFloat, PositiveInt

TEMPERATURE = 0.1


def clustering_loss(to_classes: Tensor, to_pool: Tensor, accepted: Tensor) -> Tensor:
    """From cosines to the classes [B, K] and to the nearest outlier prototype [B], which is class K + 1.

    Of each side only the half furthest from the threshold counts; an empty side adds nothing.
    """
    logits = torch.cat([to_classes, to_pool[:, None]], dim=1) / TEMPERATURE
    order = to_classes.amax(dim=1).argsort(stable=True)
    known, outliers = order[accepted[order]].flip(0), order[~accepted[order]]
    known, outliers = known[: (len(known) + 1) // 2], outliers[: (len(outliers) + 1) // 2]
    terms = [
        cross_entropy(logits[known, :-1], to_classes[known].argmax(dim=1), reduction="none"),
        -logits[outliers].log_softmax(dim=1)[:, -1],
    ]
    return torch.stack([term.sum() / max(1, len(term)) for term in terms]).mean()


def expand_pool(pool: Tensor, outliers: Tensor, prototypes: Tensor, size: int, split: Criterion) -> Tensor:
    """Add to `pool` [P, d] the outliers [N, d] that are far from every prototype, lowest score first."""
    similarity = confidence(outliers, torch.cat([prototypes, pool]))
    is_near = two_cluster_split(similarity, split)
    limit = 1.0 if is_near.all() else similarity[is_near].min()
    scores = confidence(outliers, prototypes)
    for index in scores.argsort(stable=True):
        feature = normalize(outliers[index][None], dim=1)
        # The first test is implied by the second, but for rounding, which would admit the boundary image.
        if similarity[index] < limit and (len(pool) == 0 or confidence(feature, pool) < limit):
            pool = torch.cat([pool, feature])[-size:]
    return pool


class Owt3Learner[W: Owt3](GradientLearner[W]):
    def __init__(self, method: W, context: AdaptationContext) -> None:
        super().__init__(method, context)
        self.statistics = method.statistics
        self.pool = self.prototypes[:0]
        self.training_queue = self.inference_queue = self.prototypes.new_zeros(0)

    def apply_threshold(self, scores: Tensor, queue: Tensor) -> tuple[Tensor, Tensor]:
        """The mask of accepted images [B], and the queue with their scores in it."""
        queue = torch.cat([queue, scores])[-max(self.method.queue, len(scores)) :]
        return two_cluster_split(queue, self.method.split)[-len(scores) :], queue

    def accumulate_gradients(self, batch: Batch) -> Tensor:
        """Backpropagate the clustering loss. Returns the mask of accepted images."""
        method = self.method
        features, _ = self.model(batch.pixels, self.statistics)
        to_classes = cosines(features, self.prototypes)
        accepted, self.training_queue = self.apply_threshold(
            to_classes.detach().amax(dim=1), self.training_queue
        )
        if len(self.pool):
            loss = clustering_loss(to_classes, confidence(features, self.pool), accepted)
            (method.clustering * loss).backward()
        if not accepted.all():
            outliers = features.detach()[~accepted]
            self.pool = expand_pool(self.pool, outliers, self.prototypes, method.pool_size, method.split)
        return accepted

    def step(self, batch: Batch) -> Prediction:
        self.accumulate_gradients(batch)
        self.optimizer.step()
        self.optimizer.zero_grad()
        with torch.no_grad():
            features, _ = self.model(batch.pixels, self.statistics)
        to_classes = cosines(features, self.prototypes)
        scores = to_classes.amax(dim=1)
        accepted, self.inference_queue = self.apply_threshold(scores, self.inference_queue)
        extras = {"source_score": scores, "features": features, "prototypes": self.prototypes}
        return Prediction.of(accepted, to_classes, scores, **extras)


@dataclass(frozen=True, kw_only=True)
class Owt3(GradientMethod):
    """OWT3: prototype clustering on the classifier's rows, without source images."""

    trains: Literal["norm", "encoder", "all"] = "encoder"
    rate: NonNegativeFloat = 1e-3
    clustering: NonNegativeFloat = 0.05
    pool_size: PositiveInt = 100
    queue: Annotated[int, Field(ge=0)] = 0  # the last scores that are split; never less than the batch
    statistics: Statistics = "batch"

    @classmethod
    def get_model_defaults(cls, model: str | None) -> dict[str, object]:
        rate = 1e-2 if str(model).startswith("cifar10-") else 1e-3
        cifar = {"rate": rate, "clustering": 0.2, "statistics": "stored"}
        return super().get_model_defaults(model) | (cifar if is_cifar(model) else {})

    learner_class: ClassVar[type[Learner]] = Owt3Learner
