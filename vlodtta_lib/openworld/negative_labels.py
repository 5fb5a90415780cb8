"""The likelihood ratio of "known" to "unknown", from negative labels (after NegLabel, Jiang et al., 2024)."""

import functools
import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import normalize

from vlodtta_lib.runtime.clip import LOGIT_SCALE, Clip, is_single_token

TEMPLATES = ("a photo of a {}.",)
NON_OBJECT_LABELS = ("number", "digit", "text", "letter", "logo", "pattern", "symbol")
SYNONYM_COSINE = 0.45  # between centered text embeddings; a closer label names a known class


@functools.cache
def list_negative_labels() -> list[str]:
    """The 3,852 names of ImageNet-21k classes that are common enough to be one CLIP token."""
    from timm.data import ImageNetInfo

    descriptions = ImageNetInfo("imagenet-21k-goog").label_descriptions()
    words = {word for description in descriptions for word in description.split(", ")}
    return sorted(word for word in words if word.islower() and is_single_token(word))


class NegativeLabelScorer:
    """K classes followed by M negative labels, each negative label with its prior under "unknown"."""

    def __init__(self, classes: Tensor, nouns: Tensor, non_objects: Tensor, non_object_prior: float) -> None:
        """The first three arguments are unit text embeddings, with one row per label."""
        self.class_count = len(classes)
        negatives = torch.cat([nouns, non_objects])
        noun_priors = nouns.new_full((len(nouns),), (1 - non_object_prior) / len(nouns))
        non_object_priors = nouns.new_full((len(non_objects),), non_object_prior / len(non_objects))
        priors = torch.cat([noun_priors, non_object_priors])

        center = nouns.mean(dim=0)
        cosines = normalize(negatives - center, dim=1) @ normalize(classes - center, dim=1).T
        similarity = cosines.amax(dim=1)
        # The quantile keeps a tenth of the labels even where a huge class list covers them all.
        is_distinct = similarity <= similarity.quantile(0.1).clamp_min(SYNONYM_COSINE)
        self.log_priors = priors[is_distinct].log().log_softmax(dim=0)
        self.directions = torch.cat([classes, negatives[is_distinct]]) - center
        lengths = self.directions.norm(dim=1).clamp_min(1e-6)
        self.inverse_lengths = lengths[self.class_count :].mean() / lengths

    @classmethod
    def from_clip(cls, clip: Clip, classes: Sequence[str], non_object_prior: float) -> "NegativeLabelScorer":
        label_lists = (classes, list_negative_labels(), NON_OBJECT_LABELS)
        class_text, nouns, non_objects = (clip.embed_classes(labels, TEMPLATES) for labels in label_lists)
        return cls(class_text, nouns, non_objects, non_object_prior)

    def compute_logits(self, features: Tensor) -> Tensor:
        """Unit image features [N, D] to CLIP's logits [N, K + M], up to a constant per image."""
        return LOGIT_SCALE * features @ self.directions.T

    def center_logits(self, logits: Tensor) -> Tensor:
        """The logits [N, K + M] of the images' deviations from their mean, on directions of equal length."""
        return (logits - logits.mean(dim=0)) * self.inverse_lengths

    def compute_log_ratio(self, logits: Tensor) -> Tensor:
        """[N]: the log of the classes' mean likelihood over the negative labels', from logits [N, K + M]."""
        known = logits[:, : self.class_count].logsumexp(dim=1) - math.log(self.class_count)
        unknown = (logits[:, self.class_count :] + self.log_priors).logsumexp(dim=1)
        return known - unknown
