"""`vlodtta methods`: the registered methods, with their settings and resolved defaults."""

import dataclasses
import functools
import inspect
import textwrap
from collections.abc import Callable, Sequence
from typing import Any

from vlodtta_lib.detection import registry as detection
from vlodtta_lib.errors import UserError
from vlodtta_lib.openworld import registry as openworld
from vlodtta_lib.validation import make_unknown_name_error

LINE_WIDTH = 100


def describe_methods(names: Sequence[str] = (), detector: str = "owl-vit", model: str = "resnet50") -> str:
    """Describe the methods `names`, by default all, with their defaults for `detector` and `model`."""
    detection.DETECTORS[detector]  # raises for an unknown name
    known_names = [*detection.METHODS.names(), *openworld.METHODS.names()]
    for name in names:
        if name not in known_names:
            raise make_unknown_name_error("method", name, known_names)
    sections = []
    for heading, registry, model_name in (
        ("Detection methods", detection, detector),
        ("Open-world methods", openworld, model),
    ):
        entries = [
            _describe_method(
                name, registry.METHODS[name], functools.partial(registry.make_method, name, model_name)
            )
            for name in registry.METHODS.names()
            if name in names or not names
        ]
        if entries:
            sections.append("\n".join([f"{heading}, with their defaults for {model_name}:", *entries]))
    return "\n\n".join([*sections, f"Detectors: {', '.join(detection.DETECTORS.names())}"])


def _describe_method(name: str, method_class: type, make_method: Callable[[], Any]) -> str:
    summary = " ".join(inspect.cleandoc(method_class.__doc__ or "").partition("\n\n")[0].split())
    if summary.startswith(f"{method_class.__name__}("):  # the signature that `dataclass` generates
        summary = ""
    try:
        defaults = dataclasses.asdict(make_method())
        settings = "  ".join(f"{setting}={value}" for setting, value in defaults.items()) or "no settings"
    except UserError as error:
        settings = f"Not available: {error}"
    wrapper = textwrap.TextWrapper(
        LINE_WIDTH, "      ", "      ", break_on_hyphens=False, break_long_words=False
    )
    return "\n".join([f"  {name}", *wrapper.wrap(summary), *wrapper.wrap(settings)])
