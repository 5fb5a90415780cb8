"""`vlodtta data list` and `fetch`. Listing must be instant, so nothing heavy is imported here."""

from collections.abc import Sequence

from vlodtta_lib.data import catalog
from vlodtta_lib.paths import get_data_root


def list_datasets() -> str:
    rows = [("name", "task", "kind", "here", "content")]
    for dataset in catalog.list_datasets():
        rows.append(
            (dataset.name, dataset.task, dataset.kind, "yes" if dataset.present else "no", dataset.title)
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return "\n".join([*lines, "", f"The data root is {get_data_root()} (VLODTTA_DATA)."])


def fetch_dataset(name: str, archives: Sequence[str] = ()) -> str:
    from vlodtta_lib.data import downloads

    return f"{name} is in {downloads.fetch_dataset(name, archives)}"
