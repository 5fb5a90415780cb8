"""C-TPT (Yoon et al., 2024): prompt tuning on confident views, with a text dispersion term."""

from dataclasses import dataclass
from typing import ClassVar, Literal

import torch
from PIL import Image
from torch import Tensor

from vlodtta_lib.openworld.context import AdaptationContext, Batch
from vlodtta_lib.openworld.learners import ClipLearner, ZeroShotClip
from vlodtta_lib.openworld.method import Learner, Prediction
from vlodtta_lib.runtime.clip import LOGIT_SCALE
from vlodtta_lib.runtime.entropy import confident_entropy
from vlodtta_lib.validation import NonNegativeFloat, PositiveInt, UnitFloat

CONTEXT = "a photo of a"
CONTEXT_END = 5  # the start token, then one token per word


def dispersion(text: Tensor) -> Tensor:
    """The mean distance of the classes' unit embeddings [K, D] from their centroid."""
    return (text - text.mean(dim=0)).norm(dim=1).mean()


class CTptLearner(ClipLearner["CTpt"]):
    """Frozen CLIP filters. The prompt is reset for every prediction, so there is no state."""

    def __init__(self, method: "CTpt", context: AdaptationContext) -> None:
        super().__init__(method, context)
        prompts = [f"{CONTEXT} {name}." for name in context.class_texts]
        self.tokens, self.ends = context.vlm.token_embeddings(prompts)

    @property
    def trainable_parameters(self) -> int:
        return self.tokens[0, 1:CONTEXT_END].numel()

    def embed_classes(self, context: Tensor) -> Tensor:
        """The classes' embeddings [K, D], with `context` [4, W] instead of the prompt's first words."""
        tokens = self.tokens.clone()
        tokens[:, 1:CONTEXT_END] = context
        return self.context.vlm.encode_tokens(tokens, self.ends)

    def tune_prompt(self, views: Tensor) -> Tensor:
        """The classes' embeddings [K, D] after one step on the views' embeddings [V, D]."""
        context = self.tokens[0, 1:CONTEXT_END].clone().requires_grad_()
        text = self.embed_classes(context)
        loss = confident_entropy(LOGIT_SCALE * views @ text.T, self.method.confident)
        (loss - self.method.dispersion * dispersion(text)).backward()
        torch.optim.AdamW([context], self.method.rate).step()
        return self.embed_classes(context.detach())

    def embed_views(self, image: Image.Image, image_features: Tensor) -> Tensor:
        """The image's embedding [D] and those of its random crops: [V, D]."""
        from torchvision.transforms import v2

        clip = self.context.vlm
        steps = [v2.RandomResizedCrop(clip.image_size), v2.RandomHorizontalFlip()]
        augment = v2.Compose([*steps, v2.AugMix(2, all_ops=False)] if self.method.augmix else steps)
        crops = [augment(image) for _ in range(self.method.views - 1)]
        return (
            torch.cat([image_features[None], clip.encode_pixels(clip.pixels(crops))])
            if crops
            else image_features[None]
        )

    def step(self, batch: Batch) -> Prediction:
        scores, accepted = self.filter(batch)
        features, cosines = batch.clip_features, batch.clip_cosines.clone()
        if self.method.per == "batch":
            cosines = features @ self.tune_prompt(features[accepted]).T
        else:
            for index in accepted.nonzero().flatten().tolist():
                views = self.embed_views(batch.images[index], features[index])
                cosines[index] = self.tune_prompt(views) @ features[index]
        return Prediction.of(accepted, cosines, scores, clip_score=scores, clip_features=features)


@dataclass(frozen=True, kw_only=True)
class CTpt(ZeroShotClip):
    """C-TPT: tune CLIP's prompt on confident views, with a text dispersion term.

    `per="batch"` tunes one prompt per batch, with its accepted images as the views.
    """

    per: Literal["image", "batch"] = "image"
    views: PositiveInt = 64
    augmix: bool = True
    confident: UnitFloat = 0.1
    dispersion: NonNegativeFloat = 50.0  # lambda; 0 is TPT
    rate: NonNegativeFloat = 5e-3

    needs_full_images: ClassVar[bool] = True
    learner_class: ClassVar[type[Learner]] = CTptLearner
