"""The notebook parameters that narrow or replace a profile's data, detectors and methods."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from vlodtta_lib.data import get_task
from vlodtta_lib.detection.registry import DETECTORS
from vlodtta_lib.errors import UserError
from vlodtta_lib.notebook.profiles import DetectionRow, DetectorEntry, Profile, StreamRow
from vlodtta_lib.notebook.variants import Variant, is_detection_method, make_variant
from vlodtta_lib.validation import make_unknown_name_error

Half = Literal["both", "detection", "open-world"]


@dataclass(frozen=True)
class Selection:
    """Where `only` names a table, a selected set or method that it lacks is substituted or added."""

    half: Half
    only: Sequence[str]
    data: Sequence[str]
    detector: Sequence[str]
    method: Sequence[str]
    methods: Sequence[str]  # added to the experiments that accept extra methods
    weights: Path | None
    limit: int | None

    def validate_names(self, profile: Profile) -> None:
        for name in self.detector:
            if name not in DETECTORS:
                raise make_unknown_name_error("detector", name, DETECTORS.names())
        if self.weights and len(self.detector) > 1:
            raise UserError(
                "`weights` belongs to one detector. Name one `detector`, or set both in a profile."
            )
        profile_names = {name for row in profile.list_rows() for name in _list_data_names(row)}
        for name in self.data:
            if name not in profile_names:
                get_task(name)  # raises for an unknown set

    def describe_scope(self, is_detection: bool) -> str:
        """Return the parameters that make a task's results differ from the profile's, or "" for none."""
        texts = {"data": ",".join(self.data), "method": ",".join(self.method), "limit": str(self.limit or "")}
        if is_detection:
            texts |= {
                "detector": ",".join(self.detector),
                "weights": self.weights.name if self.weights else "",
            }
        return " ".join(f"{name}={text}" for name, text in texts.items() if text)

    def includes_task(self, is_detection: bool) -> bool:
        return self.half in ("both", "detection" if is_detection else "open-world")

    def select_variants(self, variants: Sequence[Variant], is_detection: bool) -> list[Variant]:
        """Return the control and the selected methods, or nothing if the experiment has none of them."""
        if not self.method:
            return list(variants)
        names = [name for name in self.method if is_detection_method(name) == is_detection]
        selected = [variant for variant in variants if variant.method in names]
        if self.only:
            declared = {variant.method for variant in variants}
            selected += [make_variant(name) for name in names if name not in declared]
        return list(dict.fromkeys([variants[0], *selected])) if selected else []

    def select_detection_rows(self, rows: Sequence[DetectionRow]) -> list[DetectionRow]:
        if not self.data:
            return list(rows)
        selected = [row for row in rows if set(_list_data_names(row)) & set(self.data)]
        if self.only:
            present = {name for row in selected for name in _list_data_names(row)}
            added = [name for name in self.data if name not in present and get_task(name) == "detection"]
            selected += [DetectionRow(name=name) for name in added]
        return selected

    def select_stream_rows(self, rows: Sequence[StreamRow]) -> list[StreamRow]:
        return [row for row in rows if not self.data or set(_list_data_names(row)) & set(self.data)]

    def select_detectors(self, detectors: Sequence[DetectorEntry], default_name: str) -> list[DetectorEntry]:
        """A selected detector that the experiment lacks is substituted, unless the experiment's are fixed."""
        selected = list(detectors)
        if self.detector:
            selected = [detector for detector in detectors if detector.name in self.detector]
            if not any(detector.fixed for detector in detectors):
                present = {detector.name for detector in selected}
                selected += [DetectorEntry(name=name) for name in self.detector if name not in present]
        if not self.weights:
            return selected
        target = self.detector[0] if self.detector else default_name
        update = {"weights": str(self.weights), "label": f"{target} ({self.weights.name})"}
        return [
            detector.model_copy(update=update)
            if detector.name == target and not (detector.fixed and detector.weights)
            else detector
            for detector in selected
        ]


def _list_data_names(row: DetectionRow | StreamRow) -> list[str]:
    return [row.label, row.name if isinstance(row, DetectionRow) else row.known]
