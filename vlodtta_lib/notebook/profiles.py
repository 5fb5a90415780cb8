"""A profile gives each experiment its data, models and sizes; the notebooks say what is compared.

The built-in profiles are in `notebooks/profiles/`. docs/notebooks.md describes every field.
"""

import difflib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from vlodtta_lib.data.documents import read_yaml
from vlodtta_lib.errors import UserError
from vlodtta_lib.paths import find_workbook_root, get_packaged_workbook
from vlodtta_lib.validation import PositiveInt, make_unknown_name_error

# The experiments that the numbered notebooks declare.
EXPERIMENT_NAMES = {
    "detection": (
        *("pictures", "cluster_pictures", "rider_pictures", "size_pictures", "headline", "no_shift"),
        *("baselines", "pascal_c", "coco_c", "aquarium", "larger", "detection_costs", "components"),
        *("prompts", "plus_ablation", "ablations", "modules", "merged", "sizes", "fine_tuned_on_voc"),
        *("fine_tuned_on_coco", "sweeps", "prompt_sweeps"),
    ),
    "open_world": (
        *("stream_pictures", "stream_headline", "streams", "one_sided", "clip_rn50", "stream_costs"),
        *("stream_ablations", "stream_choices", "stream_plus_ablation", "observations", "stream_sweeps"),
        *("stream_ratios", "stream_shape", "along_stream"),
    ),
}
# An experiment that a profile does not define takes the data and models of this one.
FALLBACK_EXPERIMENTS = {
    "cluster_pictures": "pictures",
    "prompts": "components",
    "plus_ablation": "components",
    "prompt_sweeps": "sweeps",
    "stream_headline": "streams",
    "stream_ratios": "stream_sweeps",
    "stream_plus_ablation": "stream_choices",
}


class StrictModel(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class DetectorEntry(StrictModel):
    """`fixed` marks a detector that its experiment is about, which `detector` never replaces."""

    name: str
    label: str = ""
    weights: str | None = None  # relative to the data root's checkpoints/
    options: dict[str, Any] = {}
    limit: PositiveInt | None = None  # images per set for this detector
    fixed: bool = False
    hint: str = ""  # shown if it could not run


class Row(StrictModel):
    """`kind` is the role of the data in the paper. `methods`, if set, are the only ones that run on it.

    A key of `settings` is a method, "*" for all, or "name=value" for the variants with that setting.
    """

    label: str = ""
    kind: str = ""
    note: str = ""
    limit: PositiveInt | None = None
    methods: list[str] | None = None
    settings: dict[str, dict[str, Any]] = {}


class DetectionRow(Row):
    """One set per severity; with `apart`, per corruption too. `detectors` restricts it to those."""

    name: str
    split: str = "report"
    corruptions: list[str] = []
    severities: list[Annotated[int, Field(ge=1, le=5)]] = []
    per_image: PositiveInt | None = None
    apart: bool = False
    merge: list[tuple[str, str]] = []
    detectors: list[str] | None = None

    @model_validator(mode="after")
    def check_corruption_fields(self) -> Self:
        if self.corruptions and not self.severities:
            raise ValueError("`corruptions` needs `severities`")
        for name in ("severities", "per_image", "apart"):
            if getattr(self, name) and not self.corruptions:
                raise ValueError(f"`{name}` has no effect without `corruptions`")
        return self


class StreamRow(Row):
    """One stream per set of outliers (null for none), in each of `orders` shuffles.

    With `trained_on`, the training recipe makes the source model from that set when it is first needed.
    """

    known: str
    outliers: list[str | None]
    split: str = "report"
    corruption: str | None = None
    ratio: float = 1.0
    orders: PositiveInt = 1
    model: str
    weights: str | None = None
    hint: str = ""  # shown if it could not run
    trained_on: str | None = None
    clip: str = "vit-b-16"
    source_images: PositiveInt | None = None  # how many of the known set's source images a method may use


class Experiment(StrictModel):
    """`absent` says why a table has no data in this profile. `points` override the profile's."""

    absent: str = "This profile has no data for it."
    points: dict[str, list[Any]] = {}


class DetectionExperiment(Experiment):
    data: list[DetectionRow] = []
    detectors: list[DetectorEntry] = []  # by default, the profile's


class StreamExperiment(Experiment):
    data: list[StreamRow] = []


class Profile(StrictModel):
    """`note` goes under every table and figure. `points` are the values of each sweep.

    Cost tables time `timed_images` images per method. `as_paper` means the papers' own models and data.
    """

    name: str
    note: str = ""
    as_paper: bool = False
    limit: PositiveInt | None = None
    timed_images: dict[Literal["detection", "open_world"], PositiveInt] = {}
    detector: DetectorEntry = DetectorEntry(name="owl-vit")
    points: dict[str, list[Any]] = {}
    detection: dict[str, DetectionExperiment] = {}
    open_world: dict[str, StreamExperiment] = {}
    shared: dict[str, Any] = {}  # for YAML anchors

    def find_experiment(self, name: str) -> DetectionExperiment | StreamExperiment | None:
        """Return the experiment, an empty one for a standard name that the profile lacks, or else None."""
        experiments = self.detection | self.open_world
        for candidate in (name, FALLBACK_EXPERIMENTS.get(name)):
            if candidate in experiments:
                return experiments[candidate]
        if name in EXPERIMENT_NAMES["detection"]:
            return DetectionExperiment()
        return StreamExperiment() if name in EXPERIMENT_NAMES["open_world"] else None

    def list_experiment_names(self) -> list[str]:
        standard_names = [name for names in EXPERIMENT_NAMES.values() for name in names]
        return list(dict.fromkeys([*self.detection, *self.open_world, *standard_names]))

    def list_rows(self) -> list[DetectionRow | StreamRow]:
        experiments = self.detection | self.open_world
        return [row for experiment in experiments.values() for row in experiment.data]


def load_profile(name: str | Path) -> Profile:
    """Load a profile of the current workbook by name, or a YAML file by path."""
    path = _locate_profile(str(name), Path.cwd())
    return validate_model(Profile, _read_document(path, ()) | {"name": path.stem}, str(path))


def validate_model[M: BaseModel](model_class: type[M], content: object, source: str) -> M:
    """Validate `content`. The error names `source`, and every invalid field at once."""
    try:
        return model_class.model_validate(content)
    except ValidationError as error:
        faults = []
        for fault in error.errors()[:10]:
            message = "unknown field" if fault["type"] == "extra_forbidden" else fault["msg"]
            location = ".".join(map(str, fault["loc"]))
            faults.append(": ".join(filter(None, [location, message.removeprefix("Value error, ")])))
        raise UserError(f"{source}: {'; '.join(faults)}.") from None


def _locate_profile(name: str, base_directory: Path, excluded: tuple[Path, ...] = ()) -> Path:
    roots = (find_workbook_root(), get_packaged_workbook())
    candidates = [path for root in roots for path in sorted(root.glob("notebooks/profiles/*.yaml"))]
    for path in candidates:
        if path.stem == name and path.resolve() not in excluded:
            return path
    path = base_directory / Path(name).expanduser()
    if not path.is_file() or path.resolve() in excluded:
        known_names = dict.fromkeys(path.stem for path in candidates if path.resolve() not in excluded)
        raise make_unknown_name_error("profile", name, known_names)
    return path


def _read_document(path: Path, descendants: tuple[Path, ...]) -> dict[str, Any]:
    """Read a profile, merged over the one that it `extends`. No file can extend itself or a descendant."""
    document = read_yaml(path, typed=True)
    if not isinstance(document, dict):
        raise UserError(f"{path} is not a profile. Start it with the line `extends: demo`.")
    _check_experiment_names(document, path)
    if "extends" not in document:
        return document
    lineage = (*descendants, path.resolve())
    parent = _read_document(_locate_profile(str(document.pop("extends")), path.parent, lineage), lineage)
    if "detector" in document:  # another detector must not inherit this one's weights and options
        parent.pop("detector", None)
    return _merge_mappings(parent, document)


def _check_experiment_names(document: Mapping[str, Any], path: Path) -> None:
    """A profile may define experiments for its own notebooks, so only a near miss counts as a typo."""
    for section, standard_names in EXPERIMENT_NAMES.items():
        names = list(map(str, document[section])) if isinstance(document.get(section), dict) else []
        undefined = [name for name in standard_names if name not in names]
        for name in names:
            closest = difflib.get_close_matches(name, undefined, n=1, cutoff=0.85)
            if name not in standard_names and closest:
                raise UserError(f"{path}: unknown experiment {name!r}. Did you mean {closest[0]!r}?")


def _merge_mappings(parent: Mapping[str, Any], child: Mapping[str, Any]) -> dict[str, Any]:
    """Mappings merge key by key; a list or a scalar replaces the parent's."""
    merged = dict(parent)
    for key, value in child.items():
        is_nested = isinstance(value, dict) and isinstance(parent.get(key), dict) and key != "shared"
        merged[key] = _merge_mappings(parent[key], value) if is_nested else value
    return merged
