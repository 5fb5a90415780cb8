"""Test-time adaptation of open-vocabulary detectors (VLOD-TTA) and open-world classifiers (VLBO)."""

import importlib
import time
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vlodtta_lib.api.classify import classify
    from vlodtta_lib.api.detect import detect
    from vlodtta_lib.api.evaluate import evaluate

IMPORTED_AT = time.time()  # a source file saved after this may differ from the code that is running
__all__ = ["classify", "detect", "evaluate"]


def __getattr__(name: str) -> Any:
    """Import an API function on first use, because its module loads PyTorch."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"vlodtta_lib.api.{name}"), name)


def __dir__() -> list[str]:
    return __all__
