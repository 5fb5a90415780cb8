"""Parameters that the API functions share, validated before any model loads."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from vlodtta_lib.data import prompt_pool
from vlodtta_lib.detection.detectors.base import MAX_INPUT_SIZE
from vlodtta_lib.detection.registry import DETECTORS
from vlodtta_lib.errors import UserError
from vlodtta_lib.registry import Registry
from vlodtta_lib.validation import make_unknown_name_error, validate_value

Settings = Mapping[str, object] | Sequence[str] | str | None
Prompts = str | Path | Mapping[str, Sequence[str]]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
InputSize = Annotated[int, Field(gt=0, le=MAX_INPUT_SIZE)]


def parse_names(value: str | Iterable[str] | None) -> list[str]:
    """Return the distinct names in a comma-separated string, or in several such strings."""
    texts = [value] if isinstance(value, str) else value or []
    names = (name.strip() for text in texts for name in text.split(","))
    return list(dict.fromkeys(filter(None, names)))


def parse_settings(settings: Settings) -> dict[str, object]:
    """Return a copy of a mapping, or the values of NAME=VALUE strings."""
    if isinstance(settings, Mapping):
        return dict(settings)
    values: dict[str, object] = {}
    for assignment in [settings] if isinstance(settings, str) else settings or []:
        name, separator, value = map(str.strip, assignment.partition("="))
        if not (name and separator):
            raise UserError(f"`set` takes NAME=VALUE, such as rate=1e-3, not {assignment!r}.")
        if values.setdefault(name, value) != value:
            raise UserError(f"`set` has two values for {name}: {values[name]} and {value}. Remove one.")
    return values


def list_setting_names(method_class: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(method_class)] + ["preset"]


def assign_settings(
    methods: Sequence[str], settings: Settings, registry: Registry[Any]
) -> dict[str, dict[str, object]]:
    """Return the settings per method. NAME applies to every method that has it; METHOD.NAME overrides it."""
    setting_names = {method: list_setting_names(registry[method]) for method in methods}
    settings_by_method: dict[str, dict[str, object]] = {method: {} for method in methods}
    for key, value in sorted(parse_settings(settings).items(), key=lambda item: "." in item[0]):
        prefix, _, name = key.rpartition(".")
        if prefix and prefix not in methods:
            raise UserError(f"The setting {key} is for {prefix!r}, but the methods are {', '.join(methods)}.")
        candidates = [prefix] if prefix else methods
        targets = [method for method in candidates if name in setting_names[method]]
        if not targets:
            known_names = dict.fromkeys(known for method in candidates for known in setting_names[method])
            raise make_unknown_name_error(f"setting for {' or '.join(candidates)}:", name, known_names)
        for method in targets:
            settings_by_method[method][name] = value
    return settings_by_method


def drop_none_values(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def reject_options(reason: str, **options: object) -> None:
    """Raise UserError for the first option that is not None. `reason` completes "does not apply"."""
    for name in drop_none_values(**options):
        raise UserError(f"`{name}` does not apply {reason}. Remove it.")


def validate_detector_options(
    detector: str, size: object, config: object, clip: object, prompts: object
) -> dict[str, object]:
    """Return the detector's constructor options, and reject those that it does not take."""
    detector_class = DETECTORS[detector]
    options = drop_none_values(size=validate_value("size", size, InputSize | None), config=config, clip=clip)
    option_names = detector_class.get_option_names()
    reject_options(f"to {detector}", **{name: options[name] for name in options if name not in option_names})
    if not detector_class.has_text_encoder:
        reject_options(f"to {detector}, which has no text encoder", prompts=prompts)
    return options


def reject_unused_models(
    methods: Sequence[str], method_objects: Sequence[Any], model: object, clip: object, source_images: object
) -> None:
    """Reject an input that none of the open-world methods reads."""
    reason = f"to {' or '.join(methods)}"
    if not any(method.needs_source or method.uses_source for method in method_objects):
        reject_options(reason, model=model)
    if not any(method.needs_clip for method in method_objects):
        reject_options(reason, clip=clip)
    if not any(method.needs_source_images for method in method_objects):
        reject_options(reason, source_images=source_images)


def get_default_prompts(detector: str) -> Prompts:
    return "generic" if DETECTORS[detector].has_text_encoder else {}


def read_prompts(prompts: Prompts, classes: Sequence[str]) -> dict[str, list[str]]:
    """Return the prompt pools of a style, of a file, or of a mapping from some classes to their prompts."""
    if isinstance(prompts, str | Path):
        return prompt_pool(classes, prompts)
    pools = validate_value("prompts", prompts, dict[str, list[str]])
    for name in pools.keys() - set(classes):
        raise make_unknown_name_error("class in prompts:", name, classes)
    return pools
