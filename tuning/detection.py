"""The comparisons behind `tuned_settings.py`, docs/vlod-tta.md and docs/vlod-tta-plus.md, on tuning splits.

Run `python tuning/detection.py TABLE DETECTOR [--limit N]` with VLODTTA_DATA set to the samples.
"""

import argparse
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from vlodtta_lib.data import DetectionData, prompt_pool
from vlodtta_lib.detection.episode import adapt
from vlodtta_lib.detection.metrics import match_detections
from vlodtta_lib.detection.proposals import Detections
from vlodtta_lib.detection.registry import DETECTORS, make_method
from vlodtta_lib.detection.tuned_settings import PLUS, get_default_min_score, get_plus_ablations
from vlodtta_lib.experiments.cells import DetectionCell
from vlodtta_lib.experiments.results import paired_gain
from vlodtta_lib.experiments.runner import run
from vlodtta_lib.runtime.device import choose_runtime

Variant = tuple[str, Mapping[str, object]]

ZERO_SHOT: Variant = ("zero-shot", {})
RATES = {"owl-vit": (2.5e-4, 5e-4, 1e-3, 2e-3), "yolov5n": (1.25e-4, 2.5e-4, 5e-4, 1e-3, 2e-3)}
TARGET_DECREASES = (0.08, 0.15, 0.25, 0.4)
TOP_M = {"owl-vit": (10, 40, 160), "yolov5n": (60, 200, 600, 2000)}
# Every baseline has the same budget: five rates, a factor of four apart, around the rate given here.
RATE_FACTORS = (1 / 16, 1 / 4, 1, 4, 16)
CENTRAL_RATES = {
    "owl-vit": {"tpt": 2e-4, "vpt": 2e-3, "dpe": 1e-3, "adapter": 4e-4, "pseudo-label": 2e-4, "iwpl": 2e-4},
    "yolov5n": {"vpt": 3.2e-4, "adapter": 2e-4, "pseudo-label": 8e-4, "iwpl": 8e-4},
}


def get_shifted_sets(limit: int | None) -> list[DetectionData]:
    return [
        DetectionData("voc2012-val-sample", "tune", ("all:4",), per_image=1, limit=limit),
        DetectionData("clipart1k", "tune", limit=limit),
        DetectionData("exdark-sample", "tune", limit=limit),
    ]


def compare_variants(detector: str, sets: Sequence[DetectionData], variants: Sequence[Variant]) -> None:
    """Print each variant's mAP per set, and its mean paired gain over zero-shot."""
    variants = [ZERO_SHOT, *variants]
    cells = [
        [DetectionCell(data, method, detector, settings) for data in sets] for method, settings in variants
    ]
    results = run([cell for row in cells for cell in row], precision="fp32")
    per_variant = [results.select(row) for row in cells]
    labels = [
        " ".join([method, *(f"{key}={value}" for key, value in settings.items())])
        for method, settings in variants
    ]
    table = pd.DataFrame(
        [row.frame().mAP.to_list() for row in per_variant], labels, [data.name for data in sets]
    )
    table["mean"] = table.mean(axis=1)
    table["gain"] = [str(paired_gain(row, per_variant[0], "mAP")) for row in per_variant]
    print(table.to_markdown(floatfmt=".2f"), end="\n\n", flush=True)


def compare_steps(detector: str, limit: int | None) -> None:
    """The automatic step against fixed rates, and then against zero-shot on each set."""
    variants = [("vlod-tta", {"rate": rate}) for rate in RATES[detector]]
    compare_variants(detector, get_shifted_sets(limit), [("vlod-tta", {}), *variants])
    for data in get_shifted_sets(limit):
        compare_variants(detector, [data], [("vlod-tta", {})])


def compare_target_decreases(detector: str, limit: int | None) -> None:
    variants = [("vlod-tta", {"target_decrease": value}) for value in TARGET_DECREASES]
    compare_variants(detector, get_shifted_sets(limit), variants)


def compare_top_m(detector: str, limit: int | None) -> None:
    variants = [("vlod-tta", {"top_m": top_m}) for top_m in TOP_M[detector]]
    compare_variants(detector, get_shifted_sets(limit), variants)


def compare_blocks(detector: str, limit: int | None) -> None:
    """OWL-ViT's adapters in the last five blocks against all twelve."""
    variants = [("vlod-tta", {"sites": sites}) for sites in ("adapters:late", "adapters:vision")]
    compare_variants(detector, get_shifted_sets(limit), variants)


def compare_baselines(detector: str, limit: int | None) -> None:
    variants = [
        (method, {"rate": rate * factor})
        for method, rate in CENTRAL_RATES[detector].items()
        for factor in RATE_FACTORS
    ]
    compare_variants(detector, get_shifted_sets(limit), [("vlod-tta", {}), ("adapter", {}), *variants])


def compare_plus(detector: str, limit: int | None) -> None:
    """`vlod-tta-plus` with each component disabled."""
    ablations = [(PLUS, settings) for settings in get_plus_ablations(DETECTORS[detector]).values()]
    compare_variants(detector, get_shifted_sets(limit), [(PLUS, {}), *ablations])


def compare_thresholds(detector_name: str, limit: int | None) -> None:
    """The best-F1 threshold, and the false boxes on images asked only for classes that they do not contain.

    False boxes are counted at the recall that `vlod-tta-plus` has at its default threshold.
    """
    detector = DETECTORS[detector_name](choose_runtime(precision="fp32"))
    methods = {name: make_method(name, detector_name) for name in (PLUS, "zero-shot")}
    truths = []
    positives: list[list[list[Detections]]] = []
    negatives: list[list[list[Detections]]] = []
    for data in get_shifted_sets(limit):
        dataset = data.load()
        pools = prompt_pool(dataset.classes)
        vocabulary = detector.vocabulary(dataset.classes, pools)
        for sample, truth in zip(dataset.samples, dataset.truths, strict=True):
            images = [sample.load()]
            other_classes = [name for index, name in enumerate(dataset.classes) if index not in truth.labels]
            truths.append(truth)
            positives.append(adapt(detector, vocabulary, images, list(methods.values())))
            negatives.append(
                adapt(detector, detector.vocabulary(other_classes, pools), images, list(methods.values()))
            )

    class_count = max(truth.labels.max(initial=0) for truth in truths) + 1
    hit_count = None
    for index, name in enumerate(methods):
        matches = match_detections(truths, [result[index][0] for result in positives], class_count)
        hit_scores = np.sort(matches.scores[matches.outcomes[:, 0] == 1])[::-1]
        hit_count = hit_count or (hit_scores >= get_default_min_score(type(detector), PLUS)).sum()
        min_score = hit_scores[hit_count - 1]
        false_count = np.mean([len(result[index][0].filter_by_score(min_score)) for result in negatives])
        print(f"{name}: {matches.find_best_threshold()}")
        print(
            f"  {false_count:.2f} false boxes per image at threshold {min_score:.2f}, with {hit_count} hits"
        )


TABLES = {
    "step": compare_steps,
    "target": compare_target_decreases,
    "top-m": compare_top_m,
    "blocks": compare_blocks,
    "baselines": compare_baselines,
    "plus": compare_plus,
    "thresholds": compare_thresholds,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=TABLES)
    parser.add_argument("detector", choices=TOP_M)
    parser.add_argument("--limit", type=int, help="images per set; by default the whole tuning split")
    arguments = parser.parse_args()
    TABLES[arguments.table](arguments.detector, arguments.limit)
