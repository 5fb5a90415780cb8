"""Write a results directory's README.md: each claim with its verdict, every output, and their provenance."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import get_args
from urllib.parse import quote

from vlodtta_lib.atomic_io import write_atomically
from vlodtta_lib.errors import UserError
from vlodtta_lib.escaping import escape_markdown
from vlodtta_lib.report import claims, papers
from vlodtta_lib.report.catalog import map_outputs_to_notebooks
from vlodtta_lib.report.claims import Claim, Evidence, Measurement, Verdict, load_claims
from vlodtta_lib.report.directory import OutputRecord, ResultsDirectory
from vlodtta_lib.report.papers_errata import list_errata

MARKER = "<!-- Written by vlodtta_lib.report.verdicts. The next run replaces any edit. -->"

LEGEND = f"""\
"Theirs" is the paper's own figure. "Ours" is measured here, with its 95% interval and the number of source
images. A claim **reproduces** if it holds with the paper's model on its full data, and every compared score
is within {claims.PAPER_TOLERANCE:g} points of the printed one. Every other result is a **transfer**: it shows
whether the claim carries over, and can neither confirm nor refute the paper's own numbers."""

NO_EVIDENCE = "**This page is no evidence for or against either paper:** no claim has a verdict."

RULE_NOTES = f"""\
Anything else is inconclusive. A claim of several comparisons fails if one fails, and holds if all that have a
verdict hold. Intervals are not widened for the number of comparisons.

A comparison gets no verdict on fewer than {claims.MIN_IMAGE_COUNT} images, on the demo's model-labelled
images, against a baseline with a reduced budget, from a model that scores near chance, or from a method that
learns along a stream of fewer than {claims.MIN_BATCH_COUNT} batches that is not the paper's own."""


def write_results_page(path: Path) -> Path:
    """Write the page and return its path: README.md, or verdicts.md beside a README.md that is not ours."""
    directory = ResultsDirectory(path)
    evidence, outputs = directory.read_evidence(), directory.read_outputs()
    profiles = ", ".join(map(escape_markdown, directory.list_profiles())) or "none has a result here"
    blocks = [MARKER, "# Results and verdicts", f"Profile: {profiles}.", *_format_summary(evidence)]
    for paper, name in papers.NAMES.items():
        blocks += [f"## What {name} claims", *_format_headline(paper, outputs)]
        blocks += [_format_claims(paper, evidence)]
    blocks += ["## Our own methods", "These methods and claims are this project's, not the papers'."]
    blocks += [_format_claims("ours", evidence), "## How a verdict is computed", *_format_rules()]
    blocks += ["## Tables and figures", *_format_outputs(outputs)]
    blocks += ["## Where the papers disagree with themselves", "Found in their printed numbers and text."]
    for paper, name in papers.NAMES.items():
        blocks += [f"### {name}", "\n".join(f"- {sentence}" for sentence in list_errata(paper))]
    blocks += ["## Provenance", "As stored with each result by the process that computed it."]
    blocks += [_format_provenance(outputs)]

    for page in (path / "README.md", path / "verdicts.md"):
        if not page.exists() or page.read_bytes().startswith(MARKER.encode()):
            write_atomically(page, "\n\n".join(blocks) + "\n")
            return page
    raise UserError(f"{path} has a README.md and a verdicts.md of yours. Move one, or choose another `out`.")


def _format_summary(evidence: Mapping[str, Evidence]) -> list[str]:
    counts = Counter[tuple[str, str]](
        (claim.paper, claim.judge_evidence(evidence.get(claim_id)))
        for claim_id, claim in load_claims().items()
    )
    if {verdict for _, verdict in counts} <= {"no verdict", "not run"}:
        return [NO_EVIDENCE]
    verdicts = get_args(Verdict)
    rows = [[name, *(str(counts[paper, kind]) for kind in verdicts)] for paper, name in papers.NAMES.items()]
    return [_format_table(["claims of", *verdicts], rows), LEGEND]


def _format_headline(paper: str, outputs: Mapping[str, OutputRecord]) -> list[str]:
    record = outputs.get(f"{paper}_headline")
    if record is None:
        return []
    image_names = [name for name in record.files if name.endswith(".png")]
    return [f"![{escape_markdown(record.title)}]({quote(name)})" for name in image_names]


def _format_claims(paper: str, all_evidence: Mapping[str, Evidence]) -> str:
    rows = []
    for claim_id, claim in load_claims().items():
        if claim.paper != paper:
            continue
        evidence = all_evidence.get(claim_id)
        paper_result = [f"{claim.paper_result} ({claim.where})"] if paper != "ours" else []
        if evidence is None:
            rows.append(
                [claim.statement, "not run", *paper_result, f"not built yet: run `{claim.notebook}`", ""]
            )
            continue
        results = [_format_comparison(claim, evidence, label) for label in evidence.parts]
        basis = escape_markdown("; ".join(filter(None, [evidence.data, evidence.model, evidence.scope])))
        rows.append(
            [claim.statement, _format_verdict(claim, evidence), *paper_result, "<br>".join(results), basis]
        )
    headings = ["claim", "verdict", *["theirs"] * (paper != "ours"), "ours", "our data and model"]
    return _format_table(headings, rows)


def _format_verdict(claim: Claim, evidence: Evidence) -> str:
    verdict = claim.judge_evidence(evidence)
    if verdict in ("not run", "no verdict"):
        return verdict
    lines = [f"**{verdict}**"]
    if claim.paper != "ours":
        is_reproduction = evidence.same_as_paper and evidence.near_paper and verdict == "holds"
        setup = "transfer: the paper's model and data" if evidence.same_as_paper else "transfer"
        lines.append("reproduces" if is_reproduction else setup)
    judged_count = sum(not result.get_limitation() for result in evidence.get_measurements().values())
    if judged_count < len(evidence.parts):
        lines.append(f"on {judged_count} of {len(evidence.parts)} comparisons")
    return "<br>".join(lines)


def _format_comparison(claim: Claim, evidence: Evidence, label: str) -> str:
    result = evidence.parts[label]
    prefix = f"{escape_markdown(label)}: " if label else ""
    if not isinstance(result, Measurement):
        return f"{prefix}not run. {escape_markdown(result)}"
    number_format = ".2f" if claim.metric == "AUROC" else "+.2f"
    text = f"{result.value:{number_format}} {claim.metric}"
    if result.low <= result.high:  # false for NaN
        text += f" [{result.low:{number_format}}, {result.high:{number_format}}]"
    text += f", n = {result.n:,}"
    if result.paper is not None:
        text += f"; the paper on these sets: {result.paper:{number_format}}"
    if limitation := result.get_limitation():
        text += f" (no verdict: {escape_markdown(limitation)})"
    elif len(evidence.parts) > 1:
        text += f" ({claim.judge_measurement(result)})"
    return prefix + text


def _format_rules() -> list[str]:
    rows = [
        [
            claim.statement,
            claim.comparison,
            claim.rule,
            f"{claim.margin:g} {claim.metric}",
            f"`{claim.notebook}`",
        ]
        for claim in load_claims().values()
    ]
    return [
        _format_table(["rule", "the claim"], claims.RULES.items()),
        RULE_NOTES,
        _format_table(["claim", "comparison", "rule", "margin", "notebook"], rows),
    ]


def _format_outputs(outputs: Mapping[str, OutputRecord]) -> list[str]:
    rows = []
    for name, record in outputs.items():
        links = ", ".join(f"[{Path(file).suffix[1:]}]({quote(file)})" for file in record.files)
        status = [record.status, *([f"narrowed to {record.scope}"] if record.scope else []), *record.not_run]
        status_text = "<br>".join(map(escape_markdown, status))
        rows.append([escape_markdown(name), escape_markdown(record.title), links, status_text])
    blocks = [_format_table(["name", "shows", "files", "status"], rows)] if rows else []
    pending = defaultdict(list)
    for name, notebook in map_outputs_to_notebooks().items():
        if name not in outputs:
            pending[notebook].append(f"`{name}`")
    if pending:
        blocks += ["### Not built yet", "`vlodtta run --profile PROFILE --only NAME` builds one."]
        rows = [[f"`{notebook}`", ", ".join(sorted(names))] for notebook, names in pending.items()]
        blocks.append(_format_table(["notebook", "tables and figures"], rows))
    return blocks


def _format_provenance(outputs: Mapping[str, OutputRecord]) -> str:
    """One row per fact. Where outputs differ, each value is followed by the outputs that have it."""
    names_by_value: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for name, record in outputs.items():
        for fact, values in record.provenance.items():
            for value in values:
                names_by_value[fact][value].append(name)
    rows = []
    for fact, groups in names_by_value.items():
        lines = [
            value if len(groups) == 1 else f"{value} ({', '.join(names)})" for value, names in groups.items()
        ]
        rows.append([escape_markdown(fact), "<br>".join(map(escape_markdown, lines))])
    return _format_table(["what", "value"], rows) if rows else "None recorded."


def _format_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (headings, ["---"] * len(headings), *rows))
