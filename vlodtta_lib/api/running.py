"""The API functions compute through the experiment runner, which stores results and resumes runs."""

import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from vlodtta_lib.api import SkippedImageWarning
from vlodtta_lib.data import Sample
from vlodtta_lib.errors import MissingError, UserError
from vlodtta_lib.experiments.cells import Cell
from vlodtta_lib.experiments.executors import choose_executor
from vlodtta_lib.experiments.results import Results
from vlodtta_lib.experiments.runner import missing, run


@dataclass(frozen=True, eq=False)
class UnlabelledSet:
    """A user's images, with the interface of a data set."""

    classes: list[str]
    samples: list[Sample]
    name: str = "your images"
    note: str = ""
    skipped: Sequence[str] = ()

    def missing(self) -> None:
        return None

    def load(self) -> Self:
        return self


def run_required_cells(
    cells: Sequence[Cell], device: str, precision: str, executor: str | None = None
) -> Results:
    """Run `cells`. Raise MissingError where a notebook would report "not run", if possible at once."""
    choose_executor(executor).resolve_runtime(device, precision)  # first, as `missing` may download weights
    if reasons := missing(cells):
        raise MissingError(" ".join(reasons))
    results = run(cells, device, precision, executor)
    if reasons := results.not_run():
        raise MissingError(" ".join(reasons))
    if not results.get_dataset(cells[0]).samples:
        raise make_unreadable_input_error(list_skipped_images(results))
    return results


def list_skipped_images(results: Results) -> list[str]:
    """Return a message per image that could not be read."""
    cell = results.cells[0]
    return [*results.get_dataset(cell).skipped, *results.skipped(cell).values()]


def make_unreadable_input_error(messages: Sequence[str]) -> UserError:
    first, *others = messages
    return UserError(first + (f" None of the {len(others):,} others can be read either." if others else ""))


def warn_about_failures(messages: Sequence[str]) -> None:
    """Emit one warning, attributed to the caller of the API function."""
    if messages:
        warnings.warn("\n".join(["Skipped:", *messages]), SkippedImageWarning, stacklevel=3)


def format_counts(counts: Counter[str], max_count: int = 8) -> str:
    """Return the most common labels, as in "3 cat, 1 dog"."""
    terms = [f"{count:,} {name}" for name, count in counts.most_common(max_count)]
    return ", ".join(terms + ["..."] * (len(counts) > max_count))


def format_summary(summary: str, notes: Sequence[str]) -> str:
    return "\n  note: ".join([summary, *notes])
