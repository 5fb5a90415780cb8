"""`vlodtta cache`: the size of the result store and of the other caches, and their removal."""

from collections.abc import Sequence

from tabulate import tabulate

from vlodtta_lib.experiments.cache import maintenance
from vlodtta_lib.paths import get_cache_root


def describe_cache() -> str:
    return f"The cache is {get_cache_root()} (VLODTTA_CACHE).\n{_format_usage(maintenance.get_cache_usage())}"


def clear_cache() -> str:
    return f"Removed from {get_cache_root()}:\n{_format_usage(maintenance.clear_cache())}"


def _format_usage(usages: Sequence[maintenance.CacheUsage]) -> str:
    rows = [(usage.name, usage.file_count, usage.byte_count / 1e6) for usage in usages]
    return tabulate(rows, ["content", "files", "MB"], floatfmt=",.1f", intfmt=",")
