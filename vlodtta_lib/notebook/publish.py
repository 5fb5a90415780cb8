"""Turn a grid's results into the captioned files and the record of one table or figure."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import pandas as pd

from vlodtta_lib import escaping
from vlodtta_lib.notebook import captions, layout
from vlodtta_lib.notebook.frames import SHIFTED_LESS_CLEAN
from vlodtta_lib.notebook.grid import KEYS, GridEntry
from vlodtta_lib.notebook.grid_results import GridResults
from vlodtta_lib.report import tables
from vlodtta_lib.report.directory import OutputRecord
from vlodtta_lib.report.output import Caption, render_figure


def make_caption(name: str, title: str, results: GridResults, profile_note: str, lead: str = "") -> Caption:
    """Describe what ran. `lead` is the opening sentence, which names the metric."""
    finished = results.drop_not_run(results.grid)
    summary = [lead, f"Data: {captions.describe_data(results, finished)}."]
    summary += [f"Models: {captions.describe_models(finished)}.", profile_note]
    details = [*captions.list_data_notes(results, finished), *captions.describe_settings(finished)]
    details.append(f"Seed {finished.entries[0].cell.seed}.")
    reasons = captions.list_not_run_reasons(results, results.grid)
    notes = [" ".join(details), *[f"Not run: {' '.join(reasons)}"] * bool(reasons)]
    return Caption(
        name, title, " ".join(filter(None, summary)), list(map(captions.remove_local_paths, notes))
    )


def describe_metrics(frame: pd.DataFrame, metrics: Sequence[str], gain: str | None) -> str:
    """Return the sentences that name a frame's metrics and intervals. `gain` names its metric and control."""
    scored = [metric for metric in metrics if f"{metric}_low" in frame]
    interval_columns = [f"{name}_low" for name in [*scored, "gain"] if f"{name}_low" in frame]
    sentences = []
    if scored:
        has_intervals = frame[interval_columns].notna().any(axis=None)
        sentences.append(f"{', '.join(scored)} in percent{', with 95% intervals' * bool(has_intervals)}.")
    if gain:
        sentences.append(f"Gain: {gain}, paired.")
    if (frame["data"] == SHIFTED_LESS_CLEAN).any():
        sentences.append(f'The mean omits clean sets; "{SHIFTED_LESS_CLEAN}" is a difference of two gains.')
    if "hardware" in frame:
        sentences.append(f"Timed alone on n images, on {'; '.join(frame['hardware'].dropna().unique())}.")
    return " ".join(sentences)


def render_table(
    caption: Caption,
    frame: pd.DataFrame,
    metrics: Sequence[str],
    gain: str | None,
    across: str | None,
    chart: layout.ChartKind | None,
    control: str,
) -> dict[str, bytes]:
    """Return the table's files by suffix, and its chart's if it has a point to plot."""
    table = layout.lay_out_table(frame, metrics, gain, across)
    definitions = [captions.METRIC_DEFINITIONS.get(metric, "") for metric in metrics]
    opening = [caption.summary, *definitions, _describe_paper_numbers(frame)]
    notes = [" ".join(filter(None, opening)), *caption.notes]
    texts = {
        "md": tables.format_markdown(table, caption.heading, notes),
        "csv": escaping.format_csv(
            frame.round(dict.fromkeys(frame.columns.drop("value", errors="ignore"), 3))
        ),
        "tex": tables.format_latex(table, caption.heading, notes, caption.name),
    }
    contents = {suffix: text.encode() for suffix, text in texts.items()}
    value, axis_label = ("gain", f"{gain} over {control}") if gain else (metrics[0], metrics[0])
    if chart and frame[value].notna().any():
        contents = render_figure(caption, layout.plot_chart(frame, chart, value, axis_label)) | contents
    return contents


def make_record(title: str, results: GridResults, basis: str, profile: str, scope: str) -> OutputRecord:
    finished = results.drop_not_run(results.grid)
    reasons = captions.list_not_run_reasons(results, results.grid)
    provenance: dict[str, list[str]] = defaultdict(list)
    for environment in results.get_results(finished).list_environments():
        for fact, value in environment.items():
            items = value.items() if isinstance(value, Mapping) else [(fact, value)]
            for name, text in items:
                provenance[name] = captions.list_distinct([*provenance[name], str(text)])
    return OutputRecord(
        title=title,
        status="not run" if not finished.entries else "partly run" if reasons else "run",
        not_run=reasons,
        basis=basis,
        profile=profile,
        scope=scope,
        rows=captions.list_distinct(map(get_row_id, finished.entries)),
        provenance=provenance,
    )


def get_row_id(entry: GridEntry) -> str:
    return " / ".join(str(value) for key in KEYS if (value := getattr(entry, key)) != "")


def _describe_paper_numbers(frame: pd.DataFrame) -> str:
    if "paper" not in frame:
        return ""
    sentences = [
        "The paper's numbers are as printed, for its full data sets; the difference is ours minus theirs."
    ]
    for (paper_model, is_same), rows in frame.groupby(["paper_model", "same_model"], sort=False):
        models = " and ".join(rows["model"].unique())
        if is_same:
            sentences.append(f"For {models} the paper has the same model.")
        else:
            sentences.append(f"For {models} they are of another model, {paper_model}.")
    return " ".join(sentences)
