"""OSTTA (Lee et al., 2023): TENT on the images whose confidence adaptation has not lowered."""

from dataclasses import dataclass
from functools import partial
from typing import ClassVar

from torch import Tensor

from vlodtta_lib.openworld.baselines.tent import Tent, TentLearner
from vlodtta_lib.openworld.context import AdaptationContext, Batch
from vlodtta_lib.openworld.method import Learner
from vlodtta_lib.runtime.entropy import entropy, entropy_of_mean
from vlodtta_lib.validation import NonNegativeFloat


def select_by_confidence_gain(logits: Tensor, source_logits: Tensor) -> Tensor:
    """A mask [N]: the source model's top class is at least as probable now. At first that is every image."""
    before, top = source_logits.softmax(dim=1).max(dim=1, keepdim=True)
    return (logits.softmax(dim=1).gather(1, top) >= before).squeeze(1)


def ostta_loss(logits: Tensor, source_logits: Tensor, diversity: float) -> Tensor:
    """The selected images' mean entropy, less `diversity` times the entropy of all [N, K] images' mean."""
    selected = select_by_confidence_gain(logits, source_logits)
    mean_entropy = (entropy(logits) * selected).sum() / selected.sum().clamp_min(1)
    return mean_entropy - diversity * entropy_of_mean(logits)


class OsttaLearner(TentLearner["Ostta"]):
    def __init__(self, method: "Ostta", context: AdaptationContext) -> None:
        super().__init__(method, context)
        self.source = partial(context.copy_source_model(), statistics=self.statistics)

    def loss(self, batch: Batch, accepted: Tensor, features: Tensor, logits: Tensor) -> Tensor:
        _, source_logits = self.source(batch.pixels)
        return ostta_loss(logits[accepted], source_logits[accepted], self.method.diversity)


@dataclass(frozen=True, kw_only=True)
class Ostta(Tent):
    """OSTTA: TENT on the images whose confidence has not fallen."""

    rate: NonNegativeFloat = 1e-3
    diversity: NonNegativeFloat = 0.5  # lambda

    learner_class: ClassVar[type[Learner]] = OsttaLearner
