"""Detectors with random weights, saved as their makers save them. They prove wiring, never accuracy."""

import contextlib
import copy
import sys
from types import ModuleType
from unittest import mock

import numpy as np
import safetensors.torch
import torch
from PIL import Image
from torch import nn

from vlodtta_lib.detection.detectors.owl_vit import OwlVit
from vlodtta_lib.detection.episode import adapt
from vlodtta_lib.detection.registry import METHODS, make_method
from vlodtta_lib.errors import MissingError
from vlodtta_lib.runtime.checkpoints import download_hub_file

CLASSES = ["cat", "dog", "hot dog", "pottedplant"]
MODEL_CLASSES = ["dog", "couch", "potted plant", "cat", "airplane", "hot dog"]  # of the closed YOLOs
POOLS = {name: [name, f"a {name}", f"a small {name}", f"{name} in the rain"] for name in CLASSES}
TINY_BERT = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}


def create_smooth_images(sizes, seed=0):
    generator = np.random.default_rng(seed)
    return [Image.fromarray(generator.integers(0, 256, (6, 6, 3), np.uint8)).resize(size) for size in sizes]


def assert_same_detections(actual, expected, tolerance=1e-5):
    """`expected` is a Detections, or the reference's (boxes, scores, labels)."""
    boxes, scores, labels = expected if isinstance(expected, tuple) else vars(expected).values()
    assert len(actual.labels) > 0
    np.testing.assert_allclose(actual.scores, np.asarray(scores), rtol=tolerance, atol=tolerance / 100)
    np.testing.assert_array_equal(actual.labels, np.asarray(labels))
    np.testing.assert_allclose(actual.boxes, np.asarray(boxes), rtol=tolerance, atol=10 * tolerance)


def make_supported_methods(detector_name):
    """Return every registered method that the detector supports, by name."""
    methods = {}
    for name in METHODS.names():
        with contextlib.suppress(MissingError):
            methods[name] = make_method(name, detector_name)
    return methods


def assert_everything_adapts(name, detector, image):
    """Each supported method, and a step at each group of sites, moves the scores and keeps them finite."""
    groups = ["norm", "pixels", "adapters:vision"]
    groups += ["prompt", "adapters:text"] * detector.has_text_encoder
    groups += ["adapters:neck"] * (not isinstance(detector, OwlVit))
    groups += ["adapters:head"] * (name != "yolov5n")
    methods = make_supported_methods(name)
    assert len(methods) == len(METHODS.names()) or not detector.has_text_encoder
    zero_shot = methods.pop("zero-shot")
    methods = [*methods.values(), *(make_method("adapter", name, {"sites": sites}) for sites in groups)]
    [before], *results = adapt(detector, detector.vocabulary(CLASSES, POOLS), [image], [zero_shot, *methods])
    for method, [after] in zip(methods, results, strict=True):
        assert np.isfinite(after.scores).all() and np.isfinite(after.boxes).all(), method
        count = min(len(after), 10)
        assert np.abs(after.scores[:count] - before.scores[:count]).max() > 1e-5, method


def save_owl_vit(directory, class_prefix="OwlViT", block_count=2):
    """OWL-ViT's or OWLv2's architecture and tokenizer, with a 96-pixel input."""
    import transformers

    tower = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    vision = tower | {"image_size": 96, "patch_size": 16, "num_hidden_layers": block_count}
    config_class, model_class, processor_class, image_processor_class = (
        getattr(transformers, class_prefix + suffix)
        for suffix in ("Config", "ForObjectDetection", "Processor", "ImageProcessor")
    )
    torch.manual_seed(0)
    model = model_class(config_class(text_config=tower, vision_config=vision, projection_dim=32))
    for head in (model.class_head, model.box_head):
        for weight in head.parameters():
            nn.init.normal_(weight, std=0.15)
    # Wide boxes overlap, and a sharp softmax gives gradients well above Adam's epsilon.
    model.box_head.dense2.bias.data += torch.tensor([0, 0, 2, 2])
    model.class_head.logit_scale.bias.data += 4
    model.save_pretrained(directory)
    tokenizer = transformers.AutoTokenizer.from_pretrained(OwlVit.locate()[0].parent)
    image_processor = image_processor_class(size={"height": 96, "width": 96})
    processor_class(image_processor, tokenizer).save_pretrained(directory)
    return directory


def save_text_encoder(directory):
    """A two-layer CLIP with YOLO-World's embedding width, for the `clip` option."""
    import open_clip

    torch.manual_seed(0)
    vision = {"width": 64, "layers": 1, "patch_size": 8, "image_size": 8}
    clip = open_clip.CLIP(512, vision, {"width": 64, "heads": 1, "layers": 2}, quick_gelu=True)
    safetensors.torch.save_file(clip.state_dict(), directory / "clip.safetensors")
    return directory / "clip.safetensors"


def create_yolo(architecture="yolov8n-world"):
    """Return ultralytics' wrapper around a newly initialized model."""
    from vlodtta_lib.detection.detectors.yolo import offline_ultralytics  # noqa: F401

    # isort: split
    from ultralytics import YOLO

    torch.manual_seed(0)
    return YOLO(f"{architecture}.yaml")


def randomize_batch_norms(model):
    """As initialized, a YOLO's activations vanish and every image gives the same output.

    Its batch norms get random weights here, and the statistics of the next forward pass.
    """
    for layer in model.train().requires_grad_(False).modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0
            layer.weight.uniform_(0.3, 0.7)
            layer.bias.normal_(std=0.3)
    return model


def create_calibration_batch(size):
    return torch.tensor(np.stack(create_smooth_images([(size, size)] * 8, seed=1))).movedim(-1, 1) / 255


def save_yolo_world(directory, architecture="yolov8n-world", size=96, bias=-4.0, fused=False):
    wrapper = create_yolo(architecture)
    model = randomize_batch_norms(wrapper.model)
    for index, level in enumerate(model.model[-1].cv4):
        level.bias.fill_(bias + index / 4)
        level.logit_scale += 0.5 + index / 8
    text = nn.functional.normalize(torch.randn(1, 80, 512), dim=-1)
    model.predict(create_calibration_batch(size), txt_feats=text)
    if fused:
        model.eval().fuse(verbose=False)
    path = directory / f"{architecture}{'-fused' * fused}.pt"
    wrapper.save(path)
    return path


def create_closed_yolo(architecture, classes, size):
    wrapper = create_yolo(architecture)
    wrapper.model = type(wrapper.model)(wrapper.model.yaml, nc=len(classes), verbose=False)
    model = randomize_batch_norms(wrapper.model)
    model.names = dict(enumerate(classes))
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.eps = 0.02  # bounds the gain of near-constant channels, which would saturate the scores
    head = model.model[-1]
    for branch in [*head.cv3, *getattr(head, "one2one_cv3", [])]:
        branch[-1].weight.normal_(std=0.2)
        branch[-1].bias.fill_(-3.0)
    pixels = create_calibration_batch(size)
    middle_rows = pixels[:, :, size // 4 : -size // 4]
    letterboxed = nn.functional.pad(middle_rows, (0, 0, size // 4, size // 4), value=114 / 255)
    model(torch.cat([pixels, letterboxed, letterboxed.mT]))
    model.eval()
    return wrapper


def save_closed_yolo(directory, architecture="yolo11n", classes=MODEL_CLASSES, size=64):
    path = directory / f"{architecture}.pt"
    create_closed_yolo(architecture, classes, size).save(path)
    return path


def save_yolov5(directory, classes=MODEL_CLASSES, size=64):
    """As YOLOv5's train.py saves it: a half-precision `models.yolo.Model` with an anchor-based head."""
    model = copy.deepcopy(create_closed_yolo("yolov5n", classes, size).model)
    modules = {name: ModuleType(name) for name in ("models", "models.common", "models.yolo")}

    def define_class(module_name, name):
        layer_class = type(name, (nn.Module,), {"__module__": module_name})
        return vars(modules[module_name]).setdefault(name, layer_class)

    head, anchor_free_head = define_class("models.yolo", "Detect")(), model.model[-1]
    head.nc, head.no, head.na, head.nl = len(classes), len(classes) + 5, 3, 3
    head.i, head.f, head.stride = anchor_free_head.i, anchor_free_head.f, model.stride
    head.m = nn.ModuleList(nn.Conv2d(width, head.na * head.no, 1) for width in (64, 128, 256))
    for conv in head.m:
        nn.init.normal_(conv.weight, std=0.3)
    head.register_buffer("anchors", 1 + 2 * torch.rand(3, 3, 2))
    model.model[-1], model.names = head, list(classes)
    for layer in model.model.modules():
        if type(layer).__module__.startswith("ultralytics"):
            layer.__class__ = define_class("models.common", type(layer).__name__)
    model.__class__ = define_class("models.yolo", "Model")
    checkpoint = {"epoch": -1, "best_fitness": np.array([0.3]), "model": model.half(), "ema": None}
    with mock.patch.dict(sys.modules, modules):
        torch.save(checkpoint, directory / "yolov5.pt")
    return directory / "yolov5.pt"


def load_bert_tokenizer():
    from transformers import AutoTokenizer

    names = ("tokenizer.json", "tokenizer_config.json", "config.json", "vocab.txt")
    files = [download_hub_file("google-bert/bert-base-uncased", name) for name in names]
    return AutoTokenizer.from_pretrained(files[0].parent)


def randomize_grounding_dino(model, query_norm):
    """As initialised, no image reaches the text, no box moves, and the scores are all 0 or 1."""
    for name, weight in model.requires_grad_(False).named_parameters():
        if name.endswith(("vision_param", "text_param", "gamma_v", "gamma_l")):
            weight.uniform_(0.2, 0.6)
        elif weight.ndim > 1:
            weight.normal_(std=weight[0].numel() ** -0.5)
        elif "sampling_offsets" not in name:
            weight += 0.1 * torch.randn_like(weight)
    for weight in query_norm.parameters():
        weight *= len(weight) ** -0.5


def save_grounding_dino(directory, full_size=False, max_text_len=256):
    """Swin-T's whole architecture if `full_size`; else a miniature that takes `size=64`."""
    from transformers import GroundingDinoConfig, GroundingDinoForObjectDetection

    swin = {"embed_dim": 16, "depths": [1, 2, 1, 1], "num_heads": [1, 1, 2, 2], "window_size": 4}
    miniature = {
        "backbone_config": swin | {"model_type": "swin", "out_indices": [2, 3, 4]},
        "text_config": TINY_BERT | {"model_type": "bert"},
        **{"d_model": 64, "num_queries": 30, "max_text_len": max_text_len},
        **{f"{stack}_layers": 2 for stack in ("encoder", "decoder")},
        **{f"{stack}_ffn_dim": 64 for stack in ("encoder", "decoder")},
        **{f"{stack}_attention_heads": 4 for stack in ("encoder", "decoder")},
    }
    torch.manual_seed(0)
    model = GroundingDinoForObjectDetection(GroundingDinoConfig(**{} if full_size else miniature))
    randomize_grounding_dino(model, model.model.decoder.layer_norm)
    model.save_pretrained(directory)
    load_bert_tokenizer().save_pretrained(directory)
    return directory
