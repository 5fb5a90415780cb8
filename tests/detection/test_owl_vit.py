"""OWL-ViT and OWLv2 against transformers."""

import shutil

import pytest
import skimage.data
import torch
from PIL import Image
from torch.nn import functional as F
from torchvision.ops import box_convert, box_iou
from torchvision.transforms.functional import normalize, to_tensor

from reference.owl_vit import TEMPLATES
from tests.detection import tiny
from tests.detection.tiny import CLASSES, POOLS
from vlodtta_lib.detection.detectors import pretrained
from vlodtta_lib.detection.detectors.owl_vit import OwlV2, OwlVit
from vlodtta_lib.detection.episode import Episode, adapt
from vlodtta_lib.detection.registry import make_method
from vlodtta_lib.errors import MissingError, UserError
from vlodtta_lib.runtime.device import choose_runtime

FP32 = choose_runtime("cpu", "fp32")


def compute_proposals(detector, classes, images):
    return Episode(detector, detector.vocabulary(classes), images).initial_proposals


def run_transformers(directory, classes, pixels=None, image=None, **options):
    """Return relative corners [N, 4], and the mean logits [N, K] over the templates without punctuation."""
    from transformers import AutoModelForZeroShotObjectDetection, AutoProcessor

    texts = [template.format(name).rstrip(".") for name in classes for template in TEMPLATES]
    inputs = AutoProcessor.from_pretrained(directory)(text=[texts], images=image, return_tensors="pt")
    if pixels is not None:
        inputs["pixel_values"] = pixels
    with torch.no_grad():
        output = AutoModelForZeroShotObjectDetection.from_pretrained(directory)(**inputs, **options)
    logits = output.logits[0].unflatten(1, (len(classes), -1)).mean(2)
    return box_convert(output.pred_boxes[0], "cxcywh", "xyxy"), logits


def test_pretrained_zero_shot_equals_makers_recipe():
    image, classes = (
        Image.fromarray(skimage.data.chelsea()).resize((768, 400)),
        ["dog", "cat", "potted plant"],
    )
    detector = OwlVit(FP32)
    vocabulary = detector.vocabulary(classes)
    proposals = Episode(detector, vocabulary, [image]).initial_proposals
    statistics = detector.processor.image_processor
    padded = F.pad(to_tensor(image), (0, 0, 0, 768 - 400), value=0.5)
    pixels = normalize(padded, statistics.image_mean, statistics.image_std)[None]
    boxes, logits = run_transformers(OwlVit.locate()[0].parent, classes, pixels)
    torch.testing.assert_close(proposals.boxes[0], boxes * 768, atol=0.08, rtol=0)
    torch.testing.assert_close(proposals.logits()[0], logits, atol=2e-3, rtol=0)
    assert proposals.top(1).logits().argmax() == classes.index("cat")

    shrunk = detector.compute_proposals(detector.prepare_at_size([image], vocabulary, 380), vocabulary, {})
    assert shrunk.boxes.shape[1] == (384 // 32 + 1) ** 2
    assert box_iou(shrunk.top(1).boxes[0], proposals.top(1).boxes[0]) > 0.8


def test_owlv2_proposals_equal_transformers(tmp_path, images):
    directory = tiny.save_owl_vit(tmp_path, "Owlv2")
    detector = OwlV2(FP32, directory)
    proposals = compute_proposals(detector, CLASSES, images)
    for image, actual_boxes, actual_logits in zip(images, proposals.boxes, proposals.logits(), strict=True):
        boxes, logits = run_transformers(directory, CLASSES, image=image)
        torch.testing.assert_close(actual_boxes, boxes * max(image.size), atol=0.02, rtol=0)
        torch.testing.assert_close(actual_logits, logits, atol=1e-3, rtol=0)
    methods = [make_method("zero-shot", "owlv2"), make_method("iwe", "owlv2", {"rate": 5e-3})]
    [before], [after] = adapt(detector, detector.vocabulary(CLASSES), images[:1], methods)
    assert abs(before.scores[:20] - after.scores[:20]).max() > 1e-4
    with pytest.raises(UserError, match=r"model_type is 'owlv2'\. Use `detector=owlv2`"):
        OwlVit(FP32, directory)


def test_size_interpolates_position_embeddings(tiny_owl_vit_directory, images):
    detector = OwlVit(FP32, tiny_owl_vit_directory, size=128)
    episode = Episode(detector, detector.vocabulary(["cat"]), images)
    assert episode.initial_proposals.boxes.shape == (3, 64, 4)
    pixels = episode.inputs.pixels[:1]
    boxes, logits = run_transformers(tiny_owl_vit_directory, ["cat"], pixels, interpolate_pos_encoding=True)
    torch.testing.assert_close(episode.initial_proposals.boxes[0], boxes * 200, atol=0.02, rtol=0)
    torch.testing.assert_close(episode.initial_proposals.logits()[0], logits, atol=1e-3, rtol=0)


def test_bf16_embeds_patches_in_fp32(tiny_owl_vit_directory, images):
    embeddings = []
    for precision in ("fp32", "bf16"):
        detector = OwlVit(choose_runtime("cpu", precision), tiny_owl_vit_directory)
        layer = detector.clip.vision_model.pre_layernorm
        layer.register_forward_hook(lambda _module, _inputs, output: embeddings.append(output))
        assert compute_proposals(detector, ["cat"], images).logits().isfinite().all()
    assert torch.equal(*embeddings)


def test_adapt_runs_frozen_blocks_once(tmp_path, images):
    detector = OwlVit(FP32, tiny.save_owl_vit(tmp_path, block_count=4), adapter_blocks=2)
    assert list(detector.get_sites("adapters")) == ["vision.2", "vision.3"]
    assert len(detector.get_sites("adapters:vision")) == 4
    calls = []
    for index, block in enumerate(detector.clip.vision_model.encoder.layers):
        block.register_forward_hook(lambda *_, index=index: calls.append(index))
    vocabulary = detector.vocabulary(CLASSES, POOLS)
    methods = [make_method(name, "owl-vit") for name in ("vlod-tta", "tpt", "dpe", "ips")]
    adapt(detector, vocabulary, images[:1], methods)
    assert calls == [0, 1, 2, 3, 3]

    episode = Episode(detector, vocabulary, images[:1], "adapters")
    updates = methods[0].step(episode)
    uncached = Episode(detector, vocabulary, images[:1]).run_forward_pass(updates)
    assert torch.equal(episode.run_forward_pass(updates).logits(), uncached.logits())


def test_embed_refuses_prompt_over_token_limit(tiny_owl_vit):
    with pytest.raises(UserError, match="Shorten 'very very"):
        tiny_owl_vit.embed(["cat", "very " * 20 + "long"])


@pytest.mark.parametrize(("word_count", "template_count"), [(9, 7), (10, 3), (14, 0)])
def test_fill_templates_falls_back_to_long_name(tiny_owl_vit, images, word_count, template_count):
    name = " ".join(["red"] * word_count)
    assert len(set(tiny_owl_vit.fill_templates(name)) - {name}) == template_count
    assert compute_proposals(tiny_owl_vit, [name, "cat"], images[:1]).logits().isfinite().all()


def test_vocabulary_uses_templates_for_class_without_pool(tiny_owl_vit):
    vocabulary = tiny_owl_vit.vocabulary(["cat", "dog", "cup"], {"cat": ["cat", "a kitten"], "dog": ["dog"]})
    assert vocabulary.pools[0] == ["cat", "a kitten"] and vocabulary.pools[1][0] == "itap of a dog"
    torch.testing.assert_close(vocabulary.prompts[1:].mean(1), vocabulary.text[1:])


def test_locate_names_invalid_weights(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path.parent)
    monkeypatch.setattr(pretrained, "download_hub_file", None)
    for weights in (tmp_path / "missing", f"{tmp_path.name}/missing"):
        with pytest.raises(MissingError, match="weights missing are not in"):
            OwlVit.locate(weights)
    with pytest.raises(UserError, match="no OWL-ViT model"):
        OwlVit.locate(tmp_path)


def test_locate_downloads_hub_id(tiny_owl_vit_directory, tmp_path, monkeypatch, images):
    """The repository has pytorch_model.bin and no safetensors file, as older ones do."""
    from safetensors.torch import load_file

    repository = shutil.copytree(tiny_owl_vit_directory, tmp_path / "repository")
    torch.save(load_file(repository / "model.safetensors"), repository / "pytorch_model.bin")
    (repository / "model.safetensors").unlink()
    (tmp_path / "snapshot").mkdir()
    missing_names = []

    def download_hub_file(name, filename):
        assert name == "owner/tiny-owl"
        if not (repository / filename).exists():
            missing_names.append(filename)
            raise MissingError(filename)
        return shutil.copy(repository / filename, tmp_path / "snapshot" / filename)

    monkeypatch.setattr(pretrained, "download_hub_file", download_hub_file)
    actual, expected = (
        compute_proposals(OwlVit(FP32, weights), CLASSES, images[:1]).logits()
        for weights in ("owner/tiny-owl", tiny_owl_vit_directory)
    )
    assert torch.equal(actual, expected)
    OwlVit.locate("owner/tiny-owl")
    assert missing_names.count("model.safetensors") == 1


def test_vocabulary_embeddings_ignore_active_text_update(tiny_owl_vit, images):
    vocabulary = tiny_owl_vit.vocabulary(CLASSES)
    episode = Episode(tiny_owl_vit, vocabulary, images[:1])
    torch.manual_seed(0)
    proposals = episode.run_forward_pass({"prompt": torch.randn(1, *tiny_owl_vit.prompt.shape)})
    assert torch.equal(vocabulary.text, tiny_owl_vit.vocabulary(CLASSES).text)
    assert torch.equal(vocabulary.name_embeddings, tiny_owl_vit.embed(CLASSES))
    assert not torch.allclose(proposals.text[0], vocabulary.text, atol=0.01)
