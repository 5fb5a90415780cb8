"""The papers' claims, the evidence that notebooks record for them, and the rules that judge it."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Literal

import yaml
from pydantic import BaseModel

from vlodtta_lib.validation import make_unknown_name_error

Verdict = Literal["holds", "does not hold", "inconclusive", "no verdict", "not run"]

MIN_IMAGE_COUNT = 100
MIN_BATCH_COUNT = 60  # for a method that learns along a stream
PAPER_TOLERANCE = 2.0  # points of the metric between our score and the paper's, for "reproduces"

RULES = {
    "gain": "fails if the whole interval is below the margin, the least gain that counts; "
    "otherwise holds if it is above zero",
    "above": "holds if the whole interval is above the margin; fails if it is all below",
    "no-gain": "holds if the whole interval is below the margin; fails if it is all above",
    "same": "holds if the whole interval is within the margin of zero; fails if none of it is",
}


class Measurement(BaseModel, ser_json_inf_nan="strings"):
    """One comparison's value and 95% interval over `n` source images.

    `limitation` says why it supports no verdict. `paper` is the paper's value for the same sets and methods.
    """

    value: float
    low: float
    high: float
    n: int
    limitation: str = ""
    paper: float | None = None

    def get_limitation(self) -> str:
        too_few = f"needs {MIN_IMAGE_COUNT} images" if self.n < MIN_IMAGE_COUNT else ""
        return self.limitation or too_few


class Evidence(BaseModel, ser_json_inf_nan="strings"):
    """A claim's comparisons by label. Text in place of a measurement says why that one was not run.

    `same_as_paper` means the paper's model on its full data; `near_paper` that every compared score is within
    `PAPER_TOLERANCE` of the printed one. `scope` lists the parameters that narrowed the run.
    """

    version: Literal[1] = 1
    profile: str
    parts: dict[str, Measurement | str]
    data: str = ""
    model: str = ""
    same_as_paper: bool = False
    near_paper: bool = False
    scope: str = ""

    def get_measurements(self) -> dict[str, Measurement]:
        return {label: result for label, result in self.parts.items() if isinstance(result, Measurement)}


class Claim(BaseModel, extra="forbid", frozen=True):
    """One entry of claims.yaml."""

    paper: Literal["vlod-tta", "vlbo", "ours"]
    statement: str
    where: str = ""
    paper_result: str = ""
    notebook: str
    comparison: str
    metric: str
    rule: Literal["gain", "above", "no-gain", "same"]
    margin: float

    def judge_measurement(self, measurement: Measurement) -> Verdict:
        """Apply the claim's rule (see RULES). An interval with NaN ends is inconclusive."""
        if measurement.get_limitation():
            return "no verdict"
        low, high, margin = measurement.low, measurement.high, self.margin
        holds, fails = {
            "gain": (low > 0, high < margin),
            "above": (low > margin, high < margin),
            "no-gain": (high < margin, low > margin),
            "same": (-margin < low and high < margin, high < -margin or low > margin),
        }[self.rule]
        return "does not hold" if fails else "holds" if holds else "inconclusive"

    def judge_evidence(self, evidence: Evidence | None) -> Verdict:
        measurements = evidence.get_measurements().values() if evidence else []
        return combine_verdicts(map(self.judge_measurement, measurements))


def combine_verdicts(verdicts: Iterable[Verdict]) -> Verdict:
    """A claim of several comparisons fails if any fails, and holds if all that have a verdict hold."""
    present = set(verdicts)
    precedence: tuple[Verdict, ...] = ("does not hold", "inconclusive", "holds", "no verdict")
    return next((verdict for verdict in precedence if verdict in present), "not run")


@cache
def load_claims() -> dict[str, Claim]:
    entries = yaml.safe_load(Path(__file__).with_name("claims.yaml").read_text(encoding="utf-8"))
    return {claim_id: Claim(**entry) for claim_id, entry in entries.items()}


def get_claim(claim_id: str) -> Claim:
    if claim_id not in load_claims():
        raise make_unknown_name_error("claim", claim_id, load_claims())
    return load_claims()[claim_id]
