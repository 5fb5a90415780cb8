import multiprocessing
import sqlite3

import numpy as np
import open_clip
import pytest
import torch
from PIL import Image

from tests.openworld import tiny
from vlodtta_lib.errors import MissingError, UserError
from vlodtta_lib.runtime import embeddings
from vlodtta_lib.runtime.clip import MEAN, STD, Clip, locate_clip
from vlodtta_lib.runtime.device import choose_runtime
from vlodtta_lib.runtime.pixels import normalize_pixels

FP32 = choose_runtime("cpu", "fp32")
TEXTS = ["a photo of a hot dog.", "a photo of a", "chien", "a photo of a cat.", "chien", "猫 {x}"]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tiny.save_clip(tmp_path_factory.mktemp("clip"))


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("VLODTTA_CACHE", str(tmp_path / "cache"))


def test_embed_texts_and_encode_tokens_match_open_clip(path):
    clip = Clip(path, FP32)
    expected = tiny.create_reference_clip().encode_text(open_clip.tokenize(TEXTS), normalize=True)
    torch.testing.assert_close(clip.embed_texts(TEXTS), expected)
    tokens, ends = clip.token_embeddings(TEXTS)
    features = clip.encode_tokens(tokens.requires_grad_(), ends)
    torch.testing.assert_close(features, expected)
    (gradient,) = torch.autograd.grad(features[2, 0], tokens)
    assert gradient[2, 1].any() and not gradient[2, ends[2] + 1 :].any()


@pytest.mark.parametrize(
    "vision", [{"layers": 2, "patch_size": 16, "width": 128}, {"layers": (1, 2, 1, 1), "width": 8}]
)
def test_embed_images_matches_open_clip(tmp_path, vision):
    text = {"width": 64, "heads": 1, "layers": 1}
    stock = open_clip.CLIP(32, {**vision, "image_size": 64}, text, quick_gelu=True).eval()
    torch.save({"state_dict": stock.state_dict()}, tmp_path / "clip.pt")
    clip, transform = Clip(tmp_path / "clip.pt", FP32), open_clip.image_transform(64, is_train=False)
    sizes = [(200, 100), (31, 57), (64, 64)]
    images = [image.resize(size) for image, size in zip(tiny.images(3), sizes, strict=True)]
    pixels = normalize_pixels(clip.pixels(images), MEAN, STD)
    assert (pixels - torch.stack([transform(image) for image in images])).abs().max() < 1.01 / 255 / min(STD)
    torch.testing.assert_close(clip.embed_images(images), stock.encode_image(pixels, normalize=True))


def test_clip_with_warm_cache_loads_no_network(path):
    first, second = Clip(path, FP32), Clip(path, FP32)
    images, classes = first.embed_images(tiny.images(3)), first.embed_classes(tiny.CLASSES)
    assert torch.equal(second.embed_images(tiny.images(3)[::-1]), images.flip(0))
    assert torch.equal(second.embed_classes(tiny.CLASSES[1:]), classes[1:])
    assert "network" not in vars(second)


def test_clip_cache_key_covers_shape_weights_precision_and_templates(path, tmp_path):
    image = Image.fromarray(np.arange(48, dtype=np.uint8).reshape(2, 8, 3) * 5)
    same_bytes = Image.frombytes("RGB", (4, 4), image.tobytes())
    clip, other = Clip(path, FP32), Clip(tiny.save_clip(tmp_path, seed=1), FP32)
    stored = clip.embed_images([image])
    assert not torch.equal(stored, clip.embed_images([same_bytes]))
    assert not torch.equal(stored, other.embed_images([image]))
    assert not torch.equal(stored, Clip(path, choose_runtime("cpu", "bf16")).embed_images([image]))
    assert not torch.equal(clip.embed_classes(["cat"], ["a {}"]), clip.embed_classes(["cat"], ["my {}"]))


def test_clip_without_cache_writes_no_file(path, tmp_path):
    assert Clip(path, FP32, cache=False).embed_texts(["cat"]).shape == (1, 32)
    assert not (tmp_path / "cache").exists()


def lengths(texts):
    return torch.from_numpy(np.array([[len(text)] for text in texts], dtype=np.float32))


def embed_lengths(count=50):
    return embeddings.embed(["x" * n for n in range(count)], lengths, "lengths", 5, torch.float32)


def test_embedding_cache_survives_killed_writer(tmp_path):
    embed_lengths(1)
    context = multiprocessing.get_context("fork")
    writing = context.Event()

    def write_for_ever():
        database = sqlite3.connect(tmp_path / "cache" / "embeddings-v1.sqlite")
        database.execute("UPDATE embeddings SET row = zeroblob(10000000)")
        writing.set()
        context.Event().wait()

    killed = context.Process(target=write_for_ever)
    killed.start()
    assert writing.wait(60)
    killed.kill()
    workers = [context.Process(target=embed_lengths) for _ in range(3)]
    for worker in workers:
        worker.start()
    for worker in [killed, *workers]:
        worker.join()
    assert [worker.exitcode for worker in workers] == [0, 0, 0]
    stored = embeddings.embed(["x" * n for n in range(50)], None, "lengths", 5, torch.float32)
    assert stored.flatten().tolist() == list(range(50))


def test_clip_errors_name_the_bad_input(path, tmp_path):
    with pytest.raises(UserError, match="Did you mean 'vit-b-16'"):
        locate_clip("vit-b16")
    with pytest.raises(MissingError, match=r"missing\.pt"):
        locate_clip(tmp_path / "missing.pt")
    with pytest.raises(UserError, match="77 tokens"):
        Clip(path, FP32).embed_texts(["cat " * 80])
    torch.save({"weight": torch.zeros(1)}, tmp_path / "other.pt")
    with pytest.raises(UserError, match="not an OpenAI CLIP"):
        Clip(tmp_path / "other.pt", FP32).embed_texts(["cat"])
    (tmp_path / "cache" / "embeddings-v1.sqlite").write_text("damaged" * 100)
    with pytest.warns(UserWarning, match="Delete the file"):
        assert embed_lengths().flatten().tolist() == list(range(50))
