"""The interface between detection methods and a detector."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

import torch
from PIL.Image import Image
from torch import Tensor

from vlodtta_lib.detection.postprocess import Postprocessing
from vlodtta_lib.detection.proposals import Proposals
from vlodtta_lib.detection.sites import Site, Updates
from vlodtta_lib.detection.vocabulary import Vocabulary
from vlodtta_lib.errors import UserError
from vlodtta_lib.runtime.device import Runtime, get_default_batch_size
from vlodtta_lib.validation import make_unknown_name_error

TEXT_SITES = "prompt,adapters:text"
MAX_INPUT_SIZE = 4096


@dataclass
class Inputs:
    """A preprocessed batch.

    Args:
        pixels: [B, 3, H, W] network input.
        sizes: (height, width) of each original image.
        cache: The activations that `Detector.once` stores.

    Example:
        Inputs(pixels, [(image.height, image.width) for image in images])
    """

    pixels: Tensor
    sizes: list[tuple[int, int]]
    cache: dict[str, Any] = field(default_factory=dict)


class Detector:
    """A subclass loads its network, calls `add_site`, and defines `locate`, `prepare`, `embed`, `forward`."""

    postprocessing: Postprocessing = Postprocessing()
    # The site groups that `sites=adapters` selects.
    adapter_sites: ClassVar[str] = "adapters:vision"
    # Tuned settings by method name; "*" applies to every method that has the setting.
    defaults: ClassVar[Mapping[str, Mapping[str, object]]] = {}
    # The settings that the paper prescribes for this detector. They apply under every preset.
    paper_defaults: ClassVar[Mapping[str, object]] = {}
    has_text_encoder: ClassVar[bool] = True
    # Whether `prepare_at_size` is implemented.
    is_resizable: ClassVar[bool] = False
    size: int  # the input's side in pixels, for a detector with a square input

    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self.batch_size = get_default_batch_size(runtime.device)
        self._site_groups: dict[str, dict[str, Site]] = {}
        self._sites: dict[str, Site] = {}

    @classmethod
    def locate(cls, weights: str | Path | None = None, **options: Any) -> list[Path]:
        """Find or download the files that identify this detector, without loading them.

        Args:
            weights: The user's weights, or None for the detector's default.
            options: The constructor's other options.

        Returns:
            The files whose digests key stored results. If one is unavailable, MissingError is raised.

        Example:
            DETECTORS["owl-vit"].locate()
        """
        raise NotImplementedError

    @classmethod
    def get_option_names(cls) -> list[str]:
        """Return the constructor's parameter names other than `runtime` and `weights`."""
        return [name for name in inspect.signature(cls).parameters if name not in ("runtime", "weights")]

    @classmethod
    def get_default_classes(cls, weights: str | Path | None = None, **options: Any) -> list[str] | None:
        """Return the classes that the model was trained on, or None for an open vocabulary."""
        return None

    @classmethod
    def check_classes(cls, classes: Sequence[str], weights: str | Path | None = None, **options: Any) -> None:
        """Raise MissingError if the model cannot detect one of `classes`."""

    def prepare(self, images: Sequence[Image], vocabulary: Vocabulary) -> Inputs:
        """Resize and normalize RGB `images`, and set the shape of each `Offset` site for `vocabulary`."""
        raise NotImplementedError

    def prepare_at_size(self, images: Sequence[Image], vocabulary: Vocabulary, size: int) -> Inputs:
        """Like `prepare`, with the input's side the multiple of the network's stride nearest to `size`."""
        raise NotImplementedError

    def embed(self, texts: Sequence[str]) -> Tensor:
        """Return unit embeddings [n, D] in the runtime's `score_dtype`."""
        raise NotImplementedError

    def forward(self, inputs: Inputs, vocabulary: Vocabulary) -> Proposals:
        """Run the network, passing through its sites."""
        raise NotImplementedError

    def fill_templates(self, name: str) -> list[str]:
        """Return the prompts whose mean logit is the zero-shot logit of the class `name`."""
        return [name]

    def vocabulary(
        self, classes: Sequence[str], prompts: Mapping[str, Sequence[str]] | None = None
    ) -> Vocabulary:
        """Build the vocabulary of one task.

        Args:
            classes: The class names. Detections' labels index this list.
            prompts: Prompt pools by class name, for the methods that select or average prompts.

        Returns:
            A vocabulary that embeds its texts with this detector on first use.

        Example:
            vocabulary = detector.vocabulary(["cat", "cup"], {"cat": ["a kitten", "a tabby cat"]})
        """
        return Vocabulary(classes, prompts or {}, self._embed_without_updates, self.fill_templates)

    def add_site(self, group: str, name: str, site: Site) -> Site:
        """Register a tunable site.

        Args:
            group: Its name for `sites=`, such as adapters:vision, adapters:head, norm, pixels or prompt.
            name: The site's unique name.
            site: The module. The network must call it, directly or through `site.attach_to(layer)`.

        Returns:
            `site`, on the runtime's device and in its dtype.

        Example:
            self.adapter = self.add_site("adapters:head", "head", MlpAdapter("head", 512))
        """
        self._site_groups.setdefault(group, {})[name] = site
        self._sites[name] = site.to(self.runtime.device, self.runtime.dtype)
        return site

    def get_sites(self, groups: str) -> dict[str, Site]:
        """Return the sites by name. `groups` lists group names or site names, separated by commas."""
        sites: dict[str, Site] = {}
        for name in filter(None, map(str.strip, groups.split(","))):
            if name == "adapters":
                sites |= self.get_sites(self.adapter_sites)
            elif name in self._site_groups or name in self._sites:
                sites |= self._find_sites(name)
            else:
                raise make_unknown_name_error(
                    "sites for this detector:", name, ["adapters", *self._site_groups]
                )
        return sites

    def seed_adapters(self, seed: int) -> None:
        """Redraw every adapter's frozen weights from `seed`. A new detector has those of seed 0."""
        for site in self._sites.values():
            site.initialize_weights(seed, self.runtime.dtype)

    def compute_proposals(
        self, inputs: Inputs, vocabulary: Vocabulary, updates: Updates, probing: bool = False
    ) -> Proposals:
        """Run one forward pass under `updates`. With `probing`, they must all be zero."""
        with self._apply_updates(updates, probing):
            return self.forward(inputs, vocabulary)

    def once[T](self, inputs: Inputs, groups: str, compute: Callable[[], T]) -> T:
        """Cache a stage of the network across the passes of one batch.

        Args:
            inputs: The batch, which holds the cache.
            groups: The site groups or site names that can change the stage. It is also the cache key.
            compute: Runs the stage, and returns a tensor or nested tuples and lists of tensors.

        Returns:
            The stage's output. `compute` runs again only in a pass that updates one of `groups`.

        Example:
            features = self.once(inputs, "pixels,adapters:vision", lambda: self.backbone(inputs.pixels))
        """
        active_sites = self._get_active_sites(groups)
        if groups in inputs.cache and not active_sites:
            return inputs.cache[groups]
        output = compute()
        if all(site.probing for site in active_sites):
            inputs.cache[groups] = _detach_tensors(output)
        return output

    def compute_class_embeddings(
        self, vocabulary: Vocabulary, image_count: int, encode: Callable[[list[str]], Tensor]
    ) -> Tensor:
        """Return [B, K, D] for a text encoder that is independent of the image.

        `encode` is `embed` with gradients. A text site's update changes the embedding of a class's name,
        and that change is added to the class embedding, so its cost does not grow with the templates.
        """
        class_embeddings = vocabulary.text.expand(image_count, -1, -1)
        active_sites = self._get_active_sites(TEXT_SITES)
        if not active_sites:
            return class_embeddings
        encoded = encode(vocabulary.classes * image_count).view(class_embeddings.shape)
        # A probe leaves the values bit-identical, so methods that share a pass stay independent.
        initial = encoded.detach() if active_sites[0].probing else vocabulary.name_embeddings
        return class_embeddings + (encoded - initial)

    @torch.no_grad()
    def _embed_without_updates(self, texts: Sequence[str]) -> Tensor:
        """A vocabulary embeds on first use, which may be inside a pass that updates the text encoder."""
        suspended = [(site, site.update) for site in self._get_active_sites(TEXT_SITES)]
        for site, _ in suspended:
            site.update = None
        try:
            return self.embed(texts)
        finally:
            for site, update in suspended:
                site.update = update

    @contextmanager
    def _apply_updates(self, updates: Updates, probing: bool) -> Iterator[None]:
        sites = {name: site for name, site in self._sites.items() if name in updates}
        for name, site in sites.items():
            site.update, site.probing = updates[name], probing
        try:
            yield
        finally:
            for site in sites.values():
                site.update = None

    def _find_sites(self, name: str) -> dict[str, Site]:
        """Return the group `name`, or the single site `name`, or nothing."""
        return self._site_groups.get(name, {name: self._sites[name]} if name in self._sites else {})

    def _get_active_sites(self, groups: str) -> list[Site]:
        """Return the sites of `groups` that the current pass updates or probes."""
        sites = (site for name in groups.split(",") for site in self._find_sites(name).values())
        return [site for site in sites if site.update is not None]


def validate_input_size(size: int, stride: int, min_size: int | None = None) -> int:
    """Return `size` if it is a multiple of `stride` from `min_size` (default: `stride`) to MAX_INPUT_SIZE."""
    min_size = min_size or stride
    if not min_size <= size <= MAX_INPUT_SIZE:
        raise UserError(f"`size` must be from {min_size} to {MAX_INPUT_SIZE} for this detector, not {size}.")
    if size % stride:
        raise UserError(f"`size` must be a multiple of {stride}, not {size}.")
    return size


def _detach_tensors(value: Any) -> Any:
    if type(value) in (tuple, list):
        return type(value)(map(_detach_tensors, value))
    if type(value) is dict:
        return {key: _detach_tensors(item) for key, item in value.items()}
    return value.detach() if isinstance(value, Tensor) else value
