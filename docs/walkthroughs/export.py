"""Execute the walkthroughs, and write the copies in this directory: python docs/walkthroughs/export.py"""

import base64
import io
import re
import sys
import tempfile
from pathlib import Path

import nbformat
from PIL import Image

from vlodtta_lib.atomic_io import write_atomically
from vlodtta_lib.notebook.kernel import execute_notebook

DIRECTORY = Path(__file__).absolute().parent
NOTEBOOKS = DIRECTORY.parents[1] / "notebooks"
BANNER = "*An executed copy, for reading. To run it and move its sliders, open [the notebook]({name}).*"
MAX_PNG_BYTES = 100_000  # larger figures hold photographs, and are stored as JPEG


def compress_output(data: dict[str, str]) -> dict[str, str]:
    """An output's image, or else its text. Widgets need a kernel, and are dropped."""
    if "image/png" not in data:
        return {} if any("widget" in mime_type for mime_type in data) else data
    png = base64.b64decode(data["image/png"])
    image, buffer = Image.open(io.BytesIO(png)).convert("RGB"), io.BytesIO()
    if len(png) > MAX_PNG_BYTES:
        image.save(buffer, "jpeg", quality=80, subsampling=0)
    else:
        image.quantize(128).save(buffer, "png", optimize=True)
    return {Image.open(buffer).get_format_mimetype(): base64.b64encode(buffer.getvalue()).decode()}


def export_notebook(path: Path) -> None:
    with tempfile.TemporaryDirectory() as directory:
        executed_path = Path(directory) / path.name
        if failure := execute_notebook(path, executed_path, {}):
            sys.exit(f"{path.name} failed: {failure}")
        executed_cells = {cell.id: cell for cell in nbformat.read(executed_path, 4).cells}

    notebook = nbformat.read(path, 4)
    notebook.cells.insert(0, nbformat.v4.new_markdown_cell(BANNER.format(name=path.name), id="banner"))
    for cell in notebook.cells:
        if cell.cell_type == "markdown":
            cell.source = re.sub(r"\]\((?=\w+\.ipynb\))", "](../../notebooks/", cell.source)
            continue
        for output in executed_cells[cell.id].outputs:
            if output.get("name") == "stdout":
                if "in place of YOLOv5n" in output.text:
                    sys.exit(output.text)
                cell.outputs.append(output)
            elif data := compress_output(output.get("data", {})):
                cell.outputs.append(nbformat.v4.new_output("display_data", data))
    write_atomically(DIRECTORY / path.name, nbformat.writes(notebook) + "\n")


if __name__ == "__main__":
    for notebook_path in sorted(NOTEBOOKS.glob("walkthrough_*.ipynb")):
        export_notebook(notebook_path)
