"""VLBO: agreement-boosted filtering, then adaptation towards a product of experts (Algorithm 1)."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Literal

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize, one_hot

from vlodtta_lib.openworld import filtering
from vlodtta_lib.openworld.classifier import Statistics
from vlodtta_lib.openworld.context import Batch
from vlodtta_lib.openworld.learners import GradientLearner, GradientMethod
from vlodtta_lib.openworld.method import Learner, Prediction, is_cifar
from vlodtta_lib.runtime.entropy import entropy_of_mean
from vlodtta_lib.validation import NonNegativeFloat, UnitFloat


def product_of_experts(logits: Tensor, clip_cosines: Tensor, scale: float) -> Tensor:
    """Eq. 12, before its softmax: multiplying probabilities adds logits.

    Args:
        logits: [B, K] from the source model.
        clip_cosines: [B, K] cosines between CLIP's image and text embeddings.
        scale: CLIP's inverse temperature.

    Returns:
        [B, K] logits of the product.

    Example:
        product_of_experts(logits, clip_cosines, 100.0).softmax(dim=1)
    """
    return logits + scale * clip_cosines


def sum_of_experts(logits: Tensor, clip_cosines: Tensor, scale: float) -> Tensor:
    """The ablation's alternative: the logarithm of the two models' summed probabilities. All [B, K]."""
    return torch.logaddexp(logits.log_softmax(dim=1), (scale * clip_cosines).log_softmax(dim=1))


def prototype_mse_loss(features: Tensor, prototypes: Tensor, nearest_indices: Tensor) -> Tensor:
    """Eq. 15: the mean squared distance of features [N, d] to their nearest prototypes [K, d]."""
    return (features - prototypes[nearest_indices]).square().sum(dim=1).mean()


def update_prototypes(prototypes: Tensor, features: Tensor, nearest_indices: Tensor, ema: float) -> Tensor:
    """Move each of the prototypes [K, d] by 1 - `ema` towards the mean of its features [N, d], if any."""
    members = one_hot(nearest_indices, len(prototypes)).T.to(features.dtype)
    counts = members.sum(dim=1, keepdim=True)
    means = members @ features / counts.clamp_min(1)
    return prototypes.lerp(means, 1 - ema).where(counts > 0, prototypes)


class VlboLearner(GradientLearner["Vlbo"]):
    def step(self, batch: Batch) -> Prediction:
        method = self.method
        whole_batch = method.statistics == "batch"
        with torch.set_grad_enabled(whole_batch):
            features, logits = self.model(batch.pixels, "batch" if whole_batch else "stored")
        scores = self.compute_confidences(features.detach(), batch.clip_cosines)
        accepted = filtering.two_cluster_split(scores["fused_score"], method.split)

        if whole_batch:
            self.adapt(features[accepted], logits[accepted], batch.clip_cosines[accepted])
            with torch.no_grad():
                features, logits = self.model(batch.pixels, "batch")
        else:
            pixels = batch.pixels[accepted]
            statistics: Statistics = "batch" if method.statistics == "running" else "stored"
            known_features, known_logits = self.model(pixels, statistics, method.bn_momentum)
            self.adapt(known_features, known_logits, batch.clip_cosines[accepted])
            with torch.no_grad():  # a rejected image is unknown whatever the updated model outputs
                features[accepted], logits[accepted] = self.model(pixels, statistics)

        combined = self.combine_experts(logits, batch.clip_cosines)
        extras = {"features": features, "source_logits": logits, "product_logits": combined}
        extras |= {"prototypes": self.prototypes, "clip_features": batch.clip_features}
        return Prediction.of(accepted, combined, scores["fused_score"], **scores, **extras)

    def extract_features(self, batch: Batch) -> Tensor:
        return self.model(batch.pixels, "batch" if self.method.statistics == "batch" else "stored")[0]

    def compute_confidences(self, features: Tensor, clip_cosines: Tensor) -> dict[str, Tensor]:
        """Eq. 4, 8 and 9."""
        source, clip = filtering.confidence(features, self.prototypes), clip_cosines.amax(dim=1)
        if self.method.filter == "agreement":
            accepted = filtering.two_cluster_split(source, self.method.split)
            accepted_by_clip = filtering.two_cluster_split(clip, self.method.split)
            alpha = filtering.agreement(accepted, accepted_by_clip)
            scale = filtering.standardise if self.method.fusion == "standardised" else torch.clone
            fused = filtering.boosted_confidence(scale(source), scale(clip), alpha)
        else:
            fused = source if self.method.filter == "source" else clip
        return {"source_score": source, "clip_score": clip, "fused_score": fused}

    def combine_experts(self, logits: Tensor, clip_cosines: Tensor) -> Tensor:
        rule = sum_of_experts if self.method.experts == "sum" else product_of_experts
        scale = 0.0 if self.method.experts == "source" else self.method.logit_scale
        return rule(0 * logits if self.method.experts == "clip" else logits, clip_cosines, scale)

    def adapt(self, features: Tensor, logits: Tensor, clip_cosines: Tensor) -> None:
        """One step on Eq. 13 over the accepted images, and the prototypes' EMA."""
        method = self.method
        combined = self.combine_experts(logits, clip_cosines)
        if method.mse == "unit":
            features, self.prototypes = normalize(features, dim=1), normalize(self.prototypes, dim=1)
        nearest_indices = filtering.cosines(features.detach(), self.prototypes).argmax(dim=1)
        dimension_count = features.shape[1] if method.mse == "mean" else 1
        ce_loss = cross_entropy(combined, combined.argmax(dim=1))  # Eq. 14
        mse_loss = prototype_mse_loss(features, self.prototypes, nearest_indices) / dimension_count  # Eq. 15
        div_loss = -entropy_of_mean(logits)
        self.step_optimizer(
            method.ce_weight * ce_loss + method.mse_weight * mse_loss + method.div_weight * div_loss
        )
        self.prototypes = update_prototypes(self.prototypes, features.detach(), nearest_indices, method.ema)


@dataclass(frozen=True, kw_only=True)
class Vlbo(GradientMethod):
    """The paper's method: CLIP helps the source model to filter outliers, and to adapt on the rest.

    docs/vlbo.md explains each setting, and which of them the paper fixes.
    """

    rate: NonNegativeFloat = 1e-4
    div_weight: NonNegativeFloat = 1e-3  # lambda
    ce_weight: NonNegativeFloat = 1.0
    mse_weight: NonNegativeFloat = 1.0
    filter: Literal["agreement", "source", "clip"] = "agreement"  # without AF: "source"
    experts: Literal["product", "source", "sum", "clip"] = "product"  # without SA: "source"

    # The paper leaves these open.
    fusion: Literal["standardised", "raw"] = "standardised"
    logit_scale: NonNegativeFloat = 100.0
    mse: Literal["mean", "sum", "unit"] = "mean"
    ema: UnitFloat = 0.99
    trains: Literal["norm", "encoder", "all"] = "encoder"
    statistics: Literal["running", "batch", "source"] = "running"
    bn_momentum: UnitFloat = 1.0

    needs_clip: ClassVar[bool] = True
    presets: ClassVar[Mapping[str, Mapping[str, object]]] = {
        "as-printed": {"split": "unweighted", "fusion": "raw", "logit_scale": 1.0, "mse": "sum"}
    }

    @classmethod
    def get_model_defaults(cls, model: str | None) -> dict[str, object]:
        defaults = super().get_model_defaults(model)
        if is_cifar(model):
            defaults |= {"rate": 1e-3, "div_weight": 0.1}
        if str(model).startswith("cifar100-"):  # its weak filter accepts outliers, which would take over BN
            defaults |= {"bn_momentum": 0.1}
        return defaults

    learner_class: ClassVar[type[Learner]] = VlboLearner
