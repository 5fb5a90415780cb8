from io import BytesIO

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from PIL import Image

from vlodtta_lib.report.output import Caption, render_figure


def make_red_figure():
    figure = Figure(figsize=(3, 1), dpi=100)
    figure.add_axes((0, 0, 1, 1), facecolor="red")
    figure.axes[0].set(xticks=[], yticks=[])
    return figure


def test_render_figure_captions_the_png_outside_the_plot_and_leaves_the_pdf_bare():
    files = render_figure(Caption("vlbo_figure_02", "A title", "A summary. " * 20), make_red_figure())
    pixels = np.asarray(Image.open(BytesIO(files["png"])).convert("RGB")).astype(int)
    is_red = (pixels == (255, 0, 0)).all(axis=2)
    top, *_, bottom = np.flatnonzero(is_red.any(axis=1))
    is_dark = pixels.max(axis=2) < 128
    assert is_red[top + 1 : bottom, 20:-20].all()
    assert is_dark[: top - 3].any() and is_dark[bottom + 3 :].any()
    assert not is_dark[0].any() and not is_dark[-1].any()
    assert files["pdf"] == render_figure(Caption("other", "Other", ""), make_red_figure())["pdf"]


def test_render_figure_keeps_a_legend_above_the_caption():
    figure = make_red_figure()
    figure.legend([Patch(color="blue")], [""], loc="lower center", frameon=False)
    png = render_figure(Caption("name", "A title", "A summary. " * 20), figure)["png"]
    pixels = np.asarray(Image.open(BytesIO(png)).convert("RGB"))
    red_rows, blue_rows = (
        np.nonzero((pixels == color).all(axis=2))[0] for color in [(255, 0, 0), (0, 0, 255)]
    )
    assert red_rows.min() < blue_rows.min() and blue_rows.max() < red_rows.max()
