"""Dual prototype evolving (Zhang et al., 2024), with an image's proposals in place of its views.

Its state is a cache of the lowest-entropy region features per class, and the mean of its text residuals.
"""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional as F

from vlodtta_lib.detection.episode import Episode
from vlodtta_lib.detection.method_base import GradientMethod, State, softmax_logits
from vlodtta_lib.detection.proposals import Detections, Proposals
from vlodtta_lib.detection.sites import Updates
from vlodtta_lib.detection.step import compute_gradients
from vlodtta_lib.runtime.entropy import confident_entropy, entropy
from vlodtta_lib.validation import NonNegativeFloat, PositiveInt, UnitFloat

ALIGNMENT_TEMPERATURE = 0.01
MAX_NORMALIZED_ENTROPY = 0.1  # an image below it updates the text prototypes


def compute_affinity(cosines: Tensor, alpha: float, beta: float) -> Tensor:
    """The term that a visual prototype adds to its class's logit."""
    return alpha * torch.exp(-beta * (1 - cosines))


def alignment_loss(visual: Tensor, text: Tensor, cached: Tensor) -> Tensor:
    """InfoNCE from each cached class's visual prototype to its text. Unit [K, D], [K, D], [K] -> []"""
    logits = (visual @ text.T / ALIGNMENT_TEMPERATURE).masked_fill(~cached, -1e4)
    return -(logits.log_softmax(-1).diagonal() * cached).sum() / cached.sum().clamp(min=1)


@dataclass(frozen=True)
class Dpe(GradientMethod):
    """Dual prototype evolving: tunes text and visual prototypes, which persist between images."""

    top_m: PositiveInt = 600
    confident: UnitFloat = 0.1
    min_score: UnitFloat = 0.3  # of a proposal that may enter the cache
    shots: PositiveInt = 3
    alpha: NonNegativeFloat = 6.0
    beta: NonNegativeFloat = 5.0
    alignment: NonNegativeFloat = 0.5

    @property
    def independent(self) -> bool:
        return False

    @property
    def requires_text_encoder(self) -> bool:
        return True

    def variables(self, proposals: Proposals) -> dict[str, tuple[int, ...]]:
        return dict.fromkeys(("text", "visual"), tuple(proposals.text.shape[1:]))

    def detect(self, episode: Episode, state: State) -> list[Detections]:
        proposals = episode.initial_proposals
        vocabulary = episode.vocabulary
        self._initialize_state(state, proposals)
        top = proposals.top(self.top_m)
        self._update_cache(state, top, entropy(softmax_logits(top, vocabulary))[0])

        residuals = episode.create_zeros(self.variables(proposals))
        with torch.enable_grad():
            adapted, visual = self._apply_prototypes(top, state, residuals)
            logits = softmax_logits(adapted, vocabulary)
            entropy_loss = confident_entropy(logits, self.confident)
            misalignment = alignment_loss(
                visual, F.normalize(adapted.text[0], dim=-1), _get_cached_mask(state)
            )
            loss = entropy_loss + self.alignment * misalignment
        step = self.compute_updates(compute_gradients(loss, residuals))
        detections = episode.detections(self._apply_prototypes(proposals, state, step)[0])

        is_confident = entropy_loss[0] < MAX_NORMALIZED_ENTROPY * math.log(logits.shape[-1])
        state["count"] = state["count"] + is_confident
        state["shift"] = state["shift"] + is_confident * step["text"][0] / state["count"]
        return detections

    def _initialize_state(self, state: State, proposals: Proposals) -> None:
        class_count, width = proposals.text.shape[1:]
        empty = {
            "features": torch.zeros(class_count, self.shots, width),
            "entropies": torch.full((class_count, self.shots), math.inf),
            "shift": torch.zeros(class_count, width),
            "count": torch.ones(()),
        }
        state.update({name: state.get(name, value).to(proposals.bias) for name, value in empty.items()})

    def _update_cache(self, state: State, top: Proposals, entropies: Tensor) -> None:
        """Add each class's lowest-entropy proposal above `min_score`; keep `shots` entries per class."""
        logits, labels = top.logits()[0].max(-1)
        classes = torch.arange(top.text.shape[1], device=labels.device)[:, None]
        eligible = (labels == classes) & (logits.sigmoid() >= self.min_score)
        new_entropies, rows = torch.where(eligible, entropies, math.inf).min(-1)
        features = F.normalize(top.features[0, rows].to(entropies.dtype), dim=-1)
        pooled = torch.cat([state["entropies"], new_entropies[:, None]], 1)
        state["entropies"], indices = pooled.topk(self.shots, largest=False)
        state["features"] = torch.cat([state["features"], features[:, None]], 1)[classes, indices]

    def _apply_prototypes(
        self, proposals: Proposals, state: State, residuals: Updates
    ) -> tuple[Proposals, Tensor]:
        length = proposals.text.norm(dim=-1, keepdim=True)
        text = F.normalize(proposals.text / length + state["shift"] + residuals["text"], dim=-1) * length
        cached = _get_cached_mask(state)
        mean = (state["features"] * state["entropies"].isfinite()[..., None]).sum(1)
        visual = F.normalize(F.normalize(mean, dim=-1) + residuals["visual"][0] * cached[:, None], dim=-1)
        cosines = F.normalize(proposals.features.to(visual.dtype), dim=-1) @ visual.T
        logit_residual = compute_affinity(cosines, self.alpha, self.beta) * cached
        if proposals.logit_residual is not None:
            logit_residual = logit_residual + proposals.logit_residual
        return replace(proposals, text=text, logit_residual=logit_residual), visual


def _get_cached_mask(state: State) -> Tensor:
    return state["entropies"][:, 0].isfinite()
