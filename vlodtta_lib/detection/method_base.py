"""The base classes of detection methods. A method is a frozen dataclass whose fields are its settings."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Self

import torch
from torch import Tensor

from vlodtta_lib.detection.detectors.base import TEXT_SITES, Detector
from vlodtta_lib.detection.proposals import Detections, Proposals
from vlodtta_lib.detection.sites import Updates
from vlodtta_lib.detection.step import (
    LossGradients,
    Optimizer,
    compute_direction,
    compute_polyak_rate,
    scale_direction,
)
from vlodtta_lib.detection.vocabulary import Vocabulary
from vlodtta_lib.validation import NonNegativeFloat, NonNegativeInt, PositiveInt

if TYPE_CHECKING:
    from vlodtta_lib.detection.episode import Episode

State = dict[str, Tensor]


def softmax_logits(proposals: Proposals, vocabulary: Vocabulary) -> Tensor:
    """Return the logits under the softmax of Eq. 2.

    Args:
        proposals: N proposals per image.
        vocabulary: K classes. If K is 1, its R background classes are appended, or the entropy would be zero.

    Returns:
        Logits [B, N, K + R].

    Example:
        probabilities = softmax_logits(proposals.top(600), vocabulary).softmax(-1)
    """
    if vocabulary.background is None:
        return proposals.logits()
    return torch.cat([proposals.logits(), proposals.score(vocabulary.background)], -1)


def includes_text_sites(sites: str) -> bool:
    """Whether the comma-separated site groups `sites` include a group in the text encoder."""
    return any(group in sites for group in TEXT_SITES.split(","))


@dataclass(frozen=True)
class Method:
    """The detector's own predictions, with no adaptation.

    This is `zero-shot`, and the base class of every method.
    """

    @property
    def independent(self) -> bool:
        """Whether an image's result depends on that image alone."""
        return True

    @property
    def images_per_call(self) -> int:
        """The batch size that a method which is not `independent` requires."""
        return 1

    @property
    def requires_text_encoder(self) -> bool:
        """Whether the method requires a text encoder, which a closed-vocabulary detector lacks."""
        return False

    @property
    def scoring_only(self) -> bool:
        """Whether `score` gives the method's result from the zero-shot proposals, with no further pass."""
        return type(self).detect is Method.detect

    def get_probed_sites(self) -> str:
        """The site groups whose gradients the first forward pass must record."""
        return ""

    def variables(self, proposals: Proposals) -> dict[str, tuple[int, ...]]:
        """The per-image shapes of the tensors tuned outside the detector. All start at zero."""
        return {}

    def rescore(self, proposals: Proposals, vocabulary: Vocabulary, updates: Updates) -> Proposals:
        """Apply the scoring rule. `updates` holds the values of `variables`."""
        return proposals

    def score(
        self,
        detector: Detector,
        vocabulary: Vocabulary,
        proposals: Proposals,
        sizes: Sequence[tuple[int, int]],
    ) -> list[Detections]:
        """Rescore and post-process zero-shot `proposals` of images whose (height, width) are `sizes`."""
        shapes = self.variables(proposals)
        zeros = {name: proposals.bias.new_zeros(len(sizes), *shape) for name, shape in shapes.items()}
        logits = self.rescore(proposals, vocabulary, zeros).logits().detach()
        return detector.postprocessing.process_batch(proposals.boxes, logits, sizes)

    def detect(self, episode: "Episode", state: State) -> list[Detections]:
        """Return one result per image. `state` persists between calls if the method is not `independent`."""
        return self.score(episode.detector, episode.vocabulary, episode.initial_proposals, episode.sizes)


@dataclass(frozen=True)
class GradientMethod(Method):
    """The optimizer settings of a method that takes a gradient step."""

    rate: NonNegativeFloat | None = None  # the learning rate; None derives it from `target_decrease`
    optimizer: Optimizer = field(default="adam", kw_only=True)
    target_decrease: NonNegativeFloat = field(default=0.15, kw_only=True)  # a fraction of the loss

    def compute_updates(self, objective: LossGradients) -> Updates:
        """One step of `optimizer` from a fresh state."""
        direction = compute_direction(objective.gradients, self.optimizer)
        if self.rate is None:
            rate = compute_polyak_rate(objective, direction, self.target_decrease)
        else:
            rate = torch.full_like(objective.loss, self.rate)
        return scale_direction(direction, rate)


@dataclass(frozen=True)
class OneStep(GradientMethod):
    """Section 3.4: a forward pass, one step on `loss`, and a second forward pass."""

    sites: str = "adapters"
    batch_size: PositiveInt = 1  # images that share one update (appendix A.9)
    augmentations: NonNegativeInt = 0  # zoomed-out views added to the objective (appendix A.10)
    adapter_seed: NonNegativeInt = field(default=0, kw_only=True)  # of the adapters' down-projections

    @property
    def independent(self) -> bool:
        return self.batch_size == 1

    @property
    def images_per_call(self) -> int:
        return self.batch_size

    @property
    def requires_text_encoder(self) -> bool:
        return includes_text_sites(self.sites)

    def get_probed_sites(self) -> str:
        return self.sites

    def get_objective_key(self) -> Self:
        """This method without the settings that leave one image's gradient unchanged, as a cache key."""
        return replace(self, rate=None, optimizer="adam", target_decrease=0, batch_size=1, augmentations=0)

    def loss(self, proposals: Proposals, vocabulary: Vocabulary) -> Tensor:
        """The loss [B] of the rescored `proposals`."""
        raise NotImplementedError

    def step(self, episode: "Episode") -> Updates:
        """The update of every tuned site and variable, per image."""
        loss, gradients = episode.compute_loss_gradients(self)
        for index in range(self.augmentations):
            view_loss, view_gradients = episode.compute_loss_gradients(self, zoom=0.8 ** (index + 1))
            loss = loss + view_loss
            gradients = {name: value + view_gradients[name] for name, value in gradients.items()}
        if self.batch_size > 1:
            loss = loss.mean().expand_as(loss)
            gradients = {name: value.mean(0).expand_as(value) for name, value in gradients.items()}
        return self.compute_updates(LossGradients(loss, gradients))

    def detect(self, episode: "Episode", state: State) -> list[Detections]:
        with episode.use_adapter_seed(self.adapter_seed, self.sites) as seeded:
            updates = self.step(seeded)
            proposals = seeded.run_forward_pass(updates)
        return episode.detections(self.rescore(proposals, episode.vocabulary, updates))
