"""A cell is one experiment: data, model, method, settings and seed. Notebooks declare grids of them."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol, cast

from vlodtta_lib.data import Sample


class Dataset(Protocol):
    """A `DetectionSet` or a `Stream`. Labels (`truths` or `labels`) are read only for metrics."""

    @property
    def name(self) -> str: ...
    @property
    def classes(self) -> Sequence[str]: ...
    @property
    def samples(self) -> Sequence[Sample]: ...
    @property
    def note(self) -> str: ...
    @property
    def skipped(self) -> Sequence[str]: ...


class Data(Protocol):
    """A `DetectionData`, a `StreamData`, or any immutable object with their two methods."""

    def missing(self) -> str | None: ...
    def load(self) -> Dataset: ...


@dataclass(frozen=True)
class DetectionCell:
    """One detection experiment.

    Args:
        data: A `DetectionData`.
        method: A name in `detection.registry.METHODS`.
        detector: A name in `detection.registry.DETECTORS`.
        settings: The method's settings, where they differ from the defaults.
        weights: The detector's weights; by default its published ones.
        options: Keyword arguments of the detector's constructor, such as `size`.
        prompts: A prompt style, a prompt file, or a mapping from class names to prompts.
        seed: Seeds the method's random numbers.
        tags: Extra columns for tables. They change no result.

    Example:
        DetectionCell(DetectionData("demo-photos"), "vlod-tta", settings={"rho": 0.5})
    """

    data: Data
    method: str
    detector: str = "owl-vit"
    settings: Mapping[str, object] = field(default_factory=dict)
    weights: str | Path | None = None
    options: Mapping[str, object] = field(default_factory=dict)
    prompts: str | Path | Mapping[str, Sequence[str]] = "generic"
    seed: int = 0
    tags: Mapping[str, object] = field(default_factory=dict, compare=False)

    @property
    def model(self) -> str:
        return self.detector

    @property
    def model_label(self) -> str:
        return self.detector


@dataclass(frozen=True)
class OpenWorldCell:
    """One open-world experiment.

    Args:
        data: A `StreamData`.
        method: A name in `openworld.registry.METHODS`.
        model: The source model; None is CLIP alone.
        settings: The method's settings, where they differ from the defaults.
        weights: The source model's weights; by default its published ones.
        clip: The name or path of the CLIP model.
        source_images: Images of the source domain, for the methods that need them.
        seed: Seeds the method's random numbers.
        extras: The arrays of `Prediction.extras` to store. "final_features" holds every image's features
            under the model's final state, from a second pass.
        tags: Extra columns for tables. They change no result.

    Example:
        OpenWorldCell(StreamData("demo-crops", "digits"), "vlbo", model="resnet50")
    """

    data: Data
    method: str
    model: str | None = None
    settings: Mapping[str, object] = field(default_factory=dict)
    weights: str | Path | None = None
    clip: str = "vit-b-16"
    source_images: Data | None = None
    seed: int = 0
    extras: Sequence[str] = ()
    tags: Mapping[str, object] = field(default_factory=dict, compare=False)

    @property
    def model_label(self) -> str:
        return self.model or self.clip


Cell = DetectionCell | OpenWorldCell


def get_data_key(data: Data) -> Hashable:
    """Return a dictionary key that is equal for equal data. Unhashable data is keyed by identity."""
    try:
        hash(data)
    except TypeError:
        return id(data)
    return cast(Hashable, data)
