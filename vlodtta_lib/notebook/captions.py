"""Describe a grid in words that hold on any machine: its data, models, settings and what did not run."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from vlodtta_lib import paths
from vlodtta_lib.data import DetectionData, StreamData
from vlodtta_lib.escaping import escape_markdown
from vlodtta_lib.experiments.cells import Data, DetectionCell, OpenWorldCell
from vlodtta_lib.notebook.grid import Grid, GridEntry
from vlodtta_lib.notebook.grid_results import GridResults
from vlodtta_lib.report import tables

# A caption states these and whatever the notebook or profile set. The CSV has every setting.
MAIN_SETTINGS = ("optimizer", "rate", "top_m", "theta", "gamma", "rho", "fusion", "div_weight")
METRIC_DEFINITIONS = {
    "mAP": "mAP is AP averaged over IoU 0.5 to 0.95.",
    "ACC_H": "ACC_H is the harmonic mean of ACC_I (known images accepted and correctly classified) "
    "and ACC_O (outliers rejected).",
}


def list_distinct(values: Iterable[str]) -> list[str]:
    return [value for value in dict.fromkeys(values) if value]


def format_settings(settings: Iterable[tuple[str, object]]) -> str:
    return ", ".join(f"{name}={_format_value(value)}" for name, value in settings)


def format_declaration(name: str, grid: Grid) -> str:
    """Return Markdown with the grid's data, image counts, models and resolved settings."""
    if not grid.entries:
        return f"**{escape_markdown(name)}**: not run. {escape_markdown(grid.absent)}"

    data_rows = []
    for (model, label), group in grid.group_by("model", "data").items():
        first = group.entries[0]
        images = _count_source_images(first.cell.data)
        details = [_describe_data_source(first), ", ".join(group.list_values("outliers"))]
        data_rows.append([label, "; outliers: ".join(filter(None, details)), images, model])
    method_rows = []
    for (model, method), group in grid.group_by("model", "method").items():
        labels_by_text: dict[str, list[str]] = defaultdict(list)
        for entry in group.entries:
            settings = {**_get_detector_settings(entry), **entry.changes, **entry.settings}
            settings |= {entry.setting: group.list_values("value")} if entry.setting else {}
            settings.pop("extras", None)
            text = f"not run: {entry.not_run}" if entry.not_run else format_settings(settings.items())
            labels_by_text[text or "none"].append(entry.data)
        for text, labels in labels_by_text.items():
            scope = f" (on {', '.join(list_distinct(labels))})" if len(labels_by_text) > 1 else ""
            method_rows.append([model, method, text + scope])
    blocks = [
        (f"{name}: data", pd.DataFrame(data_rows, columns=["data", "set", "images", "model"]), 1),
        (
            f"{name}: methods, the control first",
            pd.DataFrame(method_rows, columns=["model", "method", "settings"]),
            2,
        ),
    ]
    formatted = [
        tables.format_markdown(tables.Table(frame, frame.map(lambda _: False), key_count), title, [])
        for title, frame, key_count in blocks
    ]
    return "\n".join(formatted)


def describe_data(results: GridResults, grid: Grid) -> str:
    """Return each set of a finished grid with its number of source images."""
    descriptions = []
    for (label,), group in grid.group_by("data").items():
        sources: dict[object, set[str]] = defaultdict(set)
        for entry in {(entry.model, entry.cell.data): entry for entry in group.entries}.values():
            samples = results.results.get_dataset(entry.cell).samples
            sources[entry.cell.data if entry.outliers else entry.model] |= {
                sample.source for sample in samples
            }
        counts = sorted(set(map(len, sources.values())))
        size = f"{counts[0]:,} to {counts[-1]:,}" if len(counts) > 1 else f"{counts[0]:,}"
        size += " image" if counts == [1] else " images"
        order_count = len({data.seed for data in sources if isinstance(data, StreamData)})
        size += " per stream" if order_count else ""
        batch_sizes = {entry.settings.get("batch_size", 0) for entry in group.entries}
        if order_count and len(batch_sizes) == 1 and (batch_size := batch_sizes.pop()) < counts[0]:
            size += f" in batches of {batch_size}"
        size += f", {order_count} orders" if order_count > 1 else ""
        if len(counts) > 1 and not order_count:
            size = " and ".join(f"{len(names):,}" for names in sources.values()) + " images"  # per model
        descriptions.append(f"{label} ({size})")
    return ", ".join(descriptions)


def describe_models(grid: Grid) -> str:
    clips = [f"CLIP {Path(cell.clip).stem}" for cell in grid.cells if isinstance(cell, OpenWorldCell)]
    return ", ".join(list_distinct([*grid.list_values("model"), *clips]))


def describe_settings(grid: Grid) -> list[str]:
    """Return one sentence per model: each setting's most common value, then the exceptions by method."""
    sentences = []
    for (model,), group in grid.group_by("model").items():
        labels: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
        for entry in group.entries:
            names = [*MAIN_SETTINGS, *entry.cell.settings, *["batch_size"] * bool(entry.outliers)]
            names += ["target_decrease"] if entry.settings.get("rate") is None else []
            shown = {name: entry.settings[name] for name in names if name in entry.settings}
            for name, value in (_get_detector_settings(entry) | shown).items():
                if name != entry.setting:
                    labels[name][_format_value(value)].append(entry.variant)
        texts = []
        for name, by_value in labels.items():
            values = sorted(by_value, key=lambda value: -len(set(by_value[value])))
            is_main = name in (*MAIN_SETTINGS, "target_decrease", "batch_size", "size")
            exceptions = [
                f"{value} for {', '.join(list_distinct(by_value[value]))}" for value in values[is_main:]
            ]
            text = f"{name}={values[0]}" if is_main else name
            texts.append(f"{text} ({'; '.join(exceptions)})" if exceptions else text)
        if texts:
            sentences.append(f"Settings on {model}: {', '.join(texts)}.")
    return sentences


def list_data_notes(results: GridResults, grid: Grid) -> list[str]:
    """Return each set's corruptions, the profile's notes, and the images that could not be read."""
    notes = []
    for (label,), group in grid.group_by("data").items():
        sources = {_describe_data_source(entry): entry.model for entry in group.entries}
        if len(set(sources.values())) > 1:
            notes.append(f"{label}: {'; '.join(f'{text} for {model}' for text, model in sources.items())}.")
        else:
            notes.append(f"{label}: {'; '.join(sources)}.")
        skipped = {name for cell in group.cells for name in results.results.skipped(cell)}
        notes += [f"{len(skipped)} of its images could not be read."] * bool(skipped)
    return [*notes, *list_distinct(entry.note for entry in grid.entries)]


def list_not_run_reasons(results: GridResults, grid: Grid) -> list[str]:
    """Return the distinct reasons, as they may be published. `--plan` has the full messages."""
    if not grid.entries:
        return [grid.absent]
    return list_distinct(summarize_reason(results.get_not_run_reason(entry), entry) for entry in grid.entries)


def summarize_reason(reason: str, entry: GridEntry) -> str:
    """Return the first sentence, without local paths, addresses or the operating system's error text."""
    if not reason or entry.not_run:
        return reason
    sentence = re.split(r"(?<=\.) (?=[A-Z`])", reason)[0]
    if " could not be downloaded" in sentence:
        sentence = f"The weights for {entry.cell.method} on {entry.model} could not be downloaded."
    weights = [Path(entry.cell.weights).parent] if entry.cell.weights else []
    return remove_local_paths(f"{sentence} {entry.hint}".strip(), *weights)


def remove_local_paths(text: str, *directories: Path) -> str:
    replacements = dict.fromkeys(
        [*directories, paths.get_packaged_workbook(), paths.find_workbook_root()], "..."
    )
    replacements |= {paths.get_data_root(): "$VLODTTA_DATA", paths.get_cache_root(): "$VLODTTA_CACHE"}
    replacements |= {paths.get_data_root() / "checkpoints": "$VLODTTA_DATA/checkpoints", Path.home(): "~"}
    for directory in sorted(replacements, key=lambda directory: -len(directory.parts)):
        if directory.is_absolute() and directory.parent != directory:
            text = text.replace(str(directory), replacements[directory])
    return text


def _describe_data_source(entry: GridEntry) -> str:
    data = entry.cell.data
    if isinstance(data, StreamData):
        return ", ".join(filter(None, [Path(data.known).name, data.corruption]))
    assert isinstance(data, DetectionData)
    if not data.corruptions:
        return Path(data.name).name
    names = [corruption.partition(":")[0].replace("_", " ") for corruption in data.corruptions]
    text = (
        f"{Path(data.name).name} with {', '.join(names) if len(names) < 6 else f'{len(names)} corruptions'}"
    )
    text += "" if entry.severity else f" at severity {data.corruptions[0].partition(':')[2]}"
    if len(names) > 1:
        text += f", {data.per_image} per image in rotation" if data.per_image else ""
        text += ", each scored separately" if data.only else ", scored together"
    return text


def _count_source_images(data: Data) -> str:
    if isinstance(data, DetectionData):  # one corruption may cover only some of the images
        data = DetectionData(data.name, data.split, limit=data.limit)
    return "not on this machine" if data.missing() else f"{len(data.load().samples):,}"


def _get_detector_settings(entry: GridEntry) -> dict[str, object]:
    options = entry.cell.options if isinstance(entry.cell, DetectionCell) else {}
    return {"size": options["size"]} if "size" in options else {}


def _format_value(value: object) -> str:
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_format_value, value))}]"
    return "auto" if value is None else f"{value:g}" if isinstance(value, float) else str(value)
