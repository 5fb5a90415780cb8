"""A detector's output for a batch of images, before and after post-processing.

Shapes throughout the package: B images, N proposals, K classes, T prompts per class, D embedding width.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True)
class Proposals:
    """Eq. 1 with the detector's head: logits = features . text + bias.

    The head's normalization and scale are folded into `features`, so any text embedding can be scored.

    Args:
        boxes: [B, N, 4] corners, in pixels of the original image. They carry no gradient.
        features: [B, N, D] region features.
        bias: [B, N, 1] logit offset.
        text: [B, K, D] class embeddings.
        logit_residual: [B, N, K] term added by a head that is not linear in `text`.

    Example:
        logits = proposals.top(100).logits()  # [B, 100, K]
    """

    boxes: Tensor
    features: Tensor
    bias: Tensor
    text: Tensor
    logit_residual: Tensor | None = None

    def score(self, text: Tensor) -> Tensor:
        """Return the logits [B, N, K'] against embeddings `text` [B, K', D] or [K', D]."""
        return (self.features @ text.to(self.features.dtype).mT).to(self.bias.dtype) + self.bias

    def logits(self) -> Tensor:
        """Return the class logits [B, N, K]."""
        linear = self.score(self.text)
        return linear if self.logit_residual is None else linear + self.logit_residual

    def compute_max_logits(self) -> Tensor:
        """Return each proposal's highest class logit, [B, N]."""
        return self.logits().amax(-1)

    def mean_feature(self) -> Tensor:
        """Return the mean of `features` over proposals, [B, D], without gradient."""
        return self.features.detach().mean(1, dtype=self.bias.dtype)

    def gather_rows(self, indices: Tensor) -> Self:
        """Return the proposals at `indices` [B, M]."""
        rows = torch.arange(len(indices), device=indices.device)[:, None], indices
        return replace(
            self,
            boxes=self.boxes[rows],
            features=self.features[rows],
            bias=self.bias[rows],
            logit_residual=None if self.logit_residual is None else self.logit_residual[rows],
        )

    def top(self, count: int) -> Self:
        """Select section 3.4's top-M proposals.

        Args:
            count: M. It is capped at the number of proposals.

        Returns:
            The proposals with the highest maximum class logit, in descending order.

        Example:
            boxes = proposals.top(10).boxes  # [B, 10, 4]
        """
        with torch.no_grad():
            max_logits = self.compute_max_logits()
        return self.gather_rows(max_logits.topk(min(count, max_logits.shape[1])).indices)


@dataclass(frozen=True)
class Detections:
    """One image's detections, in descending order of score.

    Args:
        boxes: [n, 4] corners (left, top, right, bottom), in pixels.
        scores: [n] confidences in [0, 1].
        labels: [n] indices into the class names.

    Example:
        for box, score, label in detections.filter_by_score(0.3):
            print(classes[label], score, box)
    """

    boxes: np.ndarray
    scores: np.ndarray
    labels: np.ndarray

    def __post_init__(self) -> None:
        if np.ndim(self.boxes) != 2 or np.shape(self.boxes)[1] != 4:
            raise ValueError(f"boxes must have shape (n, 4), not {tuple(np.shape(self.boxes))}.")
        for name in ("scores", "labels"):
            shape = tuple(np.shape(getattr(self, name)))
            if shape != (len(self),):
                raise ValueError(f"{name} must have shape ({len(self)},) to match boxes, not {shape}.")

    def __len__(self) -> int:
        return len(self.boxes)

    def __iter__(self) -> Iterator[tuple[list[float], float, int]]:
        """Yield (box, score, label) as Python values."""
        return zip(self.boxes.tolist(), self.scores.tolist(), self.labels.tolist(), strict=True)

    def __getitem__(self, index: int | slice | Sequence[int] | np.ndarray) -> "Detections":
        """Return the detections at an integer, a slice, integer indices or a boolean mask."""
        rows = np.atleast_1d(np.arange(len(self))[index])
        return Detections(self.boxes[rows], self.scores[rows], self.labels[rows])

    def filter_by_score(self, min_score: float) -> "Detections":
        """Drop the detections that score below `min_score`.

        Args:
            min_score: The lowest score to keep. It is compared in float64, as scores are exported.

        Returns:
            The remaining detections, in the same order.

        Example:
            confident = detections.filter_by_score(0.5)
        """
        return self[self.scores.astype(float) >= min_score]
