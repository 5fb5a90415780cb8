"""WATT (Osowiechi et al., 2024): tune CLIP's norm layers on one template after another, and average them."""

import copy
from dataclasses import dataclass
from functools import partial
from typing import Annotated, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from vlodtta_lib.openworld.context import AdaptationContext, Batch
from vlodtta_lib.openworld.learners import ClipLearner, ZeroShotClip
from vlodtta_lib.openworld.method import Learner, Prediction, is_cifar
from vlodtta_lib.runtime.clip import LOGIT_SCALE
from vlodtta_lib.runtime.device import Runtime
from vlodtta_lib.validation import NonNegativeFloat, PositiveInt

TEMPLATES = (
    "a photo of a {}",
    "itap of a {}",
    "a bad photo of the {}.",
    "a origami {}.",
    "a photo of the large {}.",
    "a {} in a video game.",
    "art of the {}.",
    "a photo of the small {}.",
)


def transductive_loss(images: Tensor, text: Tensor) -> Tensor:
    """Of unit image [N, D] and class [K, D] embeddings: images that are alike should share their texts."""
    predicted_text = text[(images @ text.T).argmax(dim=1)]
    targets = (LOGIT_SCALE * (images @ images.T + predicted_text @ predicted_text.T) / 2).softmax(dim=1)
    return -(targets * (LOGIT_SCALE * predicted_text @ images.T).log_softmax(dim=0)).sum() / len(images)


def unfreeze_norms(visual: nn.Module, runtime: Runtime) -> list[nn.Parameter]:
    """A ViT's LayerNorms or a ResNet's BN layers, in full precision: bf16 would round the steps away."""
    norms = [module for module in visual.modules() if isinstance(module, nn.LayerNorm | nn.BatchNorm2d)]
    for norm in norms:
        norm.to(runtime.score_dtype).requires_grad_()
        norm.register_forward_pre_hook(lambda _, inputs: inputs[0].to(runtime.score_dtype))
        norm.register_forward_hook(lambda _, inputs, output: output.to(runtime.dtype))
    return [parameter for norm in norms for parameter in norm.parameters()]


class WattLearner(ClipLearner["Watt"]):
    """Frozen CLIP filters. Weights and optimizer are reset for every batch, so there is no state."""

    def __init__(self, method: "Watt", context: AdaptationContext) -> None:
        super().__init__(method, context)
        clip, names = context.vlm, context.class_texts
        self.texts = [clip.embed_classes(names, [template]) for template in TEMPLATES[: method.templates]]
        self.mean_text = clip.embed_classes(names, TEMPLATES)
        visual = copy.deepcopy(clip.network.visual)
        self.encode = partial(clip.encode_pixels, visual=visual)
        self.norms = unfreeze_norms(visual, context.runtime)
        self.initial = parameters_to_vector(self.norms).detach()

    @property
    def trainable_parameters(self) -> int:
        return len(self.initial)

    def adapt(self, pixels: Tensor) -> None:
        vector_to_parameters(self.initial.clone(), self.norms)
        optimizer = torch.optim.Adam(self.norms, self.method.rate)
        for _ in range(self.method.rounds):
            snapshots = []
            for text in self.texts:
                for _ in range(self.method.steps):
                    transductive_loss(self.encode(pixels), text).backward()
                    optimizer.step()
                    optimizer.zero_grad()
                snapshots.append(parameters_to_vector(self.norms).detach())
            vector_to_parameters(torch.stack(snapshots).mean(dim=0), self.norms)

    def step(self, batch: Batch) -> Prediction:
        scores, accepted = self.filter(batch)
        pixels = self.context.vlm.pixels(batch.images)[accepted]
        self.adapt(pixels)
        features = batch.clip_features.clone()
        with torch.no_grad():
            features[accepted] = self.encode(pixels)
        cosines = features @ self.mean_text.T
        return Prediction.of(accepted, cosines, scores, clip_score=scores, clip_features=features)


@dataclass(frozen=True, kw_only=True)
class Watt(ZeroShotClip):
    """WATT: tune CLIP's norm layers on several templates, and average the weights.

    The sequential form. A batch costs `rounds` x `templates` x `steps` backward passes.
    """

    rate: NonNegativeFloat = 1e-4
    rounds: PositiveInt = 5
    templates: Annotated[int, Field(ge=1, le=len(TEMPLATES))] = len(TEMPLATES)  # how many to tune on
    steps: PositiveInt = 2

    @classmethod
    def get_model_defaults(cls, model: str | None) -> dict[str, object]:
        return super().get_model_defaults(model) | ({"rate": 1e-3} if is_cifar(model) else {})

    learner_class: ClassVar[type[Learner]] = WattLearner
