"""Strict reading of text, YAML and JSON files. Every failure is a one-line UserError that names the file."""

import json
import re
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from vlodtta_lib.errors import UserError

MAX_YAML_DEPTH = 50
MAX_YAML_NODES = 1_000_000  # with aliases expanded


class _TextLoader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """Keeps every scalar as text, so that classes named `no` or `007` survive."""

    yaml_implicit_resolvers: dict[str | None, list[Any]] = {}  # noqa: RUF012


class _TypedLoader(_TextLoader):
    """Resolves scalars as YAML 1.2 does. PyYAML follows 1.1, in which `1e-3` is text and `no` is false."""


_TextLoader.add_implicit_resolver("tag:yaml.org,2002:merge", re.compile("<<$"), None)
for _tag, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9_]*)",
    "float": r"[-+]?(([0-9]+\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|[0-9]+[eE][-+]?[0-9]+|\.(inf|Inf|INF))",
}.items():
    _TypedLoader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"({_pattern})$"), None)


@contextmanager
def wrap_parse_errors(source: Path | str, expected_format: str) -> Iterator[None]:
    """Report a document of the wrong structure as a UserError: "`source` is not `expected_format`"."""
    try:
        yield
    except KeyError as error:
        raise UserError(f"{source} is not {expected_format}: {error} is missing. Correct the file.") from None
    except (ValueError, TypeError, AttributeError, IndexError, ArithmeticError, EOFError, OSError) as error:
        raise UserError(f"{source} is not {expected_format}: {error}. Correct the file.") from None


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it again with the encoding UTF-8.") from None
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}.") from None


def read_lines(path: Path) -> list[str]:
    """Return the non-blank lines, stripped."""
    return [line.strip() for line in read_text(path).splitlines() if line.strip()]


def reject_repeated_keys(keys: Iterable[Hashable]) -> None:
    for key, count in Counter(keys).most_common(1):
        if count > 1:
            raise ValueError(f"the key {key!r} occurs twice")


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path), object_pairs_hook=_build_json_object)
    except RecursionError:
        raise UserError(f"{path} is not valid JSON: it is nested too deeply.") from None
    except ValueError as error:
        raise UserError(f"{path} is not valid JSON: {error}.") from None


def _build_json_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        reject_repeated_keys(key for key, _ in pairs)
    return mapping


def read_yaml(path: Path, *, typed: bool = False, multiline: bool = True) -> Any:
    """Read a YAML file. Anchors and merge keys work; repeated keys and oversized documents are refused.

    Args:
        path: The file.
        typed: Resolve numbers, booleans and null. By default every scalar is text.
        multiline: Allow an unquoted scalar to continue on the next line, which YAML joins with a space.
    """
    return parse_yaml(read_text(path), path, typed=typed, multiline=multiline)


def parse_yaml(text: str, source: Path | str, *, typed: bool = False, multiline: bool = True) -> Any:
    try:
        _validate_yaml_events(yaml.parse(text, _TextLoader), multiline)
        return yaml.load(text, _TypedLoader if typed else _TextLoader)
    except (yaml.YAMLError, ValueError) as error:
        raise UserError(f"{source} is not valid YAML: {' '.join(str(error).split())}.") from None


def _validate_yaml_events(events: Iterable[Any], multiline: bool) -> None:
    """Check the event stream, since libyaml builds nodes recursively and would overflow the C stack."""
    node_count = 0
    anchor_sizes: dict[str | None, int] = {}
    # Per open collection: its start event, `node_count` before it, and the events of its children.
    stack: list[tuple[Any, int, list[Any]]] = []
    for event in events:
        if isinstance(event, yaml.NodeEvent) and stack:
            stack[-1][2].append(event)
        if isinstance(event, yaml.CollectionStartEvent):
            stack.append((event, node_count, []))
            node_count += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            start, previous_count, children = stack.pop()
            anchor_sizes[start.anchor] = node_count - previous_count
            if isinstance(start, yaml.MappingStartEvent):
                reject_repeated_keys(key.value for key in children[::2] if isinstance(key, yaml.ScalarEvent))
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchor_sizes:
                raise ValueError(f"the alias *{event.anchor} is undefined or refers to itself")
            node_count += anchor_sizes[event.anchor]
        elif isinstance(event, yaml.ScalarEvent):
            anchor_sizes[event.anchor] = 1
            node_count += 1
            _validate_scalar(event, multiline or bool(stack and stack[-1][0].flow_style))
        if len(stack) > MAX_YAML_DEPTH:
            raise ValueError(f"it is nested deeper than {MAX_YAML_DEPTH} levels")
        if node_count > MAX_YAML_NODES:
            raise ValueError(f"it expands to more than {MAX_YAML_NODES:,} values")


def _validate_scalar(event: Any, multiline: bool) -> None:
    if not multiline and not event.style and event.end_mark.line > event.start_mark.line:
        raise ValueError(
            f"line {event.start_mark.line + 1} continues on the next line. Start each list item with '- '"
        )


def read_document(path: Path, *, typed: bool = False, multiline: bool = True) -> Any:
    """Read a JSON or YAML file, by its suffix. The options are those of `read_yaml`."""
    if path.suffix.lower() == ".json":
        return read_json(path)
    return read_yaml(path, typed=typed, multiline=multiline)
