import threading
import warnings

import cv2
import numpy as np
import pytest
from PIL import Image

from tests.data.builders import make_pixels, write_file
from vlodtta_lib.data import Sample, create_samples, find_images, find_inputs, images, prefetch_images
from vlodtta_lib.errors import UserError

GREY = np.repeat(np.arange(0, 240, 4, dtype=np.uint8)[None], 32, axis=0)
COLOUR = np.dstack([GREY, GREY[:, ::-1], GREY // 2])


def load_pixels(path):
    return np.asarray(create_samples(path)[0].load()).astype(int)


@pytest.mark.parametrize(
    ("name", "image", "expected"),
    [
        ("upper.JPG", Image.fromarray(COLOUR), COLOUR),
        ("x.webp", Image.fromarray(COLOUR), COLOUR),
        ("cmyk.jpg", Image.fromarray(COLOUR).convert("CMYK"), COLOUR),
        ("palette.png", Image.fromarray(COLOUR).quantize(method=Image.Quantize.MEDIANCUT), COLOUR),
        ("opaque.png", Image.fromarray(COLOUR).convert("RGBA"), COLOUR),
        ("grey.png", Image.fromarray(GREY), GREY[..., None]),
        ("16-bit.png", Image.fromarray(GREY.astype(np.uint16) * 257), GREY[..., None]),
        ("16-bit.tif", Image.fromarray(GREY.astype(np.uint16) * 257), GREY[..., None]),
        ("12-bit.png", Image.fromarray((GREY * (4095 / 255)).round().astype(np.uint16)), GREY[..., None]),
        ("10-bit.tif", Image.fromarray((GREY * (1023 / 255)).round().astype(np.uint16)), GREY[..., None]),
        ("8-in-16.tif", Image.fromarray(GREY.astype(np.uint16)), GREY[..., None]),
        (
            "overshoot.tif",
            Image.fromarray(GREY.astype(np.float32) / 236 * 1.2),
            GREY[..., None] * (255 / 236),
        ),
        ("x.jpe", Image.fromarray(COLOUR), COLOUR),
        ("x.jp2", Image.fromarray(COLOUR), COLOUR),
        ("float.tif", Image.fromarray(GREY.astype(np.float32) / 255), GREY[..., None]),
        ("clear.png", Image.fromarray(np.dstack([COLOUR, GREY * 0])), 255),
        ("clear-grey.png", Image.new("LA", (60, 32), (0, 0)), 255),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_sample_load_converts_common_modes_to_rgb(tmp_path, name, image, expected):
    image.save(tmp_path / name, quality=95)
    loaded = load_pixels(tmp_path)
    assert loaded.shape == COLOUR.shape
    assert np.abs(loaded - expected).mean() < 2


def test_sample_load_composites_palette_transparency_on_white(tmp_path):
    Image.new("P", (4, 4), 0).save(tmp_path / "x.gif", transparency=0)
    assert (load_pixels(tmp_path) == 255).all()


@pytest.mark.parametrize("suffix", ["png", "jpg", "webp", "tif"])
def test_sample_load_applies_exif_rotation_once(tmp_path, suffix):
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(np.rot90(COLOUR)).save(tmp_path / f"x.{suffix}", exif=exif, quality=95)
    for value in (tmp_path, Image.open(tmp_path / f"x.{suffix}")):
        assert np.abs(load_pixels(value) - COLOUR).mean() < 2


def test_find_images_skips_hidden_and_generated_files(tmp_path):
    expected = [write_file(tmp_path / name, make_pixels()) for name in ("a.jpg", "sub/猫 =1+1.png")]
    for hidden_name in (
        ".DS_Store",
        "._a.jpg",
        "__MACOSX/a.jpg",
        "notes.txt",
        "out/a.jpg",
        "out/.vlodtta-drawn",
    ):
        write_file(tmp_path / hidden_name, "x")
    (tmp_path / "sub" / "loop").symlink_to(tmp_path)
    assert find_images([tmp_path, expected[0]]) == expected
    assert [sample.name for sample in create_samples(tmp_path)] == ["a.jpg", "sub/猫 =1+1.png"]


def test_create_samples_gives_unique_names(tmp_path):
    files = [write_file(tmp_path / directory / "1.png", make_pixels()) for directory in "ab"]
    assert [sample.name for sample in create_samples(files)] == ["a/1.png", "b/1.png"]


def test_create_samples_treats_arrays_and_pil_images_alike():
    forms = [
        COLOUR,
        COLOUR / 255,
        COLOUR.astype(np.uint16) * 257,
        COLOUR.astype(int),
        Image.fromarray(COLOUR),
    ]
    assert len({sample.key for sample in create_samples(forms)}) == 1
    assert len(create_samples(np.stack([COLOUR, COLOUR]))) == 2


@pytest.mark.parametrize("bad", [COLOUR * 1.0, COLOUR.transpose(2, 0, 1), np.full((4, 4), np.nan), None, []])
def test_create_samples_rejects_ambiguous_array(bad):
    with pytest.raises(UserError):
        create_samples(bad)


def test_prefetch_returns_errors_and_continues(tmp_path):
    complete = write_file(tmp_path / "a.jpg", make_pixels()).read_bytes()
    for name, content in {
        "b.jpg": complete[: len(complete) // 2],
        "c.png": b"",
        "d.heic": b"x",
        "e.jpg": complete,
    }.items():
        write_file(tmp_path / name, content)
    results = {sample.name: image for sample, image in prefetch_images(create_samples(tmp_path), ahead=2)}
    assert [name for name, image in results.items() if isinstance(image, Image.Image)] == ["a.jpg", "e.jpg"]
    assert all(name in str(results[name]) for name in ("b.jpg", "c.png", "d.heic"))


def test_open_image_avoids_patched_image_open(tmp_path, monkeypatch):
    monkeypatch.setattr(Image, "open", lambda *args, **options: pytest.fail("it would run pip"))
    with pytest.raises(UserError, match=r"x\.jpg"):
        load_pixels(write_file(tmp_path / "x.jpg", "text"))


def test_open_image_rejects_too_many_pixels(tmp_path):
    with pytest.raises(UserError, match="120,000,000 pixels"):
        load_pixels(write_file(tmp_path / "x.pgm", b"P5 20000 20000 255 "))


def test_prefetch_limits_pending_images():
    remaining = iter([Sample("x", COLOUR, "x")] * 100)
    next(prefetch_images(remaining, ahead=4))
    assert len(list(remaining)) == 96


def test_sample_key_depends_on_content_and_recipe_but_not_path(tmp_path):
    path = write_file(tmp_path / "x.bmp", make_pixels())
    recipes = [{}, {"size": 32}, *({"corruption": "snow:5", "seed": seed} for seed in (0, 1))]
    keys = [Sample("x", path, "x", **recipe).key for recipe in [*recipes, {"corruption": "snow:4"}]]
    assert Sample("y", write_file(tmp_path / "y.bmp", make_pixels()), "y").key == keys[0]
    keys.append(Sample("x", write_file(path, make_pixels(seed=1)), "x").key)
    assert len(set(keys)) == 6


@pytest.mark.parametrize("size", [(500, 375), (227, 227), (200, 333), (28, 28)])
def test_resize_to_square_matches_resize_then_crop(size):
    image = Image.fromarray(make_pixels(size))
    width, height = (int(256 * side / min(size)) for side in size)
    left, top = round((width - 224) / 2), round((height - 224) / 2)
    plain = image.resize((width, height), Image.Resampling.BILINEAR).crop((left, top, left + 224, top + 224))
    assert np.abs(np.asarray(images.resize_to_square(image, 224)).astype(int) - plain).max() <= 1


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("white", [4095, 65535])
@pytest.mark.parametrize("has_alpha", [False, True])
def test_sample_load_scales_16_bit_color_by_its_bit_depth(tmp_path, suffix, white, has_alpha):
    channels = [(COLOUR[..., ::-1] * (white / 255)).round(), *[np.full(GREY.shape, 65535)] * has_alpha]
    cv2.imwrite(str(tmp_path / f"x.{suffix}"), np.dstack(channels).astype(np.uint16))
    assert np.abs(load_pixels(tmp_path) - COLOUR).max() <= 1


def test_read_size_applies_png_orientation_that_follows_the_pixels(tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(COLOUR).save(tmp_path / "x.png", exif=exif)
    content = (tmp_path / "x.png").read_bytes()
    start, end = content.index(b"eXIf") - 4, content.index(b"IDAT") - 4
    write_file(tmp_path / "x.png", content[:start] + content[end:-12] + content[start:end] + content[-12:])
    [sample] = create_samples(tmp_path)
    assert sample.read_size() == sample.load().size == (32, 60)


def test_read_size_does_not_warn_below_the_pixel_limit(tmp_path):
    [sample] = create_samples(write_file(tmp_path / "x.pgm", b"P5 12000 9000 255 "))
    with warnings.catch_warnings(action="error"):
        assert sample.read_size() == (12000, 9000)


def test_find_inputs_reports_videos_and_every_unread_file_and_page(tmp_path):
    pages = [Image.fromarray(make_pixels(seed=seed)) for seed in range(3)]
    pages[0].save(tmp_path / "scan.tif", save_all=True, append_images=pages[1:])
    for name in ("a.dng", "b.jxl", "day/clip.MP4"):
        write_file(tmp_path / name, "x")
    (tmp_path / "gone").symlink_to(tmp_path / "missing")
    samples, videos, notes = find_inputs(tmp_path)
    assert ([sample.name for sample in samples], list(videos)) == (["scan.tif"], ["day/clip.MP4"])
    assert "3 (a.dng, b.jxl, gone)" in notes[0] and "scan.tif has 3" in notes[1]
    assert find_inputs(tmp_path / "day") == ([], {"clip.MP4": tmp_path / "day/clip.MP4"}, [])


def test_find_images_visits_linked_directories_once(tmp_path):
    expected = [write_file(tmp_path / name / "x.png", make_pixels()) for name in "abc"]
    for source in "abc":
        for target in "abc":
            (tmp_path / source / f"link-{target}").symlink_to(tmp_path / target)
    assert find_images(tmp_path) == expected
    assert len(find_images(tmp_path / "a")) == 3


def test_prefetch_limits_pending_pixels():
    class Photograph(Sample):
        def read_size(self):
            return 4000, 3000

    remaining = iter([Photograph("x", COLOUR, "x")] * 100)
    next(prefetch_images(remaining, ahead=64))
    assert len(list(remaining)) == 96


def test_prefetch_transforms_next_image_while_caller_works():
    transformed = threading.Semaphore(0)

    def shrink_image(image):
        transformed.release()
        return image.reduce(2)

    results = prefetch_images([Sample("x", COLOUR, "x")] * 2, transform=shrink_image)
    assert next(results)[1].size == (30, 16)
    assert transformed.acquire(timeout=30) and transformed.acquire(timeout=30)
