"""Class lists, as users type them or save them in files."""

import csv
import io
import numbers
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from vlodtta_lib.data.documents import parse_yaml, read_document, read_text, wrap_parse_errors
from vlodtta_lib.data.files import PathLike
from vlodtta_lib.data.names import normalize_class_key, normalize_text
from vlodtta_lib.errors import UserError

MAX_CLASSES = 25_000
MAX_NAME_LENGTH = 200
DOCUMENT_SUFFIXES = (".yaml", ".yml", ".json")
TABLE_SUFFIXES = (".csv", ".tsv")
# Matched against `normalize_class_key` of a column's heading: `name`, `Class`, `category_name`, ...
HEADING_PATTERN = re.compile(
    r"#?((class|label|category|species|object|display|common)?names?"
    r"|(class|object)?(class(es)?|labels?|category|categories|species)):?"
)
# In the first row of a one-column table, these could be a heading or a class.
AMBIGUOUS_HEADING_PATTERN = re.compile(
    r".*(names?|labels?|class|category|species|types?)"
    r"|(animal|object|item|product|defect|tag|kind|title|description|text|value|target|id)s?"
)
# Typographic quotes, and the commas and semicolon of Chinese and Japanese text.
_PUNCTUATION = str.maketrans("\u201c\u201d\u201e\u2018\u2019\uff0c\u3001\uff1b", '"""\'\',,;')
_INLINE_SOURCE = "The class list"


def read_classes(classes: PathLike | Iterable[str]) -> list[str]:
    """Return class names from "a,b,c", a sequence, or a file: one name per line, CSV, YAML or JSON."""
    if not isinstance(classes, str | os.PathLike):
        return validate_class_names(_convert_names(classes, _INLINE_SOURCE), _INLINE_SOURCE)
    if isinstance(classes, str) and not _is_file_name(classes):
        return validate_class_names(_parse_inline_names(classes), _INLINE_SOURCE)
    path = Path(classes).expanduser()
    with wrap_parse_errors(path, "a list of classes"):
        if path.suffix.lower() in DOCUMENT_SUFFIXES:
            return validate_class_names(extract_names(read_document(path, multiline=False), path), path)
        return validate_class_names(_read_table_names(path), path)


def validate_class_names(names: Sequence[str], source: Path | str) -> list[str]:
    """Return normalized names without blanks. Refuses an empty or oversized list, and a repeated name."""
    if len(names) > MAX_CLASSES:
        raise UserError(f"{source} has {len(names):,} classes; the limit is {MAX_CLASSES:,}.")
    classes: dict[str, str] = {}
    for name in filter(None, map(normalize_text, names)):
        if len(name) > MAX_NAME_LENGTH or re.search("[\0-\x1f]", name):
            raise UserError(
                f"{source}: {name[:30]!r} is not plain text of up to {MAX_NAME_LENGTH} characters."
            )
        if name.casefold() in classes:
            raise UserError(f"{source} names {name!r} twice. Remove or rename one.")
        classes[name.casefold()] = name
    if not classes:
        raise UserError(f"{source} names no class. List them, as in cat,dog.")
    return list(classes.values())


def extract_names(document: object, source: Path | str) -> list[str]:
    """Return the names in a parsed list, a mapping from indices, or either under a key such as `names`."""
    if isinstance(document, dict):
        document = next((value for key, value in document.items() if _is_heading(key)), document)
    if isinstance(document, dict):
        by_index = {int(index): name for index, name in document.items()}
        if sorted(by_index) != list(range(len(document))):
            raise ValueError(f"its indices must be 0 to {len(document) - 1}")
        document = [by_index[index] for index in range(len(by_index))]
    if not isinstance(document, list):
        raise ValueError("it holds no list of names")
    return _convert_names(document, source)


def remove_list_markers(names: list[str]) -> list[str]:
    """Remove bullets, or consecutive numbers from 0 or 1, if every name has one."""
    pattern = r"\s*(?:[-*\u2022]\s+|(\d+)(?:[.):]\s+|[):]|\s+))(\S.*)"
    matches = [match for name in names if (match := re.fullmatch(pattern, name))]
    indices = [int(match[1]) for match in matches if match[1]]
    is_numbered = len(names) > 1 and indices in (list(range(len(names))), list(range(1, len(names) + 1)))
    is_bulleted = len(matches) == len(names) and not indices
    return [match[2] for match in matches] if is_numbered or is_bulleted else names


def _convert_names(values: Iterable[object], source: Path | str) -> list[str]:
    names = []
    for value in values:
        if isinstance(value, bool) or not isinstance(value, str | numbers.Integral):
            raise UserError(f"{source} holds {value!r:.40}, which is not a class name. Remove or quote it.")
        names.append(str(value))
    return names


def _is_file_name(text: str) -> bool:
    if text.lower().endswith((*DOCUMENT_SUFFIXES, *TABLE_SUFFIXES, ".txt", ".names")):
        return True
    if os.path.isfile(os.path.expanduser(text)):  # noqa: PTH111, PTH113 (Path raises on some texts)
        return True
    if not re.search("[,;\n]", text.translate(_PUNCTUATION)) and re.search(
        r"\S[/\\]\S|\w\.[A-Za-z]{2,6}$", text
    ):
        raise UserError(f"The file {text} does not exist. If this is one class, end it with a comma.")
    return False


def _parse_inline_names(text: str) -> list[str]:
    text = text.translate(_PUNCTUATION).strip()
    if re.fullmatch(r"\[[^\[\]]*\]|\([^()]*\)|\{[^{}]*\}", text):
        return _convert_names(parse_yaml(f"[{text[1:-1]}]", _INLINE_SOURCE), _INLINE_SOURCE)
    names = [name for row in _parse_rows(text, _INLINE_SOURCE) for name in row]
    has_other_separator = re.search(r"\s\.\s|\u3002|\|", text) or (". " in text and text.endswith("."))
    if len(names) == 1 and has_other_separator and text[0] not in "\"'" and not text.endswith(","):
        raise UserError(f"{_INLINE_SOURCE} {text!r:.60} has no commas. Separate the classes as in cat,dog.")
    return remove_list_markers(names)


def _parse_rows(text: str, source: Path | str) -> list[list[str]]:
    """Return the non-empty rows, split at the most frequent delimiter."""
    text = text.translate(_PUNCTUATION)
    quote = "'" if re.match(r"\s*'.*'", text) else '"'
    delimiter = max(",;\t", key=text.count)
    lines = io.StringIO(f"{text}\n", None)
    try:
        rows = list(csv.reader(lines, delimiter=delimiter, quotechar=quote, skipinitialspace=True))
    except csv.Error as error:
        raise UserError(f"{source} cannot be read: {error}.") from None
    if rows and rows[-1] and rows[-1][-1].endswith("\n"):  # The open cell has consumed the final newline.
        raise UserError(f"{source}: the quote before {rows[-1][-1].splitlines()[0]!r:.40} is not closed.")
    return [row for row in rows if _count_cells(row)]


def _count_cells(row: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _is_heading(cell: str) -> bool:
    return bool(HEADING_PATTERN.fullmatch(normalize_class_key(cell)))


def _read_table_names(path: Path) -> list[str]:
    text = re.sub(r"\Asep=.\n|^(# |```).*$", "", read_text(path), flags=re.MULTILINE)
    if re.fullmatch(r"\s*\[.*\]\s*", text, re.DOTALL):
        return _parse_inline_names(text)
    rows = _parse_rows(text, path)
    column_count = max(map(_count_cells, rows), default=0)
    is_table = path.suffix.lower() in TABLE_SUFFIXES
    if column_count > 1 and (len(rows) > 1 or (is_table and any(map(_is_heading, rows[0])))):
        header_index = [*map(_count_cells, rows)].index(column_count)  # below any title
        return _select_name_column(rows[header_index], rows[header_index + 1 :], path)
    names = [cell for row in rows for cell in row if cell.strip()]
    first_key = normalize_class_key(names[0]) if len(rows) > 1 or (is_table and names) else ""
    if not is_table:  # In a plain list, "name" and "label" can be classes.
        return remove_list_markers(
            names[1:] if _is_heading(first_key) and first_key not in ("name", "label") else names
        )
    if headings := [index for index, name in enumerate(names[:3]) if _is_heading(name)]:
        below_title = headings[0] == 0 or normalize_class_key(names[headings[0]]) == "name"
        if not below_title:
            raise UserError(
                f"{path}: {names[headings[0]]!r} could be a heading or a class. Put `name` first."
            )
        return remove_list_markers(names[headings[0] + 1 :])
    if AMBIGUOUS_HEADING_PATTERN.fullmatch(first_key):
        raise UserError(f"{path}: {names[0]!r} could be a heading or a class. Head the column `name`.")
    return remove_list_markers(names)


def _select_name_column(header: list[str], rows: list[list[str]], path: Path) -> list[str]:
    """Choose the column that is headed as names and holds text, or the only text beside a column of ids."""
    columns = [[cell for row in rows for cell in row[index : index + 1]] for index in range(len(header))]
    headed = [index for index, cell in enumerate(header) if _is_heading(cell)]
    textual = [index for index, cells in enumerate(columns) if not re.fullmatch(r"[-\d.\s]*", "".join(cells))]
    named = [index for index in headed if "name" in header[index].lower()]
    has_header = headed or any(re.fullmatch(r"(.*[\s_])?(id|index)", cell.lower().strip()) for cell in header)
    for candidates in (
        named,
        [index for index in headed if index in textual],
        (textual or headed) * bool(has_header),
    ):
        if len(candidates) == 1:
            return columns[candidates[0]]
        if candidates:
            break
    raise UserError(
        f"{path}: the line {', '.join(filter(None, header))!r} has several cells. Write one class per line, "
        "in quotes if it holds a comma, or head exactly one column of a CSV file `name`."
    )
