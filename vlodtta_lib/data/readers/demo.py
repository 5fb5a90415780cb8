"""The demo sets: photographs that ship inside scikit-image, scikit-learn and matplotlib."""

from functools import partial
from pathlib import Path

import numpy as np

from vlodtta_lib.data.documents import read_yaml
from vlodtta_lib.data.files import get_package_file
from vlodtta_lib.data.images import decode_image
from vlodtta_lib.data.manifests import get_manifest_directory
from vlodtta_lib.data.readers.base import (
    AnnotatedImage,
    Annotation,
    DetectionLabels,
    LabelledBox,
    LabelledImage,
)
from vlodtta_lib.data.splits import stable_hash

CROPS_PER_SUBJECT = 24


def _get_label_file() -> Path:
    return get_manifest_directory() / "demo" / "labels.yaml"


def read_photos() -> DetectionLabels:
    images = []
    for file, objects in read_yaml(_get_label_file())["boxes"].items():
        boxes = [LabelledBox(label, [float(edge) for edge in corners]) for label, *corners in objects]
        images.append(
            AnnotatedImage(
                Path(file).name, get_package_file(file), partial(Annotation, _get_label_file(), boxes)
            )
        )
    return DetectionLabels(images)


def read_crops() -> list[LabelledImage]:
    """Seeded crops around each subject, half of them mirrored."""
    images = []
    for wordnet_id, (file, *corners) in read_yaml(_get_label_file())["crops"].items():
        pixels = np.asarray(decode_image(get_package_file(file)))
        box = np.array(corners, float)
        rng = np.random.default_rng(stable_hash(wordnet_id))
        for index in range(CROPS_PER_SUBJECT):
            jittered = box + rng.uniform(-0.15, 0.15, 4) * np.tile(box[2:] - box[:2], 2)
            left, top, right, bottom = jittered.clip(0).astype(int)
            crop = pixels[top:bottom, left:right]
            images.append(
                LabelledImage(f"{wordnet_id}/{index:02}", crop[:, ::-1] if index % 2 else crop, wordnet_id)
            )
    return images
