"""A tidy frame of results as a table of text, and that table as Markdown or LaTeX."""

import itertools
import re
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from vlodtta_lib.escaping import escape_latex, escape_markdown

NOT_RUN, MISSING = "not run", "\N{EN DASH}"
SIGNED_PREFIXES = ("gain", "difference")

# In points. The standard two-column article on A4 is the narrowest common layout: 221 and 452.
LATEX_COLUMN_WIDTH, LATEX_PAGE_WIDTH, LATEX_COLUMN_GAP = 215, 440, 8
LATEX_MAX_LINES = 44  # per float, which cannot break across pages

_LETTER_WIDTH = 4.7  # points
# Points by which characters differ from a typical letter. The last class may be printed as code points.
_EXTRA_WIDTHS = {r"[ .,\[\]()ijlft]": -1.7, r"[A-Zmw+%&@#<>-]": 2.6, "[MW]": 1.5, r"[^\x00-\xff\u2013]": 30}
_NUMERIC_CELL = re.compile(rf"[-+\d.,\[\] {MISSING}]*(to [\d,]+)?|{NOT_RUN}")


class Table(NamedTuple):
    text: pd.DataFrame  # the cells, unescaped
    bold: pd.DataFrame  # True for the best values; same shape as `text`
    key_count: int  # leading columns that identify a row


def format_table(
    frame: pd.DataFrame,
    keys: Sequence[str],
    values: Sequence[str],
    across: str | None = None,
    *,
    maximize: Sequence[str] = (),
    minimize: Sequence[str] = (),
    compare: str = "method",
) -> Table:
    """Format `frame` with one row per combination of `keys`.

    Args:
        frame: One row per result. A column V has its interval in V_low and V_high. "n" is the image count,
            and "not_run" the reason for a missing value.
        keys: The columns that identify a result.
        values: The columns to show.
        across: A key whose values become columns.
        maximize: The columns whose highest value is bold.
        minimize: The columns whose lowest value is bold.
        compare: The best value is chosen among the rows that differ only in this key.
    """
    frame = frame.reset_index(drop=True).reindex(columns=list(dict.fromkeys([*frame, *values])))
    row_keys = [key for key in keys if key != across]
    decimals = {column: _count_decimals(frame, column) for column in values}
    signs = dict.fromkeys(maximize, 1) | dict.fromkeys(minimize, -1)
    best = {
        column: _mask_best(frame, keys, compare, column, signs.get(column, 0), decimals[column])
        for column in values
    }

    rows: dict[tuple[str, ...], dict[str, str]] = {}
    bold: dict[tuple[str, ...], dict[str, bool]] = {}
    image_counts: dict[tuple[str, ...], set[int]] = {}
    for index, record in enumerate(frame.to_dict("records")):
        row_id = tuple(str(record[key]) for key in row_keys)
        row = rows.setdefault(row_id, dict(zip(row_keys, row_id, strict=True)))
        if "n" in record:
            image_counts.setdefault(row_id, set()).add(0 if pd.isna(record["n"]) else int(record["n"]))
            row["n"] = _format_range(image_counts[row_id] - {0})
        for column in values:
            heading = column
            if across:
                heading = f"{record[across]} {column}" if len(values) > 1 else str(record[across])
            row[heading] = _format_value(record, column, decimals[column])
            bold.setdefault(row_id, {})[heading] = best[column][index]

    text = pd.DataFrame(list(rows.values())).fillna(MISSING)
    is_bold = pd.DataFrame(list(bold.values())).reindex_like(text).eq(True)
    return Table(text, is_bold, len(row_keys))


def format_markdown(table: Table | None, title: str, notes: Sequence[str]) -> str:
    """The title, the table and one paragraph per note."""
    paragraphs = [f"**{escape_markdown(title)}**"]
    if table is not None and len(table.text):
        cells = _blank_repeated_keys(table.text, table.key_count).map(escape_markdown)
        cells = cells.mask(table.bold, "**" + cells + "**").rename(columns=escape_markdown)
        paragraphs.append(cells.to_markdown(index=False, disable_numparse=True))
    return "\n\n".join([*paragraphs, *map(escape_markdown, notes)]) + "\n"


def format_latex(table: Table | None, title: str, notes: Sequence[str], label: str) -> str:
    """A float with a `tabular`, labelled tab:`label`, for a document that loads booktabs.

    It is a `table` if it fits one column of a two-column article, else a `table*`. Long text is wrapped.
    Columns that still do not fit continue in a second `tabular`, and rows in a second float.
    """
    blocks = _split_table(table) if table is not None and len(table.text) else []
    is_wide = len(blocks) > 1 or any(_estimate_width(block.text) > LATEX_COLUMN_WIDTH for block in blocks)
    environment = "table*" if is_wide else "table"
    floats: list[list[str]] = [[]]
    for block in blocks:
        tabular = _format_tabular(block)
        if floats[-1] and len(floats[-1]) + len(tabular) > LATEX_MAX_LINES + 6:
            floats.append([])
        floats[-1] += tabular

    lines = []
    for index, tabulars in enumerate(floats):
        lines += [rf"\begin{{{environment}}}[tp]", r"\centering"]
        if index == 0:
            lines += [
                rf"\caption{{{escape_latex(title)}}}",
                rf"\label{{tab:{_format_label(label)}}}",
                r"\smallskip",
            ]
        else:
            lines += [rf"\tablename~\ref{{tab:{_format_label(label)}}}, continued\par\smallskip"]
        lines += [rf"\footnotesize\setlength{{\tabcolsep}}{{{LATEX_COLUMN_GAP // 2}pt}}", *tabulars]
        if index == len(floats) - 1:
            lines += [r"\raggedright", *(escape_latex(note) + r"\par" for note in notes)]
        lines.append(rf"\end{{{environment}}}")
    return "\n".join(lines) + "\n"


def _count_decimals(frame: pd.DataFrame, column: str) -> int | None:
    """Decimals for `column`: all of those of transcribed numbers, or None for three significant digits."""
    if pd.api.types.is_integer_dtype(frame[column]):
        return 0
    if f"{column}_low" in frame or column.startswith(SIGNED_PREFIXES):
        return 1
    numbers = pd.to_numeric(frame[column], errors="coerce").dropna().astype(float)
    return next((count for count in (1, 2) if np.allclose(numbers, numbers.round(count), 0, 1e-9)), None)


def _mask_best(
    frame: pd.DataFrame, keys: Sequence[str], compare: str, column: str, sign: int, decimals: int | None
) -> list[bool]:
    """True where `sign * column`, as printed, is highest in its group and not tied with all the others."""
    if not sign or compare not in keys:
        return [False] * len(frame)
    scores = sign * pd.to_numeric(frame[column], errors="coerce").astype(float)
    if decimals is not None:
        scores = scores.map(lambda score: round(score, decimals))
    groups = scores.groupby(
        [frame[key].astype(str) for key in keys if key != compare] or np.zeros(len(frame))
    )
    return ((scores == groups.transform("max")) & (scores > groups.transform("min"))).tolist()


def _format_value(record: Mapping[Any, Any], column: str, decimals: int | None) -> str:
    value, low, high = record[column], record.get(f"{column}_low"), record.get(f"{column}_high")
    if isinstance(value, str | bool):
        return str(value)
    if pd.isna(value):
        reason = record.get("not_run")
        return NOT_RUN if isinstance(reason, str) and reason else MISSING
    if decimals is None:
        return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:#.3g}"
    spec = f"{'+' if column.startswith(SIGNED_PREFIXES) else ''},.{decimals}f"
    return f"{value:{spec}}" if pd.isna(low) else f"{value:{spec}} [{low:{spec}}, {high:{spec}}]"


def _format_range(counts: set[int]) -> str:
    if not counts:
        return MISSING
    return f"{min(counts):,}" if len(counts) == 1 else f"{min(counts):,} to {max(counts):,}"


def _blank_repeated_keys(text: pd.DataFrame, key_count: int) -> pd.DataFrame:
    """Print a key once per block of rows. The last key and boolean keys are always printed."""
    blanked = text.copy()
    for index, column in enumerate(text.columns[: max(key_count - 1, 0)]):
        prefix = text.iloc[:, : index + 1]
        is_repeated = (prefix == prefix.shift()).all(axis=1)
        blanked.loc[is_repeated & ~text[column].isin(["True", "False"]), column] = ""
    return blanked


def _split_table(table: Table) -> list[Table]:
    """Blocks of at most LATEX_PAGE_WIDTH and LATEX_MAX_LINES, with newlines in wrapped cells."""
    for wrap_width in (100, 70, 50, 36, 28):
        text = table.text.map(_wrap_cell, character_count=wrap_width)
        text = text.rename(columns=lambda heading: _wrap_cell(heading, 18))
        if _estimate_width(text) <= LATEX_PAGE_WIDTH:
            break
    key_columns = list(range(table.key_count))
    column_groups = [key_columns.copy()]
    for column in range(table.key_count, text.shape[1]):
        is_full = _estimate_width(text.iloc[:, [*column_groups[-1], column]]) > LATEX_PAGE_WIDTH
        if is_full and column_groups[-1] != key_columns:
            column_groups.append(key_columns.copy())
        column_groups[-1].append(column)
    line_counts = text.map(lambda cell: cell.count("\n") + 1).max(axis=1)
    pages = (line_counts.cumsum().to_numpy() - 1) // LATEX_MAX_LINES
    return [
        Table(text.iloc[pages == page, columns], table.bold.iloc[pages == page, columns], table.key_count)
        for columns, page in itertools.product(column_groups, np.unique(pages))
    ]


def _wrap_cell(cell: str, character_count: int) -> str:
    """Wrap to the width of `character_count` typical letters."""
    scale = min(1, _LETTER_WIDTH * len(cell) / _estimate_line_width(cell)) if cell else 1
    return textwrap.fill(cell, max(1, round(scale * character_count)))


def _estimate_width(text: pd.DataFrame) -> float:
    """An upper estimate, in points, of a `tabular` in 8 pt Computer Modern."""
    columns = ("\n".join([str(heading), *cells]).split("\n") for heading, cells in text.items())
    return sum(max(map(_estimate_line_width, lines)) + LATEX_COLUMN_GAP for lines in columns)


def _estimate_line_width(line: str) -> float:
    extras = (points * len(re.findall(pattern, line)) for pattern, points in _EXTRA_WIDTHS.items())
    return _LETTER_WIDTH * len(line) + sum(extras)


def _format_tabular(table: Table) -> list[str]:
    text = _blank_repeated_keys(table.text, table.key_count)
    is_numeric = [
        index >= table.key_count and all(map(_NUMERIC_CELL.fullmatch, cells))
        for index, (_, cells) in enumerate(text.items())
    ]

    def format_row(cells: Sequence[str], bold: Sequence[bool]) -> list[str]:
        lines = itertools.zip_longest(*(cell.split("\n") for cell in cells), fillvalue="")
        return [" & ".join(map(_format_latex_cell, line, bold)) + r" \\" for line in lines]

    alignment = "".join("r" if numeric else "l" for numeric in is_numeric)
    lines = [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule"]
    lines += [*format_row(list(text.columns), [False] * text.shape[1]), r"\midrule"]
    for cells, bold in zip(text.to_numpy().tolist(), table.bold.to_numpy().tolist(), strict=True):
        lines += format_row(cells, bold)
    return [*lines, r"\bottomrule", r"\end{tabular}\par\smallskip"]


def _format_latex_cell(cell: str, is_bold: bool) -> str:
    if not _NUMERIC_CELL.fullmatch(cell):
        return escape_latex(cell)
    value, *interval = re.split(r"(?<=\d)(?= \[)", cell)
    value = escape_latex(value)
    text = (rf"\textbf{{{value}}}" if is_bold and value else value) + "".join(interval)
    return re.sub(r"(?<![\d}])-(?=\d)", "$-$", text).replace(MISSING, "--")


def _format_label(label: str) -> str:
    return re.sub(r"[^\w.-]", lambda match: f"+{ord(match[0]):X}+", label, flags=re.ASCII)
