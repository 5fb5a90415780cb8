"""Augmented views of an image, and the mapping of their boxes back to it."""

from dataclasses import dataclass

import numpy as np
from PIL import ImageOps
from PIL.Image import Image

from vlodtta_lib.errors import UserError

TRANSFORMS = ("mirror", "stretch")
MAX_VIEW_SCALE = 2.0
MAX_STRETCHED_SIDE = 1536  # above every detector's default input size; bounds the memory of a panorama
GREY = (114, 114, 114)


@dataclass(frozen=True)
class View:
    scale: float = 1.0  # of the detector's input size
    mirror: bool = False  # flipped left to right
    stretch: bool = False  # resized to a square, so that it fills the input with no padding

    def transform_image(self, image: Image) -> Image:
        if self.stretch:
            side = min(max(image.size), MAX_STRETCHED_SIDE)
            image = image.resize((side, side))
        return ImageOps.mirror(image) if self.mirror else image

    def restore_boxes(
        self, boxes: np.ndarray, view_size: tuple[int, int], image_size: tuple[int, int]
    ) -> np.ndarray:
        """Map `boxes` [n, 4] from the transformed image to the original. Sizes are (width, height)."""
        left, top, right, bottom = boxes.T
        if self.mirror:
            left, right = view_size[0] - right, view_size[0] - left
        factors = np.tile(np.divide(image_size, view_size), 2).astype(boxes.dtype)
        return np.stack([left, top, right, bottom], -1) * factors


def parse_views(text: str) -> list[View]:
    """Parse a comma-separated list such as "1,0.5+mirror": per view a scale, then any of `TRANSFORMS`."""
    views = []
    for item in text.split(","):
        scale, *transforms = map(str.strip, item.split("+"))
        is_number = scale.replace(".", "", 1).isdecimal()
        if not is_number or not 0.05 <= float(scale) <= MAX_VIEW_SCALE or set(transforms) - set(TRANSFORMS):
            raise UserError(
                f"views={text!r} is not valid. Each view is a scale from 0.05 to {MAX_VIEW_SCALE:g} with "
                f"optional transforms ({', '.join(TRANSFORMS)}), as in views=1,0.5+mirror."
            )
        views.append(View(float(scale), **dict.fromkeys(transforms, True)))
    return views


def zoom_out(image: Image, zoom: float) -> Image:
    """Add a grey border, so that the image fills the fraction `zoom` of each side."""
    border = (1 / zoom - 1) / 2
    return ImageOps.expand(image, (round(border * image.width), round(border * image.height)), GREY)
