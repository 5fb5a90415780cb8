"""The image operations that corruptions are made of. Arrays are [H, W] or [H, W, 3], float32."""

import math

import numpy as np


def blur_gaussian(
    x: np.ndarray, sigma: float | tuple[float, float], mode: str, truncate: float
) -> np.ndarray:
    from scipy.ndimage import gaussian_filter

    return gaussian_filter(x, sigma, mode=mode, truncate=truncate, axes=(0, 1))


def _pad_image(x: np.ndarray, margin: int, mode: str) -> np.ndarray:
    return np.pad(x, [(margin, margin)] * 2 + [(0, 0)] * (x.ndim - 2), mode)  # type: ignore[call-overload]


def blur_disc(x: np.ndarray, radius: float, softness: float) -> np.ndarray:
    """Convolve with a disc whose rim is smoothed by a 3 x 3 Gaussian, or 5 x 5 above radius 8."""
    from scipy import fft

    margin = max(8, int(radius))
    rows, columns = np.ogrid[-margin : margin + 1, -margin : margin + 1]
    disc = (rows**2 + columns**2 <= radius**2).astype(np.float32)
    kernel = blur_gaussian(disc / disc.sum(), softness, "mirror", (1 if radius <= 8 else 2) / softness)
    padded = _pad_image(x, margin, "reflect")
    shape = [fft.next_fast_len(side, real=True) for side in padded.shape[:2]]
    spectrum = fft.rfft2(padded, shape, axes=(0, 1)) * fft.rfft2(kernel, shape)[..., None]
    return fft.irfft2(spectrum, shape, axes=(0, 1))[
        2 * margin : padded.shape[0], 2 * margin : padded.shape[1]
    ]


def blur_motion(x: np.ndarray, radius: int, sigma: float, degrees: float) -> np.ndarray:
    """Motion blur: 2 radius + 1 shifted copies along one direction, under half a Gaussian."""
    margin = 2 * radius
    weights = np.exp(-(np.arange(margin + 1) ** 2) / (2 * sigma**2))
    sine, cosine = math.sin(math.radians(degrees)), math.cos(math.radians(degrees))
    padded, total = _pad_image(x, margin, "edge"), np.zeros_like(x)
    for step, weight in enumerate((weights / weights.sum()).tolist()):
        top, left = margin + math.ceil(step * sine - 0.5), margin + math.ceil(step * cosine - 0.5)
        total += weight * padded[top : top + x.shape[0], left : left + x.shape[1]]
    return total


def zoom_center(x: np.ndarray, factor: float) -> np.ndarray:
    """Enlarge the centre bilinearly, keeping the size."""
    for axis in (1, 0):
        side = x.shape[axis]
        crop_side = math.ceil(side / factor)
        positions = (side - crop_side) // 2 + np.arange(side) * (crop_side - 1) / max(
            round(crop_side * factor) - 1, 1
        )
        lower_indices = positions.astype(np.intp)
        fraction = (positions - lower_indices).astype(np.float32).reshape(-1, *[1] * (x.ndim - 1 - axis))
        lower = x.take(lower_indices, axis)
        x = lower + fraction * (x.take(lower_indices + 1, axis, mode="clip") - lower)
    return x


def displace_pixels(x: np.ndarray, margin: int, offsets: np.ndarray) -> np.ndarray:
    """Glass blur's sweep: from the bottom right, each inner pixel copies the one at its offset [2, H, W].

    The sweep works in place, so a pixel may copy one that has already copied another. Following those
    chains by pointer doubling gives the loop's result without the loop.
    """
    height, width = x.shape[:2]
    indices = np.arange(height * width).reshape(height, width)
    inner = np.s_[margin + 1 : max(height - margin + 1, 0), margin + 1 : max(width - margin + 1, 0)]
    copied = indices.copy()
    copied[inner] += (offsets[0] * width + offsets[1])[inner]
    chain = np.maximum(copied, indices).ravel()  # A higher index was swept earlier.
    while not np.array_equal(further := chain[chain], chain):
        chain = further
    return x.reshape(height * width, -1).take(copied.ravel()[chain], axis=0).reshape(x.shape)


def generate_plasma(side: int, decay: float, rng: np.random.Generator) -> np.ndarray:
    """A diamond-square height map in [0, 1] that wraps around; at least `side` wide, a power of two."""
    grid, roughness = np.zeros((1, 1), np.float32), 100.0

    def draw_midpoints(four_neighbours: np.ndarray) -> np.ndarray:
        return four_neighbours / 4 + roughness**2 * (2 * rng.random(grid.shape, np.float32) - 1)

    while len(grid) < max(side, 2):
        across, down = grid + np.roll(grid, -1, 1), grid + np.roll(grid, -1, 0)
        centres = draw_midpoints(across + np.roll(across, -1, 0))
        finer = np.empty((2 * len(grid), 2 * len(grid)), np.float32)
        finer[::2, ::2], finer[1::2, 1::2] = grid, centres
        finer[::2, 1::2] = draw_midpoints(across + centres + np.roll(centres, 1, 0))
        finer[1::2, ::2] = draw_midpoints(down + centres + np.roll(centres, 1, 1))
        grid, roughness = finer, roughness / decay
    return (grid - grid.min()) / np.ptp(grid)


def resample_bilinear(x: np.ndarray, positions: np.ndarray, mode: str) -> np.ndarray:
    """Read the image bilinearly at (row, column) positions [2, H, W]."""
    from scipy.ndimage import map_coordinates

    return np.dstack([map_coordinates(x[..., i], positions, order=1, mode=mode) for i in range(3)])
