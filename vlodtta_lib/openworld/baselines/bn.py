"""BN (Ioffe and Szegedy, 2015): normalise with the test batch's statistics, and train nothing."""

from dataclasses import dataclass
from typing import ClassVar, Literal

import torch
from torch import Tensor

from vlodtta_lib.openworld.classifier import Statistics
from vlodtta_lib.openworld.context import Batch
from vlodtta_lib.openworld.learners import SourceLearner
from vlodtta_lib.openworld.method import Learner, Method, Prediction


class BnLearner[B: Bn](SourceLearner[B]):
    statistics: Statistics = "batch"

    def run_model(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The features [B, d] that the filter reads, and their logits [B, K]."""
        return self.model(batch.pixels, self.statistics)

    def adapt(self, batch: Batch, accepted: Tensor, features: Tensor, logits: Tensor) -> Tensor:
        """Learn from the accepted images, and return the logits [B, K] to predict with."""
        return logits

    def step(self, batch: Batch) -> Prediction:
        is_dropping = self.method.rejected == "dropped"
        with torch.set_grad_enabled(not is_dropping):
            features, logits = self.run_model(batch)
        _, accepted = self.filter(features)
        if is_dropping:
            subset = batch.select(accepted)
            logits[accepted] = self.adapt(subset, accepted[accepted], *self.run_model(subset)).detach()
        else:
            loss_mask = torch.ones_like(accepted) if self.method.rejected == "in-loss" else accepted
            logits = self.adapt(batch, loss_mask, features, logits)
        return self.predict(features, logits)


@dataclass(frozen=True, kw_only=True)
class Bn(Method):
    """BN: normalize with the test batch's statistics, and train nothing.

    `rejected` sets the role of the images that fail the filter.

    "dropped" reruns the batch without them (VLBO's Appendix A.4). "in-statistics" keeps them in BN's
    statistics, and "in-loss" also in the loss, as the methods' original papers do.
    """

    rejected: Literal["in-statistics", "in-loss", "dropped"] = "dropped"

    learner_class: ClassVar[type[Learner]] = BnLearner
