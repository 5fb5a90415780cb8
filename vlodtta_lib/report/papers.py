"""The papers' own numbers, as printed, misprints included. Nothing here was measured by this project.

Each table is a CSV file in `papers_data/`, with one row per result and one column per metric, under this
library's names for methods and data sets. A data set or corruption named "average" is the printed average.
"""

from pathlib import Path

import pandas as pd

from vlodtta_lib.validation import make_unknown_name_error

DATA_DIRECTORY = Path(__file__).with_name("papers_data")
NAMES = {"vlod-tta": "VLOD-TTA", "vlbo": "VLBO"}


def list_table_numbers(paper: str) -> list[int]:
    """Return the numbers of the paper's tables that hold results."""
    if paper not in NAMES:
        raise make_unknown_name_error("paper", paper, NAMES)
    return sorted(int(path.stem[-2:]) for path in DATA_DIRECTORY.glob(f"{paper}_table_*.csv"))


def table(paper: str, number: int) -> pd.DataFrame:
    """Read one of a paper's tables.

    Args:
        paper: "vlod-tta" or "vlbo".
        number: The table's number in that paper.

    Returns:
        One row per result, one column per metric.

    Example:
        papers.table("vlbo", 2).query("outliers == 'mnist'")
    """
    numbers = list_table_numbers(paper)
    if number not in numbers:
        raise make_unknown_name_error(f"table of {NAMES[paper]}", str(number), map(str, numbers))
    return pd.read_csv(DATA_DIRECTORY / f"{paper}_table_{number:02d}.csv")


def read_tables(paper: str, *numbers: int) -> pd.DataFrame:
    """Concatenate several tables, with their number in the column `table`."""
    return pd.concat([table(paper, number).assign(table=number) for number in numbers], ignore_index=True)
