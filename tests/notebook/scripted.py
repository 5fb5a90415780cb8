"""Sets and methods whose scores can be worked out by hand.

Image i of a detection set is 32 + i pixels wide, uniformly grey, and holds one dog. A method that finds the
first k of n dogs has recall k / n at precision 1, so its 101-point AP is (100 k / n + 1) / 101.
"""

from dataclasses import dataclass

import numpy as np
import torch

from tests.data.builders import make_voc_xml, write_file
from vlodtta_lib.detection.episode import Method
from vlodtta_lib.detection.proposals import Detections
from vlodtta_lib.errors import MissingError
from vlodtta_lib.openworld import method as openworld

FIRST_WIDTH, HEIGHT, BOX = 32, 32, (2, 2, 18, 18)


def compute_ap(hit_count, image_count):
    return 100 * (100 * hit_count // image_count + 1) / 101


def write_dog_set(directory, image_count, grey=128):
    for index in range(image_count):
        size = (FIRST_WIDTH + index, HEIGHT)
        write_file(directory / f"JPEGImages/{index}.png", np.full((*size[::-1], 3), grey, np.uint8))
        write_file(directory / f"Annotations/{index}.xml", make_voc_xml([("dog", *BOX)], size))
    return str(directory)


@dataclass(frozen=True)
class FindDogs(Method):
    """Finds the first `hits` dogs, and `noisy_bonus` more if the image is noisy."""

    hits: int = 1
    noisy_bonus: int = 0

    def detect(self, episode, state):
        detections = []
        for image in episode.images:
            is_noisy = np.asarray(image).std() > 0
            count = int(image.width - FIRST_WIDTH < self.hits + self.noisy_bonus * is_noisy)
            boxes = np.array([BOX], np.float32)[:count]
            detections.append(Detections(boxes, np.full(count, 0.9, np.float32), np.zeros(count, np.int64)))
        return detections


@dataclass(frozen=True)
class FindMoreDogs(FindDogs):
    hits: int = 3


@dataclass(frozen=True)
class NeedsMissingFile(FindDogs):
    def detect(self, episode, state):
        raise MissingError("The word list is missing. Fetch it.")


def write_grey_classes(directory, levels_by_class):
    for name, levels in levels_by_class.items():
        for index, level in enumerate(levels):
            write_file(directory / name / f"{index}.png", np.full((8, 8 + index, 3), level, np.uint8))
    return str(directory)


@dataclass(frozen=True, kw_only=True)
class AcceptBright(openworld.Method):
    """Accepts images brighter than `level`, as the second class if they are brighter than 200."""

    level: int = 0
    rate: float = 0.0
    steps: int = 8
    batch_size: int = 2
    needs_source = False

    def start(self, context):
        return AcceptBrightLearner(self, context)


class AcceptBrightLearner(openworld.Learner):
    def step(self, batch):
        levels = torch.tensor([np.asarray(image).mean() for image in batch.images])
        logits = torch.stack([200 - levels, levels - 200], dim=1)
        return openworld.Prediction.of(levels > self.method.level, logits, levels)
