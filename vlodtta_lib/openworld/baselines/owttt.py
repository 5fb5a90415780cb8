"""OWTTT (Li et al., 2023): OWT3 with prototypes from source images, and distribution alignment."""

from dataclasses import dataclass
from typing import Annotated, ClassVar

import torch
from pydantic import Field
from torch import Tensor
from torch.distributions import MultivariateNormal, kl_divergence
from torch.nn.functional import normalize, one_hot

from vlodtta_lib.errors import MissingError
from vlodtta_lib.openworld.baselines.owt3 import Owt3, Owt3Learner
from vlodtta_lib.openworld.baselines.source_images import SOURCE_IMAGES_HINT, iterate_source_batches
from vlodtta_lib.openworld.classifier import Statistics
from vlodtta_lib.openworld.context import AdaptationContext, Batch
from vlodtta_lib.openworld.method import Learner, is_cifar
from vlodtta_lib.validation import NonNegativeFloat, PositiveInt

WINDOW_SIZE = 1280  # images that the target Gaussian averages over
ALIGNMENT_SCALE = 0.05
BN_MOMENTUM = 0.1


def update_gaussian(mean: Tensor, covariance: Tensor, features: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Fold features [N, d] into a running mean [d] and covariance [d, d]. `count` includes these N."""
    weight = 1 / max(min(count, WINDOW_SIZE), len(features))
    centered = features - mean
    shift = weight * centered.sum(dim=0)
    spread = weight * (centered.T @ centered - len(features) * covariance)
    return mean + shift, covariance + spread - shift.outer(shift)


def alignment_loss(source: tuple[Tensor, Tensor], target: tuple[Tensor, Tensor]) -> Tensor:
    """Both KL divergences between two (mean [d], covariance [d, d]), each with a ridge on its diagonal."""
    ridge = torch.diag((source[1].max() / 30).clamp_min(1e-6).expand(len(source[0])))
    p, q = (MultivariateNormal(mean, cov + ridge, validate_args=False) for mean, cov in (source, target))
    return kl_divergence(p, q) + kl_divergence(q, p)


class OwtttLearner(Owt3Learner["Owttt"]):
    def __init__(self, method: "Owttt", context: AdaptationContext) -> None:
        super().__init__(method, context)
        features = self.extract_source_features()
        members = one_hot(self.model.head(features).argmax(dim=1), len(context.classes))
        self.require_every_class(members)
        self.prototypes = normalize(members.T.to(features.dtype) @ features, dim=1)
        self.source_gaussian = features.mean(dim=0), features.T.cov(correction=0)
        self.mean, self.covariance = map(torch.zeros_like, self.source_gaussian)
        self.count = 0

    @torch.no_grad()
    def extract_source_features(self) -> Tensor:
        batches = iterate_source_batches(self.context, self.method.batch_size, self.method.source_limit)
        return torch.cat([self.model(pixels, "stored")[0] for pixels in batches])

    def require_every_class(self, members: Tensor) -> None:
        """A class without a prototype could never be predicted."""
        counts = zip(self.context.classes, members.sum(dim=0).tolist(), strict=True)
        if missing_classes := [name for name, count in counts if count == 0]:
            raise MissingError(
                f"OWTTT needs source images of every class, but {len(missing_classes)} classes (such as "
                f"{missing_classes[0]!r}) are predicted for none of the {len(members)}. {SOURCE_IMAGES_HINT}"
            )

    def accumulate_gradients(self, batch: Batch) -> Tensor:
        accepted = super().accumulate_gradients(batch)
        if accepted.any():
            # This pass also moves BN's stored statistics, which the others use, towards the known images.
            features, _ = self.model(batch.pixels[accepted], "batch", BN_MOMENTUM)
            self.count += len(features)
            target = update_gaussian(self.mean, self.covariance, features, self.count)
            loss = alignment_loss(self.source_gaussian, target)
            (ALIGNMENT_SCALE * self.method.alignment * loss).backward()
            self.mean, self.covariance = (moment.detach() for moment in target)
        return accepted


@dataclass(frozen=True, kw_only=True)
class Owttt(Owt3):
    """OWTTT: prototype clustering and distribution alignment, with source images."""

    queue: Annotated[int, Field(ge=0)] = 512
    statistics: Statistics = "stored"
    alignment: NonNegativeFloat = 0.1
    source_limit: PositiveInt = 50_000

    needs_source_images: ClassVar[bool] = True

    @classmethod
    def get_model_defaults(cls, model: str | None) -> dict[str, object]:
        return super().get_model_defaults(model) | ({"alignment": 1.0} if is_cifar(model) else {})

    learner_class: ClassVar[type[Learner]] = OwtttLearner
