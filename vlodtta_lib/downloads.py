"""File downloads with progress, retries and checksums, for weights and data sets."""

import contextlib
import logging
import os
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from importlib.metadata import version
from pathlib import Path

import pooch
import requests
import tenacity

from vlodtta_lib.errors import MissingError, UserError

TIMEOUT_SECONDS = 20
MAX_ATTEMPTS = 4
MAX_RETRY_DELAY_SECONDS = 60
RETRIED_STATUS_CODES = frozenset({429, 500, 502, 503, 504})
# Every experiment of a grid asks for its weights, and each failed request can cost a whole timeout.
FAILURE_CACHE_SECONDS = 30

_downloads_enabled = ContextVar("downloads_enabled", default=True)
_recent_failures: dict[str, tuple[float, str]] = {}


class PendingDownloadError(MissingError):
    """Raised within `disable_downloads` for a file that a run would download."""


@contextlib.contextmanager
def disable_downloads() -> Iterator[None]:
    """Within the block, a file that is not on this machine raises PendingDownloadError."""
    token = _downloads_enabled.set(False)
    try:
        yield
    finally:
        _downloads_enabled.reset(token)


def download_file(url: str, path: Path, checksum: str | None = None) -> Path:
    """Download `url` to `path`, which appears only once it is complete and verified.

    Args:
        url: An HTTP or HTTPS address.
        path: The destination. An existing file that matches `checksum` is not downloaded again.
        checksum: "ALGORITHM:HEX", or a SHA-256 in hexadecimal; None accepts any content.

    Returns:
        `path`.

    Raises:
        MissingError: The server or the destination is unavailable, or VLODTTA_OFFLINE is set.
        UserError: The content does not match `checksum`.
    """
    if os.environ.get("VLODTTA_OFFLINE") and _downloads_enabled.get():
        raise MissingError(f"{url} could not be downloaded (VLODTTA_OFFLINE is set).")
    downloader = pooch.HTTPDownloader(
        progressbar=True,
        chunk_size=1 << 16,
        timeout=TIMEOUT_SECONDS,
        headers={"User-Agent": f"vlodtta/{version('vlodtta')}"},  # Zenodo refuses requests' default
    )
    pooch.get_logger().setLevel(logging.WARNING)

    def retrieve() -> str:
        return pooch.retrieve(url, checksum or None, path.name, path.parent, downloader=downloader)

    try:
        return Path(request_with_retries(url, retrieve, (OSError,)))
    except ValueError:
        raise UserError(f"{url} does not have the checksum {checksum} of {path.name}.") from None


def request_with_retries[T](
    resource: str, request: Callable[[], T], error_types: tuple[type[Exception], ...]
) -> T:
    """Call `request`, again after a transient failure. Without a network it fails at the first attempt.

    Args:
        resource: What is being downloaded, as messages name it.
        request: Performs the download.
        error_types: The exceptions that become a MissingError.
    """
    if not _downloads_enabled.get():
        raise PendingDownloadError(f"{resource} is not on this machine yet; a run downloads it.")
    expiry_time, message = _recent_failures.get(resource, (0.0, ""))
    if time.monotonic() < expiry_time:
        raise MissingError(message)
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception(_is_transient),
        wait=_get_retry_delay,
        stop=tenacity.stop_after_attempt(MAX_ATTEMPTS),
        reraise=True,
    )
    try:
        return retrying(request)
    except error_types as error:
        message = f"{resource} could not be downloaded ({_describe_failure(error)})."
        _recent_failures[resource] = time.monotonic() + FAILURE_CACHE_SECONDS, message
        raise MissingError(message) from error


def _get_status_code(error: BaseException) -> int | None:
    """The HTTP status of an error from requests or from huggingface_hub."""
    return getattr(getattr(error, "response", None), "status_code", None)


def _is_transient(error: BaseException) -> bool:
    interrupted = isinstance(error, requests.exceptions.ChunkedEncodingError)
    return interrupted or _get_status_code(error) in RETRIED_STATUS_CODES


def _get_retry_delay(state: tenacity.RetryCallState) -> float:
    """The server's Retry-After in seconds, or else an exponential backoff."""
    response = getattr(state.outcome and state.outcome.exception(), "response", None)
    retry_after = "" if response is None else response.headers.get("Retry-After", "")
    delay = int(retry_after) if retry_after.isdecimal() else 2 ** (state.attempt_number - 1)
    return min(delay, MAX_RETRY_DELAY_SECONDS)


def _describe_failure(error: Exception) -> str:
    if status_code := _get_status_code(error):
        return f"HTTP {status_code}"
    return getattr(error, "strerror", None) or "no connection"
