import numpy as np
import pytest
from PIL import Image, ImageDraw

from vlodtta_lib.report import style
from vlodtta_lib.report.gallery import MAX_LABEL_AREA, Box, Panel, draw_boxes, make_boxes, plot_gallery


@pytest.fixture
def label_rectangles(monkeypatch):
    """The filled rectangles that are drawn, with inclusive corners."""
    rectangles, draw_rectangle = [], ImageDraw.ImageDraw.rectangle

    def record_rectangle(self, corners, **options):
        if "fill" in options:
            rectangles.append(corners)
        draw_rectangle(self, corners, **options)

    monkeypatch.setattr(ImageDraw.ImageDraw, "rectangle", record_rectangle)
    return rectangles


def test_make_boxes_adds_scores_and_skips_negative_labels():
    boxes = make_boxes(np.zeros((3, 4)), np.array([1, -1, 0]), ["cat", "dog"], np.array([0.9, 0.5, 0.123]))
    assert [(box.category, box.text) for box in boxes] == [(1, "dog 0.90"), (0, "cat 0.12")]


def test_draw_boxes_outlines_a_copy_with_first_box_on_top():
    image = Image.new("RGB", (100, 80))
    image.info["exif"] = b"orientation"
    corners = np.array([20, 30, 60, 70])
    canvas = draw_boxes(image, [Box(corners, 0), Box(corners, 1)])
    assert "#{:02X}{:02X}{:02X}".format(*canvas.getpixel((20, 50))) == style.CATEGORIES[0]
    assert canvas.getpixel((40, 50)) == (0, 0, 0)
    assert (canvas.size, canvas.info, image.getbbox()) == (image.size, {}, None)


@pytest.mark.parametrize(("box_count", "spread", "min_label_count"), [(4, 0, 4), (600, 0, 4), (600, 500, 30)])
def test_draw_boxes_labels_never_overlap(label_rectangles, box_count, spread, min_label_count):
    origins = np.random.default_rng(0).uniform(0, spread, (box_count, 2))
    corners = np.hstack([origins, origins + 200])
    draw_boxes(Image.new("RGB", (640, 480)), make_boxes(corners, np.zeros(box_count, int), ["person"]))
    coverage = np.zeros((480, 640), int)
    for left, top, right, bottom in label_rectangles:
        assert 0 <= left < right < 640 and 0 <= top < bottom < 480
        coverage[top : bottom + 1, left : right + 1] += 1
    assert len(label_rectangles) >= min_label_count
    assert coverage.max() == 1
    assert coverage.mean() < MAX_LABEL_AREA + 0.01


@pytest.mark.parametrize("size", [(1, 1), (30, 500), (500, 8)])
@pytest.mark.parametrize("text", ["猫", "two\nlines", "x" * 500])
def test_draw_boxes_accepts_degenerate_boxes_and_awkward_text(size, text):
    corners = [[-50, -50, 1e9, 1e9], [20, 20, 5, 5], [np.nan] * 4]
    canvas = draw_boxes(Image.new("L", size), [Box(np.array(box), 0, text) for box in corners])
    assert (canvas.mode, canvas.size) == ("RGB", size)
    assert canvas.getbbox()


def test_plot_gallery_lays_out_rows_and_separates_colliding_colors(tmp_path):
    boxes = [Box(np.array([10, 10, 40, 40]), 0), Box(np.array([50, 50, 90, 90]), len(style.CATEGORIES))]
    panels = [Panel(Image.new("RGB", (100, 100)), boxes, r"$\frac$", f"{index}.jpg") for index in range(3)]
    figure = plot_gallery(panels, 2)
    figure.savefig(tmp_path / "gallery.png", dpi=30)
    assert [axes.get_xlabel() for axes in figure.axes] == ["0.jpg", "1.jpg", "2.jpg"]
    assert [axes.get_subplotspec().rowspan.start for axes in figure.axes] == [0, 0, 1]
    assert len(Image.fromarray(np.asarray(figure.axes[0].images[0].get_array())).getcolors()) == 3
