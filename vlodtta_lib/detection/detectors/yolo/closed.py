"""Closed-vocabulary YOLO: an Ultralytics detection checkpoint (v8, 11, 26) or an original YOLOv5 one."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn import functional as F

from vlodtta_lib.data.names import normalize_class_key
from vlodtta_lib.detection.detectors.base import Inputs, validate_input_size
from vlodtta_lib.detection.detectors.yolo.base import DEFAULT_SIZE, IMAGE_SITES, MIN_STRIDE, YoloDetector
from vlodtta_lib.detection.detectors.yolo.checkpoint import (
    get_class_names,
    get_training_size,
    read_yolo_model,
)
from vlodtta_lib.detection.detectors.yolo.letterbox import restore_boxes
from vlodtta_lib.detection.proposals import Proposals
from vlodtta_lib.detection.tuned_settings import YOLO_SETTINGS
from vlodtta_lib.detection.vocabulary import Vocabulary
from vlodtta_lib.digests import compute_file_digest
from vlodtta_lib.errors import MissingError, UserError
from vlodtta_lib.runtime.checkpoints import locate_weights
from vlodtta_lib.runtime.device import Runtime

YOLOV5N_URL = "https://github.com/ultralytics/yolov5/releases/download/v6.0/yolov5n.pt"
YOLOV5_NMS_IOU = 0.6  # the default of its val.py
# One class's names in COCO, VOC, ExDark and BDD100K, as `normalize_class_key` spells them.
CLASS_ALIASES = (
    ("airplane", "aeroplane"),
    ("couch", "sofa"),
    ("diningtable", "table"),
    ("motorcycle", "motorbike"),
    ("person", "people", "pedestrian"),
    ("tv", "tvmonitor"),
)


class ClosedVocabulary(Vocabulary):
    """A subset of a model's classes. Their embeddings are one-hot vectors over `class_indices` [D].

    A single class competes with the model's other classes, or with a logit of 0 if there are none.
    """

    def __init__(self, classes: Sequence[str], model_classes: Sequence[str], runtime: Runtime) -> None:
        super().__init__(classes, {}, lambda _names: self.text)
        indices = match_classes(classes, model_classes)
        if len(indices) == 1:
            indices += [index for index in range(len(model_classes)) if index != indices[0]]
        with torch.inference_mode(False):
            self.class_indices = torch.tensor(indices, device=runtime.device)
            one_hot = torch.eye(len(indices), dtype=runtime.score_dtype, device=runtime.device)
            self.text, others = one_hot[: len(classes)], one_hot[len(classes) :]
            self.background = None if len(classes) > 1 else others if len(others) else 0 * one_hot


@dataclass(frozen=True, kw_only=True)
class ClosedProposals(Proposals):
    """`features` [B, N, D] are the head's class logits. With `has_objectness`, `bias` is its logit."""

    has_objectness: bool

    def score(self, text: Tensor) -> Tensor:
        return self._apply_objectness(self.features) @ text.mT

    def logits(self) -> Tensor:
        return self._apply_objectness(self.features[..., : self.text.shape[1]])

    def compute_max_logits(self) -> Tensor:
        return self._apply_objectness(self.features[..., : self.text.shape[1]].amax(-1, keepdim=True))[..., 0]

    def _apply_objectness(self, logits: Tensor) -> Tensor:
        """Return logit(sigmoid(`logits`) * sigmoid(objectness)), finite for extreme values."""
        if not self.has_objectness:
            return logits
        return -torch.logaddexp(-self.bias, -F.logsigmoid(self.bias) - logits)


class Yolo(YoloDetector):
    """A YOLO detector with the classes that it was trained on.

    Args:
        runtime: The device and precision.
        weights: The checkpoint, such as a training run's best.pt.
        size: The side of the square input; by default the checkpoint's training size, or else 640.
    """

    has_text_encoder = False
    defaults = YOLO_SETTINGS
    paper_defaults: ClassVar[Mapping[str, object]] = {"fusion": 0}

    @classmethod
    def locate(cls, weights: str | Path | None = None, **options: Any) -> list[Path]:
        if not weights:
            raise MissingError("The detector 'yolo' needs `weights`: a checkpoint such as best.pt.")
        return [locate_weights(weights, "")]

    @classmethod
    def get_default_classes(cls, weights: str | Path | None = None, **options: Any) -> list[str]:
        [path] = cls.locate(weights)
        return list(_read_class_names(path, compute_file_digest(path) if path.is_file() else ""))

    @classmethod
    def check_classes(cls, classes: Sequence[str], weights: str | Path | None = None, **options: Any) -> None:
        match_classes(classes, cls.get_default_classes(weights))

    def __init__(self, runtime: Runtime, weights: str | Path | None = None, size: int | None = None) -> None:
        super().__init__(runtime)
        if size is not None:
            validate_input_size(size, MIN_STRIDE)
        [self.path] = self.locate(weights)
        from vlodtta_lib.detection.detectors.yolo.closed_heads import AnchorFreeHead, AnchorHead

        model = read_yolo_model(self.path, is_world=False)
        self.model_classes = get_class_names(model)
        self.set_model(model, size or get_training_size(model) or DEFAULT_SIZE)
        head = model.model[-1]
        self.head: AnchorHead | AnchorFreeHead
        if hasattr(head, "m"):
            self.head = AnchorHead(head).to(runtime.device)
            self.postprocessing = replace(self.postprocessing, nms_iou=YOLOV5_NMS_IOU)
        else:
            self.head, self.antialias = AnchorFreeHead(head).to(runtime.device), False
            self.move_layers(self.head.box_branches)
            self.move_layers(self.head.class_branches)
            self.add_adapters("head", self.head.class_branches)
            if self.head.is_one_to_one:
                self.postprocessing = replace(self.postprocessing, nms_iou=None)

    def vocabulary(
        self, classes: Sequence[str], prompts: Mapping[str, Sequence[str]] | None = None
    ) -> Vocabulary:
        return ClosedVocabulary(classes, self.model_classes, self.runtime)

    def forward(self, inputs: Inputs, vocabulary: Vocabulary) -> Proposals:
        from vlodtta_lib.detection.detectors.yolo.network import compute_feature_maps

        assert isinstance(vocabulary, ClosedVocabulary)

        def run_network() -> tuple[Tensor, Tensor, Tensor | None]:
            maps = compute_feature_maps(self.model, self.pixels(inputs.pixels))
            boxes, logits, objectness = self.head(maps, vocabulary.class_indices)
            return restore_boxes(boxes, inputs.sizes, inputs.pixels.shape[-1]), logits, objectness

        boxes, logits, objectness = self.once(inputs, IMAGE_SITES, run_network)
        bias = torch.zeros_like(boxes[..., :1]) if objectness is None else objectness
        text = vocabulary.text.expand(len(boxes), -1, -1)
        return ClosedProposals(boxes, logits, bias, text, has_objectness=objectness is not None)


class YoloV5n(Yolo):
    """YOLOv5n, release 6.0, trained on COCO."""

    @classmethod
    def locate(cls, weights: str | Path | None = None, **options: Any) -> list[Path]:
        return [locate_weights(weights, "yolov5n.pt", YOLOV5N_URL)]


def match_classes(classes: Sequence[str], model_classes: Sequence[str]) -> list[int]:
    """Return the index in `model_classes` of each of `classes`: by name, else by spelling, else by alias."""
    index_by_name = {name: index for index, name in enumerate(model_classes)}
    index_by_key = {normalize_class_key(name): index for name, index in index_by_name.items()}
    for aliases in CLASS_ALIASES:
        for index in [index_by_key[alias] for alias in aliases if alias in index_by_key]:
            index_by_key = dict.fromkeys(aliases, index) | index_by_key
    name_by_index: dict[int, str] = {}
    for name in classes:
        model_index = index_by_name.get(name, index_by_key.get(normalize_class_key(name)))
        if model_index is None:
            raise MissingError(
                f"The model has no class {name!r}. Its classes are: {', '.join(model_classes)}."
            )
        if model_index in name_by_index:
            raise UserError(
                f"{name_by_index[model_index]!r} and {name!r} are both the model's class "
                f"{model_classes[model_index]!r}. Remove one from `classes`."
            )
        name_by_index[model_index] = name
    return list(name_by_index)


@functools.lru_cache(maxsize=8)
def _read_class_names(path: Path, _digest: str) -> tuple[str, ...]:
    return tuple(get_class_names(read_yolo_model(path, is_world=False)))
