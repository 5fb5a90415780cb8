"""A manifest gives a data set's location, layout, splits and credits. docs/data.md describes each field."""

from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Protocol

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PositiveInt, ValidationError

from vlodtta_lib.data.documents import read_lines, read_yaml, reject_repeated_keys, wrap_parse_errors
from vlodtta_lib.data.names import normalize_class_key
from vlodtta_lib.data.splits import stable_hash
from vlodtta_lib.errors import MissingError, UserError
from vlodtta_lib.paths import find_workbook_root, get_data_root
from vlodtta_lib.validation import make_unknown_name_error

DETECTION_LAYOUTS = ("voc", "coco", "yolo", "peopleart", "cityscapes", "bdd100k", "exdark", "demo-photos")
CORRUPTED_LAYOUTS = ("cifar-c", "imagenet-c")
BUILT_IN_LAYOUTS = ("demo-photos", "demo-crops", "digits", "noise")
CLASSIFICATION_LAYOUTS = (
    *("folders", "tiny-imagenet", "mnist", "svhn", "cifar"),
    *CORRUPTED_LAYOUTS,
    *BUILT_IN_LAYOUTS[1:],
)
# Fields that have an effect on some layouts only.
FIELD_LAYOUTS = {
    **dict.fromkeys(("frame", "source_set", "corruption", "outliers_stay_clean"), CLASSIFICATION_LAYOUTS),
    "clean_set": CORRUPTED_LAYOUTS,
    "domain": DETECTION_LAYOUTS,
    "kpt_shape": ("yolo",),
}
# Attributes that are derived, and cannot be set in a file.
DERIVED_FIELDS = ("name", "is_discovered", "default_split", "required_labels")

StringList = Annotated[
    list[str], BeforeValidator(lambda value: value.split(",") if type(value) is str else value)
]
PathList = Annotated[list[str], BeforeValidator(lambda value: [value] if type(value) is str else value)]


class Named(Protocol):
    @property
    def name(self) -> str: ...


class _StrictModel(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, str_strip_whitespace=True)


class Download(_StrictModel):
    file: str
    url: str = ""  # empty if the user must download the file
    checksum: str = ""  # "md5:..." or "sha256:..."
    strip: str = ""  # a leading directory of the archive that is removed


class Manifest(_StrictModel):
    """The fields of a manifest. An alias is the field's key in the YAML file."""

    name: str
    layout: str
    directory: Path = Field(alias="folder")
    split_paths: dict[str, PathList] = Field({"report": ["."]}, alias="parts")
    preferred_paths: dict[str, str] = Field({}, alias="preferred_parts")
    split_fractions: dict[str, Annotated[Fraction, Field(gt=0)]] = Field({}, alias="shares")
    file_lists: dict[str, Path] = {}
    required_paths: StringList = Field([], alias="needs")
    source_set: str = ""
    classes: StringList = []
    keep: StringList = []
    aliases: dict[str, str] = {}
    ignore: StringList = []
    keypoint_shape: tuple[PositiveInt, PositiveInt] | None = Field(None, alias="kpt_shape")
    image_size: Annotated[int, Field(gt=0, le=4096)] | None = Field(None, alias="frame")
    corruption: str = ""
    clean_set: str = ""
    outliers_stay_clean: bool = False
    domain: str = "photograph"
    image_count: PositiveInt | None = Field(None, alias="images")
    checksum: str = ""
    downloads: list[Download] = []
    max_side: PositiveInt | None = None
    instructions: str = ""
    title: str = ""
    kind: str = "own"
    credit: str = ""
    terms: str = ""
    source: str = ""
    note: str = ""
    is_discovered: bool = False  # inferred from a directory tree, and not read from a file
    default_split: str = "report"  # what the files of a discovered set call the split `report`
    required_labels: list[str] = []  # names in `aliases` and `ignore`, which must occur in the data

    @property
    def task(self) -> str:
        return "detection" if self.layout in DETECTION_LAYOUTS else "classification"

    @property
    def is_user_defined(self) -> bool:
        return self.kind not in ("demo", "sample", "full")

    @property
    def splits(self) -> list[str]:
        derived = ["all"] * bool(self.split_fractions) + ["source"] * bool(self.source_set)
        return list(dict.fromkeys([*self.split_fractions, *self.split_paths, *derived]))

    def _get_path_key(self, split: str) -> str:
        if split in self.splits:
            return split if split in self.split_paths else "report"
        choices = ", ".join(self.splits)
        if split == "source":
            raise MissingError(f"{self.name} reserves no source images. Pass a directory of them.")
        if split == "report":
            raise UserError(f"{self.directory} holds several sets ({choices}). Choose one with `split`.")
        raise UserError(f"{self.name} has no split {split!r}. Choose from: {choices}.")

    def get_split_paths(self, split: str) -> list[Path]:
        """Return the files or directories that list the images of `split`. Only YOLO sets have several."""
        key = self._get_path_key(split)
        if key in self.preferred_paths and (path := self.directory / self.preferred_paths[key]).exists():
            return [path]
        return [self.directory / path for path in self.split_paths[key]]

    def get_split_path(self, split: str) -> Path:
        return self.get_split_paths(split)[0]

    def get_split_label(self, split: str) -> str:
        """Return the name that the data set's own files give to `split`."""
        return self.default_split if split == "report" else split

    def select_listed[Entry: Named](self, entries: Sequence[Entry], split: str) -> Sequence[Entry]:
        """Return the entries whose stems are in the file list of `split`, or all if it has none."""
        if not (file_list := self.file_lists.get(self._get_path_key(split))):
            return entries
        stems = set(read_lines(file_list))
        return [entry for entry in entries if PurePosixPath(entry.name).stem in stems]

    def select_split[Entry: Named](self, entries: Sequence[Entry], split: str) -> list[Entry]:
        """Return the entries of `split` in their fixed order: sorted by a hash of the name, then sliced."""
        ordered = sorted(entries, key=lambda entry: stable_hash(entry.name))
        start = Fraction(0)
        for name, fraction in self.split_fractions.items():
            if name == split:
                return ordered[round(start * len(ordered)) : round((start + fraction) * len(ordered))]
            start += fraction
        return ordered

    def describe_missing(self, split: str = "report") -> str | None:
        """Return a message that names the missing path and how to obtain it, or None."""
        paths = self.get_split_paths(split)
        paths += [self.directory / path for path in self.required_paths if split != "source"]
        missing_path = next((path for path in paths if not path.exists()), None)
        if self.layout in BUILT_IN_LAYOUTS or missing_path is None:
            return None
        if self.is_discovered:
            return (
                f"{missing_path}, the split {self.get_split_label(split)!r}, is missing. {self.instructions}"
            )
        hint = f" For the local directory, write ./{self.name}." if Path(self.name).is_dir() else ""
        return (
            f"{self.name} is not on this machine: {missing_path} is missing. {self.get_instructions()}{hint}"
        )

    def get_instructions(self) -> str:
        is_downloadable = self.downloads and all(download.url for download in self.downloads)
        command = f"Run `vlodtta data fetch {self.name}`. " if is_downloadable else ""
        return f"{command}{self.instructions}".strip()

    def describe_count_mismatch(self, split: str, image_count: int) -> list[str]:
        """Return a note if this copy differs in size from the one described, so that tables say so."""
        if self.image_count in (None, image_count) or self.get_split_path(split) != self.get_split_path(
            "report"
        ):
            return []
        return [f"this copy of {self.name} has {image_count:,} images, not {self.image_count:,}"]

    def describe_split(self, split: str) -> list[str]:
        """Return the notes that go with every result on `split`."""
        label = self.get_split_label(split)
        return [self.note] * bool(self.note) + [f"the default split is {label}"] * (label != split)


def get_manifest_directory() -> Path:
    return find_workbook_root() / "data_manifests"


def list_manifest_names() -> list[str]:
    return sorted(path.stem for path in get_manifest_directory().glob("*.yaml"))


def load_named_manifest(name: str) -> Manifest:
    return read_manifest(get_manifest_directory() / f"{name}.yaml")


def read_manifest(path: Path) -> Manifest:
    """Read a manifest. `folder` is relative to the data root in `data_manifests/`, and else to the file."""
    with wrap_parse_errors(path, "a manifest"):
        fields = _read_fields(path)
        fields["layout"] = fields["layout"].strip().lower()
        _validate_choice(path, "layout", fields["layout"], [*DETECTION_LAYOUTS, *CLASSIFICATION_LAYOUTS])
        root = get_data_root() if path.parent == get_manifest_directory() else path.parent.absolute()
        fields["folder"] = root / Path(fields.get("folder", ".")).expanduser()
        own_keys = fields.pop("own_keys")
        manifest = _parse_fields(fields | {"name": path.stem})
        _validate_splits(manifest)
        _validate_effects(manifest, own_keys)
    if "kind" in own_keys and not manifest.is_user_defined:  # a partial copy may lack some labels
        return manifest
    labels = [label for key in ("aliases", "ignore") if key in own_keys for label in getattr(manifest, key)]
    return manifest.model_copy(update={"required_labels": labels})


def _read_fields(path: Path, descendants: tuple[Path, ...] = ()) -> dict[str, Any]:
    """Return the fields with inherited ones, and under "own_keys" the keys that this file sets."""
    document = read_yaml(path)
    if not isinstance(document, dict):
        raise ValueError("it needs lines such as `layout: voc`")
    keys = [key.strip().lower() for key in document]
    reject_repeated_keys(keys)
    known_keys = [
        field.alias or name for name, field in Manifest.model_fields.items() if name not in DERIVED_FIELDS
    ]
    for key in keys:
        _validate_choice(path, "field", key, [*known_keys, "extends"])
    fields = dict(zip(keys, document.values(), strict=True))
    if file_lists := fields.get("file_lists"):
        fields["file_lists"] = {split: path.parent.absolute() / name for split, name in file_lists.items()}
    inherited = {}
    if parent := fields.pop("extends", None):
        _validate_choice(path, "manifest", parent, list_manifest_names())
        if path in descendants:
            raise ValueError("it extends itself")
        inherited = _read_fields(get_manifest_directory() / f"{parent}.yaml", (*descendants, path))
    if fields.keys() & {"folder", "parts"}:  # The parent's list is of the parent's files.
        inherited.pop("file_lists", None)
    if "parts" in fields:
        inherited.pop("preferred_parts", None)
    fields["own_keys"] = [key for key, value in fields.items() if value != ""]
    return {key: value for key, value in (inherited | fields).items() if value != ""}


def _parse_fields(fields: dict[str, Any]) -> Manifest:
    try:
        return Manifest.model_validate(fields)
    except ValidationError as error:
        first_error = error.errors()[0]
        raise ValueError(f"`{'.'.join(map(str, first_error['loc']))}`: {first_error['msg']}") from None


def _validate_choice(path: Path, kind: str, name: str, known_names: list[str]) -> None:
    if name not in known_names:
        raise UserError(f"{path}: {make_unknown_name_error(kind, name, known_names)}")


def _validate_splits(manifest: Manifest) -> None:
    split_paths, fractions = manifest.split_paths, manifest.split_fractions
    if "report" not in split_paths:
        raise ValueError("`parts` needs a `report`")
    if not all(len(paths) == 1 or (paths and manifest.layout == "yolo") for paths in split_paths.values()):
        raise ValueError("`parts` needs one path per split")
    if fractions and ("report" not in fractions or "all" in fractions):
        raise ValueError(f"`shares` needs a `report` and no `all`, but has {', '.join(fractions)}")
    if sum(fractions.values()) > 1:
        raise ValueError("`shares` must add up to at most 1")
    for split in (manifest.file_lists.keys() | manifest.preferred_paths.keys()) - split_paths.keys():
        raise ValueError(f"{split!r} is not a key of `parts`")


def _validate_effects(manifest: Manifest, own_keys: list[str]) -> None:
    for key in own_keys:
        if manifest.layout not in FIELD_LAYOUTS.get(key, [manifest.layout]):
            raise ValueError(f"`{key}` has no effect on the layout {manifest.layout}")
    if "max_side" in own_keys and (manifest.layout != "exdark" or not manifest.downloads):
        raise ValueError("`max_side` has an effect only on `downloads` in the layout exdark")
    if manifest.layout == "yolo" and not manifest.classes:
        raise ValueError("the layout yolo needs `classes`, in the order of their indices")
    if "aliases" in own_keys and manifest.classes not in ([], ["imagenet"]):
        class_keys = set(map(normalize_class_key, manifest.classes))
        for name in manifest.aliases.values():
            if normalize_class_key(name) not in class_keys:
                raise ValueError(f"`aliases` maps to {name!r}, which is not among `classes`")
