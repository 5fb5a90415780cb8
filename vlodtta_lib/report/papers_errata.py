"""Where each paper disagrees with itself. Every check reads the printed numbers and returns sentences."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from vlodtta_lib.report.papers import read_tables, table

ROUNDING = 0.02  # the most that rounding three figures to two decimals can move a harmonic mean
VLBO_ACCURACIES = (1, 2, 3, 4, 12, 13, 14, 15, 16)

TEXT_ERRATA = {
    "vlod-tta": [
        "Appendix A.3 refers to a table as `??`; it is Table 8.",
    ],
    "vlbo": [
        "Section 5.3 sets out to assess the diversity loss, but every row of the ablation tables has it on.",
        "Table 1 heads the last outlier set of its CIFAR100-C half CIFAR100-C; Tables 10, 18 and 22 give "
        "the same results for CIFAR10-C.",
        "Eq. 6 has the known images' mixing weight in its numerator, so Eq. 5 and 6 sum to one only when "
        "the two weights are equal.",
        "Section 4.1 cites observation 2 for what is observation 3.",
    ],
}


def list_errata(paper: str) -> list[str]:
    checks = {
        "vlod-tta": (
            check_detection_duplicates,
            check_pascal_c_ranking,
            check_dpe_gain,
            check_ap75_below_ap50,
        ),
        "vlbo": (check_harmonic_means, check_stream_duplicates, check_repeated_results, check_rn50_ranking),
    }
    return [sentence for check in checks[paper] for sentence in check()] + TEXT_ERRATA[paper]


def check_harmonic_means() -> Iterator[str]:
    rows = read_tables("vlbo", *VLBO_ACCURACIES)
    rows["mean"] = 2 * rows.ACC_I * rows.ACC_O / (rows.ACC_I + rows.ACC_O)
    for row in rows[(rows["mean"] - rows.ACC_H).abs() > ROUNDING].itertuples():
        yield (
            f"Table {row.table} prints ACC_H {row.ACC_H:.2f} for {_describe_stream_cell(row)}, "
            f"where {row.ACC_I:.2f} and {row.ACC_O:.2f} give {row.mean:.2f}."
        )


def check_repeated_results() -> Iterator[str]:
    """Different experiments with all three figures equal, as if copied between cells."""
    for figures, rows in read_tables("vlbo", *VLBO_ACCURACIES).groupby(["ACC_I", "ACC_O", "ACC_H"]):
        if len(rows) > 1:
            cells = [f"Table {row.table}, {_describe_stream_cell(row)}" for row in rows.itertuples()]
            values = " / ".join(f"{value:.2f}" for value in figures)
            yield f"The figures {values} stand in several cells: {'; '.join(cells)}."


def check_stream_duplicates() -> Iterator[str]:
    whole_method = read_tables("vlbo", 5, 6, 9, 10, 11).query("AF and SA").assign(method="vlbo")
    balanced = read_tables("vlbo", 21, 22, 23, 24, 25).query("ratio == 1")
    rows = pd.concat([read_tables("vlbo", 1, 2, 3, 4, 7, 17, 18, 19, 20), whole_method, balanced])
    for _, same in rows.groupby(["known", "outliers", "method"]):
        if same.ACC_H.nunique() > 1:
            cell = _describe_stream_cell(same.iloc[0])
            yield f"ACC_H of {cell} is {_describe_versions(same, 'ACC_H')}."


def check_detection_duplicates() -> Iterator[str]:
    rows = pd.concat(
        [
            read_tables("vlod-tta", 1, 3, 8),
            read_tables("vlod-tta", 4).query("sites != 'norm'"),
            read_tables("vlod-tta", 12).query("not fine_tuned"),
        ]
    )
    for (detector, data, method), same in rows.groupby(["detector", "data", "method"]):
        for metric in ("mAP", "AP50", "AP75"):
            if same[metric].nunique() > 1:
                versions = _describe_versions(same, metric)
                yield f"{metric} of `{method}` with {detector} on {data} is {versions}."


def check_pascal_c_ranking() -> Iterator[str]:
    for _, rows in table("vlod-tta", 2).groupby("corruption"):
        if lead := _describe_lead(rows, "vlod-tta", "AP50"):
            corruption = rows.corruption.iloc[0]
            yield f"Section 4.2 calls VLOD-TTA best on every corruption; in Table 2, on {corruption}, {lead}."


def check_rn50_ranking() -> Iterator[str]:
    for (number, outliers), rows in read_tables("vlbo", 12, 13, 14, 15, 16).groupby(["table", "outliers"]):
        if lead := _describe_lead(rows, "vlbo", "ACC_H"):
            yield f"Appendix A.7 calls VLBO best throughout; in Table {number}, with {outliers}, {lead}."


def check_dpe_gain() -> Iterator[str]:
    artistic = "data in ['watercolor2k', 'clipart1k', 'comic2k'] and detector == 'grounding-dino-t'"
    mean = table("vlod-tta", 1).query(artistic).groupby("method").AP50.mean()
    yield (
        "Section 4.2 has DPE 0.4 AP50 above both TPT and VPT on Grounding DINO; "
        f"Table 1 gives {abs(mean['dpe'] - mean['tpt']):.1f} and {mean['dpe'] - mean['vpt']:.1f}."
    )


def check_ap75_below_ap50() -> Iterator[str]:
    rows = table("vlod-tta", 16).merge(table("vlod-tta", 17))
    for row in rows.query("AP75 > AP50").itertuples():
        yield (
            f"`{row.method}` on {row.corruption} at severity {row.severity} has AP50 {row.AP50} in Table 16, "
            f"below its AP75 of {row.AP75} in Table 17, the stricter measure."
        )


def _describe_stream_cell(row: Any) -> str:
    return f"`{row.method}` on {row.known} with {row.outliers}"


def _describe_versions(rows: pd.DataFrame, metric: str) -> str:
    """Such as "77.29 in Table 17 and 77.92 in Tables 1, 9, 21"."""
    return " and ".join(
        f"{value} in Table{'s' * (len(same) > 1)} {', '.join(map(str, sorted(same.table)))}"
        for value, same in rows.groupby(metric)
    )


def _describe_lead(rows: pd.DataFrame, method: str, metric: str) -> str:
    scores = rows.set_index("method")[metric]
    if scores.max() == scores[method]:
        return ""
    return f"`{scores.idxmax()}` has {scores.max()} to its {scores[method]}"
