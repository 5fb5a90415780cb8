import argparse
import copy
import json
from functools import partial

import pytest
import safetensors.torch
import timm
import torch
from torch import nn
from torchvision.models.resnet import Bottleneck, ResNet

from tests.openworld import tiny
from vlodtta_lib import evaluate
from vlodtta_lib.errors import MissingError, UserError
from vlodtta_lib.openworld import class_names, models
from vlodtta_lib.openworld.classifier import Classifier, Preprocessing
from vlodtta_lib.openworld.models import get_model_classes, load_model, locate_model
from vlodtta_lib.runtime.device import choose_runtime
from vlodtta_lib.runtime.pixels import normalize_pixels

FP32 = choose_runtime("cpu", "fp32")


def test_load_model_reads_owttt_training_checkpoint(tmp_path):
    stock = ResNet(Bottleneck, [3, 4, 6, 3], num_classes=10).eval()
    stock.conv1, stock.maxpool = torch.nn.Conv2d(3, 64, 3, padding=1, bias=False), torch.nn.Identity()
    state = {
        name if name.startswith("fc.") else "encoder." + name.replace("downsample", "shortcut"): tensor
        for name, tensor in stock.state_dict().items()
    }
    checkpoint = {  # as semi-simclr's save_model writes it
        "opt": argparse.Namespace(dataset="cifar10", lr_decay_epochs=[700, 800, 900]),
        "model": {**state, "head.0.weight": torch.zeros(2, 2)},
        "optimizer": torch.optim.SGD(stock.parameters(), 0.5, momentum=0.9).state_dict(),
        "epoch": 1000,
    }
    torch.save(checkpoint, tmp_path / "ckpt.pth")
    model = load_model("cifar10-resnet50", FP32, tmp_path / "ckpt.pth")
    pixels = model.pixels(tiny.images(1))
    expected = stock(normalize_pixels(pixels, (0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.2010)))
    torch.testing.assert_close(model(pixels)[1], expected, rtol=1e-4, atol=1e-3)
    with pytest.raises(UserError, match="does not hold the weights of cifar10-resnet32"):
        load_model("cifar10-resnet32", FP32, tmp_path / "ckpt.pth")


@pytest.mark.parametrize("name", ["test_resnet.r160_in1k", "test_vit.r160_in1k", "test_convnext.r160_in1k"])
def test_load_model_keeps_timm_logits_for_class_subset(tmp_path, name):
    stock = timm.create_model(name).eval()
    safetensors.torch.save_file(stock.state_dict(), tmp_path / "weights.safetensors")
    model = load_model(name, FP32, tmp_path / "weights.safetensors", ["Goldfish", "n01440764", "tabby_cat"])
    images = tiny.images(2, size=200)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(stock))
    expected = stock(torch.stack([transform(image) for image in images]))[:, [1, 0, 281]]
    torch.testing.assert_close(model(model.pixels(images))[1], expected, rtol=0, atol=2e-3)
    assert model.classes == ["goldfish", "tench", "tabby cat"]


def test_load_model_reads_metadata_of_trained_checkpoint(tmp_path):
    path, stock = tmp_path / "mine.safetensors", timm.create_model("test_resnet", num_classes=2)
    metadata = {
        "format": "vlodtta-source-1",
        "architecture": "test_resnet",
        "classes": json.dumps(["a", "é"]),
    }
    safetensors.torch.save_file(stock.state_dict(), path, metadata)
    assert get_model_classes(str(path)) == ["a", "é"]
    assert torch.equal(load_model(str(path), FP32).head.weight, stock.fc.weight)
    safetensors.torch.save_file(stock.state_dict(), path, metadata | {"format": "vlodtta-source-2"})
    with pytest.raises(UserError, match="newer"):
        load_model(str(path), FP32)


def test_load_model_refuses_legacy_pickle_and_explains_conversion(tmp_path):
    class CodeOnLoad:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    old, new, stock = tmp_path / "old.pth", tmp_path / "new.pth", timm.create_model("test_resnet")
    for content in (CodeOnLoad(), stock.state_dict()):
        torch.save(content, old, _use_new_zipfile_serialization=False)
        with pytest.raises(UserError, match=r"before 1\.6") as refusal:
            load_model("test_resnet", FP32, old)
    assert not (tmp_path / "ran").exists()
    exec(str(refusal.value).rpartition(": ")[2].rstrip("."), {"torch": torch, "OLD": old, "NEW": new})
    assert torch.equal(load_model("test_resnet", FP32, new).head.weight, stock.fc.weight)


def test_find_class_indices_matches_or_rejects_names():
    model_classes, synonyms = (
        ["missile", "crane bird", "missile", "tower crane"],
        [[], ["crane"], [], ["crane"]],
    )
    assert class_names.find_class_indices(["missile", "Tower_Crane", "missile"], model_classes, synonyms) == [
        0,
        3,
        2,
    ]
    assert class_names.find_class_indices(["crane bird", "missile"], model_classes, synonyms) == [1, 2]
    for names, message in [(["crane"], "may mean"), (["cat"], "CLIP alone"), (["crane bird"] * 2, "Drop")]:
        with pytest.raises(UserError, match=message):
            class_names.find_class_indices(names, model_classes, synonyms)


def test_locate_model_names_missing_and_unknown_models(tmp_path, monkeypatch):
    monkeypatch.setenv("VLODTTA_DATA", str(tmp_path))
    with pytest.raises(MissingError, match=r"drive\.google\.com"):
        locate_model("cifar100-resnet50")
    with pytest.raises(UserError, match="Unknown source model"):
        locate_model("resnet-fifty")


def test_locate_model_downloads_cifar_resnet_with_its_checksum(tmp_path, monkeypatch):
    monkeypatch.setenv("VLODTTA_DATA", str(tmp_path))
    requests = []
    monkeypatch.setattr("vlodtta_lib.downloads.download_file", lambda *args: requests.append(args) or args[1])
    path = locate_model("cifar100-resnet56")
    ((url, destination, checksum),) = requests
    assert path == destination == tmp_path / "checkpoints" / "cifar100_resnet56-f2eff4c8.pt"
    assert url.endswith(path.name) and checksum.startswith("f2eff4c8")


def test_load_model_reads_architecture_preprocessing_and_classes_of_hub_id(tmp_path, monkeypatch):
    stock = timm.create_model("test_resnet", num_classes=2, pretrained_cfg_overlay={"mean": (0.1, 0.2, 0.3)})
    timm.models._hub.save_for_hf(
        stock, tmp_path, {"label_names": ["ok", "scratched"]}, safe_serialization=True
    )
    monkeypatch.setattr(models, "download_hub_file", lambda repository, filename: tmp_path / filename)
    model = load_model("resnet50", FP32, "owner/name")
    assert model.classes == ["ok", "scratched"]
    assert list(model.preprocessing.mean) == [0.1, 0.2, 0.3]
    assert torch.equal(model.head.weight, stock.fc.weight)
    with pytest.raises(MissingError, match=r"missing\.pth"):
        locate_model("resnet50", "weights/missing.pth")


def test_classifier_batch_statistics_keep_stored_statistics():
    model = tiny.source_model(FP32)
    pixels = model.pixels(tiny.images(4))
    stored = model(pixels)[0]
    assert not torch.allclose(model(pixels, "batch")[0], stored)
    assert torch.equal(model(pixels)[0], stored)
    torch.testing.assert_close(model(pixels[:1], "batch")[0], stored[:1])


@pytest.mark.usefixtures("samples")
@pytest.mark.parametrize(("model", "published"), [("cifar10-resnet32", 92.63), ("cifar100-resnet56", 72.63)])
def test_cifar_resnets_match_published_accuracy(model, published):
    table = evaluate(model.partition("-")[0], "test", model=model).table
    assert table.accuracy[0] == pytest.approx(published, abs=1.5)


def test_classifier_narrow_strided_convolution_has_stock_gradient(request):
    """Left to oneDNN, this backward pass corrupts the heap."""
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(2)
    torch.manual_seed(0)
    stem = nn.Sequential(nn.Conv2d(3, 8, 1, 2), nn.Tanh(), nn.Conv2d(8, 16, 1, 2), nn.Flatten())
    stock, pixels = copy.deepcopy(stem).double(), torch.rand(5, 3, 31, 32)
    unscaled = Preprocessing(mean=(0, 0, 0), std=(1, 1, 1))
    model = Classifier(stem, nn.Linear(1024, 2), ["a", "b"], unscaled, choose_runtime("cpu", "fp32")).copy()
    actual = torch.autograd.grad(
        model.requires_grad_()(pixels)[0].square().mean(), model.unfreeze_parameters("encoder")
    )
    expected = torch.autograd.grad(stock(pixels.double()).square().mean(), list(stock.parameters()))
    torch.testing.assert_close(actual, expected, check_dtype=False, rtol=1e-4, atol=1e-6)
