"""A results directory, and the rules by which a new result may replace one that is there.

Beside each table or figure, `outputs/<name>.json` records its files, profile, rows and provenance.
`evidence/<claim>.json` holds each claim's measurements. The results page is built from these records alone.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from vlodtta_lib.atomic_io import write_atomically
from vlodtta_lib.errors import UserError
from vlodtta_lib.escaping import escape_file_name
from vlodtta_lib.report.claims import Evidence

NARROWED = "narrowed"  # the subdirectory for a narrowed run's version of a complete result


class OutputRecord(BaseModel):
    """`rows` identify the results that ran. `scope` lists the parameters that narrowed the run."""

    version: Literal[1] = 1
    title: str
    files: list[str] = []
    status: Literal["run", "partly run", "not run"]
    not_run: list[str] = []
    basis: str = ""
    profile: str = ""
    scope: str = ""
    rows: list[str] = []
    provenance: dict[str, list[str]] = {}


class ResultKeptError(UserError):
    """The new result lacks something that the existing one has, so nothing was written."""


@dataclass(frozen=True)
class ResultsDirectory:
    path: Path

    def read_outputs(self) -> dict[str, OutputRecord]:
        return self._read_records("outputs", OutputRecord)

    def read_evidence(self) -> dict[str, Evidence]:
        return self._read_records("evidence", Evidence)

    def list_profiles(self) -> list[str]:
        records: list[OutputRecord | Evidence] = [*self.read_outputs().values()]
        records += self.read_evidence().values()
        return sorted({record.profile for record in records if record.profile})

    def check_profile(self, profile: str) -> None:
        if others := [name for name in self.list_profiles() if name != profile]:
            raise UserError(
                f"{self.path} holds results of the profile {others[0]}, and is left as it is. "
                f"Choose another `out` for the profile {profile}."
            )

    def select_destination(self, name: str, scope: str, suffixes: Collection[str]) -> "ResultsDirectory":
        """Return where the output `name` belongs, having checked that it would overwrite no foreign file."""
        previous = self._read_output(name)
        if scope and previous and not previous.scope and previous.status != "not run":
            return ResultsDirectory(self.path / NARROWED).select_destination(name, "", suffixes)
        for suffix in suffixes:
            path = self.path / f"{escape_file_name(name)}.{suffix}"
            if path.exists() and not (previous and path.name in previous.files):
                raise UserError(f"{path} was not written by a notebook. Move it, or choose another `out`.")
        return self

    def write_output(
        self, name: str, record: OutputRecord, contents: Mapping[str, bytes], not_run_rows: Collection[str]
    ) -> None:
        """Write the `contents` by suffix, and delete any other file of the previous result of that name.

        Raises:
            ResultKeptError: A row that ran in the previous result is among `not_run_rows`, or nothing ran.
        """
        previous, stem = self._read_output(name), escape_file_name(name)
        if previous and _would_lose_results(previous, record, not_run_rows):
            raise ResultKeptError(
                f"{name} in {self.path} is kept, since it has results that cannot be computed here. "
                f"{' '.join(record.not_run)} To replace it, delete {stem}.* there and in outputs/."
            )
        files = {f"{stem}.{suffix}": content for suffix, content in contents.items()}
        previous_files = previous.files if previous else []
        # While files are written the record lists old and new, so that a killed run leaves none as foreign.
        self._write_record("outputs", stem, record.model_copy(update={"files": [*files, *previous_files]}))
        for file_name, content in files.items():
            write_atomically(self.path / file_name, content)
        for file_name in set(previous_files) - set(files):
            (self.path / Path(file_name).name).unlink(missing_ok=True)
        self._write_record("outputs", stem, record.model_copy(update={"files": list(files)}))

    def write_evidence(self, claim_id: str, evidence: Evidence) -> None:
        """Record a claim's evidence, unless "not run" or a narrowed run would replace a measurement."""
        path = self.path / "evidence" / f"{claim_id}.json"
        previous = _read_record(path, Evidence) if path.exists() else None
        if previous and (measured := previous.get_measurements().keys()):
            not_run = evidence.parts.keys() - evidence.get_measurements().keys()
            if (
                measured & not_run
                or not evidence.get_measurements()
                or (evidence.scope and not previous.scope)
            ):
                return
        self._write_record("evidence", claim_id, evidence)

    def _read_output(self, name: str) -> OutputRecord | None:
        path = self.path / "outputs" / f"{escape_file_name(name)}.json"
        return _read_record(path, OutputRecord) if path.exists() else None

    def _read_records[R: BaseModel](self, subdirectory: str, record_class: type[R]) -> dict[str, R]:
        paths = sorted((self.path / subdirectory).glob("[!.]*.json"))
        return {path.stem: _read_record(path, record_class) for path in paths}

    def _write_record(self, subdirectory: str, stem: str, record: BaseModel) -> None:
        write_atomically(self.path / subdirectory / f"{stem}.json", record.model_dump_json(indent=1) + "\n")


def _would_lose_results(previous: OutputRecord, record: OutputRecord, not_run_rows: Collection[str]) -> bool:
    if previous.status == "not run":
        return False
    if not previous.rows:  # version 0.1.0 recorded none
        return record.status == "not run" or (record.status, previous.status) == ("partly run", "run")
    return record.status == "not run" or not set(previous.rows).isdisjoint(not_run_rows)


def _read_record[R: BaseModel](path: Path, record_class: type[R]) -> R:
    try:
        return record_class.model_validate_json(path.read_text(encoding="utf-8-sig", errors="replace"))
    except ValidationError:
        raise UserError(
            f"{path} is damaged, or was not written by a notebook. Delete it, or choose another `out`."
        ) from None
