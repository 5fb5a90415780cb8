"""The 15 common corruptions (Hendrycks and Dietterich, 2019).

Each takes pixels [H, W, 3] in [0, 1], a generator of its own, and its strengths. The imagecorruptions
package gives only its frost photographs: it draws from NumPy's global state, so threads would disturb
one another, and it lacks CIFAR-C's strengths.
"""

import io
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.random import Generator
from PIL import Image

from vlodtta_lib.data import filters
from vlodtta_lib.data.files import get_package_file

Array = np.ndarray
FROST_TEXTURES = ("frost1.png", "frost2.png", "frost3.png", "frost4.jpg", "frost5.jpg")


def convert_to_uint8(x: Array) -> Array:
    # The benchmarks truncate. The offset keeps float32's 127.99999 from becoming 127.
    return (x * 255 + 1e-3).clip(0, 255).astype(np.uint8)


def convert_to_float(pixels: Array | Image.Image) -> Array:
    return np.asarray(pixels, np.float32) / 255


def gaussian_noise(x: Array, rng: Generator, deviation: float) -> Array:
    return x + deviation * rng.standard_normal(x.shape, np.float32)


def shot_noise(x: Array, rng: Generator, photons: float) -> Array:
    return rng.poisson(x * photons) / photons


def impulse_noise(x: Array, rng: Generator, fraction: float) -> Array:
    uniform = rng.random(x.shape, np.float32)
    return np.where(uniform < fraction, uniform < fraction / 2, x)


def defocus_blur(x: Array, rng: Generator, radius: float, softness: float) -> Array:
    return filters.blur_disc(x, radius, softness)


def glass_blur(x: Array, rng: Generator, sigma: float, radius: int, iteration_count: int) -> Array:
    pixels = convert_to_uint8(filters.blur_gaussian(x, sigma, "nearest", 4))
    for _ in range(iteration_count):
        pixels = filters.displace_pixels(pixels, radius, rng.integers(-radius, radius, (2, *x.shape[:2])))
    return filters.blur_gaussian(convert_to_float(pixels), sigma, "nearest", 4)


def motion_blur(x: Array, rng: Generator, radius: int, sigma: float) -> Array:
    return filters.blur_motion(x, radius, sigma, rng.uniform(-45, 45))


def zoom_blur(x: Array, rng: Generator, last: float, step: float) -> Array:
    factors = np.arange(1, last + step / 2, step)
    return sum((filters.zoom_center(x, factor) for factor in factors), x) / (len(factors) + 1)


def snow(
    x: Array, rng: Generator, mean: float, deviation: float, size: float, threshold: float, *motion: Any
) -> Array:
    radius, sigma, image_weight = motion
    flakes = filters.zoom_center(mean + deviation * rng.standard_normal(x.shape[:2], np.float32), size)
    flakes = filters.blur_motion(
        np.minimum(flakes, 1) * (flakes >= threshold), radius, sigma, rng.uniform(-135, -45)
    )
    grey = 0.299 * x[..., 0] + 0.587 * x[..., 1] + 0.114 * x[..., 2]
    whitened = np.maximum(x, (1.5 * grey + 0.5)[..., None])
    return image_weight * x + (1 - image_weight) * whitened + (flakes + flakes[::-1, ::-1])[..., None]


@cache
def _load_frost_texture(name: str, reduction: int) -> Image.Image:
    with Image.open(get_package_file(f"imagecorruptions/frost/{name}")) as frost_image:
        return frost_image.convert("RGB").reduce(reduction)


def frost(x: Array, rng: Generator, image_weight: float, amount: float, reduction: int = 1) -> Array:
    frost_image = _load_frost_texture(FROST_TEXTURES[rng.integers(len(FROST_TEXTURES))], reduction)
    size = np.array(x.shape[1::-1])
    window = size / (1.1 * max(1, *(size / frost_image.size)))
    corner = rng.random(2) * (frost_image.size - window)
    texture = frost_image.resize(x.shape[1::-1], Image.Resampling.BICUBIC, (*corner, *(corner + window)))
    return image_weight * x + amount * convert_to_float(texture)


def fog(x: Array, rng: Generator, density: float, decay: float) -> Array:
    height, width = x.shape[:2]
    # A square map as wide as a panorama would be far larger than the image, so past 4,096 the map repeats.
    cloud = filters.generate_plasma(min(max(height, width), 4096), decay, rng)
    cloud = cloud.take(np.arange(height), 0, mode="wrap").take(np.arange(width), 1, mode="wrap")
    return (x + density * cloud[..., None]) * (x.max() / (x.max() + density))


def brightness(x: Array, rng: Generator, amount: float) -> Array:
    """Adding to HSV's value scales the three channels alike; black turns grey."""
    value = np.maximum(np.maximum(x[..., :1], x[..., 1:2]), x[..., 2:])
    return np.divide(x, value, out=np.ones_like(x), where=value > 0) * np.minimum(value + amount, 1)


def contrast(x: Array, rng: Generator, image_weight: float) -> Array:
    mean = x.mean(axis=(0, 1), dtype=np.float64).astype(np.float32)
    return mean + image_weight * (x - mean)


def _apply_displacement_field(
    x: Array, rng: Generator, amplitude: float, sigma: float | tuple[float, float]
) -> Array:
    fields = [filters.blur_gaussian(rng.uniform(-1, 1, x.shape[:2]), sigma, "reflect", 3) for _ in range(2)]
    return filters.resample_bilinear(x, np.indices(x.shape[:2]) + amplitude * np.array(fields), "reflect")


def elastic_transform(x: Array, rng: Generator, amplitude: float, sigma: float, jitter: float) -> Array:
    """CIFAR-C's and ImageNet-C's: an affine warp that jitters three anchors, then a displacement field."""
    height, width = x.shape[:2]
    unit = 32 if height <= 32 else 244  # 244, not 224, is the benchmark's own figure.
    anchor_offset = max(min(height, width) // 3, 1)
    anchors = np.array([height // 2, width // 2]) + anchor_offset * np.array([[1, 1], [-1, 1], [-1, -1]])
    moved = anchors + unit * rng.uniform(-jitter, jitter, anchors.shape)
    inverse = np.linalg.solve(np.column_stack([moved, np.ones(3)]), anchors)
    positions = np.einsum("ihw,ij->jhw", np.indices((height, width)), inverse[:2]) + inverse[2, :, None, None]
    return _apply_displacement_field(
        filters.resample_bilinear(x, positions, "mirror"), rng, unit * amplitude, unit * sigma
    )


def elastic_displacement(x: Array, rng: Generator, strength: float) -> Array:
    """PASCAL-C's and COCO-C's: the displacement field alone, so that boxes stay valid."""
    height, width = x.shape[:2]
    return _apply_displacement_field(x, rng, strength * 0.005 * height, (0.01 * height, 0.01 * width))


def pixelate(x: Array, rng: Generator, scale: float) -> Array:
    image = Image.fromarray(convert_to_uint8(x))
    coarse = (max(int(image.width * scale), 1), max(int(image.height * scale), 1))
    return convert_to_float(
        image.resize(coarse, Image.Resampling.BOX).resize(image.size, Image.Resampling.NEAREST)
    )


def jpeg_compression(x: Array, rng: Generator, quality: int) -> Array:
    file = io.BytesIO()
    Image.fromarray(convert_to_uint8(x)).save(file, "JPEG", quality=quality)
    return convert_to_float(Image.open(file))


# Strengths at severities 1 to 5: CIFAR-C's, then ImageNet-C's.
# fmt: off
STRENGTHS: dict[Callable[..., Array], tuple[list[Any], list[Any]]] = {
    gaussian_noise: ([.04, .06, .08, .09, .10], [.08, .12, .18, .26, .38]),
    shot_noise: ([500, 250, 100, 75, 50], [60, 25, 12, 5, 3]),
    impulse_noise: ([.01, .02, .03, .05, .07], [.03, .06, .09, .17, .27]),
    defocus_blur: ([(.3, .4), (.4, .5), (.5, .6), (1, .2), (1.5, .1)],
                   [(3, .1), (4, .5), (6, .5), (8, .5), (10, .5)]),
    glass_blur: ([(.05, 1, 1), (.25, 1, 1), (.4, 1, 1), (.25, 1, 2), (.4, 1, 2)],
                 [(.7, 1, 2), (.9, 2, 1), (1, 2, 3), (1.1, 3, 2), (1.5, 4, 2)]),
    motion_blur: ([(6, 1), (6, 1.5), (6, 2), (8, 2), (9, 2.5)],
                  [(10, 3), (15, 5), (15, 8), (15, 12), (20, 15)]),
    zoom_blur: ([(1.06, .01), (1.11, .01), (1.15, .01), (1.20, .01), (1.25, .01)],
                [(1.11, .01), (1.15, .01), (1.20, .02), (1.24, .02), (1.30, .03)]),
    snow: ([(.1, .2, 1, .6, 8, 3, .95), (.1, .2, 1, .5, 10, 4, .9), (.15, .3, 1.75, .55, 10, 4, .9),
            (.25, .3, 2.25, .6, 12, 6, .85), (.3, .3, 1.25, .65, 14, 12, .8)],
           [(.1, .3, 3, .5, 10, 4, .8), (.2, .3, 2, .5, 12, 4, .7), (.55, .3, 4, .9, 12, 8, .7),
            (.55, .3, 4.5, .85, 12, 8, .65), (.55, .3, 2.5, .85, 12, 12, .55)]),
    frost: ([(1, .2, 5), (1, .3, 5), (.9, .4, 5), (.85, .4, 5), (.75, .45, 5)],
            [(1, .4), (.8, .6), (.7, .7), (.65, .7), (.6, .75)]),
    fog: ([(.2, 3), (.5, 3), (.75, 2.5), (1, 2), (1.5, 1.75)],
          [(1.5, 2), (2, 2), (2.5, 1.7), (2.5, 1.5), (3, 1.4)]),
    brightness: ([.05, .1, .15, .2, .3], [.1, .2, .3, .4, .5]),
    contrast: ([.75, .5, .4, .3, .15], [.4, .3, .2, .1, .05]),
    elastic_transform: ([(0, 0, .08), (.05, .2, .07), (.08, .06, .06), (.1, .04, .05), (.1, .03, .03)],
                        [(2, .7, .1), (2, .08, .2), (.05, .01, .02), (.07, .01, .02), (.12, .01, .02)]),
    pixelate: ([.95, .9, .85, .75, .65], [.6, .5, .4, .3, .25]),
    jpeg_compression: ([80, 65, 58, 50, 40], [25, 18, 15, 10, 7]),
}
# fmt: on
DISPLACEMENT_STRENGTHS = (12.5, 16.25, 21.25, 25, 30)
OPERATIONS = {operation.__name__: operation for operation in STRENGTHS}
CORRUPTIONS = tuple(OPERATIONS)


def corrupt_image(pixels: Array, name: str, severity: int, seed: int, keep_geometry: bool = False) -> Array:
    """Corrupt uint8 pixels [H, W, 3]. Images up to 32 x 32 get CIFAR-C's strengths, others ImageNet-C's.

    `keep_geometry` asks for the elastic transform of the detection benchmarks, which moves no object.
    """
    operation = OPERATIONS[name]
    cifar, imagenet = STRENGTHS[operation]
    strength = (cifar if max(pixels.shape[:2]) <= 32 else imagenet)[severity - 1]
    if keep_geometry and operation is elastic_transform:
        operation, strength = elastic_displacement, DISPLACEMENT_STRENGTHS[severity - 1]
    arguments = strength if isinstance(strength, tuple) else (strength,)
    return convert_to_uint8(operation(convert_to_float(pixels), np.random.default_rng(seed), *arguments))
