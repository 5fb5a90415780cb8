"""vlbo-plus, which is ours and not the paper's. docs/vlbo-plus.md has the formulas."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import softshrink
from torch.special import ndtr

from vlodtta_lib.openworld.context import AdaptationContext, Batch
from vlodtta_lib.openworld.domains import split_domains
from vlodtta_lib.openworld.method import Learner, Method, Prediction
from vlodtta_lib.openworld.negative_labels import NegativeLabelScorer
from vlodtta_lib.validation import NonNegativeFloat, UnitFloat

CALIBRATION_SLOPE, CALIBRATION_OFFSET = 1.5, 0.5  # Platt scaling of the log-likelihood ratio
PSEUDO_COUNT = 8  # a domain with this many other images has half of its full effect
CORRUPTION_SHIFT = 1.0  # the shift of a domain's log ratios that is attributed to image quality
MAX_PRIOR_LOG_ODDS = 4.5
FOREIGN_LOG_RATIO = -0.15  # a domain whose mean log ratio is lower holds no known class
MIXED_OUTLIER_FRACTION = 0.3  # more outliers among the most recognizable images are not CLIP's errors
SOURCE_SCALES = (1.0, 0.5, 0.25)


def estimate_foreign_probability(log_ratios: Tensor) -> Tensor:
    """P(the domain holds only outliers): a z-test of the mean of its centered log ratios [N].

    They are clipped from below, so that many clear outliers do not outweigh a few clearly known images.
    """
    standard_error = 0.5 / math.sqrt(len(log_ratios))
    return ndtr((FOREIGN_LOG_RATIO - log_ratios.clamp_min(-1).mean()) / standard_error)


def estimate_mixed_probability(log_ratios: Tensor, negative_logits: Tensor) -> Tensor:
    """P(the domain holds outliers): a z-test of their fraction among its most recognizable quarter.

    Corruption weakens an image's match to every label, whereas an outlier matches negative labels well.
    `log_ratios` [N] and `negative_logits` [N, M] are both centered.
    """
    top_k_similarity = negative_logits.topk(min(20, negative_logits.shape[1])).values.mean(dim=1)
    indices = top_k_similarity.topk(math.ceil(len(log_ratios) / 4)).indices
    outlier_fraction = torch.sigmoid(-4 * (log_ratios[indices] + 0.5)).mean()  # a soft count below -0.5
    standard_error = 0.4 / math.sqrt(len(indices))
    return ndtr((outlier_fraction - MIXED_OUTLIER_FRACTION) / standard_error)


def compute_agreement(logits: Tensor, other_logits: Tensor) -> Tensor:
    """The log-probability that two models draw the same class: [..., B, K] and [B, K] to [..., B]."""
    return (logits.log_softmax(dim=-1) + other_logits.log_softmax(dim=-1)).logsumexp(dim=-1)


def select_logits_by_agreement(candidates: list[Tensor], other_logits: Tensor) -> Tensor:
    """Of one model's `candidates` [B, K], the one that agrees best with the other model's logits [B, K]."""
    stacked = torch.stack(candidates)
    return stacked[compute_agreement(stacked, other_logits).mean(dim=1).argmax()]


class PlusLearner(Learner["VlboPlus"]):
    def __init__(self, method: "VlboPlus", context: AdaptationContext) -> None:
        super().__init__(method, context)
        self.scorer = NegativeLabelScorer.from_clip(context.vlm, context.class_texts, method.non_object_prior)
        self.model = context.copy_source_model() if context.source else None
        self.features = self.scorer.directions[:0]  # CLIP's features of the most recent images

    def step(self, batch: Batch) -> Prediction:
        method = self.method
        self.features = torch.cat([self.features, batch.clip_features])[-max(method.memory, len(batch)) :]
        label_logits = self.scorer.compute_logits(self.features)
        domains = split_domains(self.features) if method.split_domains else [torch.arange(len(self.features))]
        class_logits = label_logits[:, : self.scorer.class_count]
        centered_logits = torch.empty_like(class_logits)
        estimates = label_logits.new_empty(len(label_logits), 3)
        for indices in domains:
            estimates[indices] = self.score_domain(label_logits[indices])
            centered_logits[indices] = class_logits[indices] - class_logits[indices].mean(dim=0)
        log_odds, foreign, mixed = estimates[-len(batch) :].T
        logits, centered_logits = class_logits[-len(batch) :], centered_logits[-len(batch) :]
        extras = {"clip_score": log_odds.clone(), "clip_features": batch.clip_features}

        mask = foreign < 0.5  # a foreign domain would corrupt the batch statistics
        if self.model is not None and mask.any():
            source_logits = self.compute_source_logits(batch.pixels[mask], logits[mask])
            candidates = [logits[mask], centered_logits[mask]] if method.centering else [logits[mask]]
            clip_logits = select_logits_by_agreement(candidates, source_logits)
            agreement = compute_agreement(source_logits, clip_logits)
            log_odds[mask] += method.agreement_weight * mixed[mask] * (agreement - agreement.mean())
            logits[mask] = source_logits + clip_logits

        probabilities = log_odds.sigmoid()
        accepted = probabilities >= method.min_probability
        extras |= {"fused_score": log_odds, "product_logits": logits}
        return Prediction.of(accepted, logits, log_odds, probabilities, **extras)

    def score_domain(self, logits: Tensor) -> Tensor:
        """One domain's logits [N, K + M] to [N, 3]: log-odds of being known, P(foreign) and P(mixed)."""
        scorer, method = self.scorer, self.method
        centered_logits = scorer.center_logits(logits)
        raw = scorer.compute_log_ratio(logits)
        centered = scorer.compute_log_ratio(centered_logits)
        # Centering also removes the class of a one-class domain, so a large shift is restored.
        centered += softshrink((raw - centered).mean(), CORRUPTION_SHIFT)
        foreign = estimate_foreign_probability(centered)
        mixed = estimate_mixed_probability(centered, centered_logits[:, scorer.class_count :])

        weight = (len(logits) - 1) / (len(logits) - 1 + PSEUDO_COUNT)
        log_ratios = raw.lerp(centered, weight * method.centering)
        log_odds = CALIBRATION_SLOPE * (log_ratios - CALIBRATION_OFFSET)
        if method.adapt_prior:
            all_known = (1 - foreign) * (1 - mixed)
            log_odds += weight * MAX_PRIOR_LOG_ODDS * (all_known - foreign)
        return torch.stack(torch.broadcast_tensors(log_odds, foreign, mixed), dim=1)

    @torch.no_grad()
    def compute_source_logits(self, pixels: Tensor, clip_logits: Tensor) -> Tensor:
        """Batch statistics undo a corruption but harm a small or one-class batch, so agreement chooses."""
        assert self.model is not None
        if self.method.statistics != "chosen":
            passes = [self.model(pixels, self.method.statistics)[1]]
        elif self.model.get_batch_norms():
            stored, batch = self.model(pixels, "stored")[1], self.model(pixels, "batch")[1]
            passes = [stored, batch, (stored + batch) / 2]
        else:
            passes = [self.model(pixels)[1]]
        candidates = [scale * logits for logits in passes for scale in SOURCE_SCALES]
        return select_logits_by_agreement(candidates, clip_logits)


@dataclass(frozen=True, kw_only=True)
class VlboPlus(Method):
    """Ours: a calibrated probability of being known from CLIP and negative labels, refined along the stream.

    It takes no gradient. Without a source model it runs on CLIP alone, with any class names.
    """

    min_probability: UnitFloat = 0.5
    memory: Annotated[int, Field(ge=1, le=8192)] = 1024  # clustering is quadratic in it
    split_domains: bool = True
    adapt_prior: bool = True
    centering: UnitFloat = 0.5
    non_object_prior: Annotated[float, Field(ge=0, lt=1)] = 0.1
    agreement_weight: NonNegativeFloat = 1.0
    statistics: Literal["chosen", "stored", "batch"] = "chosen"

    needs_source: ClassVar[bool] = False
    uses_source: ClassVar[bool] = True
    needs_clip: ClassVar[bool] = True
    presets: ClassVar[Mapping[str, Mapping[str, object]]] = {"as-printed": {}}  # no paper defines it
    learner_class: ClassVar[type[Learner]] = PlusLearner
