"""The names of the tables and figures that notebooks write, read from their source without running them."""

import re
from pathlib import Path

import nbformat

from vlodtta_lib.errors import UserError
from vlodtta_lib.paths import find_workbook_root

# The first argument of `write_table` or `write_figure`, or any literal named after a paper or our methods.
OUTPUT_NAME = re.compile(
    r"""\.write_(?:table|figure)\(\s*["']([^"'{}]+)["']|"((?:vlod-tta|vlbo)(?:-plus)?_\w+)\""""
)


def read_code_cells(notebook: Path) -> list[nbformat.NotebookNode]:
    try:
        cells = nbformat.reads(notebook.read_text(encoding="utf-8-sig"), as_version=4).cells
    except (ValueError, nbformat.ValidationError) as error:
        raise UserError(f"{notebook} is not a notebook: {str(error).splitlines()[0]}") from None
    return [cell for cell in cells if cell.cell_type == "code"]


def list_output_names(notebook: Path) -> list[str]:
    source = "\n".join(cell.source for cell in read_code_cells(notebook))
    return list(dict.fromkeys(first or second for first, second in OUTPUT_NAME.findall(source)))


def map_outputs_to_notebooks() -> dict[str, str]:
    """Return the numbered notebook that writes each table and figure of the current workbook."""
    notebooks = sorted((find_workbook_root() / "notebooks").glob("[0-9]*.ipynb"))
    return {name: notebook.stem for notebook in notebooks for name in list_output_names(notebook)}
