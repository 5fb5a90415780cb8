"""A notebook's parameters: which it declares, their values from a command line, and their validation."""

import ast
import json
from collections.abc import Sequence
from pathlib import Path

from IPython import get_ipython
from IPython.core.inputtransformer2 import TransformerManager

from vlodtta_lib.errors import UserError
from vlodtta_lib.paths import find_workbook_root
from vlodtta_lib.report.catalog import read_code_cells
from vlodtta_lib.validation import make_unknown_name_error, validate_value

INJECTED_PREFIX = "# Parameters\n"  # how the cell that papermill adds begins

type Names = str | Sequence[str] | None


def list_declared_parameters(notebook: Path) -> list[str]:
    """Return the names assigned in the `parameters` cell. papermill's own list drops a line with two `=`."""
    tagged = [cell for cell in read_code_cells(notebook) if "parameters" in cell.metadata.get("tags", ())]
    try:
        return _list_assigned_names(TransformerManager().transform_cell(tagged[0].source)) if tagged else []
    except SyntaxError as error:
        raise UserError(f"The parameters cell of {notebook} is not valid Python: {error}.") from None


def reject_unknown_parameters() -> None:
    """Raise if papermill set a name that the running notebook lacks. papermill itself only warns."""
    shell = get_ipython()
    cells = shell.user_ns["In"] if shell else []
    for index, cell in enumerate(cells):
        if cell.startswith(INJECTED_PREFIX) and (declared := _list_assigned_names(cells[index - 1])):
            for name in _list_assigned_names(cell):
                if name not in declared:
                    raise make_unknown_name_error("parameter", name, declared)


def parse_parameter_value(text: str) -> object:
    """`false`, `None`, `5e-4` and `["a", "b"]` mean what they would in a cell; the rest is text."""
    constants = {"true": True, "false": False, "none": None}
    if text.lower() in constants:
        return constants[text.lower()]
    try:
        return json.loads(text)
    except ValueError:
        return text


def split_names(parameter: str, names: Names) -> list[str]:
    """Return the distinct names of a list, of comma-separated text, or of a list of such texts."""
    texts = [names] if isinstance(names, str) else validate_value(parameter, names or [], list[str])
    return list(dict.fromkeys(name.strip() for text in texts for name in text.split(",") if name.strip()))


def get_default_output_directory(profile_name: str) -> Path:
    """Return figures/<profile> of the workbook that contains the working directory, or else of that one."""
    root = find_workbook_root()
    return (root if Path.cwd().is_relative_to(root) else Path.cwd()) / "figures" / profile_name


def _list_assigned_names(source: str) -> list[str]:
    names = (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Name))
    return [node.id for node in names if isinstance(node.ctx, ast.Store)]
