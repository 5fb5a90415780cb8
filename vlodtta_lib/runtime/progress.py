"""A progress bar that appears after a delay, also while the first step is still running."""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator

from tqdm import tqdm

DELAY_SECONDS = 3.0


@contextlib.contextmanager
def show_progress(
    description: str, total: int | None = None, unit: str = ""
) -> Iterator[Callable[[int], object]]:
    """Yield a function that adds a count to the bar. Without a `unit`, only the elapsed time is shown.

    Work shorter than `DELAY_SECONDS` prints nothing.
    """
    refresh_seconds = 0.5 if sys.stderr.isatty() else 10  # a log or a notebook keeps every line
    is_finished = threading.Event()
    with tqdm(
        desc=description,
        total=total,
        unit=unit,
        delay=DELAY_SECONDS,
        mininterval=refresh_seconds,
        bar_format=None if unit else "{desc} [{elapsed}]",
    ) as bar:

        def refresh_until_finished() -> None:
            # tqdm draws only at an update, and loading a model gives none.
            timeout = DELAY_SECONDS
            while not is_finished.wait(timeout):
                bar.delay = 0
                bar.refresh()
                timeout = 2 * refresh_seconds

        thread = threading.Thread(target=refresh_until_finished, daemon=True)
        thread.start()
        try:
            yield bar.update
        finally:
            is_finished.set()
            thread.join()
