"""`vlodtta data check`: what was understood of a labelled set, as counts and as a contact sheet."""

import contextlib
from pathlib import Path

import numpy as np

from vlodtta_lib.api.outputs import OutputDirectory
from vlodtta_lib.data import DetectionSet, Stream, catalog
from vlodtta_lib.errors import UserError
from vlodtta_lib.escaping import escape_file_name
from vlodtta_lib.paths import get_cache_root
from vlodtta_lib.report import gallery

CONTACT_SHEET_FILE = "plots/contact-sheet.png"
PANEL_COUNT, COLUMN_COUNT = 12, 4
THUMBNAIL_SIDE = 640  # pixels


def check_dataset(name: str, split: str | None = None, out: str | Path | None = None) -> str:
    """Read every image and label, write a contact sheet, and return the summary.

    Raises:
        UserError: The set has faults. The message has the summary, followed by the faults.
    """
    if out is None:
        out = get_cache_root() / "data-checks" / escape_file_name(Path(name).absolute().name)
    output = OutputDirectory(out, "data-check", [CONTACT_SHEET_FILE])
    dataset, faults = catalog.check_dataset(name, split)
    lines = [str(dataset.summary)]
    with output:
        if panels := _create_panels(dataset):
            with output.stage_file(CONTACT_SHEET_FILE) as path:
                gallery.plot_gallery(panels, min(COLUMN_COUNT, len(panels))).savefig(
                    path, dpi=gallery.PANEL_DPI
                )
            lines.append(f"Compare the labels with the images in {output.path / CONTACT_SHEET_FILE}")
    if faults:
        raise UserError("\n".join([f"{name} failed validation:", *faults, "", *lines]))
    return "\n".join(lines)


def _create_panels(dataset: DetectionSet | Stream) -> list[gallery.Panel]:
    """Return panels of readable images, evenly spaced over the set."""
    panels = []
    sample_count = len(dataset.samples)
    for index in np.linspace(0, sample_count - 1, min(PANEL_COUNT, sample_count), dtype=int):
        with contextlib.suppress(UserError):  # listed among the faults
            sample = dataset.samples[index]
            image = sample.load()
            original_width = image.width
            image.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
            if isinstance(dataset, DetectionSet):
                truth = dataset.truths[index]
                boxes = gallery.make_boxes(
                    truth.boxes * image.width / original_width, truth.labels, dataset.classes
                )
                panels.append(gallery.Panel(image, boxes, caption=sample.name))
            else:
                label = dataset.labels[index]
                panels.append(
                    gallery.Panel(
                        image, title=dataset.classes[label] if label >= 0 else "", caption=sample.name
                    )
                )
    return panels
