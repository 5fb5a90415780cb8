"""CLIP's prompt ensembling (Radford et al., 2021), which appendix A.7 sets against prompt selection."""

from dataclasses import dataclass

from torch.nn import functional as F

from vlodtta_lib.detection.ips import fuse
from vlodtta_lib.detection.method_base import Method
from vlodtta_lib.detection.proposals import Proposals
from vlodtta_lib.detection.sites import Updates
from vlodtta_lib.detection.vocabulary import Vocabulary
from vlodtta_lib.validation import UnitFloat


@dataclass(frozen=True)
class PromptAverage(Method):
    """Scores each class against the mean of its whole prompt pool. No step."""

    fusion: UnitFloat = 1.0
    normalize: bool = True  # rescale the mean to unit length, as CLIP does; False equals `ips` at rho=1

    @property
    def requires_text_encoder(self) -> bool:
        return True

    def rescore(self, proposals: Proposals, vocabulary: Vocabulary, updates: Updates) -> Proposals:
        if not self.fusion:
            return proposals
        text = vocabulary.prompts.sum(1) / vocabulary.prompt_mask.sum(1, keepdim=True)
        if self.normalize:
            text = F.normalize(text, dim=-1)
        return fuse(proposals, text, self.fusion)
