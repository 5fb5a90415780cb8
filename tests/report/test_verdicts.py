from math import nan

import pytest

from vlodtta_lib.errors import UserError
from vlodtta_lib.report.claims import Evidence, Measurement, get_claim
from vlodtta_lib.report.directory import OutputRecord, ResultsDirectory
from vlodtta_lib.report.verdicts import write_results_page


def make_measurement(low, high, n=170, **fields):
    return Measurement(value=(low + high) / 2, low=low, high=high, n=n, **fields)


GAIN, LOSS, UNCERTAIN = make_measurement(1, 3), make_measurement(-3, -1), make_measurement(-1, 2)
SMALL_LOSS = make_measurement(-3, -1, n=99)


def record_evidence(directory, claim_id, results, profile="sample", **fields):
    results = results if isinstance(results, dict) else {"": results}
    ResultsDirectory(directory).write_evidence(claim_id, Evidence(profile=profile, parts=results, **fields))
    return ResultsDirectory(directory).read_evidence()[claim_id]


def find_claim_row(page, claim_id):
    lines = page.read_text(encoding="utf-8").splitlines()
    return next(line for line in lines if get_claim(claim_id).statement in line)


@pytest.mark.parametrize(
    ("claim_id", "low", "high", "expected"),
    [
        ("vlod-iwe", 0.02, 1.0, "holds"),
        ("vlod-iwe", -0.2, 1.0, "inconclusive"),
        ("vlod-iwe", -2.0, -1.0, "does not hold"),
        ("vlod-iwe", 0.01, 0.05, "does not hold"),  # surely positive, and surely too small to count
        ("vlod-iwe", 0.0, 0.0, "does not hold"),
        ("vlod-iwe", nan, nan, "inconclusive"),
        ("vlbo-imagenet-margin", 11.5, 14, "holds"),
        ("vlbo-imagenet-margin", 9, 14, "inconclusive"),
        ("vlbo-imagenet-margin", 5, 10, "does not hold"),
        ("vlod-clip-prompts", -3, 0.4, "holds"),
        ("vlod-clip-prompts", -3, 0.6, "inconclusive"),
        ("vlod-clip-prompts", 0.6, 2, "does not hold"),
        ("vlod-norm-layers", -0.9, 0.9, "holds"),
        ("vlod-norm-layers", -4, 4, "inconclusive"),  # a wide interval around zero shows no equality
        ("vlod-norm-layers", -4, -1.1, "does not hold"),
        ("vlod-norm-layers", 1.1, 4, "does not hold"),
    ],
)
def test_judge_evidence_applies_the_claims_rule(tmp_path, claim_id, low, high, expected):
    evidence = record_evidence(tmp_path, claim_id, make_measurement(low, high))
    assert get_claim(claim_id).judge_evidence(evidence) == expected


@pytest.mark.parametrize(
    ("results", "expected"),
    [
        ([GAIN, GAIN], "holds"),
        ([GAIN, UNCERTAIN], "inconclusive"),
        ([GAIN, UNCERTAIN, LOSS], "does not hold"),
        ([GAIN, "no weights"], "holds"),
        ([GAIN, SMALL_LOSS], "holds"),
        ([SMALL_LOSS, "no weights"], "no verdict"),
        (["no weights", "no data"], "not run"),
    ],
)
def test_judge_evidence_combines_comparisons(tmp_path, results, expected):
    evidence = record_evidence(tmp_path, "vlod-iwe", dict(zip("abc", results, strict=False)))
    assert get_claim("vlod-iwe").judge_evidence(evidence) == expected


def test_results_page_sets_ours_beside_theirs(tmp_path):
    record_evidence(tmp_path, "vlod-style", GAIN, data="a|b <i>", model="owl-vit")
    record_evidence(tmp_path, "vlod-aquarium", LOSS, same_as_paper=True, near_paper=True)
    record_evidence(tmp_path, "vlbo-af", GAIN, same_as_paper=True, near_paper=True)
    record_evidence(tmp_path, "vlbo-beats-clip-baselines", {"clip": GAIN, "clipn": "no checkpoint"})
    record_evidence(tmp_path, "plus-beats-vlbo", GAIN)
    page = write_results_page(tmp_path)
    style = find_claim_row(page, "vlod-style")
    for expected in ("**holds**<br>transfer", "+3.3 mAP", "+2.00 mAP [+1.00, +3.00], n = 170", "owl-vit"):
        assert expected in style
    assert r"a\|b &lt;i&gt;" in style
    assert "**does not hold**<br>transfer: the paper's model and data" in find_claim_row(
        page, "vlod-aquarium"
    )
    assert "**holds**<br>reproduces" in find_claim_row(page, "vlbo-af")
    assert "on 1 of 2 comparisons" in find_claim_row(page, "vlbo-beats-clip-baselines")
    assert "| not run |" in find_claim_row(page, "vlod-iwe")
    text = page.read_text(encoding="utf-8")
    assert "| VLOD-TTA | 1 | 1 | 0 | 0 | 12 |" in text
    assert text.index("## Our own methods") < text.index(find_claim_row(page, "plus-beats-vlbo"))
    assert "77.29" in text


def test_results_page_gives_no_verdict_on_few_images(tmp_path):
    results = {"tpt": make_measurement(1, 3, n=4), "vpt": SMALL_LOSS}
    record_evidence(tmp_path, "vlod-beats-baselines", results, profile="demo")
    page = write_results_page(tmp_path)
    row = find_claim_row(page, "vlod-beats-baselines")
    assert "no verdict: needs 100 images" in row and "hold" not in row
    assert "no evidence" in page.read_text(encoding="utf-8")


def test_results_page_lists_outputs_their_provenance_and_what_is_not_built(tmp_path):
    for name, commit in (("t 1", "aaa"), ("vlbo_headline", "bbb")):
        provenance = {"commit": [commit], "device": ["cpu"]}
        record = OutputRecord(title="T", status="partly run", not_run=["no SVHN"], provenance=provenance)
        ResultsDirectory(tmp_path).write_output(name, record, {"csv": b""}, [])
    text = write_results_page(tmp_path).read_text(encoding="utf-8")
    assert "[csv](t%201.csv) | partly run<br>no SVHN" in text
    assert "| commit | aaa (t 1)<br>bbb (vlbo_headline) |\n| device | cpu |" in text
    pending = text.partition("### Not built yet")[2]
    assert "`vlod-tta_headline`" in pending and "`vlbo_headline`" not in pending


def test_results_page_keeps_a_foreign_readme(tmp_path):
    assert write_results_page(tmp_path) == write_results_page(tmp_path) == tmp_path / "README.md"
    (tmp_path / "README.md").write_text("my notes")
    assert write_results_page(tmp_path).name == "verdicts.md"
    assert (tmp_path / "README.md").read_text() == "my notes"


def test_unknown_claim_and_damaged_evidence_are_named(tmp_path):
    with pytest.raises(UserError, match="Did you mean 'vlod-style'"):
        get_claim("vlod-styles")
    (tmp_path / "evidence").mkdir()
    (tmp_path / "evidence/vlod-iwe.json").write_text('{"version": 1, "prof')
    with pytest.raises(UserError, match=r"vlod-iwe\.json is damaged"):
        write_results_page(tmp_path)
