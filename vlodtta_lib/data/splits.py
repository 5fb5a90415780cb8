"""Recognizing the names of splits, and the hash that assigns images to splits."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

from vlodtta_lib.errors import UserError

# Each kind of split with its spellings. The first kind that a data set has is its default split.
SPLIT_KINDS = {
    "val": ("validation", "validate", "valid", "val", "evaluation", "eval", "dev"),
    "test": ("testing", "test", "holdout"),
    "default": ("default",),
    "trainval": ("trainval",),
    "train": ("training", "train"),
}
_KIND_BY_WORD = {word: kind for kind, words in SPLIT_KINDS.items() for word in words}
_SPLIT_PATTERN = re.compile(rf"(?<![a-z])({'|'.join(_KIND_BY_WORD)})(?:set|data)?(?![a-z])\d*", re.IGNORECASE)
_GENERIC_WORDS = frozenset({"set", "data", "dataset", "images", "imgs", "split", "obj"})


class SplitName(NamedTuple):
    kind: str  # `seg_Training2` is "train",
    word: str  # spelled "Training2",
    qualifier: str  # and qualified by "seg"


def stable_hash(text: str) -> int:
    """Return the same integer in every process and version. The splits depend on it: never change it."""
    return int.from_bytes(hashlib.sha256(f"vlodtta/{text}".encode(errors="replace")).digest()[:8], "big")


def parse_split_name(name: str) -> SplitName | None:
    if not _SPLIT_PATTERN.search(name):
        name = re.sub("(?<=[a-z])(?=[A-Z])", "_", name)  # TrainImages
    if not (match := _SPLIT_PATTERN.search(name)):
        return None
    other_words = re.findall(r"[^\W\d_]+", f"{name[: match.start()]} {name[match.end() :]}".lower())
    qualifier = " ".join(word for word in other_words if word not in _GENERIC_WORDS)
    return SplitName(_KIND_BY_WORD[match[1].lower()], match[0], qualifier)


def get_split_kind(name: str) -> str | None:
    """Return the kind of split that `name` denotes by itself: "val" for `Val2017`, None for `test tube`."""
    parsed = parse_split_name(name)
    return parsed.kind if parsed and not parsed.qualifier else None


def select_split_names(names: Iterable[str]) -> dict[str, str]:
    """Return the kind of each split among sibling `names`.

    A qualified name is a split only beside another kind with the same qualifier: `seg_train` and `seg_test`
    are splits, and `bullet_train` and `test_tube` are not.
    """
    parsed = {name: split for name in names if (split := parse_split_name(name))}
    kinds = defaultdict(set)
    for split in parsed.values():
        kinds[split.qualifier].add(split.kind)
    return {
        name: split.kind
        for name, split in parsed.items()
        if not split.qualifier or len(kinds[split.qualifier]) > 1
    }


def choose_default_split(names: Collection[str]) -> str | None:
    """Return the split to evaluate, or None if that would be a guess."""
    if len(names) == 1:
        return next(iter(names))
    kinds = {name: split.kind for name in names if (split := parse_split_name(name))}
    for kind in SPLIT_KINDS:
        if candidates := [name for name in kinds if kinds[name] == kind]:
            candidates = [name for name in candidates if name == kind] or candidates
            # Beside `train`, a split with an unrecognized name is probably the one to evaluate.
            has_rival = len(candidates) > 1 or (kind not in ("val", "test") and len(kinds) < len(names))
            return None if has_rival else candidates[0]
    return None


def reject_pooled_splits(image_names: Iterable[str], source: object) -> None:
    """Raise if the relative `image_names` come from sibling directories that are different splits."""
    siblings = defaultdict(set)
    for directory in {name.rpartition("/")[0] for name in image_names}:
        components = directory.split("/")
        for depth, component in enumerate(components):
            siblings["/".join(components[:depth])].add(component)
    for parent, names in sorted(siblings.items()):
        splits = select_split_names(sorted(names))
        if len(set(splits.values())) > 1:
            raise UserError(
                f"{source}: {parent or '.'}/ contains the splits {', '.join(splits)}, which would be pooled. "
                "Pass the directory of one split, or write a manifest."
            )
