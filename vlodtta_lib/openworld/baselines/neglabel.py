"""NegLabel (Jiang et al., 2024): an outlier is nearer to words far from every class than to the classes."""

import random
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import torch
from torch import Tensor

from vlodtta_lib.openworld.baselines.wordnet import locate_wordnet, read_words
from vlodtta_lib.openworld.context import AdaptationContext, Batch
from vlodtta_lib.openworld.filtering import two_cluster_split
from vlodtta_lib.openworld.learners import ZeroShotClip
from vlodtta_lib.openworld.method import Learner, Prediction
from vlodtta_lib.runtime.clip import LOGIT_SCALE
from vlodtta_lib.validation import PositiveInt, UnitFloat

TEMPLATES = {"noun": "the nice {}", "adj": "This is a {} photo"}


def mine_negatives(candidates: Tensor, text: Tensor, fraction: float, quantile: float) -> Tensor:
    """The `fraction` of candidates [N, D] whose `quantile` of cosines to the classes [K, D] is lowest."""
    similarity = torch.cat([(chunk @ text.T).quantile(quantile, dim=1) for chunk in candidates.split(4096)])
    return candidates[similarity.argsort(stable=True)[: max(1, int(fraction * len(candidates)))]]


def compute_class_mass(class_logits: Tensor, negative_logits: Tensor) -> Tensor:
    """The classes' [B, K] mass in a softmax with each group of negatives [B, G, M], averaged: [B]."""
    return (class_logits.logsumexp(dim=1, keepdim=True) - negative_logits.logsumexp(dim=2)).sigmoid().mean(1)


class NeglabelLearner(Learner["Neglabel"]):
    def __init__(self, method: "Neglabel", context: AdaptationContext) -> None:
        super().__init__(method, context)
        names = context.class_texts
        self.text = context.vlm.embed_classes(names, [TEMPLATES["noun"]])
        self.negatives = self.group_negatives()
        uniform_mass = len(names) / (len(names) + self.negatives.shape[1])
        self.threshold = uniform_mass if method.threshold is None else method.threshold

    def group_negatives(self) -> Tensor:
        """[G, M, D]. Nouns and adjectives are mined apart, as their templates move their cosines."""
        method, words = self.method, list(read_words().items())
        random.Random(0).shuffle(words)
        candidates, mined = words[: method.candidates], []
        for part_of_speech, template in TEMPLATES.items():
            if prompts := [
                template.format(word) for word, word_type in candidates if word_type == part_of_speech
            ]:
                embeddings = self.context.vlm.embed_texts(prompts)
                mined.append(mine_negatives(embeddings, self.text, method.share, method.quantile))
        negatives = torch.cat(mined)
        groups = min(len(negatives), max(1, round(method.groups * len(candidates) / len(words))))
        order = torch.randperm(len(negatives), generator=torch.Generator().manual_seed(0))
        return negatives[order[: len(order) - len(order) % groups].view(groups, -1)]

    def step(self, batch: Batch) -> Prediction:
        features = LOGIT_SCALE * batch.clip_features
        logits = features @ self.text.T
        scores = compute_class_mass(logits, torch.einsum("bd,gmd->bgm", features, self.negatives))
        method = self.method
        accepted = two_cluster_split(scores, method.split) if method.adaptive else scores >= self.threshold
        return Prediction.of(accepted, logits, scores, clip_features=batch.clip_features)


@dataclass(frozen=True, kw_only=True)
class Neglabel(ZeroShotClip):
    """NegLabel: reject by CLIP's softmax mass on words far from every class.

    With fewer `candidates` there are as many times fewer groups: a group's size sets the score's scale.
    """

    candidates: PositiveInt | None = None  # a seeded subset of WordNet's words; None is all
    share: UnitFloat = 0.15
    quantile: UnitFloat = 0.95
    groups: PositiveInt = 100
    threshold: UnitFloat | None = None  # by default the classes' fraction of the words in one softmax
    adaptive: bool = False  # the shared filter's split of each batch, instead of the threshold

    def files(self) -> list[Path]:
        return locate_wordnet()

    learner_class: ClassVar[type[Learner]] = NeglabelLearner
