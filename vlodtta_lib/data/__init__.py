"""Data sets, streams, corruptions and prompts. Names load on first use, so that listing stays instant."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vlodtta_lib.data.classes import read_classes
    from vlodtta_lib.data.corruptions import CORRUPTIONS
    from vlodtta_lib.data.detection_sets import DetectionData, DetectionSet
    from vlodtta_lib.data.discovery import get_task
    from vlodtta_lib.data.inputs import Inputs, create_samples, find_images, find_inputs
    from vlodtta_lib.data.labels import get_imagenet_classes
    from vlodtta_lib.data.prompts import prompt_pool
    from vlodtta_lib.data.samples import Sample, prefetch_images
    from vlodtta_lib.data.streams import ORDERS, ClassificationData, Stream, StreamData
    from vlodtta_lib.data.summary import Summary
    from vlodtta_lib.data.truths import GroundTruth

__all__ = [
    "CORRUPTIONS",
    "ORDERS",
    "ClassificationData",
    "DetectionData",
    "DetectionSet",
    "GroundTruth",
    "Inputs",
    "Sample",
    "Stream",
    "StreamData",
    "Summary",
    "create_samples",
    "find_images",
    "find_inputs",
    "get_imagenet_classes",
    "get_task",
    "prefetch_images",
    "prompt_pool",
    "read_classes",
]
_MODULES = ("classes", "samples", "inputs", "labels", "prompts", "discovery", "detection_sets", "streams")


def __getattr__(name: str) -> Any:
    if name in __all__:
        for module_name in _MODULES:
            module = importlib.import_module(f"{__name__}.{module_name}")
            if hasattr(module, name):
                return getattr(module, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
