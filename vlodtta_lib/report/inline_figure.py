"""Figures that Jupyter displays as images. A plain `Figure` is displayed only once pyplot is in use."""

import io

from matplotlib.figure import Figure

SCREEN_DPI = 130


class InlineFigure(Figure):
    def _repr_png_(self) -> bytes:
        return encode_figure(self, "png", SCREEN_DPI)


def create_figure(width: float, height: float) -> Figure:
    """An empty figure of this size in inches, with constrained layout."""
    return InlineFigure(figsize=(width, height), dpi=150, layout="constrained")


def encode_figure(figure: Figure, file_format: str, dpi: int) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=file_format, dpi=dpi)
    return buffer.getvalue()
