"""A variant is a method with other settings, under the label that tables show."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from vlodtta_lib.detection import registry as detection
from vlodtta_lib.detection.tuned_settings import get_plus_ablations
from vlodtta_lib.openworld import registry as openworld
from vlodtta_lib.validation import make_unknown_name_error

# What a variant or a sweep may change besides the method's settings.
CELL_FIELDS = ("prompts", "extras", "model")
DATA_FIELDS = ("ratio", "order")
DETECTOR_OPTIONS = ("size",)
CONDITIONS = (*DATA_FIELDS, *DETECTOR_OPTIONS)  # a sweep of these applies to the control too


@dataclass(frozen=True)
class Variant:
    method: str
    label: str
    changes: Mapping[str, Any] = field(default_factory=dict, hash=False)
    not_on: str = ""
    # If set, the variant exists only on these detectors, with these changes.
    changes_by_detector: Mapping[str, Mapping[str, Any]] = field(default_factory=dict, hash=False)


def make_variant(method: str, label: str = "", not_on: str = "", **changes: Any) -> Variant:
    """Describe a method with other settings, for `Workbook.declare_experiment`.

    Args:
        method: A registered method's name.
        label: The row's name in tables. By default it lists the method and its `changes`.
        not_on: A model that lacks what the variant needs. Its rows say "not run".
        **changes: The method's settings, or `prompts`, `size`, `ratio`, `order`, `model` or `extras`.

    Returns:
        The variant.

    Example:
        make_variant("vlod-tta", "norm layers", sites="norm")
    """
    settings = [f"{name}={value}" for name, value in changes.items() if name != "extras"]
    return Variant(method, label or ", ".join([method, *settings]), changes, not_on)


def make_plus_ablations(detectors: Iterable[str]) -> list[Variant]:
    """Return `vlod-tta-plus` without each of the components that it uses on any of `detectors`."""
    changes: dict[str, dict[str, Mapping[str, Any]]] = defaultdict(dict)
    for detector in detectors:
        for label, settings in get_plus_ablations(detection.DETECTORS[detector]).items():
            changes[label][detector] = settings
    return [Variant("vlod-tta-plus", label, changes_by_detector=value) for label, value in changes.items()]


def is_detection_method(name: str) -> bool:
    """Return False for an open-world method. An unregistered name is an error."""
    if name not in detection.METHODS and name not in openworld.METHODS:
        raise make_unknown_name_error(
            "method", name, [*detection.METHODS.names(), *openworld.METHODS.names()]
        )
    return name in detection.METHODS


def list_setting_names(method: str) -> list[str]:
    method_class = detection.METHODS[method] if is_detection_method(method) else openworld.METHODS[method]
    return [setting.name for setting in dataclasses.fields(method_class)]


def check_setting_name(name: str, source: str) -> None:
    """Raise unless some registered method has the setting `name`. `source` says where it was written."""
    known_names = dict.fromkeys([*CONDITIONS, "prompts", "preset"])
    for method in [*detection.METHODS.names(), *openworld.METHODS.names()]:
        if name in known_names:  # before the remaining methods are imported
            return
        known_names |= dict.fromkeys(list_setting_names(method))
    if name not in known_names:
        raise make_unknown_name_error(f"setting in {source}:", name, known_names)
