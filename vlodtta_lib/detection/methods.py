"""VLOD-TTA and its components. Defaults follow section 4.1; `tuned_settings` overrides some per detector."""

from dataclasses import dataclass

from torch import Tensor

from vlodtta_lib.detection.ips import fuse, selected_text
from vlodtta_lib.detection.iwe import iou_weighted_entropy
from vlodtta_lib.detection.method_base import Method, OneStep, includes_text_sites, softmax_logits
from vlodtta_lib.detection.proposals import Proposals
from vlodtta_lib.detection.sites import Updates
from vlodtta_lib.detection.vocabulary import Vocabulary
from vlodtta_lib.runtime.entropy import entropy
from vlodtta_lib.validation import NonNegativeFloat, PositiveInt, UnitFloat


@dataclass(frozen=True)
class Adapter(OneStep):
    """One step on the adapters, minimising the mean entropy of the top M proposals (Eq. 2)."""

    top_m: PositiveInt = 600

    def loss(self, proposals: Proposals, vocabulary: Vocabulary) -> Tensor:
        return entropy(softmax_logits(proposals.top(self.top_m), vocabulary)).mean(-1)


@dataclass(frozen=True)
class Iwe(Adapter):
    """One step on the adapters, minimising the IoU-weighted entropy of the top M proposals (Eq. 3)."""

    theta: UnitFloat = 0.5
    gamma: NonNegativeFloat = 1.1

    def loss(self, proposals: Proposals, vocabulary: Vocabulary) -> Tensor:
        top = proposals.top(self.top_m)
        return iou_weighted_entropy(top.boxes, softmax_logits(top, vocabulary), self.theta, self.gamma)


@dataclass(frozen=True)
class Ips(Method):
    """Selects each class's most relevant prompts per image, and fuses their scores (Eq. 4, 5). No step."""

    rho: UnitFloat = 0.25
    fusion: UnitFloat = 0.3  # lambda

    @property
    def requires_text_encoder(self) -> bool:
        return True

    def variables(self, proposals: Proposals) -> dict[str, tuple[int, ...]]:
        return {"residual": (proposals.text.shape[-1],)} if self.fusion else {}

    def rescore(self, proposals: Proposals, vocabulary: Vocabulary, updates: Updates) -> Proposals:
        if not self.fusion:
            return proposals
        mean_feature = proposals.mean_feature()
        residual = updates["residual"]
        text = selected_text(mean_feature, vocabulary.prompts, vocabulary.prompt_mask, residual, self.rho)
        return fuse(proposals, text, self.fusion)


@dataclass(frozen=True)
class VlodTta(Iwe, Ips):
    """The paper's method: prompt selection, then one step on IoU-weighted entropy.

    The step tunes the adapters and the text residual.
    With `fusion=0`, the default on closed-vocabulary detectors, it is IWE alone.
    """

    @property
    def requires_text_encoder(self) -> bool:
        return self.fusion > 0 or includes_text_sites(self.sites)
