"""Prompt pools: the candidates among which VLOD-TTA selects for each class."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

from vlodtta_lib.data.classes import MAX_NAME_LENGTH
from vlodtta_lib.data.discovery import resolve_manifest
from vlodtta_lib.data.documents import read_document, read_yaml
from vlodtta_lib.data.files import PathLike
from vlodtta_lib.data.manifests import get_manifest_directory
from vlodtta_lib.data.names import normalize_class_key, normalize_text
from vlodtta_lib.errors import UserError
from vlodtta_lib.validation import make_unknown_name_error

STYLES = ("generic", "clip", "specific")
MAX_PROMPTS_PER_CLASS = 256


def prompt_pool(
    classes: Sequence[str], style: PathLike = "generic", data_set: PathLike | None = None
) -> dict[str, list[str]]:
    """Build prompts for each class, in one of the three styles of the paper's Table 10 or from a file.

    Args:
        classes: The class names.
        style: "generic" for model-written synonyms and phrases, "clip" for photo templates, "specific" for
            templates of the domain of `data_set`, or the path of a YAML or JSON file.
        data_set: A manifest's name or a data set's path. Only "specific" reads it.

    Returns:
        The prompts per class. A class that the pool or file lacks has its name as its only prompt.

    Example:
        >>> prompt_pool(["owl"], "clip")["owl"][:2]
        ['owl', 'a photo of an owl']
    """
    if style == "generic":
        return {name: [name, *_load_generic_pools().get(normalize_class_key(name), [])] for name in classes}
    if style not in STYLES:
        return _read_prompt_file(classes, Path(style).expanduser())
    templates = read_yaml(get_manifest_directory() / "prompts" / "templates.yaml")
    if style == "clip":
        return {name: _fill_templates(templates["clip"], name) for name in classes}
    if data_set is None:
        raise UserError("The prompt style 'specific' needs a data set. Use generic, clip or a prompt file.")
    domain = resolve_manifest(data_set).domain
    if domain not in templates["specific"]:
        raise UserError(f"{data_set}: {make_unknown_name_error('domain', domain, templates['specific'])}")
    return {name: _fill_templates(templates["specific"][domain], name) for name in classes}


@cache
def _load_generic_pools() -> dict[str, list[str]]:
    """Classes with the same pool are keyed together, as in `sofa | couch`."""
    pools = read_yaml(get_manifest_directory() / "prompts" / "generic.yaml")
    return {
        normalize_class_key(name): prompts for names, prompts in pools.items() for name in names.split("|")
    }


def _fill_templates(templates: list[str], name: str) -> list[str]:
    article = "an" if name[:1].lower() in "aeiou" else "a"
    return [
        name,
        *(template.replace("a {}", f"{article} {{}}").replace("{}", name) for template in templates),
    ]


def _read_prompt_file(classes: Sequence[str], path: Path) -> dict[str, list[str]]:
    if not path.is_file():
        raise UserError(
            f"No prompt file or style {str(path)!r}. Pass a YAML or JSON file, or: {', '.join(STYLES)}."
        )
    document = read_document(path, multiline=False)
    if not isinstance(document, dict) or not document:
        raise UserError(f"{path} must map each class to its prompts, as in `cat: [a kitten, a tabby]`.")
    by_key = {normalize_class_key(name): name for name in classes}
    pools: dict[str, list[str]] = {}
    for key, value in document.items():
        name = key if key in classes else by_key.get(normalize_class_key(str(key)))
        if name is None:
            raise UserError(f"{path}: {make_unknown_name_error('class', str(key), classes)}")
        if name in pools:
            raise UserError(f"{path}: the class {name!r} occurs twice. Join its lists.")
        pools[name] = _parse_prompts(value, f"{path}: the prompts of {key!r}")
    return {name: pools.get(name) or [name] for name in classes}


def _parse_prompts(value: object, source: str) -> list[str]:
    if value in (None, "null", "~"):
        return []
    if isinstance(value, str) and "\n" not in value.strip() and not {",", ";", "\uff0c"}.isdisjoint(value):
        raise UserError(f"{source}, {value!r}, could be one prompt or several. Write a list, in [brackets].")
    values = value.splitlines() if isinstance(value, str) else value
    if not isinstance(values, list) or not all(isinstance(prompt, str) for prompt in values):
        raise UserError(f"{source} must be a list of texts. Quote any that has a colon.")
    prompts = list(filter(None, map(normalize_text, values)))
    if len(prompts) > MAX_PROMPTS_PER_CLASS or any(len(prompt) > MAX_NAME_LENGTH for prompt in prompts):
        raise UserError(
            f"{source} exceed the limit: {MAX_PROMPTS_PER_CLASS} prompts of {MAX_NAME_LENGTH} characters."
        )
    return prompts
