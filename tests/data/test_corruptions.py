import hashlib
import pickle
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from tests.data.builders import make_pixels
from vlodtta_lib.data import CORRUPTIONS, DetectionData, Sample, filters, prefetch_images
from vlodtta_lib.data.corruptions import corrupt_image
from vlodtta_lib.data.files import get_package_file
from vlodtta_lib.errors import UserError

DETERMINISTIC = ["defocus_blur", "zoom_blur", "brightness", "contrast", "pixelate", "jpeg_compression"]


@pytest.fixture(scope="module")
def photo():
    return np.asarray(Image.open(get_package_file("skimage/data/chelsea.png")).resize((96, 64)))


@pytest.fixture(scope="module")
def upstream():
    import imagecorruptions

    return imagecorruptions


def compute_mean_difference(first, second):
    return np.abs(first.astype(int) - second).mean()


def test_corruption_names_match_upstream(upstream):
    assert list(CORRUPTIONS) == upstream.get_corruption_names()


@pytest.mark.parametrize("name", DETERMINISTIC)
def test_corrupt_matches_upstream_pixels_when_deterministic(name, photo, upstream):
    for severity in range(1, 6):
        upstream_value = upstream.corrupt(photo, severity, name).astype(int)
        assert np.abs(corrupt_image(photo, name, severity, 0) - upstream_value).max() <= 1


@pytest.mark.parametrize("name", sorted(set(CORRUPTIONS) - {*DETERMINISTIC, "glass_blur"}))
def test_corrupt_matches_upstream_mean_change_when_random(name, photo, upstream):
    np.random.seed(0)
    ours = [
        compute_mean_difference(corrupt_image(photo, name, 4, seed, keep_geometry=True), photo)
        for seed in range(24)
    ]
    seeds = [{"seed": seed} if name == "impulse_noise" else {} for seed in range(24)]
    upstream_value = [
        compute_mean_difference(upstream.corrupt(photo, 4, name, **seed), photo) for seed in seeds
    ]
    assert np.mean(ours) == pytest.approx(np.mean(upstream_value), rel=0.3 if name == "frost" else 0.12)


def test_blur_motion_matches_upstream_at_any_angle(photo, upstream):
    for degrees in (-130, -90, -47, -10, 33):
        upstream_value = upstream.corruptions._motion_blur(photo, 12, 8, degrees)
        np.testing.assert_allclose(
            filters.blur_motion(photo.astype(np.float32), 12, 8, degrees), upstream_value, atol=1e-3
        )


@pytest.mark.parametrize("radius", [1, 2, 4])
def test_displace_pixels_matches_reference_loop(radius):
    image = make_pixels((23, 17))
    offsets = np.random.default_rng(0).integers(-radius, radius, (2, 17, 23))
    looped = image.copy()
    for row in range(17 - radius, radius, -1):
        for column in range(23 - radius, radius, -1):
            looped[row, column] = looped[row + offsets[0, row, column], column + offsets[1, row, column]]
    np.testing.assert_array_equal(filters.displace_pixels(image, radius, offsets), looped)


def test_corrupt_uses_cifar_strengths_up_to_32_pixels():
    for side, deviation in ((32, 0.04), (33, 0.08)):
        noisy = corrupt_image(np.full((side, side, 3), 128, np.uint8), "gaussian_noise", 1, 0)
        assert noisy.std() / 255 == pytest.approx(deviation, rel=0.05)


@pytest.mark.parametrize("name", CORRUPTIONS)
def test_corrupt_accepts_any_shape_and_grows_with_severity(name, photo):
    for image in (photo, photo[16:48, 32:64]):
        damage = [
            compute_mean_difference(corrupt_image(image, name, severity, 0, True), image)
            for severity in range(1, 6)
        ]
        assert damage[4] > damage[0]
    for size in ((1, 1), (50, 2), (3, 70), (32, 32)):
        for image in (make_pixels(size), make_pixels(size) * 0):
            with np.errstate(divide="raise", invalid="raise"):
                assert (
                    corrupt_image(image, name, 5, 0).shape
                    == corrupt_image(image, name, 1, 0, True).shape
                    == image.shape
                )


def test_sample_load_is_independent_of_order_thread_and_process(photo):
    samples = [Sample("x", photo, "x", f"{name}:3", seed=7) for name in CORRUPTIONS]
    expected = [hashlib.sha256(sample.load().tobytes()).hexdigest() for sample in samples]
    threaded = [hashlib.sha256(image.tobytes()).hexdigest() for _, image in prefetch_images(samples[::-1])]
    script = (
        "import hashlib, pickle, sys\n"
        "for s in pickle.load(sys.stdin.buffer): print(hashlib.sha256(s.load().tobytes()).hexdigest(), s.key)"
    )
    other = subprocess.run([sys.executable, "-c", script], input=pickle.dumps(samples), capture_output=True)
    assert threaded[::-1] == other.stdout.decode().split()[::2] == expected
    assert other.stdout.decode().split()[1::2] == [sample.key for sample in samples]


def test_sample_noise_depends_on_name_and_seed(photo):
    drawn = [Sample(name, photo, name, "snow:5", seed).load() for name in "ab" for seed in (0, 1)]
    assert len({image.tobytes() for image in drawn}) == 4


@pytest.mark.parametrize(
    ("text", "cause"), [("snwo:5", "Did you mean 'snow'"), ("snow:6", "1 to 5"), ("fog", "1 to 5")]
)
def test_parse_corruption_rejects_invalid_text(text, cause):
    with pytest.raises(UserError, match=cause):
        DetectionData("demo-photos", corruptions=[text])
