"""The class names and prompt pools of one task, embedded once for one detector."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

import torch
from torch import Tensor

from vlodtta_lib.errors import UserError

# A softmax over one class has zero entropy, so a single class competes with these, which are not reported.
BACKGROUND_CLASSES = (
    *("background", "wall", "floor", "sky", "plant"),
    *("animal", "vehicle", "furniture", "building", "object"),
)


class Vocabulary:
    """Class names and prompt pools. Each embedding is computed on first access.

    Args:
        classes: The K class names.
        pools: Prompts by class name. A class with no prompt besides its name gets its filled templates.
        embed: Maps n texts to unit embeddings [n, D].
        fill_templates: Maps a class name to the detector's prompts for it, equally many for every name.
    """

    def __init__(
        self,
        classes: Sequence[str],
        pools: Mapping[str, Sequence[str]],
        embed: Callable[[Sequence[str]], Tensor],
        fill_templates: Callable[[str], list[str]] = lambda name: [name],
    ) -> None:
        if not classes:
            raise UserError("`classes` is empty. Name at least one class to detect.")
        self.classes = list(classes)
        self.pools = [
            list(pools[name]) if set(pools.get(name, ())) - {name} else fill_templates(name)
            for name in classes
        ]
        self._embed, self._fill_templates = embed, fill_templates

    @cached_property
    def text(self) -> Tensor:
        """[K, D] class embeddings. The mean over templates is not renormalized: it gives their mean logit."""
        return self._embed_classes(self.classes)

    @cached_property
    def name_embeddings(self) -> Tensor:
        """[K, D] unit embeddings of the class names without templates."""
        return self._embed(self.classes)

    @cached_property
    def prompts(self) -> Tensor:
        """[K, T, D] unit embeddings of the pools, shorter ones padded with zeros."""
        embeddings = self._embed([prompt for pool in self.pools for prompt in pool])
        pools = embeddings.split([len(pool) for pool in self.pools])
        return torch.nn.utils.rnn.pad_sequence(list(pools), batch_first=True)

    @cached_property
    def prompt_mask(self) -> Tensor:
        """[K, T], false where `prompts` is padding."""
        return self.prompts.any(-1)

    @cached_property
    def background(self) -> Tensor | None:
        """[R, D] embeddings of the classes that a single class competes with; None for several classes."""
        if len(self.classes) > 1:
            return None
        return self._embed_classes([name for name in BACKGROUND_CLASSES if name != self.classes[0].lower()])

    def _embed_classes(self, names: Sequence[str]) -> Tensor:
        embeddings = self._embed([prompt for name in names for prompt in self._fill_templates(name)])
        return embeddings.unflatten(0, (len(names), -1)).mean(1)
