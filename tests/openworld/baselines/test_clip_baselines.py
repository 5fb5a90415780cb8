"""What is particular to the baselines on CLIP."""

import open_clip
import pytest
import safetensors.torch
import torch

from tests.openworld import tiny
from vlodtta_lib.errors import MissingError, UserError
from vlodtta_lib.openworld import loop
from vlodtta_lib.openworld.baselines import c_tpt, clipn, watt, wordnet
from vlodtta_lib.openworld.context import Batch
from vlodtta_lib.openworld.registry import make_method
from vlodtta_lib.runtime.device import choose_runtime
from vlodtta_lib.runtime.entropy import confident_entropy

pytestmark = pytest.mark.usefixtures("tiny_data")
TEXT = {"width": 64, "heads": 1, "layers": 2}


@pytest.fixture(scope="module")
def resnet_clip_path(tmp_path_factory):
    torch.manual_seed(0)
    network = open_clip.CLIP(32, {"width": 8, "layers": (1, 1, 1, 1), "image_size": 32}, TEXT)
    path = tmp_path_factory.mktemp("resnet") / "clip.safetensors"
    safetensors.torch.save_file(network.state_dict(), path)
    return path


def test_c_tpt_starts_from_plain_prompt_and_raises_dispersion(clip_path):
    context = tiny.context(clip_path)
    views = context.clip.embed_images(tiny.images(4))
    plain = context.clip.embed_classes(context.classes, ["a photo of a {}."])
    torch.testing.assert_close(c_tpt.CTpt(rate=0).start(context).tune_prompt(views), plain)
    tuned = c_tpt.CTpt(rate=1e-4, dispersion=1e4).start(context).tune_prompt(views)
    assert c_tpt.dispersion(tuned) > c_tpt.dispersion(plain)


def test_c_tpt_lowers_entropy_and_resets_per_image(clip_path):
    context = tiny.context(clip_path)
    views, others = context.clip.embed_images(tiny.images(8)).split(4)
    learner = c_tpt.CTpt(rate=1e-4, dispersion=0).start(context)
    plain, tuned = learner.embed_classes(learner.tokens[0, 1:5]), learner.tune_prompt(views)
    assert confident_entropy(100 * views @ tuned.T, 0.1) < confident_entropy(100 * views @ plain.T, 0.1)
    learner.tune_prompt(others)
    assert learner.tune_prompt(views).equal(tuned)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("checkpoint", ["clip_path", "resnet_clip_path"])
def test_watt_updates_accepted_images_and_resets_per_batch(checkpoint, precision, request):
    context, images = tiny.context(request.getfixturevalue(checkpoint), precision), tiny.images(8)
    learner = make_method("watt", None, {"batch_size": 8, "rounds": 1, "templates": 2}).start(context)
    first, again = loop.run(learner, images + images, ["clip_features"])
    frozen = Batch(context, images).clip_features.numpy()
    assert (first.extras["clip_features"] != frozen).any(axis=1).tolist() == (first.labels >= 0).tolist()
    assert (first.extras["clip_features"] == again.extras["clip_features"]).all()


def test_watt_continues_from_each_rounds_average(clip_path, monkeypatch):
    learner = make_method("watt", None, {"rounds": 2, "templates": 2}).start(tiny.context(clip_path, "bf16"))
    monkeypatch.setattr(watt, "transductive_loss", lambda images, text: torch.cat(learner.norms).sum())
    learner.adapt(torch.zeros(1, 3, 16, 16))
    # Under a constant gradient each of Adam's steps is the rate. A round averages two steps and four.
    moved = learner.initial - torch.cat(learner.norms).detach()
    assert moved.tolist() == pytest.approx([2 * 3e-4] * len(moved), rel=1e-3)


def test_trainable_parameters_count_prompt_tokens_or_layer_norms(clip_path):
    counts = [
        make_method(name, None).start(tiny.context(clip_path)).trainable_parameters
        for name in ("c-tpt", "watt")
    ]
    assert counts == [4 * 64, 6 * 2 * 64]


def test_read_words_returns_first_words_without_animals_or_food():
    words = wordnet.read_words()
    expected = {"zebra crossing": "noun", "anvil": "noun", "able": "adj", "used to": "adj"}
    assert {word: tag for word, tag in words.items() if not word.startswith("thing")} == expected


def test_read_words_count_matches_neglabel_paper(monkeypatch, tmp_path):
    if not wordnet.SYSTEM_DIRECTORY.is_dir():
        pytest.skip("needs the Debian package wordnet-base")
    monkeypatch.setenv("VLODTTA_DATA", str(tmp_path))
    tags = list(wordnet.read_words().values())
    assert 0.15 * tags.count("noun") == pytest.approx(8578, rel=0.05)
    assert 0.15 * tags.count("adj") == pytest.approx(1921, rel=0.05)


@pytest.mark.parametrize(("candidates", "groups"), [(None, 4), (22, 2)])
def test_neglabel_candidates_keep_group_size_and_threshold(candidates, groups, clip_path):
    method = make_method("neglabel", None, {"share": 1, "groups": 4, "candidates": candidates})
    learner = method.start(tiny.context(clip_path))
    assert learner.negatives.shape == (groups, 11, 32)
    assert learner.threshold == 3 / 14


@pytest.mark.parametrize(("name", "advice"), [("neglabel", "wordnet-base"), ("clipn", "xmed-lab/CLIPN")])
def test_method_files_explains_missing_file(name, advice, monkeypatch, tmp_path):
    monkeypatch.setenv("VLODTTA_DATA", str(tmp_path))
    monkeypatch.setattr(wordnet, "SYSTEM_DIRECTORY", tmp_path)
    with pytest.raises(MissingError, match=advice):
        make_method(name, None).files()


def test_clipn_matches_open_clip_with_gelu(tiny_data):
    path = tiny_data / "checkpoints" / clipn.FILENAME
    yes, no = clipn.load_clipn(path, choose_runtime("cpu", "fp32"))
    stock = [
        open_clip.CLIP(32, {"width": 64, "layers": 2, "patch_size": 8, "image_size": 16}, TEXT) for _ in "yn"
    ]
    for seed, network in enumerate(stock):
        network.load_state_dict(tiny.create_reference_clip(seed).state_dict())
        network.eval().requires_grad_(False)
    prompt = torch.load(path, weights_only=False)["state_dict"]["module.prompt_no"].mean(dim=0)
    stock[1].token_embedding.register_forward_hook(lambda module, tokens, embedded: embedded + prompt)

    texts = ["a photo of a cat.", "a ship"]
    for actual, reference in zip((yes, no), stock, strict=True):
        torch.testing.assert_close(
            actual.embed_texts(texts), reference.encode_text(open_clip.tokenize(texts), True)
        )
    images = tiny.images(2)
    pixels = torch.stack([open_clip.image_transform(16, is_train=False)(image) for image in images])
    torch.testing.assert_close(yes.embed_images(images), stock[0].encode_image(pixels, True))


def test_clipn_rejects_ordinary_clip(clip_path):
    with pytest.raises(UserError, match="not a CLIPN checkpoint"):
        make_method("clipn", None, {"checkpoint": str(clip_path)}).start(tiny.context())


def test_clipn_reads_templates_with_bom_and_crlf(tmp_path):
    path = tmp_path / "templates.txt"
    path.write_bytes(b"\xef\xbb\xbfa photo of a {}.\r\n\r\n")
    learner = make_method("clipn", None, {"templates": str(path)}).start(tiny.context())
    torch.testing.assert_close(learner.yes, learner.clip.embed_classes(tiny.CLASSES, ["a photo of a {}."]))
    path.write_text("a photo")
    with pytest.raises(UserError, match="class name"):
        clipn.read_templates(path)
