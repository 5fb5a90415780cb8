"""Sizes, fonts and colours of all figures. The palettes (Okabe-Ito, Paul Tol) are colour-blind safe."""

import zlib
from typing import Any

from vlodtta_lib.escaping import get_font_families

COLUMN_WIDTH, PAGE_WIDTH = 3.4, 7.0  # inches: one column of a two-column paper, and both

GREY, BLUE, VERMILION, ORANGE = "#6E6E6E", "#0072B2", "#D55E00", "#E69F00"
SKY, GREEN, PINK = "#56B4E9", "#009E73", "#CC79A7"
INDIGO, TEAL, FOREST, OLIVE = "#332288", "#44AA99", "#117733", "#999933"
SAND, ROSE, WINE, PURPLE, BROWN = "#DDCC77", "#CC6677", "#882255", "#AA4499", "#663300"

KNOWN, OUTLIER = GREEN, WINE
CATEGORIES = (ORANGE, SKY, GREEN, PINK, BLUE, VERMILION, INDIGO, OLIVE, WINE, TEAL)  # classes, data sets
MARKERS = "osD^vP<>X*"
COLORMAP = "cividis"

OUR_METHODS = ("vlod-tta-plus", "vlbo-plus")

# In both tasks, no adaptation is grey, the paper's method is blue and ours is vermilion.
METHOD_COLORS = {
    "zero-shot": GREY,
    "vlod-tta": BLUE,
    "vlod-tta-plus": VERMILION,
    "adapter": ORANGE,
    "iwe": SKY,
    "ips": GREEN,
    "prompt-average": PINK,
    "tpt": INDIGO,
    "vpt": OLIVE,
    "dpe": TEAL,
    "pseudo-label": SAND,
    "iwpl": WINE,
    "test": GREY,
    "vlbo": BLUE,
    "vlbo-plus": VERMILION,
    "clip": ORANGE,
    "bn": SKY,
    "tent": GREEN,
    "shot": PINK,
    "ostta": INDIGO,
    "eata": OLIVE,
    "cotta": TEAL,
    "unient": SAND,
    "owt3": ROSE,
    "owttt": WINE,
    "c-tpt": FOREST,
    "clipn": "#000000",
    "neglabel": PURPLE,
    "watt": BROWN,
}


def get_method_color(method: str) -> str:
    """The colour of `method` in every figure. An unlisted method gets one from a hash of its name."""
    fallbacks = (FOREST, PURPLE, BROWN, ROSE)
    return METHOD_COLORS.get(method) or fallbacks[zlib.crc32(method.encode()) % len(fallbacks)]


def get_category_color(index: int) -> str:
    return CATEGORIES[index % len(CATEGORIES)]


def get_method_label(method: str) -> str:
    """The display name of `method`, with "(ours)" if it is in neither paper."""
    return f"{method} (ours)" if method in OUR_METHODS else method


def apply_style() -> None:
    """Set matplotlib's global `rcParams`, for all figures created afterwards."""
    import matplotlib
    import seaborn

    seaborn.set_theme(context="paper", style="ticks", palette=list(CATEGORIES))
    label_keys: tuple[Any, ...] = ("font.size", "axes.labelsize", "axes.titlesize", "figure.labelsize")
    tick_keys: tuple[Any, ...] = (
        "xtick.labelsize",
        "ytick.labelsize",
        "legend.fontsize",
        "legend.title_fontsize",
    )
    matplotlib.rcParams.update(
        {
            **dict.fromkeys(label_keys, 8),
            **dict.fromkeys(tick_keys, 7),
            "font.family": get_font_families(),
            "figure.titlesize": 9,
            "figure.titleweight": "bold",
            "figure.figsize": (COLUMN_WIDTH, 2.4),
            "figure.dpi": 110,
            "figure.constrained_layout.use": True,
            "axes.spines.top": False,
            "axes.spines.right": False,
            "axes.linewidth": 0.7,
            "xtick.major.size": 3,
            "ytick.major.size": 3,
            "xtick.major.width": 0.7,
            "ytick.major.width": 0.7,
            "grid.color": "#E6E6E6",
            "legend.frameon": False,
            "lines.markersize": 4,
            "image.cmap": COLORMAP,
            "savefig.dpi": 170,
            "pdf.fonttype": 42,  # publishers refuse the default Type 3 fonts
        }
    )
