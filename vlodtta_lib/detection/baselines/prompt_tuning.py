"""TPT (Shu et al., 2022) and VPT (Jia et al., 2022), with an image's proposals in place of TPT's views."""

from dataclasses import dataclass

from torch import Tensor

from vlodtta_lib.detection.method_base import OneStep, softmax_logits
from vlodtta_lib.detection.proposals import Proposals
from vlodtta_lib.detection.vocabulary import Vocabulary
from vlodtta_lib.runtime.entropy import confident_entropy
from vlodtta_lib.validation import PositiveInt, UnitFloat


@dataclass(frozen=True)
class Tpt(OneStep):
    """Test-time prompt tuning: one step on the token embeddings of the class names."""

    sites: str = "prompt"
    top_m: PositiveInt = 600
    confident: UnitFloat = 0.1  # the fraction of the top M proposals that enters the loss

    def loss(self, proposals: Proposals, vocabulary: Vocabulary) -> Tensor:
        return confident_entropy(softmax_logits(proposals.top(self.top_m), vocabulary), self.confident)


@dataclass(frozen=True)
class Vpt(Tpt):
    """Visual prompt tuning: one step on a map that is added to the network's input pixels."""

    sites: str = "pixels"
