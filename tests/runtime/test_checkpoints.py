import argparse
import pickle
import zipfile

import dill
import numpy as np
import pytest
import safetensors.torch
import torch

from vlodtta_lib.errors import UserError
from vlodtta_lib.runtime.checkpoints import read_checkpoint

WEIGHTS = {"weight": torch.arange(600.0)}


class CreatesFile:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_read_checkpoint_reads_a_training_checkpoint_with_a_namespace_and_numpy_scalars(tmp_path):
    optimizer = {"param_groups": [{"lr": np.cos(0.5)}]}
    torch.save({"opt": argparse.Namespace(lr=1), "model": WEIGHTS, "optimizer": optimizer}, tmp_path / "a.pt")
    checkpoint = read_checkpoint(tmp_path / "a.pt")
    assert torch.equal(checkpoint["model"]["weight"], WEIGHTS["weight"])
    assert checkpoint["opt"].state == {"lr": 1}


def test_read_checkpoint_rebuilds_allowed_modules_that_dill_pickled(tmp_path):
    layer, inputs = torch.nn.Linear(3, 2), torch.ones(3)
    torch.save({"model": layer}, tmp_path / "a.pt", pickle_module=dill)
    assert "dill._dill._load_type" in torch.serialization.get_unsafe_globals_in_checkpoint(tmp_path / "a.pt")
    assert torch.equal(read_checkpoint(tmp_path / "a.pt", [torch.nn.Linear])["model"](inputs), layer(inputs))


def test_read_checkpoint_never_calls_a_function_that_the_file_names(tmp_path):
    content = {"model": WEIGHTS, "payload": CreatesFile(tmp_path / "marker")}
    torch.save(content, tmp_path / "zip.pt")
    torch.save(content, tmp_path / "legacy.pt", _use_new_zipfile_serialization=False)
    assert "model" in read_checkpoint(tmp_path / "zip.pt")
    with pytest.raises(UserError, match=r"before 1\.6"):
        read_checkpoint(tmp_path / "legacy.pt")
    assert not (tmp_path / "marker").exists()


@pytest.mark.parametrize(
    ("name", "save"), [("a.pt", torch.save), ("a.safetensors", safetensors.torch.save_file)]
)
def test_read_checkpoint_blames_the_download_for_a_truncated_file(tmp_path, name, save):
    save(WEIGHTS, tmp_path / name)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:1000])
    with pytest.raises(UserError, match=r"truncated at 1,000 bytes.*download"):
        read_checkpoint(tmp_path / name)


@pytest.mark.parametrize(
    ("content", "description"),
    [
        (b"\n<!DOCTYPE html>", "HTML"),
        (b"version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
        (pickle.dumps({}), "plain pickle"),
        (b"", "empty"),
        (b"hello", "neither"),
    ],
)
def test_read_checkpoint_says_what_another_file_is(tmp_path, content, description):
    (tmp_path / "a.pt").write_bytes(content)
    with pytest.raises(UserError, match=description) as error:
        read_checkpoint(tmp_path / "a.pt")
    assert "download finished" not in str(error.value)


def test_read_checkpoint_recognizes_a_zip_of_other_files(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.pt", "w") as archive:
        archive.writestr("weights/best.pt", "")
    with pytest.raises(UserError, match="extract it first"):
        read_checkpoint(tmp_path / "a.pt")
