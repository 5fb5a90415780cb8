"""The files that `evaluate` writes: metrics, predictions, per-class AP and precision-recall curves."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from vlodtta_lib.api.classify import get_label_names, tabulate_prediction
from vlodtta_lib.api.exports import make_coco_results
from vlodtta_lib.api.options import drop_none_values
from vlodtta_lib.api.outputs import OutputDirectory, find_csv_with_header
from vlodtta_lib.data import DetectionSet
from vlodtta_lib.detection.metrics import RECALL_THRESHOLDS
from vlodtta_lib.detection.proposals import Detections
from vlodtta_lib.escaping import escape_file_name, escape_plot_label, format_csv
from vlodtta_lib.experiments.cells import DetectionCell, OpenWorldCell
from vlodtta_lib.experiments.results import Results
from vlodtta_lib.report import style

METRICS_FILE, PER_CLASS_FILE = "metrics.csv", "per-class.csv"
CURVES_FILE, CURVES_PLOT_FILE = "precision-recall.csv", "plots/precision-recall.png"


def open_output(
    out: str | Path, task: str, methods: Sequence[str], inputs: Iterable[object]
) -> OutputDirectory:
    is_detection = task == "detection"
    names = [METRICS_FILE, *(_get_predictions_name(method, is_detection) for method in methods)]
    if is_detection:
        names += [PER_CLASS_FILE, CURVES_FILE, CURVES_PLOT_FILE]
    headers = b"method,mAP,AP50,AP75,mAP_low,", b"method,ACC_H,ACC_I,ACC_O,ACC_"
    return OutputDirectory(out, "evaluate", names, inputs, find_csv_with_header(METRICS_FILE, *headers))


def write_files(output: OutputDirectory, table: pd.DataFrame, results: Results) -> None:
    with output:
        output.write_text(
            METRICS_FILE, format_csv(table.round(dict.fromkeys(table, 4) | {"best_threshold": 6}))
        )
        if isinstance(results.cells[0], DetectionCell):
            _write_detection_files(output, results)
        else:
            _write_stream_predictions(output, results)


def _get_predictions_name(method: str, is_detection: bool) -> str:
    return f"predictions/{escape_file_name(method)}.{'json' if is_detection else 'csv'}"


def _write_detection_files(output: OutputDirectory, results: Results) -> None:
    class_tables, curve_tables = [], []
    for cell in results.cells:
        assert isinstance(cell, DetectionCell)
        dataset = results.get_dataset(cell)
        entries = _list_coco_results(dataset, results.predictions(cell))
        output.write_text(_get_predictions_name(cell.method, is_detection=True), json.dumps(entries))
        class_tables.append(results.by_class(cell).assign(method=cell.method))
        curve = {
            "method": cell.method,
            "class": np.repeat(dataset.classes, len(RECALL_THRESHOLDS)),
            "recall": np.tile(100 * RECALL_THRESHOLDS, len(dataset.classes)),
            "precision": results.get_matches(cell).compute_precision_recall().ravel(),
        }
        curve_tables.append(pd.DataFrame(curve).dropna())
    curves = pd.concat(curve_tables)
    output.write_text(
        PER_CLASS_FILE, format_csv(pd.concat(class_tables).set_index("method").reset_index().round(4))
    )
    output.write_text(CURVES_FILE, format_csv(curves.round(4)))
    with output.stage_file(CURVES_PLOT_FILE) as path:
        _save_curves_plot(curves, path)


def _list_coco_results(dataset: DetectionSet, predictions: Sequence[Detections]) -> list[dict[str, object]]:
    entries = []
    for sample, image_id, detections in zip(dataset.samples, dataset.image_ids, predictions, strict=True):
        image_fields = drop_none_values(file_name=sample.name, corruption=sample.corruption)
        entries += [
            entry | image_fields for entry in make_coco_results(detections, image_id, dataset.category_ids)
        ]
    return entries


def _save_curves_plot(curves: pd.DataFrame, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(5, 4), dpi=150, layout="constrained")
    axes = figure.add_subplot(xlim=(0, 100), ylim=(0, 101), xlabel="Recall (%)", ylabel="Precision (%)")
    axes.set_title("IoU 0.5, mean over classes")
    for method, rows in curves.groupby("method", sort=False):
        label = escape_plot_label(style.get_method_label(method))
        axes.plot(rows.groupby("recall").precision.mean(), color=style.get_method_color(method), label=label)
    if len(curves):
        axes.legend(loc="lower left")
    figure.savefig(path)


def _write_stream_predictions(output: OutputDirectory, results: Results) -> None:
    """Write one table per method. Its rows are in stream order, one shuffle after the other."""
    for method in dict.fromkeys(cell.method for cell in results.cells):
        tables = []
        for order_index, cell in enumerate(results.where(method=method).cells):
            assert isinstance(cell, OpenWorldCell)
            stream = results.get_dataset(cell)
            table = tabulate_prediction(stream.samples, results.predictions(cell), stream.classes)
            tables.append(
                table.assign(true_label=get_label_names(stream.labels, stream.classes), order=order_index)
            )
        output.write_text(
            _get_predictions_name(method, is_detection=False), format_csv(pd.concat(tables).round(6))
        )
