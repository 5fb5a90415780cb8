"""Render one table or figure as the files of a results directory."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from io import BytesIO

from matplotlib.figure import Figure
from matplotlib.transforms import Bbox

from vlodtta_lib import escaping
from vlodtta_lib.report import papers

TITLE_POINTS, CAPTION_POINTS, LINE_SPACING = 9, 7.5, 1.25
PDF_PHOTO_DPI = 130  # photographs are stored without loss, so more would make the PDFs large
TABLE_SUFFIXES, FIGURE_SUFFIXES = ("md", "csv", "tex"), ("png", "pdf")


@dataclass(frozen=True)
class Caption:
    """`summary` names the metric, data and models. `notes` hold settings and reasons, and go under tables."""

    name: str
    title: str
    summary: str
    notes: Sequence[str] = ()

    @property
    def heading(self) -> str:
        """The title. A name such as vlbo_table_02 adds the item of the paper that it stands for."""
        paper, *rest = self.name.split("_")
        if len(rest) == 2 and paper in papers.NAMES and rest[1].isdigit():
            return f"{self.title} (cf. {papers.NAMES[paper]}, {rest[0].title()} {int(rest[1])})"
        return self.title


def render_figure(caption: Caption, figure: Figure) -> dict[str, bytes]:
    """Return the content by suffix. The PDF is bare, for a paper; the PNG carries its title and caption."""
    png, pdf = BytesIO(), BytesIO()
    figure.savefig(pdf, format="pdf", dpi=PDF_PHOTO_DPI, metadata={"CreationDate": None})
    figure.set_layout_engine("none")  # keep the PDF's layout
    figure.savefig(png, format="png", bbox_inches=_add_caption(figure, caption))
    return {"png": png.getvalue(), "pdf": pdf.getvalue()}


def _add_caption(figure: Figure, caption: Caption) -> Bbox:
    """Write the title above the figure and the summary below it. Return the whole extent, in inches."""
    width, height = figure.get_size_inches()
    title = textwrap.wrap(caption.heading, int(110 * width / TITLE_POINTS))
    summary = textwrap.wrap(caption.summary, int(128 * width / CAPTION_POINTS))
    title_text, summary_text = (escaping.escape_plot_label("\n".join(lines)) for lines in (title, summary))
    for legend in figure.legends:  # by default it would follow the enlarged page's edge
        legend.set_bbox_to_anchor((0, 0, 1, 1), transform=figure.transFigure)
    left, gap = 0.05 / width, 0.05 / height
    figure.text(left, 1 + gap, title_text, va="bottom", weight="bold", size=TITLE_POINTS)
    figure.text(left, -gap, summary_text, va="top", size=CAPTION_POINTS, c="#333333")
    top_margin = 0.12 + LINE_SPACING * TITLE_POINTS / 72 * len(title)
    bottom_margin = 0.12 + LINE_SPACING * CAPTION_POINTS / 72 * len(summary)
    return Bbox([[-0.03, -bottom_margin], [width + 0.03, height + top_margin]])
