"""Open-set metrics. A label of -1 is an outlier in the ground truth, and "unknown" in a prediction.

ACC_I     known images that were accepted and correctly classified
ACC_O     outliers that were rejected
ACC_H     their harmonic mean
AUROC     the probability that a known image scores above an outlier; a tie counts half
accuracy  known images whose best class is correct, accepted or not: the closed-set accuracy

A metric that needs known images, or outliers, is NaN for a stream without them.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

METRICS = ("ACC_I", "ACC_O", "ACC_H", "AUROC", "accuracy")


@dataclass(frozen=True)
class OpenSetEvaluator:
    """One value per image in each array, [n]. A higher score means more likely known."""

    truths: np.ndarray
    labels: np.ndarray
    scores: np.ndarray
    labels_if_accepted: np.ndarray | None = None

    def metrics(self) -> dict[str, float]:
        """The value of each of METRICS, in percent."""
        return {
            name: float(value[0]) for name, value in self.weighted(np.ones((len(self.truths), 1))).items()
        }

    def weighted(self, weights: np.ndarray) -> dict[str, np.ndarray]:
        """The metrics [draws] under image weights [n, draws]."""
        weights = np.asarray(weights, dtype=np.float64)
        known, is_correct = self.truths >= 0, self.labels == self.truths
        acc_i = _compute_ratio((known & is_correct) @ weights, known @ weights)
        acc_o = _compute_ratio((~known & is_correct) @ weights, ~known @ weights)
        acc_h = 2 * acc_i * acc_o / np.maximum(acc_i + acc_o, np.finfo(float).tiny)
        best_labels = self.labels if self.labels_if_accepted is None else self.labels_if_accepted
        accuracy = _compute_ratio((known & (best_labels == self.truths)) @ weights, known @ weights)
        values = acc_i, acc_o, acc_h, self._compute_auroc(known, weights), accuracy
        return {name: 100 * value for name, value in zip(METRICS, values, strict=True)}

    def _compute_auroc(self, known: np.ndarray, weights: np.ndarray) -> np.ndarray:
        unique_scores, ranks = np.unique(self.scores, return_inverse=True)
        known_weights, outlier_weights = (
            csr_array((mask.astype(float), (ranks, np.arange(len(ranks)))), (len(unique_scores), len(ranks)))
            @ weights
            for mask in (known, ~known)
        )
        outliers_below = outlier_weights.cumsum(0) - outlier_weights / 2
        return _compute_ratio(
            (known_weights * outliers_below).sum(0), known_weights.sum(0) * outlier_weights.sum(0)
        )


def _compute_ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return numerator / np.where(denominator > 0, denominator, np.nan)
