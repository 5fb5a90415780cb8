"""Mapping the labels in a data set's files to class indices, and ImageNet's label set."""

import runpy
from collections.abc import Iterable, Mapping, Sequence
from functools import cache

from vlodtta_lib.data.documents import read_lines
from vlodtta_lib.data.files import get_package_file
from vlodtta_lib.data.manifests import Manifest
from vlodtta_lib.data.names import format_label, normalize_class_key
from vlodtta_lib.errors import UserError

IGNORED = -1


class LabelIndex:
    """Finds the class of a label in any spelling. `classes` is `names` after `aliases` and `ignore`."""

    def __init__(self, names: Sequence[str], aliases: Mapping[str, str], ignore: Iterable[str] = ()) -> None:
        spellings = {normalize_class_key(name): name for name in names}
        self._aliases = {
            normalize_class_key(label): spellings.setdefault(normalize_class_key(name), format_label(name))
            for label, name in aliases.items()
        }
        self._ignored_keys = set(map(normalize_class_key, ignore))
        keyed_names = [(normalize_class_key(name), name) for name in names]
        renamed = (self._aliases.get(key, name) for key, name in keyed_names if key not in self._ignored_keys)
        self.classes = list(dict.fromkeys(renamed))
        self._by_name = {name: index for index, name in enumerate(self.classes)}
        self._by_key = {normalize_class_key(name): index for name, index in self._by_name.items()}
        self._cache: dict[str, int | None] = {}

    def get_index(self, label: str) -> int | None:
        if label not in self._cache:
            key = normalize_class_key(label)
            name = self._aliases.get(key) or (label if label in self._by_name else format_label(label))
            index = self._by_name.get(name, self._by_key.get(normalize_class_key(name)))
            self._cache[label] = IGNORED if key in self._ignored_keys else index
        return self._cache[label]

    def find_index(self, label: str, source: object) -> int:
        """Return the class index of `label`, or IGNORED. An unknown label raises, naming `source`."""
        if (index := self.get_index(label)) is None:
            names = ", ".join(self.classes[:20]) + (", ..." if len(self.classes) > 20 else "")
            raise UserError(
                f"{source}: the label {label!r} is not among the classes ({names}). "
                "Correct it, or add it to the class list."
            )
        return index

    def select_classes(self, keep: Sequence[str], source: object) -> list[int]:
        """Return the sorted class indices that a manifest's `keep` selects."""
        if list(keep) in (["even"], ["odd"]):
            return list(range(keep[0] == "odd", len(self.classes), 2))
        labels = read_wordnet_ids("imagenet_r") if list(keep) == ["imagenet-r"] else keep
        return sorted({self.find_index(label, f"{source}, `keep`") for label in labels} - {IGNORED})


def list_distinct_labels(labels: Iterable[str]) -> list[str]:
    """Return one formatted spelling per class, in order of first occurrence."""
    return list({normalize_class_key(label): format_label(label) for label in labels}.values())


def sort_labels(labels: Iterable[str]) -> list[str]:
    return sorted(set(labels), key=lambda label: (normalize_class_key(label), label))


def validate_required_labels(manifest: Manifest, labels: Iterable[str]) -> None:
    """Raise if a name in the manifest's `aliases` or `ignore` is not among the lazily read `labels`."""
    unmatched = {normalize_class_key(label): label for label in manifest.required_labels}
    for label in labels if unmatched else ():
        unmatched.pop(normalize_class_key(label), None)
        if not unmatched:
            return
    for label in unmatched.values():
        raise UserError(
            f"{manifest.name}: {label!r}, in `aliases` or `ignore`, matches no label of the data set. "
            "Correct or remove it."
        )


# The public calls for these two lists import torch, which takes seconds.
def read_wordnet_ids(subset: str = "imagenet") -> list[str]:
    return sorted(read_lines(get_package_file(f"timm/data/_info/{subset}_synsets.txt")))


@cache
def get_imagenet_classes() -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return ImageNet's WordNet ids in label order, and CLIP's names for them. Two names occur twice."""
    metadata = runpy.run_path(str(get_package_file("open_clip/zero_shot_metadata.py")))
    return tuple(read_wordnet_ids()), tuple(metadata["IMAGENET_CLASSNAMES"])
