"""The center crop of data sets and models. It does not import torch."""

from PIL import Image


def crop_center(image: Image.Image, size: int, short_side: int, resampling: str) -> Image.Image:
    """torchvision's Resize(short_side) and CenterCrop(size), in RGB.

    An image that already has the size is not resized, as ImageNet-C requires.
    """
    if image.mode != "RGB":
        image = image.convert("RGB")
    if image.size == (size, size):
        return image
    # Only the cropped region is resized, so a long strip costs no more than a square.
    resized = [int(short_side * side / min(image.size)) for side in image.size]
    corner = [round((side - size) / 2) for side in resized]
    left, top, right, bottom = (
        (corner[axis] + offset) * image.size[axis] / resized[axis] for offset in (0, size) for axis in (0, 1)
    )
    return image.resize((size, size), Image.Resampling[resampling.upper()], box=(left, top, right, bottom))
