"""Decoding a file, an array or a seed to the upright RGB image that a model receives."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps

from vlodtta_lib.data.corruptions import corrupt_image
from vlodtta_lib.data.files import describe_files
from vlodtta_lib.errors import UserError
from vlodtta_lib.runtime.crops import crop_center

MAX_PIXELS = 120_000_000
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF", "JPEG2000")
MULTI_FRAME_SUFFIXES = (".tif", ".tiff", ".gif", ".webp", ".avif", ".png")
PNG_ORIENTATION_MARKERS = (b"eXIf", b"Raw profile type exif", b"XML:com.adobe.xmp")
BIT_DEPTHS = (8, 10, 12, 14, 16)
CIFAR_SIZE = 32
IMAGENET_SIZE = 224


class Noise(NamedTuple):
    """OWTTT's noise: a standard normal in ImageNet's normalized space, clipped to an 8-bit image."""

    seed: int
    side: int

    def generate_pixels(self) -> np.ndarray:
        normal = np.random.default_rng(self.seed).standard_normal((self.side, self.side, 3), np.float32)
        mean, deviation = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32) * 255
        return (mean + deviation * normal).round().clip(0, 255).astype(np.uint8)


Origin = Path | np.ndarray | Noise


class Header(NamedTuple):
    size: tuple[int, int]  # width and height of the upright image
    orientation: int  # EXIF's 1 to 8; from 5, the stored width and height are swapped


@contextmanager
def open_image(path: Path) -> Iterator[ImageFile.ImageFile]:
    """Open the file with only its header read. Any failure, then or while decoding, names the file."""
    # Not Image.open: it warns below MAX_PIXELS, and ultralytics replaces it with one that may run pip.
    Image.init()
    try:
        with path.open("rb") as file:
            prefix = file.peek(16)[:16]
            plugins = (Image.OPEN[name] for name in FORMATS if name in Image.OPEN)
            factories = [factory for factory, accepts in plugins if accepts and accepts(prefix) is True]
            if not factories:
                raise ValueError("it is damaged, or not JPEG, PNG, WebP, AVIF, BMP, GIF, TIFF or PPM")
            image = factories[0](file, "")
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError:
        raise UserError(f"{path} has over {MAX_PIXELS:,} pixels. Scale it down.") from None
    except Exception as error:  # Pillow's decoders raise many types on damaged files.
        cause = getattr(error, "strerror", None) or error
        raise UserError(f"{path} cannot be read: {cause}. Replace or remove it.") from None


def read_header(path: Path) -> Header:
    with open_image(path) as image:
        # A PNG's metadata may follow its pixels, so getexif() decodes them. Most PNGs have none.
        if image.format == "PNG" and not any(map(path.read_bytes().__contains__, PNG_ORIENTATION_MARKERS)):
            return Header(image.size, 1)
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
        if orientation not in range(2, 9):
            return Header(image.size, 1)
        is_swapped = orientation >= 5 and image.format != "TIFF"  # Pillow reports a TIFF's upright size.
        return Header((image.height, image.width) if is_swapped else image.size, int(orientation))


def describe_unread_frames(paths: Iterable[Path]) -> list[str]:
    """Return a note that counts the pages and frames after the first, which are not read."""
    descriptions = []
    for path in paths:
        if path.suffix.lower() in MULTI_FRAME_SUFFIXES:
            with suppress(UserError), open_image(path) as image:  # A damaged file is reported on decoding.
                if (frame_count := getattr(image, "n_frames", 1)) > 1:
                    descriptions.append(f"{path.name} has {frame_count:,}")
    return describe_files("files of which only the first page or frame is read", descriptions)


def orient_points(points: np.ndarray, orientation: int) -> np.ndarray:
    """Map (x, y) `points` [..., 2] in [0, 1] from the stored image to the upright one.

    The map is measured by converting a 2 x 2 image, so boxes and pixels cannot disagree.
    """
    probe = Image.frombytes("L", (2, 2), bytes(range(4)))
    probe.getexif()[ExifTags.Base.Orientation] = orientation
    upright = np.asarray(convert_to_upright_rgb(probe))[..., 0]
    origin, right, down = (np.argwhere(upright == value)[0, ::-1] for value in range(3))
    return origin + points @ np.array([right - origin, down - origin])


def scale_to_uint8(values: np.ndarray) -> np.ndarray:
    """Scale integers by the smallest bit depth that holds them, and floats from [0, 1] or their own range."""
    values = np.nan_to_num(values.astype(np.float32), posinf=0, neginf=0)
    peak = float(values.max())
    if peak > 1 and np.array_equal(values, values.round()):
        white = next((2**depth - 1.0 for depth in BIT_DEPTHS if peak < 2**depth), peak)
    else:
        white = max(float(np.quantile(values, 0.999)), 1) if peak > 1 else 1
    return (values * (255 / white)).round().clip(0, 255).astype(np.uint8)


def convert_to_upright_rgb(image: Image.Image) -> Image.Image:
    """Apply the EXIF orientation, scale to 8 bits, and composite any transparency on white."""
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):
        image = Image.fromarray(scale_to_uint8(np.asarray(image)))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _decode_file(path: Path) -> Image.Image:
    with open_image(path) as image:
        has_16_bit_color = image.mode in ("RGB", "RGBA") and ";16" in str(
            [tile.args for tile in image.tile[:1]]
        )
        if not has_16_bit_color or image.format not in ("PNG", "TIFF"):
            return convert_to_upright_rgb(image)
        # Pillow keeps only the high byte of 16-bit color, which is nearly zero for 12-bit data.
        import cv2

        values = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR_RGB | cv2.IMREAD_ANYDEPTH)
        if values is None:
            raise ValueError("its 16-bit pixels are damaged")
        upright = Image.fromarray(scale_to_uint8(values))  # OpenCV has applied the orientation.
        if image.mode == "RGBA":
            upright.putalpha(ImageOps.exif_transpose(image).getchannel("A"))
        return convert_to_upright_rgb(upright)


def decode_image(origin: Origin) -> Image.Image:
    if isinstance(origin, Path):
        return _decode_file(origin)
    return Image.fromarray(origin.generate_pixels() if isinstance(origin, Noise) else origin).convert("RGB")


def resize_to_square(image: Image.Image, size: int | None) -> Image.Image:
    """Apply OWTTT's geometry: a plain resize to 32, or the short side to 256 and the central 224."""
    if size is None or image.size == (size, size):
        return image
    if size == CIFAR_SIZE:
        return image.resize((size, size), Image.Resampling.BILINEAR)
    return crop_center(image, size, size * 256 // IMAGENET_SIZE, "bilinear")


def render_image(
    origin: Origin, corruption: str | None, seed: int, corruption_size: int | None, size: int | None
) -> Image.Image:
    image = decode_image(origin)
    if corruption:
        name, severity = corruption.split(":")
        pixels = np.asarray(resize_to_square(image, corruption_size))
        image = Image.fromarray(
            corrupt_image(pixels, name, int(severity), seed, keep_geometry=not corruption_size)
        )
    return resize_to_square(image, size)
