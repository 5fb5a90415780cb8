"""Classification sets stored as arrays: MNIST, SVHN, CIFAR, CIFAR-C and scikit-learn's digits."""

import gzip
import pickle
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from vlodtta_lib.data.documents import wrap_parse_errors
from vlodtta_lib.data.files import get_package_file
from vlodtta_lib.data.readers.base import LabelledImage


def _pair_images(images: np.ndarray, labels: ArrayLike) -> list[LabelledImage]:
    if images.dtype != np.uint8:
        raise ValueError(f"its pixels are {images.dtype}, not uint8")
    pairs = zip(images, np.ravel(labels).tolist(), strict=True)
    return [LabelledImage(f"{index:05}", image, int(label)) for index, (image, label) in enumerate(pairs)]


def read_mnist(path: Path) -> list[LabelledImage]:
    """`path` is the gzipped IDX file of images; the labels are beside it."""
    with wrap_parse_errors(path, "MNIST's images with their labels beside them"):
        images = gzip.decompress(path.read_bytes())
        labels = gzip.decompress(path.with_name(path.name.replace("images-idx3", "labels-idx1")).read_bytes())
        shape = np.frombuffer(images, ">u4", count=3, offset=4)
        pixels = np.frombuffer(images, np.uint8, offset=16).reshape(shape)
        return _pair_images(pixels, np.frombuffer(labels, np.uint8, offset=8))


def read_svhn(path: Path) -> list[LabelledImage]:
    from scipy.io import loadmat

    with wrap_parse_errors(path, "one of SVHN's MATLAB files"):
        matrices = loadmat(path)
        return _pair_images(matrices["X"].transpose(3, 0, 1, 2), matrices["y"] % 10)  # Zero is stored as 10.


class _ArrayUnpickler(pickle.Unpickler):
    """CIFAR is published as pickles. This one builds arrays and can run nothing else."""

    def find_class(self, module: str, name: str) -> Any:
        if module.startswith("numpy") and name in ("_reconstruct", "ndarray", "dtype"):
            return np.empty(0).__reduce__()[0] if name == "_reconstruct" else getattr(np, name)
        raise ValueError(f"it would run {module}.{name}")


def read_cifar(path: Path) -> list[LabelledImage]:
    """`path` is a file of the Python version, which torchvision downloads; `data_batch_1` means all five."""
    files = sorted(path.parent.glob("data_batch_?")) if path.name == "data_batch_1" else [path]
    with wrap_parse_errors(path, "a batch of CIFAR's Python version"):
        batches = [_unpickle_batch(file) for file in files]
        images = np.concatenate([batch["data"] for batch in batches]).reshape(-1, 3, 32, 32)
        labels = np.concatenate([batch.get("fine_labels") or batch["labels"] for batch in batches])
        return _pair_images(images.transpose(0, 2, 3, 1), labels)


def _unpickle_batch(path: Path) -> Any:
    with path.open("rb") as file:
        try:
            return _ArrayUnpickler(file, encoding="latin1").load()
        except pickle.UnpicklingError as error:
            raise ValueError(error) from None


def read_cifar_c(file: Path, severity: int) -> list[LabelledImage]:
    """A corruption's file holds the test set five times, once per severity, as does `labels.npy`."""
    with wrap_parse_errors(file, "a CIFAR-C file with labels.npy beside it"):
        images = np.split(np.asarray(np.load(file, mmap_mode="r")), 5)[severity - 1]
        return _pair_images(images, np.load(file.with_name("labels.npy"))[: len(images)])


def read_digits() -> list[LabelledImage]:
    """8 x 8 pixels in 0 to 16, then the label."""
    table = np.loadtxt(get_package_file("sklearn/datasets/data/digits.csv.gz"), delimiter=",")
    return _pair_images((table[:, :-1] * 255 / 16).round().astype(np.uint8).reshape(-1, 8, 8), table[:, -1])
