"""95% intervals from a paired bootstrap over source images, and the calibration error.

The bootstrap is Poisson: in each draw, a source image has a Poisson(1) weight that depends only on its name.
Its corrupted copies, its occurrence in another set and its result under another method therefore share
that weight, and a gain is paired by subtracting two cells' draws.
"""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

DRAWS = 1000
MIN_SOURCE_COUNT = 30
CALIBRATION_BIN_COUNT = 10
_WEIGHTS_PER_CALL = 250_000  # bounds the memory of a metric
_MIN_DRAWS_PER_CALL = 16


class Interval(NamedTuple):
    """A value and its 95% interval, from `n` source images. Under 30 images, `low` and `high` are NaN."""

    value: float
    low: float
    high: float
    n: int

    def __str__(self) -> str:
        if np.isnan(self.low):
            return f"{self.value:.1f} (n = {self.n}, no interval)"
        return f"{self.value:.1f} [{self.low:.1f}, {self.high:.1f}]"


def compute_bootstrap_draws(
    compute_metrics: Callable[[np.ndarray], Mapping[str, np.ndarray]], sources: Sequence[str]
) -> dict[str, np.ndarray]:
    """Return each metric on the unweighted set and then in every draw, [1 + DRAWS].

    Args:
        compute_metrics: Maps image weights [images, draws] to metrics [draws].
        sources: The name of each image's source image.
    """
    weights = np.ones((len(sources), 1 + DRAWS), dtype=np.uint8)
    for row, source in zip(weights, sources, strict=True):
        seed = hashlib.sha256(source.encode(errors="surrogateescape")).digest()
        row[1:] = np.random.default_rng(int.from_bytes(seed[:16])).poisson(1, DRAWS)
    step = max(_MIN_DRAWS_PER_CALL, _WEIGHTS_PER_CALL // max(1, len(sources)))
    chunks = [compute_metrics(weights[:, start : start + step]) for start in range(0, 1 + DRAWS, step)]
    return {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}


def average_repeats(repeats: Sequence[np.ndarray]) -> np.ndarray:
    """Return the mean [1 + DRAWS] of runs that differ in stream order or seed. The runs are resampled too."""
    run_indices = np.random.default_rng(0).integers(len(repeats), size=(len(repeats), 1 + DRAWS))
    run_indices[:, 0] = np.arange(len(repeats))
    return np.take_along_axis(np.stack(repeats), run_indices, axis=0).mean(0)


def compute_gain_interval(draws: np.ndarray, source_count: int) -> Interval:
    """Return the expanded percentile interval of a paired difference, whose value is `draws[0]`.

    The tail probability is 2.5%, reduced for small samples as Student's t is wider than the normal.
    """
    from scipy.special import ndtr, stdtrit

    value, finite_draws = _split_draws(draws)
    if source_count < MIN_SOURCE_COUNT or not len(finite_draws):
        return Interval(value, np.nan, np.nan, source_count)
    tail = ndtr(np.sqrt(source_count / (source_count - 1)) * stdtrit(source_count - 1, 0.025))
    low, high = np.quantile(finite_draws, [tail, 1 - tail]).tolist()
    return Interval(value, min(low, value), max(high, value), source_count)


def compute_metric_interval(draws: np.ndarray, source_count: int) -> Interval:
    """Return a metric's value, `draws[0]`, plus or minus Student's t times the bootstrap standard error.

    Repeated images raise interpolated AP, so percentiles of one method's draws can miss its value.
    """
    from scipy.special import stdtrit

    value, finite_draws = _split_draws(draws)
    if source_count < MIN_SOURCE_COUNT or len(finite_draws) < 2:
        return Interval(value, np.nan, np.nan, source_count)
    margin = float(stdtrit(source_count - 1, 0.975) * finite_draws.std(ddof=1))
    return Interval(value, max(value - margin, 0.0), min(value + margin, 100.0), source_count)


def _split_draws(draws: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the value, and the draws in which the metric is defined."""
    return float(draws[0]), draws[1:][np.isfinite(draws[1:])]


def compute_calibration_error(
    probabilities: np.ndarray, events: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Return the expected calibration error [draws] in percent, over bins of equal width.

    Args:
        probabilities: The predicted probability of the event for each image, [n].
        events: Whether the event is true of each image, [n].
        weights: Image weights [n, draws].
    """
    bins = np.minimum((probabilities * CALIBRATION_BIN_COUNT).astype(int), CALIBRATION_BIN_COUNT - 1)
    residuals = (bins == np.arange(CALIBRATION_BIN_COUNT)[:, None]) * (probabilities.astype(float) - events)
    total_weights = weights.sum(0, dtype=float)
    return 100 * np.abs(residuals @ weights).sum(0) / np.where(total_weights > 0, total_weights, np.nan)
