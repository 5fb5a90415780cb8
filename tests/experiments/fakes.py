"""A detector, methods and data small enough to run thousands of times. They prove wiring, never accuracy."""

import os
import signal
import threading
import time
import zlib
from dataclasses import dataclass, replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import safetensors.torch
import torch
from PIL import Image

from vlodtta_lib.data import GroundTruth, Sample
from vlodtta_lib.detection import registry as detection
from vlodtta_lib.detection.detectors.base import Detector, Inputs
from vlodtta_lib.detection.episode import Method
from vlodtta_lib.detection.proposals import Proposals
from vlodtta_lib.detection.sites import Offset
from vlodtta_lib.errors import MissingError
from vlodtta_lib.experiments.cells import DetectionCell, OpenWorldCell
from vlodtta_lib.openworld import method as openworld_method
from vlodtta_lib.openworld import registry as openworld
from vlodtta_lib.runtime.checkpoints import locate_weights

BOXES = [[0, 0, 8, 8], [8, 0, 16, 8], [0, 8, 8, 16], [8, 8, 16, 16]]
CLASSES = ("cat", "dog")


class QuadrantDetector(Detector):
    """Proposes each quarter of an image, with its colour as the feature."""

    @classmethod
    def locate(cls, weights=None, **options):
        return [locate_weights(weights, "")] if weights else []

    def __init__(self, runtime, weights=None, batch_size=1, seconds=0):
        super().__init__(runtime)
        self.batch_size, self.seconds = batch_size, seconds
        self.scale = float(Path(weights).read_text()) if weights else 4.0
        self.offset = self.add_site("adapters:vision", "offset", Offset(4, 3))

    def prepare(self, images, vocabulary):
        time.sleep(self.seconds)
        colours = np.stack([np.asarray(image.resize((2, 2), Image.Resampling.BOX)) for image in images])
        pixels = torch.tensor(colours, dtype=self.runtime.dtype).view(-1, 4, 3) / 255 - 0.5
        return Inputs(pixels, [(image.height, image.width) for image in images])

    def embed(self, texts):
        rows = np.stack([np.random.default_rng(zlib.crc32(text.encode())).normal(size=3) for text in texts])
        return torch.nn.functional.normalize(torch.tensor(rows, dtype=self.runtime.score_dtype), dim=-1)

    def forward(self, inputs, vocabulary):
        features, count = self.scale * self.offset(inputs.pixels), len(inputs.sizes)
        boxes = torch.tensor(BOXES, dtype=self.runtime.score_dtype).expand(count, 4, 4)
        return Proposals(boxes, features, 0 * boxes[..., :1], vocabulary.text.expand(count, -1, -1))


@dataclass(frozen=True)
class RunningMean(Method):
    """Every earlier image, and a random number, move the scores."""

    batch_size: int = 1

    @property
    def independent(self):
        return False

    @property
    def images_per_call(self):
        return self.batch_size

    def detect(self, episode, state):
        logits = episode.initial_proposals.logits()
        state["mean"] = 0.9 * state.get("mean", torch.zeros(2)) + 0.1 * logits.mean((0, 1))
        return episode.detections(episode.initial_proposals, logits - state["mean"] + 0.01 * torch.rand(()))


@dataclass(frozen=True, kw_only=True)
class Brightness(openworld_method.Method):
    """Accepts images that are brighter than the stream so far."""

    batch_size: int = 4
    seconds: float = 0
    is_calibrated: bool = False
    needs_source = False

    def start(self, context):
        learner = BrightnessLearner(self, context)
        learner.level = torch.tensor(0.5)
        return learner


class BrightnessLearner(openworld_method.Learner):
    def extract_features(self, batch):
        return self.level.expand(len(batch), 1)

    def step(self, batch):
        time.sleep(self.method.seconds)
        colours = torch.tensor(np.stack(batch.images)).float().mean((1, 2)) / 255
        scores = colours.mean(1) + 0.001 * torch.rand(len(batch))
        self.level = self.level.lerp(scores.mean(), 0.3)
        extras = {"features": colours, "prototypes": self.level.expand(2, 3)}
        prediction = openworld_method.Prediction.of(scores > self.level, colours[:, :2], scores, **extras)
        return replace(prediction, probabilities=prediction.scores if self.method.is_calibrated else None)


@dataclass(frozen=True, kw_only=True)
class Unavailable(Brightness):
    def start(self, context):
        raise MissingError("The word list is missing.")


def register_fakes():
    detection.DETECTORS.register("quadrants", QuadrantDetector)
    detection.METHODS.register("running-mean", RunningMean)
    openworld.METHODS.register("brightness", Brightness)
    openworld.METHODS.register("unavailable", Unavailable)


def create_pixels(index):
    return np.random.default_rng(index).integers(0, 256, (2, 2, 3), np.uint8).repeat(8, 0).repeat(8, 1)


@dataclass(frozen=True)
class SyntheticData:
    """Both a detection set and a stream. With a `directory`, the images are its files."""

    limit: int = 6
    name: str = "squares"
    first: int = 0
    directory: Path | None = None
    corruptions: tuple = ()
    classes: tuple = CLASSES
    ratio: float = 1
    seed: int = 0

    def missing(self):
        return "The set is missing." if self.name == "missing" else None

    def load(self):
        indices = np.arange(self.first, self.first + self.limit)
        indices = np.random.default_rng(self.seed).permutation(indices) if self.seed else indices
        samples, truths, labels = [], [], []
        for index in indices.tolist():
            name, colours = f"{index}.png", create_pixels(index)[::8, ::8].reshape(4, 3).astype(float)
            sample = Sample(name, self.directory / name if self.directory else create_pixels(index), name)
            no_flags, greener = np.zeros(4, bool), (colours[:, 1] > colours[:, 0]).astype(int)
            for corruption in self.corruptions or [None]:
                samples.append(replace(sample, corruption=corruption))
                truths.append(GroundTruth(np.array(BOXES), greener, no_flags, no_flags, np.full(4, 64.0)))
                labels.append(colours.mean(0)[:2].argmax() if colours.mean() > 120 else -1)
        fields = {"name": self.name, "classes": list(self.classes), "note": "drawn", "skipped": []}
        return SimpleNamespace(samples=samples, truths=truths, labels=np.array(labels), **fields)


def write_dataset(directory, limit=6):
    for index in range(limit):
        Image.fromarray(create_pixels(index)).save(directory / f"{index}.png")
    return SyntheticData(limit, directory=directory)


def create_detection_cell(method="zero-shot", data=None, **fields):
    return DetectionCell(data or SyntheticData(), method, **{"detector": "quadrants", "prompts": {}} | fields)


def create_stream_cell(method="brightness", data=None, **fields):
    return OpenWorldCell(data or SyntheticData(30), method, **fields)


def create_grid(limit=40, seconds=0):
    """One cell per storage layout."""
    data, options = SyntheticData(limit), {"seconds": seconds}
    cells = [
        create_detection_cell(method, data, options=options)
        for method in ("zero-shot", "running-mean", "vlod-tta")
    ]
    return [*cells, create_stream_cell(data=data, settings={"seconds": 8 * seconds}, extras=("features",))]


def list_predictions(results):
    """Every prediction, in a form that `==` compares."""
    actual = []
    for cell in results.cells:
        predictions = results.predictions(cell)
        for item in predictions if isinstance(predictions, list) else [predictions]:
            arrays = {**vars(item), **getattr(item, "extras", {})}
            actual.append(
                {name: array.tolist() for name, array in arrays.items() if isinstance(array, np.ndarray)}
            )
    return actual


def run_child_process(store, cells, kill_after=None, max_file_bytes=None):
    """Run `cells` in this child process, saving after every image."""
    import resource

    from vlodtta_lib.experiments.cache import records
    from vlodtta_lib.experiments.cache.store import Store
    from vlodtta_lib.experiments.runner import run

    os.environ["VLODTTA_CACHE"] = str(store)
    torch.set_num_threads(1)
    records.SAVE_INTERVAL_SECONDS = records.SNAPSHOT_INTERVAL_SECONDS = records.SNAPSHOT_INTERVAL_FACTOR = 0
    register_fakes()
    run([replace(cell, data=SyntheticData(1, first=999)) for cell in cells], "cpu", "fp32")  # first-use costs
    if max_file_bytes:
        resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, max_file_bytes))
    if kill_after is not None:
        # Counted from the first write, so that the kill falls among writes however slow the machine is.
        timer, write = threading.Timer(kill_after, os.kill, (os.getpid(), signal.SIGKILL)), Store.write

        def write_and_start(*arguments):
            write(*arguments)
            Store.write = write
            timer.start()

        Store.write = write_and_start
    run(cells, "cpu", "fp32")


def save_random_source_model(directory):
    from vlodtta_lib.openworld.cifar_resnets import ARCHITECTURES

    torch.manual_seed(0)
    safetensors.torch.save_file(
        ARCHITECTURES["cifar10-resnet32"](10).state_dict(), directory / "net.safetensors"
    )
    return directory / "net.safetensors"
