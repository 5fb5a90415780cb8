from dataclasses import dataclass

import pytest
from PIL import Image

from vlodtta_lib.errors import UserError
from vlodtta_lib.openworld.models import load_model
from vlodtta_lib.openworld.training import Recipe, train_source_model
from vlodtta_lib.runtime.device import choose_runtime

CLASSES = ["red", "猫 & blue"]
LABELS = [0, 1] * 4


@dataclass
class Swatch:
    color: str | None

    def load(self):
        if self.color is None:
            raise UserError("broken.jpg is not an image.")
        return Image.new("RGB", (40, 32), self.color)


SWATCHES = [Swatch("red"), Swatch("blue")] * 4


def train(out, images=SWATCHES, labels=LABELS, architecture="cifar10-resnet32", seed=0, **settings):
    recipe = Recipe(**{"epochs": 1, "pretrained": False} | settings)
    return train_source_model(
        images, labels, CLASSES, architecture, out, choose_runtime("cpu", "fp32"), recipe, seed
    )


def test_train_source_model_writes_loadable_fitted_checkpoint(tmp_path):
    out = train(
        tmp_path / "new directory" / "model.safetensors", architecture="test_resnet.r160_in1k", epochs=12
    )
    model = load_model(str(out), choose_runtime("cpu", "fp32"))
    _, logits = model(model.pixels([swatch.load() for swatch in SWATCHES]))
    assert model.classes == CLASSES
    assert logits.argmax(dim=1).tolist() == LABELS
    assert list(out.parent.iterdir()) == [out]


def test_train_source_model_starts_from_pretrained_encoder(samples, tmp_path):
    runtime = choose_runtime("cpu", "fp32")
    trained = load_model(str(train(tmp_path / "model.safetensors", pretrained=True, rate=0)), runtime)
    pairs = zip(
        trained.encoder.parameters(),
        load_model("cifar10-resnet32", runtime).encoder.parameters(),
        strict=True,
    )
    assert all(actual.equal(published) for actual, published in pairs)


def test_train_source_model_is_determined_by_seed(tmp_path):
    files = [train(tmp_path / f"{run}.safetensors", seed=seed) for run, seed in enumerate((0, 0, 1))]
    first, again, other = (load_model(str(file), choose_runtime("cpu", "fp32")).head.weight for file in files)
    assert first.equal(again)
    assert not first.equal(other)


def test_train_source_model_skips_unreadable_image(tmp_path):
    with pytest.warns(UserWarning, match="broken.jpg"):
        assert train(tmp_path / "model.safetensors", [Swatch(None), *SWATCHES[1:]]).exists()
    with pytest.warns(UserWarning), pytest.raises(UserError, match="nothing was trained"):
        train(tmp_path / "other.safetensors", [Swatch(None)] * 8)


def test_train_source_model_rejects_bad_arguments_without_overwriting(tmp_path):
    existing = tmp_path / "existing.safetensors"
    existing.write_text("mine")
    for out, labels, cause in [
        (existing, LABELS, "new file name"),
        (tmp_path / "model.pt", LABELS, "ends in .safetensors"),
        (existing / "model.safetensors", LABELS, "cannot be written"),
        (tmp_path / "model.safetensors", [0] * 8, "two or more classes"),
    ]:
        with pytest.raises(UserError, match=cause):
            train(out, labels=labels)
    assert list(tmp_path.iterdir()) == [existing]
    assert existing.read_text() == "mine"
