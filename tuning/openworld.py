"""The comparisons behind the defaults of `vlbo` and `vlbo-plus`, and behind the `sample` profile's rates.

Run `python tuning/openworld.py [TABLE ...]` with VLODTTA_DATA at the samples. Every table reads the tuning
splits, except `held_out_photographs`, which checks the result on other images.
"""

import itertools
import math
import sys

import numpy as np
import pandas as pd

from vlodtta_lib.data import ClassificationData, StreamData
from vlodtta_lib.data.corruptions import CORRUPTIONS
from vlodtta_lib.experiments.cells import OpenWorldCell
from vlodtta_lib.experiments.runner import run
from vlodtta_lib.openworld import loop, registry
from vlodtta_lib.runtime.device import choose_runtime

MODELS = {"cifar10": "cifar10-resnet32", "cifar100": "cifar100-resnet56"}
GRADIENT_METHODS = ("tent", "shot", "ostta", "eata", "cotta", "unient", "owt3", "owttt", "vlbo")
RATE_FACTORS = (1 / 64, 1 / 16, 1 / 4, 1, 4, 16)
PACS_CLASSES = ["dog", "elephant", "giraffe", "guitar", "horse", "house", "person"]
# ImageNet's dogs, elephants, guitars, horse, homes and people, which overlap PACS's classes
PACS_IN_IMAGENET = {*range(151, 269), 101, 385, 386, 402, 546, 339, 603, 660, 981, 982, 983}


def make_stream(known, outliers, corruption="snow:5", limit=512, ratio=1.0):
    return StreamData(known, outliers, "tune", corruption, ratio, limit=limit)


def vary_settings(method, **alternatives):
    """The method's defaults, then one row per alternative value of one setting."""
    changes = [{name: value} for name, values in alternatives.items() for value in values]
    return [(method, settings) for settings in [{}, *changes]]


def print_table(table):
    print(pd.DataFrame(table).to_markdown(floatfmt=".1f"), end="\n\n", flush=True)


def compare_methods(streams, rows, batch_size=64):
    """One row per (method, settings): ACC_H, or for a one-sided stream the percentage rejected."""
    table = {}
    for data, (method, settings) in itertools.product(streams, rows):
        label = " ".join([method, *(f"{name}={value}" for name, value in settings.items())])
        settings = {"batch_size": batch_size, **settings}
        model = settings.pop("model", MODELS.get(data.known, "resnet50"))
        results = run([OpenWorldCell(data, method, model, settings)])
        is_two_sided = data.outliers and data.ratio < math.inf
        value = results.frame().ACC_H[0] if is_two_sided else 100 * (results.predictions().labels < 0).mean()
        table.setdefault(f"{data.known} {data.corruption} + {data.outliers}", {})[label] = value
    print_table(table)


STREAMS = [
    *(make_stream("cifar10", outliers) for outliers in ("noise", "mnist", "svhn-crops", "cifar100")),
    *(make_stream("cifar100", outliers) for outliers in ("noise", "mnist")),
]


def compare_vlbo_settings():
    rows = vary_settings(
        "vlbo",
        fusion=["raw"],
        split=["unweighted"],
        logit_scale=[1],
        mse=["sum", "unit"],
        ema=[0.9, 1],
        statistics=["batch", "source"],
        bn_momentum=[0.1, 0.3, 1],
        trains=["norm"],
        momentum=[0],
        rate=[0],
        preset=["as-printed"],
    )
    compare_methods(STREAMS, [("test", {}), ("clip", {}), *rows])


def compare_rates():
    """Six rates around each method's published one, at the batch size of the `sample` profile."""
    for known, model in MODELS.items():
        near_outliers = "cifar100" if known == "cifar10" else "cifar10"
        stream = make_stream(known, f"noise+mnist+{near_outliers}", limit=240)
        source_images, table = ClassificationData(known, "source"), {}
        for method, factor in itertools.product(GRADIENT_METHODS, RATE_FACTORS):
            settings = {"batch_size": 16, "rate": factor * registry.make_method(method, model).rate}
            cell = OpenWorldCell(stream, method, model, settings, source_images=source_images)
            results = run([cell], precision="fp32")
            table.setdefault(f"{known}, rate x {factor:g}", {})[method] = results.frame().ACC_H[0]
        print_table(table)


def compare_plus_settings():
    rows = vary_settings(
        "vlbo-plus",
        split_domains=[False],
        adapt_prior=[False],
        centering=[0, 1],
        non_object_prior=[0],
        agreement_weight=[0],
        statistics=["stored", "batch"],
        model=[None],
    )
    mixed = make_stream("cifar10", "noise+mnist+svhn-crops+cifar100")
    compare_methods(
        [*STREAMS, mixed, make_stream("cifar100", "cifar10")], [("clip", {}), ("vlbo", {}), *rows]
    )


def compare_one_sided_streams():
    known = [make_stream(name, None, f"{corruption}:5", 128) for name in MODELS for corruption in CORRUPTIONS]
    known += [make_stream("imagenet-sample", None, f"{name}:5", 64) for name in ("snow", "gaussian_noise")]
    far = [make_stream(name, "mnist", limit=64, ratio=math.inf) for name in MODELS]
    compare_methods(known + far, vary_settings("vlbo-plus", model=[None]))


def measure_photographs(images, labels, classes):
    """CLIP alone on disjoint sets of 1 to 300 `images`: % right as known or unknown / % right label."""
    method = registry.make_method("vlbo-plus", None)
    context = registry.make_context(method, choose_runtime(), None, classes)
    known, unknown = np.flatnonzero(labels >= 0), np.flatnonzero(labels < 0)
    generator, column = np.random.default_rng(0), {}
    for size, fraction in itertools.product((1, 10, 30, 300), (0, 0.5, 1)):
        unknown_count = int(size * fraction)
        if size * fraction != unknown_count:
            continue
        groups = [(known, size - unknown_count), (unknown, unknown_count)]
        set_count = min(len(pool) // count for pool, count in groups if count)
        if set_count == 0:
            continue
        sets = np.hstack([pool[: set_count * count].reshape(set_count, count) for pool, count in groups])
        sets = generator.permuted(sets, axis=1)
        learner = method.start(context)
        initial_state, predictions = learner.get_state(), []
        for indices in sets:
            learner.restore(initial_state)
            predictions += loop.run(learner, [images[index] for index in indices])
        actual = np.concatenate([prediction.labels for prediction in predictions])
        expected = labels[sets.ravel()]
        decision_rate, label_rate = np.mean((actual < 0) == (expected < 0)), np.mean(actual == expected)
        column[f"{size}, {fraction:.0%} unknown"] = f"{100 * decision_rate:.0f} / {100 * label_rate:.0f}"
    return column


def compare_class_lists(pacs, pacs_slice, imagenet):
    pacs_images = [sample.load() for sample in pacs.samples[pacs_slice]]
    pacs_labels = pacs.labels[pacs_slice]
    imagenet_images = [sample.load() for sample in imagenet.samples]

    def select_classes(images, labels, names, indices):
        positions = {index: position for position, index in enumerate(indices)}
        new_labels = np.array([positions.get(label, -1) for label in labels])
        return measure_photographs(images, new_labels, [names[index] for index in indices])

    others = list(itertools.compress(imagenet_images, ~np.isin(imagenet.labels, list(PACS_IN_IMAGENET))))
    all_labels = np.concatenate([pacs_labels, np.full(len(others), -1)])
    present_classes = list(dict.fromkeys(imagenet.labels.tolist()))
    table = {
        "PACS 4 of 7": select_classes(pacs_images, pacs_labels, PACS_CLASSES, [0, 2, 4, 6]),
        "PACS 7 + ImageNet": measure_photographs(pacs_images + others, all_labels, PACS_CLASSES),
        "ImageNet 50": select_classes(
            imagenet_images, imagenet.labels, imagenet.classes, present_classes[:50]
        ),
        "ImageNet 500": select_classes(imagenet_images, imagenet.labels, imagenet.classes, range(0, 1000, 2)),
    }
    print_table(table)


def compare_photographs():
    pacs = ClassificationData("pacs-photo", "source").load()
    compare_class_lists(pacs, slice(70), ClassificationData("imagenet-sample", "tune").load())


def compare_held_out_photographs():
    pacs = ClassificationData("pacs-photo", "source").load()
    compare_class_lists(pacs, slice(70, 220), ClassificationData("imagenet-sample", limit=176).load())


TABLES = {
    "vlbo": compare_vlbo_settings,
    "rates": compare_rates,
    "plus": compare_plus_settings,
    "one_sided": compare_one_sided_streams,
    "photographs": compare_photographs,
    "held_out_photographs": compare_held_out_photographs,
}

if __name__ == "__main__":
    for table_name in sys.argv[1:] or TABLES:
        TABLES[table_name]()
