"""Grounding DINO against transformers and the plain reference, on random weights."""

import shutil

import pytest
import torch
from torchvision.ops import box_convert

from reference import grounding_dino, vlod_tta
from tests.detection import tiny
from tests.detection.tiny import CLASSES, POOLS
from vlodtta_lib.detection.detectors.grounding_dino.captions import build_captions
from vlodtta_lib.detection.detectors.grounding_dino.transformers_backend import GroundingDinoT
from vlodtta_lib.detection.episode import Episode, adapt
from vlodtta_lib.detection.registry import make_method
from vlodtta_lib.errors import MissingError, UserError
from vlodtta_lib.runtime.device import choose_runtime

SIZE = 64
CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tiny.save_grounding_dino(tmp_path_factory.mktemp("grounding-dino"), max_text_len=16)


@pytest.fixture(scope="module")
def detector(directory):
    return GroundingDinoT(choose_runtime("cpu", "fp64"), directory, SIZE)


@pytest.fixture(scope="module")
def tokenizer():
    return tiny.load_bert_tokenizer()


def make_dino_method(name="vlod-tta", **settings):
    return make_method(name, "grounding-dino-t", settings)


def test_proposals_equal_transformers(directory, images, tokenizer):
    from transformers import GroundingDinoForObjectDetection, GroundingDinoImageProcessorPil

    upstream = GroundingDinoForObjectDetection.from_pretrained(directory).requires_grad_(False)
    processor = GroundingDinoImageProcessorPil(size={"shortest_edge": SIZE, "longest_edge": 107})
    caption = tokenizer("cat. dog. hot dog. pottedplant.", return_tensors="pt")
    assert " ".join(caption.tokens()) == "[CLS] cat . dog . hot dog . pot ##ted ##pl ##ant . [SEP]"
    detector = GroundingDinoT(choose_runtime("cpu"), directory, SIZE)
    proposals = Episode(detector, detector.vocabulary(CLASSES), images).initial_proposals
    for image, boxes, logits in zip(images, proposals.boxes, proposals.logits(), strict=True):
        output = upstream(**processor(image, return_tensors="pt"), **caption)
        tokens = output.logits[0].sigmoid()
        scores = torch.stack([tokens[:, span].mean(1) for span in ([1], [3], [5, 6], [8, 9, 10, 11])], 1)
        assert scores.std(0).min() > 0.01 and scores.std(1).min() > 0.001
        torch.testing.assert_close(logits.sigmoid(), scores, atol=1e-4, rtol=0)
        expected = box_convert(output.pred_boxes[0], "cxcywh", "xyxy") * torch.tensor(image.size * 2)
        torch.testing.assert_close(boxes, expected, atol=0.02, rtol=0)


def test_vlod_tta_equals_reference(directory, detector, images):
    model = grounding_dino.GroundingDino(directory, CLASSES, SIZE, torch.float64)
    for adapter, site in zip(model.adapters, detector.get_sites("adapters").values(), strict=True):
        adapter.down.weight.data.copy_(site.down)
    expected = vlod_tta.VlodTta(model, CLASSES, POOLS, rate=5e-3, top_m=20, fusion=0.1)
    [results] = adapt(
        detector, detector.vocabulary(CLASSES, POOLS), images, [make_dino_method(top_m=20, rate=5e-3)]
    )
    for detections, image in zip(results, images, strict=True):
        tiny.assert_same_detections(detections, expected(image))


def test_build_captions_chunks_without_truncating(tokenizer):
    prompts = [f"a picture of thing number {number}" for number in range(80 * 16)]
    captions = build_captions(prompts, tokenizer, 256, CPU)
    assert len(captions) > 30 and max(caption.ids.shape[1] for caption in captions) <= 256
    decoded = [
        tokenizer.decode(caption.ids[0, span[mask]])
        for caption in captions
        for span, mask in zip(caption.spans, caption.span_mask, strict=True)
    ]
    assert decoded == prompts


def test_build_captions_keeps_name_as_one_phrase(tokenizer):
    [caption] = build_captions(["St. Bernard", "what? [SEP]", "hot_dog", "crane (bird)"], tokenizer, 256, CPU)
    words = " ".join(tokenizer.convert_ids_to_tokens(caption.ids[0]))
    assert words == "[CLS] st bernard . what . hot dog . crane ( bird ) . [SEP]"
    for name in ("...", "word " * 254):
        with pytest.raises(UserError, match="1 to 253 tokens"):
            build_captions(["cat", name], tokenizer, 256, CPU)


def test_compute_phrase_logits_averages_token_sigmoids(tokenizer):
    [caption] = build_captions(["cat", "hot dog"], tokenizer, 256, CPU)
    probabilities = torch.tensor([[0.9, 0.2, 0.9, 0.1, 0.5, 0.9, 0.9]])
    torch.testing.assert_close(
        caption.compute_phrase_logits(probabilities.logit()).sigmoid(), torch.tensor([[0.2, 0.3]])
    )
    assert caption.compute_phrase_logits(torch.tensor([[300.0], [-300.0]]).expand(2, 7)).abs().eq(300).all()


def test_proposals_score_only_classes_of_their_caption(detector, images):
    extra_classes = ["bus", "traffic light", "kite"]
    both, first, second = (
        Episode(detector, detector.vocabulary(classes), images[:1]).initial_proposals
        for classes in ([*CLASSES, "cow", *extra_classes], [*CLASSES, "cow"], extra_classes)
    )
    torch.testing.assert_close(both.boxes, torch.cat([first.boxes, second.boxes], 1))
    expected = torch.block_diag(first.logits()[0].sigmoid(), second.logits()[0].sigmoid())
    torch.testing.assert_close(both.logits()[0].sigmoid(), expected)


@pytest.mark.parametrize("classes", [["cat", "dog"], [*CLASSES, "cow", "bus", "traffic light"]])
def test_probe_gradients_equal_autograd(classes, detector, images):
    vocabulary, objective = (
        detector.vocabulary(classes),
        make_dino_method("adapter", sites="prompt,adapters:text"),
    )
    episode = Episode(detector, vocabulary, images[:1], objective.sites)
    gradients = episode.compute_loss_gradients(objective).gradients
    assert all(gradient.isfinite().all() and gradient.any() for gradient in gradients.values())
    zeros = episode.create_zeros({name: gradient.shape[1:] for name, gradient in gradients.items()})
    expected = torch.autograd.grad(
        objective.loss(episode.run_forward_pass(zeros), vocabulary), list(zeros.values())
    )
    torch.testing.assert_close(list(gradients.values()), list(expected))


def test_backbone_runs_once_per_episode(detector, images):
    calls = []
    with detector.backbone.register_forward_hook(lambda *_: calls.append(1)):
        adapt(
            detector,
            detector.vocabulary(CLASSES, POOLS),
            images[:1],
            [make_dino_method(), make_dino_method("tpt")],
        )
    assert len(calls) == 1


def test_constructor_names_invalid_weights_and_size(directory, tiny_owl_vit_directory, tmp_path):
    runtime = choose_runtime("cpu")
    with pytest.raises(MissingError, match="weights missing are not in"):
        GroundingDinoT(runtime, tmp_path / "missing")
    with pytest.raises(UserError, match=r"model_type is 'owlvit'.*detector=owl-vit"):
        GroundingDinoT(runtime, tiny_owl_vit_directory)
    with pytest.raises(UserError, match="tokenizer"):
        GroundingDinoT(
            runtime, shutil.copytree(directory, tmp_path / "bare", ignore=shutil.ignore_patterns("tok*"))
        )
    with pytest.raises(UserError, match="`size` must be from"):
        GroundingDinoT(runtime, directory, 16)


def test_zero_shot_handles_extreme_aspect_ratios(detector, images):
    strips = [images[0].resize(size) for size in ((400, 20), (1, 400), (1, 1))]
    [results] = adapt(detector, detector.vocabulary(CLASSES), strips, [make_dino_method("zero-shot")])
    for detections, strip in zip(results, strips, strict=True):
        assert len(detections.boxes) == 30 * len(CLASSES) and (detections.boxes <= strip.size * 2).all()
