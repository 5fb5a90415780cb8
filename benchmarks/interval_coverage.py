"""How often the 95% interval of a paired gain covers the true gain: python -m benchmarks.interval_coverage

A large set is the population, and its gain is the truth. Subsets are drawn from it with replacement, so that
they are independent samples of that population at every size.
"""

import argparse
import dataclasses
from collections.abc import Mapping

import numpy as np

from vlodtta_lib.data import DetectionData
from vlodtta_lib.detection.metrics import Matches
from vlodtta_lib.experiments import statistics
from vlodtta_lib.experiments.cells import DetectionCell
from vlodtta_lib.experiments.runner import run


def bootstrap_subset(matches: Matches, image_indices: np.ndarray, names: list[str]) -> dict[str, np.ndarray]:
    """Return the draws of a subset, in which an image may occur several times under different names."""
    rows = np.isin(matches.image_indices, image_indices)
    columns = ("labels", "scores", "image_indices", "ranks", "outcomes")
    subset = dataclasses.replace(matches, **{name: getattr(matches, name)[rows] for name in columns})

    def compute_metrics(weights: np.ndarray) -> dict[str, np.ndarray]:
        image_weights = np.zeros((len(matches.truths), weights.shape[1]))
        np.add.at(image_weights, image_indices, weights)
        return subset.weighted(image_weights)

    return statistics.compute_bootstrap_draws(compute_metrics, names)


def measure_coverage(
    treatments: Mapping[str, Matches], control: Matches, subset_size: int, trial_count: int
) -> dict[tuple[str, str], float]:
    """Return the percentage of intervals that cover the population's gain, by (treatment, metric)."""
    control_values = control.metrics()
    true_gains = {
        (name, metric): value - control_values[metric]
        for name, matches in treatments.items()
        for metric, value in matches.metrics().items()
    }
    covered_counts = dict.fromkeys(true_gains, 0)
    generator = np.random.default_rng(subset_size)
    for trial in range(trial_count):
        image_indices = generator.integers(len(control.truths), size=subset_size)
        names = [f"{trial}/{position}" for position in range(subset_size)]
        control_draws = bootstrap_subset(control, image_indices, names)
        for name, matches in treatments.items():
            for metric, draws in bootstrap_subset(matches, image_indices, names).items():
                interval = statistics.compute_gain_interval(draws - control_draws[metric], subset_size)
                covered_counts[name, metric] += interval.low <= true_gains[name, metric] <= interval.high
    return {key: 100 * count / trial_count for key, count in covered_counts.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[30, 50, 100])
    parser.add_argument("--trials", type=int, default=200)
    arguments = parser.parse_args()

    data = DetectionData("clipart1k")
    control_cell = DetectionCell(data, "zero-shot", "yolov5n")
    cells = {
        "zero-shot at 320 px": dataclasses.replace(control_cell, options={"size": 320}),
        "iwe": dataclasses.replace(control_cell, method="iwe"),
    }
    results = run([control_cell, *cells.values()], precision="fp32")
    control = results.get_matches(control_cell)
    treatments = {name: results.get_matches(cell) for name, cell in cells.items()}
    print(f"YOLOv5n on {len(control.truths)} images of Clipart1k; {arguments.trials} subsets per size")
    for name, matches in treatments.items():
        print(f"{name}: gain of {matches.metrics()['mAP'] - control.metrics()['mAP']:+.1f} mAP")
    for size in arguments.sizes:
        for (name, metric), coverage in measure_coverage(treatments, control, size, arguments.trials).items():
            print(f"{size:4} images  {name:20} {metric:5} {coverage:5.1f}%", flush=True)


if __name__ == "__main__":
    main()
