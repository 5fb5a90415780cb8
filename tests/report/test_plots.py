import numpy as np
import pandas as pd
import pytest
from matplotlib.collections import LineCollection, PathCollection
from matplotlib.colors import to_hex

from vlodtta_lib.report import style
from vlodtta_lib.report.plots import plot_intervals, plot_sweep

pytestmark = pytest.mark.filterwarnings("ignore:The copy keyword is deprecated")  # seaborn's use of pandas


@pytest.fixture
def gains():
    return pd.DataFrame(
        {
            "set": ["fog", "fog", "fog", "$a$", "$a$"],
            "method": ["zero-shot", "vlod-tta", "iwe", "vlod-tta", "iwe"],
            "gain": [np.nan, 2.0, -80.0, 4.0, 1.0],
            "gain_low": [np.nan, 1.0, -90.0, np.nan, 0.5],
            "gain_high": [np.nan, 3.5, -70.0, np.nan, 1.5],
        }
    )


def get_collections(axes, kind):
    return [collection for collection in axes.collections if isinstance(collection, kind)]


def get_segments(axes):
    segments = [
        segment for lines in get_collections(axes, LineCollection) for segment in lines.get_segments()
    ]
    return sorted(np.round(segment, 3).tolist() for segment in segments if len(segment))


def test_plot_intervals_draws_values_in_their_row_panel_and_color(gains):
    fog, other = plot_intervals(gains, {"gain": "mAP over zero-shot"}, panels="set").axes
    (dots,) = get_collections(fog, PathCollection)
    assert [label.get_text() for label in fog.get_yticklabels()] == ["vlod-tta", "iwe"]
    assert dots.get_offsets().tolist() == [[2, 0], [-80, 1]]
    assert [to_hex(color).upper() for color in dots.get_facecolors()] == [style.BLUE, style.SKY]
    assert get_segments(fog) == [[[-90, 1], [-70, 1]], [[1, 0], [3.5, 0]]]
    assert get_segments(other) == [[[0.5, 1], [1.5, 1]]]
    assert (other.get_title(), other.get_xlabel()) == (r"\$a\$", "mAP over zero-shot")


def test_plot_intervals_aligns_dodged_points_with_their_intervals(gains):
    figure = plot_intervals(gains, "gain", rows="set", hue="method", limits=(-5, 5))
    (axes,) = figure.axes
    (dots,) = get_collections(axes, PathCollection)
    heights = dict(dots.get_offsets().round(3).tolist())
    assert len(set(heights.values())) == 4
    assert [segment[0][1] for segment in get_segments(axes)] == [heights[-80], heights[1], heights[2]]
    assert [text.get_text() for text in axes.texts] == ["← -80.0"]
    assert [text.get_text() for text in figure.legends[0].texts] == ["vlod-tta", "iwe"]
    assert figure.get_figwidth() == style.COLUMN_WIDTH


def test_plot_sweep_sorts_points_and_draws_intervals_of_highlighted_series():
    frame = pd.DataFrame({"set": ["fog"] * 3 + ["mean"] * 3, "value": [600, 10, 40] * 2, "mAP": range(6)})
    frame = frame.assign(method="iwe", setting="top_m", mAP_low=frame.mAP - 1, mAP_high=frame.mAP + 1)
    (axes,) = plot_sweep(frame, "mAP", series="set", highlight="mean").axes
    assert [label.get_text() for label in axes.get_xticklabels()] == ["10", "40", "600"]
    assert [list(line.get_ydata()) for line in axes.lines] == [[1, 2, 0], [4, 5, 3]]
    assert get_segments(axes) == [[[0, 3], [0, 5]], [[1, 4], [1, 6]], [[2, 2], [2, 4]]]
    assert axes.get_xlabel() == "proposals M"


def test_plot_sweep_separates_variants_of_one_method():
    frame = pd.DataFrame({"method": ["a", "b"], "name": "iwe", "value": "head", "mAP": [1.0, 2.0]})
    (axes,) = plot_sweep(frame, "mAP").axes
    assert len({to_hex(line.get_color()) for line in axes.lines}) == 2


@pytest.mark.parametrize("plot", [plot_intervals, plot_sweep])
def test_plot_without_values_has_labelled_axes(plot):
    (axes,) = plot(pd.DataFrame({"method": ["iwe"], "value": [1]}), "gain").axes
    assert "gain" in (axes.get_xlabel(), axes.get_ylabel())


def test_method_keeps_its_color_after_one_of_its_variants():
    frame = pd.DataFrame(
        {"set": "a", "method": ["vlbo, rate=0", "vlbo"], "name": "vlbo", "ACC_H": [1.0, 2.0]}
    )
    (legend,) = plot_intervals(frame, "ACC_H", rows="set", hue="method").legends
    variant_color, method_color = (to_hex(handle.get_color()).upper() for handle in legend.legend_handles)
    assert method_color == style.BLUE != variant_color
