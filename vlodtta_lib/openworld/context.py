"""A method's inputs: the models and class names, then batches of images. Labels are not among them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress

from PIL import Image
from torch import Tensor

from vlodtta_lib.data.names import format_label
from vlodtta_lib.openworld.classifier import Classifier
from vlodtta_lib.runtime.clip import Clip
from vlodtta_lib.runtime.device import Runtime


@dataclass(frozen=True)
class AdaptationContext:
    """Shared between learners and read-only: a learner trains the result of `copy_source_model`."""

    runtime: Runtime
    classes: Sequence[str]
    source: Classifier | None = None
    clip: Clip | None = None
    source_images: Sequence[Image.Image] | None = None
    seed: int = 0

    def copy_source_model(self) -> Classifier:
        assert self.source is not None, "the method must declare needs_source"
        return self.source.copy()

    @property
    def vlm(self) -> Clip:
        """`clip`, for a method that requires it."""
        assert self.clip is not None, "the method must declare needs_clip"
        return self.clip

    @property
    def class_texts(self) -> list[str]:
        """The class names for CLIP's prompts. A source model's names replace WordNet ids in `classes`."""
        return [format_label(name) for name in (self.source.classes if self.source else self.classes)]

    @cached_property
    def text(self) -> Tensor:
        """[K, D]: CLIP's unit embedding of each class, over its 80 templates."""
        return self.vlm.embed_classes(self.class_texts)


@dataclass(frozen=True)
class Batch:
    """A batch of images. Each model's input is computed on first use.

    In place of a large image, `loop.run` supplies the crops that the models read: CLIP's in `images` and
    the source model's in `source_crops`.
    """

    context: AdaptationContext
    images: Sequence[Image.Image]
    source_crops: Sequence[Image.Image] | None = None

    def __len__(self) -> int:
        return len(self.images)

    def select(self, mask: Tensor) -> "Batch":
        """The batch of the images where `mask` [B] is true."""
        selectors = mask.tolist()
        source_crops = self.source_crops and list(compress(self.source_crops, selectors))
        return Batch(self.context, list(compress(self.images, selectors)), source_crops)

    @cached_property
    def pixels(self) -> Tensor:
        """[B, 3, S, S] in [0, 1], at the source model's size. The model normalizes them itself."""
        assert self.context.source is not None, "the method must declare needs_source"
        return self.context.source.pixels(self.source_crops or self.images)

    @cached_property
    def clip_features(self) -> Tensor:
        """[B, D], of unit length."""
        return self.context.vlm.embed_images(self.images)

    @cached_property
    def clip_cosines(self) -> Tensor:
        """[B, K]: the cosine of each image with each class's text."""
        return self.clip_features @ self.context.text.T
