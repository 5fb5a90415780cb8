"""EATA (Niu et al., 2022): TENT on reliable, non-redundant images, with a Fisher regularizer."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity, cross_entropy

from vlodtta_lib.openworld.baselines.source_images import iterate_source_batches
from vlodtta_lib.openworld.baselines.tent import Tent, TentLearner
from vlodtta_lib.openworld.context import AdaptationContext, Batch
from vlodtta_lib.openworld.method import Learner, is_cifar
from vlodtta_lib.runtime.entropy import entropy
from vlodtta_lib.validation import NonNegativeFloat, PositiveInt, UnitFloat


def get_published_epsilon(classes: int) -> float:
    """For 10, 100 and 1,000 classes. With few, every prediction resembles the mean and 0.05 selects none."""
    return 0.4 if classes < 100 else 0.1 if classes < 200 else 0.05


def select_samples(logits: Tensor, history: Tensor | None, margin: float, epsilon: float) -> Tensor:
    """A mask [N]: entropy below the margin, and a prediction unlike `history` [K], past selections' mean."""
    reliable = entropy(logits) < margin
    if history is None:
        return reliable
    return reliable & (cosine_similarity(logits.softmax(dim=1), history[None]) < epsilon)


def weighted_entropy(logits: Tensor, margin: float) -> Tensor:
    """The mean of H exp(E0 - H) over [N, K]; the weight carries no gradient."""
    entropies = entropy(logits)
    return (entropies * (margin - entropies.detach()).exp()).mean()


def flatten_tensors(tensors: Iterable[Tensor]) -> Tensor:
    return torch.cat([tensor.flatten() for tensor in tensors])


class EataLearner(TentLearner["Eata"]):
    def __init__(self, method: "Eata", context: AdaptationContext) -> None:
        super().__init__(method, context)
        self.margin = method.margin * math.log(len(context.classes))
        self.epsilon = (
            get_published_epsilon(len(context.classes)) if method.epsilon is None else method.epsilon
        )
        self.trained = self.optimizer.param_groups[0]["params"]
        self.anchor = flatten_tensors(self.trained).detach()
        self.fisher = self.compute_fisher_weights()
        self.history: Tensor | None = None

    @torch.enable_grad()
    def compute_fisher_weights(self) -> Tensor:
        """The squared gradient of the loss against the model's own labels, averaged over source batches."""
        total, count = torch.zeros_like(self.anchor), 0
        for pixels in iterate_source_batches(
            self.context, self.method.source_batch_size, self.method.source_limit
        ):
            _, logits = self.model(pixels, self.statistics)
            loss = cross_entropy(logits, logits.argmax(dim=1))
            total += flatten_tensors(torch.autograd.grad(loss, self.trained, materialize_grads=True)).square()
            count += 1
        return total / count

    def loss(self, batch: Batch, accepted: Tensor, features: Tensor, logits: Tensor) -> Tensor | None:
        selected = logits[accepted & select_samples(logits, self.history, self.margin, self.epsilon)]
        if len(selected) == 0:
            return None
        mean = selected.detach().softmax(dim=1).mean(dim=0)
        self.history = mean if self.history is None else 0.9 * self.history + 0.1 * mean
        penalty = (self.fisher * (flatten_tensors(self.trained) - self.anchor).square()).sum()
        return weighted_entropy(selected, self.margin) + self.method.beta * penalty


@dataclass(frozen=True, kw_only=True)
class Eata(Tent):
    """EATA: TENT on reliable, non-redundant images, with a Fisher regularizer."""

    margin: UnitFloat = 0.4  # E0, as a fraction of ln K
    epsilon: UnitFloat | None = None  # by the number of classes
    beta: NonNegativeFloat = 2000.0
    source_limit: PositiveInt = 2000
    source_batch_size: PositiveInt = 64

    needs_source_images: ClassVar[bool] = True

    @classmethod
    def get_model_defaults(cls, model: str | None) -> dict[str, object]:
        return super().get_model_defaults(model) | ({"beta": 1.0} if is_cifar(model) else {})

    learner_class: ClassVar[type[Learner]] = EataLearner
