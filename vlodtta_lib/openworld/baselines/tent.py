"""TENT (Wang et al., 2021): BN, and a step on its scales and shifts that lowers the predictions' entropy."""

from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from vlodtta_lib.openworld.baselines.bn import Bn, BnLearner
from vlodtta_lib.openworld.context import Batch
from vlodtta_lib.openworld.learners import GradientLearner, GradientMethod
from vlodtta_lib.openworld.method import Learner, is_cifar
from vlodtta_lib.runtime.entropy import entropy


class TentLearner[T: Tent](BnLearner[T], GradientLearner[T]):
    """The prediction is the pass before the step. Most later methods are this one with another loss."""

    def adapt(self, batch: Batch, accepted: Tensor, features: Tensor, logits: Tensor) -> Tensor:
        self.step_optimizer(self.loss(batch, accepted, features, logits))
        return logits


@dataclass(frozen=True, kw_only=True)
class Tent(Bn, GradientMethod):
    """TENT: minimize entropy over the norm layers."""

    @classmethod
    def get_model_defaults(cls, model: str | None) -> dict[str, object]:
        return super().get_model_defaults(model) | (
            {"optimizer": "adam", "rate": 1e-3} if is_cifar(model) else {}
        )

    def loss(self, features: Tensor, logits: Tensor) -> Tensor:
        return entropy(logits).mean()

    learner_class: ClassVar[type[Learner]] = TentLearner
