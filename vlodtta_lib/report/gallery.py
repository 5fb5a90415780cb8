"""Boxes drawn on images: `draw_boxes` for one full-size image, `plot_gallery` for a figure of several."""

import functools
import itertools
import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from vlodtta_lib.escaping import escape_plot_label, get_font_families
from vlodtta_lib.report import style

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure, SubFigure

PANEL_DPI = 220  # resolution at which a panel's boxes and labels are rasterized
LABEL_POINTS, CAPTION_POINTS = 6, 7
MAX_LABEL_AREA = 0.25  # fraction of the image that labels may hide
MAX_PANEL_HEIGHT = 2.8  # inches

type Rectangle = tuple[int, int, int, int]  # left, top, right, bottom


class Box(NamedTuple):
    corners: np.ndarray  # [4] left, top, right, bottom, in pixels
    category: int  # selects the colour
    text: str = ""
    thin: bool = False


class Panel(NamedTuple):
    """One image of a gallery. `title` goes above it, `caption` below."""

    image: Image.Image
    boxes: Sequence[Box] = ()
    title: str = ""
    caption: str = ""


def make_boxes(
    corners: np.ndarray, labels: np.ndarray, classes: Sequence[str], scores: np.ndarray | None = None
) -> list[Box]:
    """Detections or ground truth as boxes labelled with class name and score. Negative labels are skipped."""
    suffixes = [""] * len(labels) if scores is None else [f" {score:.2f}" for score in scores]
    rows = zip(corners, labels, suffixes, strict=True)
    return [Box(box, int(label), classes[label] + suffix) for box, label, suffix in rows if label >= 0]


def draw_boxes(image: Image.Image, boxes: Sequence[Box], font_size: int | None = None) -> Image.Image:
    """An RGB copy of `image` with `boxes`, the first on top.

    Labels never overlap. Earlier boxes have priority; a box with no free position gets no label.
    `font_size` is in pixels, and by default proportional to the image.
    """
    canvas = image.convert("RGB")
    canvas.info = {}  # the source file's colour profile and orientation do not describe these pixels
    font_size = font_size or max(10, round(max(image.size) / 45))
    draw = ImageDraw.Draw(canvas)
    for box in reversed(boxes):
        line_width = 1 if box.thin else max(1, round(font_size / 5))
        draw.rectangle(
            _clip_corners(box, image), outline=style.get_category_color(box.category), width=line_width
        )

    occupied = np.zeros((image.height, image.width), dtype=bool)
    remaining_area = MAX_LABEL_AREA * occupied.size
    for box in boxes:
        if not box.text or remaining_area <= 0:
            continue
        text, font = _select_font(f" {' '.join(box.text.split())} ", font_size)
        width, height = min(round(font.getlength(text)), image.width), round(1.3 * font_size)
        if rectangle := _find_label_position(_clip_corners(box, image), width, height, occupied):
            left, top, right, bottom = rectangle
            occupied[top:bottom, left:right] = True
            remaining_area -= width * height
            color = style.get_category_color(box.category)
            draw.rectangle((left, top, right - 1, bottom - 1), fill="white", outline=color)
            draw.text((left, top + height / 2), text, fill="black", font=font, anchor="lm")
    return canvas


def plot_gallery(
    panels: Sequence[Panel], column_count: int, *, target: "Figure | SubFigure | None" = None
) -> "Figure":
    """`panels` row by row, in a new page-wide figure or in `target`.

    Categories take colours in order of appearance, so that the classes of one image differ.
    """
    from vlodtta_lib.report.inline_figure import create_figure

    panel_width = style.PAGE_WIDTH / column_count
    rows = list(itertools.batched(panels, column_count))
    aspect_ratios = [max(panel.image.height / panel.image.width for panel in row) for row in rows]
    heights = [min(panel_width * ratio, MAX_PANEL_HEIGHT, 1.5 * panel_width) for ratio in aspect_ratios]
    if target is None:
        line_count = sum(max(_count_text_lines(panel, panel_width) for panel in row) for row in rows)
        height = sum(heights) + 0.06 * len(rows) + 0.14 * line_count
        target = create_figure(style.PAGE_WIDTH, height)
    grid = target.add_gridspec(len(rows), column_count, height_ratios=heights, wspace=0, hspace=0)
    palette: dict[int, int] = {}
    for index, panel in enumerate(panels):
        boxes = [box._replace(category=palette.setdefault(box.category, len(palette))) for box in panel.boxes]
        draw_panel(target.add_subplot(grid[index]), panel._replace(boxes=boxes))
    return target.figure


def draw_panel(axes: "Axes", panel: Panel) -> None:
    """Draw `panel` so that its labels are LABEL_POINTS high, whatever the image's resolution."""
    image, cell = panel.image, axes.get_subplotspec()
    assert cell is not None
    # The fraction of the figure's subplot area that this cell takes, since margins shrink in the layout.
    area = cell.get_gridspec()[:, :].get_position(axes.figure)  # type: ignore[arg-type]
    fraction = np.divide(cell.get_position(axes.figure).size, area.size)  # type: ignore[arg-type]
    width, height = fraction * axes.figure.bbox.size / axes.figure.dpi  # inches
    scale = PANEL_DPI * min(width / image.width, height / image.height)
    if panel.boxes or scale < 1:
        resized = image.resize((max(1, round(scale * image.width)), max(1, round(scale * image.height))))
        boxes = [box._replace(corners=scale * np.asarray(box.corners)) for box in panel.boxes]
        image = draw_boxes(resized, boxes, font_size=round(LABEL_POINTS * PANEL_DPI / 72))
    axes.imshow(image.convert("RGB"))
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set_visible(False)
    families = get_font_families()
    axes.set_title(
        escape_plot_label(_wrap_text(panel.title, width)), size=CAPTION_POINTS, pad=3, family=families
    )
    axes.set_xlabel(
        escape_plot_label(_wrap_text(panel.caption, width)), size=CAPTION_POINTS, labelpad=2, family=families
    )


def _wrap_text(text: str, width: float) -> str:
    """Wrap the lines of `text` to `width` inches, each to at most three."""
    character_count = max(8, int(width * 120 / CAPTION_POINTS))
    return "\n".join(textwrap.fill(line, character_count, max_lines=3) for line in text.splitlines())


def _count_text_lines(panel: Panel, width: float) -> int:
    return sum(len(_wrap_text(text, width).splitlines()) for text in (panel.title, panel.caption))


def _clip_corners(box: Box, image: Image.Image) -> Rectangle:
    x0, y0, x1, y1 = np.nan_to_num(box.corners).tolist()
    left, right = sorted(round(min(max(x, 0), image.width - 1)) for x in (x0, x1))
    top, bottom = sorted(round(min(max(y, 0), image.height - 1)) for y in (y0, y1))
    return left, top, right, bottom


def _find_label_position(box: Rectangle, width: int, height: int, occupied: np.ndarray) -> Rectangle | None:
    """The first rectangle of this size at an edge of `box` that has no `occupied` [H, W] pixel."""
    left, top, right, bottom = box
    image_height, image_width = occupied.shape
    inside = range(top, bottom - height, height)[:4]
    for x, y in itertools.product((left, right - width), (top - height, *inside, bottom)):
        x = max(0, min(x, image_width - width))
        y = max(0, min(y, image_height - height))
        if not occupied[y : y + height, x : x + width].any():
            return x, y, x + width, y + height
    return None


def _select_font(text: str, size: int) -> tuple[str, ImageFont.FreeTypeFont]:
    """`text` and the first font that has all its glyphs. Without one, non-ASCII characters are escaped."""
    fonts = _list_fonts()
    for path, code_points in fonts:
        if code_points.issuperset(map(ord, text)):
            return text, _load_font(path, size)
    return text.encode("ascii", "backslashreplace").decode(), _load_font(fonts[0][0], size)


@functools.cache
def _list_fonts() -> list[tuple[str, frozenset[int]]]:
    from matplotlib.font_manager import FontProperties, findfont, get_font

    paths = [str(findfont(FontProperties(family=[family]))) for family in get_font_families()]
    return [(path, frozenset(get_font(path).get_charmap())) for path in paths]


@functools.lru_cache(maxsize=64)
def _load_font(path: str, size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(path, size)
