"""`test` and `clip`, which never adapt, and the learners that the baselines build on."""

import warnings
from dataclasses import dataclass
from typing import ClassVar, Literal

import torch
from torch import Tensor, nn

from vlodtta_lib.openworld.classifier import Statistics
from vlodtta_lib.openworld.context import AdaptationContext, Batch
from vlodtta_lib.openworld.filtering import confidence, two_cluster_split
from vlodtta_lib.openworld.method import Learner, Method, Prediction
from vlodtta_lib.runtime.clip import LOGIT_SCALE
from vlodtta_lib.validation import NonNegativeFloat, UnitFloat


class SourceLearner[M: Method](Learner[M]):
    """A copy of the source model behind the shared filter, with the classifier's rows as prototypes."""

    statistics: Statistics = "stored"

    def __init__(self, method: M, context: AdaptationContext) -> None:
        super().__init__(method, context)
        self.model = context.copy_source_model()
        self.prototypes = self.model.head.weight.detach().clone()

    def filter(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Eq. 4 and 7: the scores [B] and the mask of accepted images, which is never empty."""
        scores = confidence(features.detach(), self.prototypes)
        return scores, two_cluster_split(scores, self.method.split)

    def predict(self, features: Tensor, logits: Tensor) -> Prediction:
        scores, accepted = self.filter(features)
        extras = {"features": features, "source_logits": logits, "prototypes": self.prototypes}
        return Prediction.of(accepted, logits, scores, source_score=scores, **extras)

    def step(self, batch: Batch) -> Prediction:
        with torch.no_grad():
            return self.predict(*self.model(batch.pixels, self.statistics))

    def extract_features(self, batch: Batch) -> Tensor:
        return self.model(batch.pixels, self.statistics)[0]


@dataclass(frozen=True, kw_only=True)
class Test(Method):
    """The source model without adaptation."""

    __test__ = False  # pytest would collect it

    learner_class: ClassVar[type[Learner]] = SourceLearner


class ClipLearner[M: Method](Learner[M]):
    def filter(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Eq. 8 and 7: the scores [B] and the mask of accepted images."""
        scores = batch.clip_cosines.amax(dim=1)
        return scores, two_cluster_split(scores, self.method.split)

    def step(self, batch: Batch) -> Prediction:
        scores, accepted = self.filter(batch)
        logits = LOGIT_SCALE * batch.clip_cosines
        return Prediction.of(accepted, logits, scores, clip_score=scores, clip_features=batch.clip_features)


@dataclass(frozen=True, kw_only=True)
class ZeroShotClip(Method):
    """CLIP alone (Eq. 2), filtered by its own confidence (Eq. 8). It takes any class names."""

    needs_source: ClassVar[bool] = False
    needs_clip: ClassVar[bool] = True
    learner_class: ClassVar[type[Learner]] = ClipLearner


class GradientLearner[G: GradientMethod](SourceLearner[G]):
    """Predict on the whole batch's statistics, then step on the accepted images."""

    statistics: Statistics = "batch"

    def __init__(self, method: G, context: AdaptationContext) -> None:
        super().__init__(method, context)
        self.optimizer = method.make_optimizer(self.model.unfreeze_parameters(method.trains))

    def loss(self, batch: Batch, accepted: Tensor, features: Tensor, logits: Tensor) -> Tensor | None:
        """The loss from the whole batch's outputs. Override it where the loss has state or needs pixels."""
        return self.method.loss(features[accepted], logits[accepted])

    def step_optimizer(self, loss: Tensor | None) -> None:
        if loss is None:
            return
        if not loss.isfinite():
            warnings.warn(
                f"{type(self.method).__name__} diverged at `rate={self.method.rate:g}`: its loss is not "
                "finite, so its further predictions are arbitrary. Lower `rate` or raise `batch_size`.",
                stacklevel=2,
            )
            return
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()

    def step(self, batch: Batch) -> Prediction:
        features, logits = self.model(batch.pixels, self.statistics)
        _, accepted = self.filter(features)
        self.step_optimizer(self.loss(batch, accepted, features, logits))
        return self.predict(features, logits)


@dataclass(frozen=True, kw_only=True)
class GradientMethod(Method):
    """One gradient step per batch. For a method like TENT, override `loss` and nothing else."""

    optimizer: Literal["sgd", "nesterov", "adam"] = "sgd"
    rate: NonNegativeFloat = 2.5e-4
    momentum: UnitFloat = 0.9
    trains: Literal["norm", "encoder", "all"] = "norm"

    def loss(self, features: Tensor, logits: Tensor) -> Tensor | None:
        """Compute the objective on the images that the filter accepts.

        Args:
            features: [N, d] encoder outputs.
            logits: [N, K] classifier outputs.

        Returns:
            A scalar to minimize, or None to skip the step.

        Example:
            def loss(self, features, logits):
                return -logits.log_softmax(1).amax(1).mean()
        """
        raise NotImplementedError

    def make_optimizer(self, parameters: list[nn.Parameter]) -> torch.optim.Optimizer:
        if self.optimizer == "adam":
            return torch.optim.Adam(parameters, self.rate)
        nesterov = self.optimizer == "nesterov" and self.momentum > 0
        return torch.optim.SGD(parameters, self.rate, self.momentum, nesterov=nesterov)

    learner_class: ClassVar[type[Learner]] = GradientLearner
