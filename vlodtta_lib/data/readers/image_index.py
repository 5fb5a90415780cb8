"""Finding the images that a label file refers to."""

import os
import posixpath
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote

from vlodtta_lib.data.files import IMAGE_SUFFIXES, get_suffix, remove_image_suffix, walk_files
from vlodtta_lib.data.splits import get_split_kind
from vlodtta_lib.errors import UserError

IMAGE_DIRECTORY_NAMES = ("jpegimages", "images", "imgs", "data")

SplitFilter = Callable[[str], bool]


def normalize_path_key(path: str) -> str:
    """Return the key that spellings of a path have in any letter case, Unicode form or percent-encoding."""
    return unicodedata.normalize("NFC", unquote(path)).casefold()


class ImageIndex:
    """The images under a directory. All references of a label file resolve against one base directory.

    So a missing image is reported as missing, and is never replaced by one of the same name elsewhere.
    """

    def __init__(self, directory: Path) -> None:
        self.directory = Path(os.path.normpath(directory))
        self.files = dict(sorted(walk_files(self.directory)))
        self.images = {name: path for name, path in self.files.items() if get_suffix(name) in IMAGE_SUFFIXES}
        self._names_by_key = defaultdict(list)
        for name in self.images:
            key = normalize_path_key(name)
            self._names_by_key[key].append(name)
            self._names_by_key[remove_image_suffix(key)].append(name)

    def get_name(self, path: Path) -> str:
        return os.path.relpath(path, self.directory).replace(os.sep, "/")

    def find_matches(self, base: Path, reference: str) -> list[Path]:
        """Return the files that `reference`, with or without a suffix, denotes relative to `base`."""
        path = os.path.normpath(base / reference.replace("\\", "/"))
        name = path.removeprefix(f"{self.directory}{os.sep}").replace(os.sep, "/")
        if name in self.images:
            return [self.images[name]]
        if names := self._names_by_key.get(normalize_path_key(name)):
            exact_names = [candidate for candidate in names if remove_image_suffix(candidate) == name]
            return [self.images[candidate] for candidate in exact_names or names]
        return [Path(path)] if os.path.isfile(path) and get_suffix(path) in IMAGE_SUFFIXES else []  # noqa: PTH113

    def resolve(
        self, references: Sequence[str], bases: Sequence[Path], source: Path, is_other_split: SplitFilter
    ) -> list[Path]:
        """Return a path per reference of the label file `source`. That of a missing image does not exist."""
        references = [posixpath.normpath(reference.replace("\\", "/")) for reference in references]
        for candidate_references, candidate_bases in self._interpret_references(
            references, bases, source, is_other_split
        ):
            base, matches = self.match_bases(candidate_references, candidate_bases)
            if any(matches):
                pairs = zip(candidate_references, matches, strict=True)
                return [select_single_match(paths, name, source) or base / name for name, paths in pairs]
        return [bases[0] / reference for reference in references]

    def _interpret_references(
        self, references: list[str], bases: Sequence[Path], source: Path, is_other_split: SplitFilter
    ) -> Iterator[tuple[list[str], Sequence[Path]]]:
        """Yield references with their possible base directories, the most literal interpretation first."""
        yield references, bases
        subdirectories = [
            path for path in self._find_bases(references) if not any(map(is_other_split, path.parts))
        ]
        if len(subdirectories) > 1:
            raise UserError(
                f"{source}: its images could be those in {subdirectories[0]}/ or in {subdirectories[1]}/. "
                "Put them in one directory, or include the directory in each file name."
            )
        if subdirectories:
            yield references, [self.directory / subdirectories[0]]
        # The leading directories that all references have may be those of another machine.
        levels = zip(*(reference.split("/")[:-1] for reference in references), strict=False)
        prefix = [names[0] for names in takewhile(lambda names: len(set(names)) == 1, levels)]
        inner_bases = [base for base in bases if base.is_relative_to(self.directory)]
        for depth, directory_name in enumerate(prefix, start=1):
            if inner_bases and not is_other_split(directory_name):
                yield [reference.split("/", depth)[-1] for reference in references], inner_bases

    def _find_bases(self, references: Sequence[str]) -> list[Path]:
        """Return the subdirectories relative to which any of `references` exists."""
        keys = set(map(normalize_path_key, references))
        bases = set()
        for key, names in self._names_by_key.items():
            for depth in range(1, key.count("/") + 1):
                if key.split("/", depth)[-1] in keys:
                    bases |= {"/".join(name.split("/")[:depth]) for name in names}
        return sorted(map(Path, bases))

    def match_bases(self, references: Sequence[str], bases: Sequence[Path]) -> tuple[Path, list[list[Path]]]:
        """Return the first of `bases` that has the most references, and the matches per reference."""
        candidates = []
        for base in dict.fromkeys(bases):
            matches = [self.find_matches(base, reference) for reference in references]
            candidates.append((base, matches))
            if all(matches):
                break
        return max(candidates, key=lambda candidate: sum(map(bool, candidate[1])))


def make_split_filter(split: str, other_splits: Collection[str] = ()) -> SplitFilter:
    """Return a predicate for the names of directories that hold the images of a split other than `split`."""
    disjoint_kinds = {"train", "val", "test"}
    kind = get_split_kind(split)
    other_kinds = disjoint_kinds - {kind} if kind in disjoint_kinds else set()
    return lambda name: name != split and (name in other_splits or get_split_kind(name) in other_kinds)


def select_single_match(paths: Sequence[Path], reference: str, source: Path) -> Path | None:
    if len(paths) > 1:
        first, second = (path.relative_to(os.path.commonpath(paths)) for path in paths[:2])
        raise UserError(
            f"{source}: the labels of {reference!r} could mean {first} or {second}. Rename or move one."
        )
    return paths[0] if paths else None
