"""SHOT (Liang et al., 2020): under a frozen classifier, train the encoder to be confident and diverse."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize, one_hot, pad

from vlodtta_lib.openworld.baselines.tent import Tent
from vlodtta_lib.openworld.filtering import cosines
from vlodtta_lib.openworld.method import is_cifar
from vlodtta_lib.runtime.entropy import entropy, entropy_of_mean
from vlodtta_lib.validation import NonNegativeFloat


@torch.no_grad()
def cluster_labels(features: Tensor, logits: Tensor) -> Tensor:
    """Two rounds of k-means from the probability-weighted centroids: [N, d] and [N, K] to labels [N]."""
    points = normalize(pad(features, (0, 1), value=1.0), dim=1)
    weights, labels = logits.softmax(dim=1), logits.argmax(dim=1)
    for _ in range(2):
        occupied = labels.unique()
        labels = occupied[cosines(points, weights[:, occupied].T @ points).argmax(dim=1)]
        weights = one_hot(labels, logits.shape[1]).to(points.dtype)
    return labels


@dataclass(frozen=True, kw_only=True)
class Shot(Tent):
    """SHOT: train the encoder on entropy, diversity and clustered pseudo-labels.

    The original clusters the whole target set once per epoch. In one pass there is only the batch.
    """

    trains: Literal["norm", "encoder", "all"] = "encoder"
    rate: NonNegativeFloat = 1e-4
    beta: NonNegativeFloat = 0.3

    @classmethod
    def get_model_defaults(cls, model: str | None) -> dict[str, object]:
        return super().get_model_defaults(model) | (
            {"optimizer": "sgd", "beta": 1e-3} if is_cifar(model) else {}
        )

    def loss(self, features: Tensor, logits: Tensor) -> Tensor:
        information = entropy_of_mean(logits) - entropy(logits).mean()
        return self.beta * cross_entropy(logits, cluster_labels(features, logits)) - information
