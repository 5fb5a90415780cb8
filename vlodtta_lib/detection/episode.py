"""The episode: the forward and backward passes on one batch of images, shared between methods."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property

import torch
from PIL.Image import Image
from torch import Tensor

from vlodtta_lib.detection.detectors.base import Detector
from vlodtta_lib.detection.method_base import Method, OneStep, State, softmax_logits
from vlodtta_lib.detection.proposals import Detections, Proposals
from vlodtta_lib.detection.sites import Updates
from vlodtta_lib.detection.step import LossGradients, compute_gradients
from vlodtta_lib.detection.views import View, zoom_out
from vlodtta_lib.detection.vocabulary import Vocabulary
from vlodtta_lib.errors import UserError

__all__ = ["Episode", "Method", "OneStep", "State", "adapt", "softmax_logits"]


class Episode:
    """A batch of images and a detector. Passes and gradients are computed once, on first use.

    `sites` names the site groups whose gradients the first forward pass records. `scale` multiplies the
    detector's input size.
    """

    def __init__(
        self,
        detector: Detector,
        vocabulary: Vocabulary,
        images: Sequence[Image],
        sites: str = "",
        scale: float = 1.0,
    ) -> None:
        self.detector = detector
        self.vocabulary = vocabulary
        self.images = images
        self.sizes = [(image.height, image.width) for image in images]
        if scale == 1:
            self.inputs = detector.prepare(images, vocabulary)
        elif detector.is_resizable:
            self.inputs = detector.prepare_at_size(images, vocabulary, round(scale * detector.size))
        else:
            raise UserError(f"This detector has one input size, so `views` cannot have a scale of {scale:g}.")
        self._views: dict[View, Episode] = {}
        self._probes = self.create_zero_updates(sites)
        self._gradients: dict[tuple[OneStep, float], LossGradients] = {}

    def create_zeros(self, shapes: dict[str, tuple[int, ...]]) -> dict[str, Tensor]:
        """A zero tensor [B, *shape] that requires a gradient, per entry of `shapes`."""
        runtime = self.detector.runtime
        zero = torch.zeros((), dtype=runtime.score_dtype, device=runtime.device)
        return {
            name: zero.expand(len(self.images), *shape).requires_grad_() for name, shape in shapes.items()
        }

    def create_zero_updates(self, sites: str) -> dict[str, Tensor]:
        return self.create_zeros({name: site.shape for name, site in self.detector.get_sites(sites).items()})

    @cached_property
    def initial_proposals(self) -> Proposals:
        """The zero-shot proposals."""
        with torch.enable_grad():
            return self.detector.compute_proposals(self.inputs, self.vocabulary, self._probes, probing=True)

    def run_forward_pass(self, updates: Updates) -> Proposals:
        return self.detector.compute_proposals(self.inputs, self.vocabulary, updates)

    def get_view(self, view: View) -> "Episode":
        """The episode of the images under `view`, shared by every method that uses that view."""
        if view == View():
            return self
        if view not in self._views:
            images = [view.transform_image(image) for image in self.images]
            self._views[view] = Episode(self.detector, self.vocabulary, images, scale=view.scale)
        return self._views[view]

    def compute_loss_gradients(self, method: OneStep, zoom: float = 1.0) -> LossGradients:
        """Each image's loss, and its gradient at zero for the method's sites and variables.

        With `zoom` below 1, the images are first shrunk by that factor on a grey background.
        """
        key = method.get_objective_key(), zoom
        if key in self._gradients:
            return self._gradients[key]
        if zoom != 1:
            images = [zoom_out(image, zoom) for image in self.images]
            result = Episode(self.detector, self.vocabulary, images, method.sites).compute_loss_gradients(
                method
            )
        else:
            parameters = self.create_zeros(method.variables(self.initial_proposals))
            parameters |= {name: self._probes[name] for name in self.detector.get_sites(method.sites)}
            with torch.enable_grad():
                proposals = method.rescore(self.initial_proposals, self.vocabulary, parameters)
                loss = method.loss(proposals, self.vocabulary)
            result = compute_gradients(loss, parameters)
        self._gradients[key] = result
        return result

    @contextmanager
    def use_adapter_seed(self, seed: int, sites: str) -> Iterator["Episode"]:
        """Yield an episode whose adapters are initialised from `seed`. Only seed 0 shares this one's pass."""
        if seed == 0:
            yield self
            return
        self.detector.seed_adapters(seed)
        try:
            yield Episode(self.detector, self.vocabulary, self.images, sites)
        finally:
            self.detector.seed_adapters(0)

    def detections(self, proposals: Proposals, logits: Tensor | None = None) -> list[Detections]:
        """Post-process `proposals`, scored by `logits` [B, N, K] or else by their own."""
        logits = proposals.logits() if logits is None else logits
        return self.detector.postprocessing.process_batch(proposals.boxes, logits.detach(), self.sizes)


def adapt(
    detector: Detector,
    vocabulary: Vocabulary,
    images: Sequence[Image],
    methods: Sequence[Method],
    states: Sequence[State] | None = None,
) -> list[list[Detections]]:
    """Run methods on a batch of images. The methods share passes, and the detector is left unchanged.

    Args:
        detector: A loaded detector.
        vocabulary: The classes, from `detector.vocabulary`.
        images: RGB images.
        methods: Methods from `make_method`.
        states: One dictionary per method, updated in place by methods that keep state between images.

    Returns:
        The detections, indexed by method and then by image.

    Example:
        [[detections]] = adapt(detector, vocabulary, [image], [make_method("vlod-tta", "owl-vit")])
    """
    sites = ",".join(method.get_probed_sites() for method in methods)
    states = states or [{} for _ in methods]
    with torch.inference_mode(False), torch.no_grad():
        episode = Episode(detector, vocabulary, images, sites)
        return [method.detect(episode, state) for method, state in zip(methods, states, strict=True)]
