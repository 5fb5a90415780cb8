"""Sliders that redraw a figure, and exercises that check their answer."""

import base64
from collections.abc import Callable

import ipywidgets
import numpy as np
from IPython.display import display
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from vlodtta_lib.report.inline_figure import SCREEN_DPI, encode_figure


def show_sliders(plot: Callable[..., Figure], **ranges: tuple[float, float, float, float]) -> None:
    """Display `plot(**values)` under one slider per `name=(value, minimum, maximum, step)`.

    The figure is a widget, whose state the kernel restores after a page reload. The output also holds it as
    a PNG, for viewers that have no kernel.
    """
    sliders = {
        name: ipywidgets.FloatSlider(
            value,
            min=minimum,
            max=maximum,
            step=step,
            description=name.replace("_", " ").strip(),
            continuous_update=False,
            style={"description_width": "initial"},
            layout={"width": "400px"},
        )
        for name, (value, minimum, maximum, step) in ranges.items()
    }
    image = ipywidgets.Image(format="png", layout={"align_self": "flex-start", "max_width": "100%"})

    def redraw_image(_change: object = None) -> None:
        figure = plot(**{name: slider.value for name, slider in sliders.items()})
        image.value = encode_figure(figure, "png", SCREEN_DPI)

    redraw_image()
    for slider in sliders.values():
        slider.observe(redraw_image, names="value")
    widget = ipywidgets.VBox([ipywidgets.HBox(list(sliders.values())), image])
    bundle = widget._repr_mimebundle_() | {"image/png": base64.b64encode(image.value).decode()}
    display(bundle | {"text/plain": f"Sliders: {', '.join(sliders)}"}, raw=True)


def check_answer(answer: ArrayLike | None, expected: ArrayLike, hint: str) -> None:
    """Print whether `answer` is within 0.01 of `expected`. It never raises, so a headless run continues."""
    if answer is None:
        print("Not answered yet: replace None, and run this cell again.")
    else:
        print("Right." if _is_close(answer, expected) else f"Not yet. {hint}")


def _is_close(answer: ArrayLike, expected: ArrayLike) -> bool:
    try:
        values = np.asarray(answer, dtype=float)
    except (TypeError, ValueError):
        return False
    return values.shape == np.shape(expected) and np.allclose(values, expected, rtol=0, atol=0.01)
