"""Escaping of user text (class names, file names) for CSV, LaTeX, Markdown, plot labels and file names.

Escape once, when writing. Stored results hold the unescaped text.
"""

import hashlib
import os
import re
import unicodedata
from html import escape as escape_html
from typing import TYPE_CHECKING
from urllib.parse import quote

if TYPE_CHECKING:
    import pandas as pd


_FORMULA = re.compile(r"\s*[=+\-@]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")
_MAX_STEM_BYTES = 200  # file systems allow 255, and callers add a suffix
_CJK_FONTS = ("Noto Sans CJK JP", "WenQuanYi Micro Hei", "Arial Unicode MS", "Microsoft YaHei")
# At the start of a table row, `[` and `*` would be read as arguments of the preceding `\\`.
_LATEX_RULES = {"[": "{[}", "]": "{]}", "*": "{*}", "|": r"\textbar{}", "`": r"\`{}", "\t": " "}
# ASCII, and the Latin letters and punctuation of the default OT1 font encoding.
_PDFLATEX_CHARACTER = re.compile(
    r"[ -~\xa0°±µÀ-ÏÑ-Ýß-ïñ-ýÿ-ăĆ-ďĒ-ėĚ-ĥŁ-ňŌ-ťŨ-űŴ-ž\u2013\u2014\u2018\u2019\u201c\u201d\u2026]"
)
_GREEK_LETTER = re.compile(r"[\u03b1-\u03be\u03c0-\u03c9]")  # lower case; omicron has no macro


def escape_csv_cell[T](value: T) -> T | str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe. Numbers pass."""
    if isinstance(value, str) and _FORMULA.match(value) and not _NUMBER.fullmatch(value):
        return f"'{value}"
    return value


def format_csv(table: "pd.DataFrame") -> str:
    """A table as CSV, without its index, with `escape_csv_cell` applied to cells and headings."""
    return table.map(escape_csv_cell).rename(columns=escape_csv_cell).to_csv(index=False, lineterminator="\n")


def escape_latex(text: str) -> str:
    """Text that compiles with any engine and no package.

    A character outside pdfLaTeX's default fonts is printed as its code point there, and unchanged by
    XeLaTeX and LuaLaTeX.
    """
    escaped = "".join(map(_escape_latex_character, unicodedata.normalize("NFC", _join_lines(text))))
    return re.sub("-(?=-)", "-{}", escaped)  # `--` is a ligature


def escape_markdown(text: str) -> str:
    """For a line or a table's cell, in GitHub's and Jupyter's Markdown, where `$` opens a formula."""
    # An underscore inside a word (ACC_H) never starts emphasis, and brackets alone never make a link.
    special = r"[\\`*|$~]|(?<![^\W_])_|_(?![^\W_])|(?<=\])[(\[]|^[#+-]+(?= )"
    return re.sub(special, r"\\\g<0>", escape_html(_join_lines(text), quote=False))


def escape_plot_label(text: str) -> str:
    """For matplotlib, which reads `$a$` as a formula and leaves `_x` out of a legend."""
    zero_width_space = "\u200b" if text.startswith("_") else ""
    return zero_width_space + text.replace("$", r"\$")


def get_font_families() -> list[str]:
    """For `rcParams["font.family"]`: matplotlib's own font, then installed ones that cover CJK."""
    from matplotlib.font_manager import get_font_names

    installed = set(get_font_names())
    return ["DejaVu Sans", *(name for name in _CJK_FONTS if name in installed)]


def escape_file_name(text: str) -> str:
    """One path component that is not hidden and cannot leave its directory. Distinct texts stay distinct."""
    name = re.sub(r"[^\w .,+=()-]|^[. -]|[. ]$", lambda match: _percent_encode(match[0]), text) or "%"
    if len(name.encode()) <= _MAX_STEM_BYTES:
        return name
    digest = hashlib.sha256(name.encode()).hexdigest()[:12]
    return f"{name.encode()[: _MAX_STEM_BYTES - 13].decode(errors='ignore')}%{digest}"


def _escape_latex_character(character: str) -> str:
    from tabulate import LATEX_ESCAPE_RULES

    if replacement := _LATEX_RULES.get(character) or LATEX_ESCAPE_RULES.get(character):
        return replacement
    if _PDFLATEX_CHARACTER.fullmatch(character):
        return character
    if _GREEK_LETTER.fullmatch(character):
        macro = unicodedata.name(character).split()[-1].lower().replace("lamda", "lambda")
        return rf"\ensuremath{{\{macro}}}"
    code_point = f"U+{ord(character):04X}"
    if not character.isprintable():
        return code_point
    return rf"\ifdefined\Umathcode {character}\else {code_point}\fi{{}}"


def _percent_encode(character: str) -> str:
    return f"%{ord(character):02X}" if character.isascii() else quote(os.fsencode(character))


def _join_lines(text: str) -> str:
    return " ".join(text.splitlines())
