"""Normalization of class names: one comparison key, and one display form."""

import re
import unicodedata

VOC_NAMES = {"diningtable": "dining table", "pottedplant": "potted plant", "tvmonitor": "tv monitor"}


def normalize_class_key(name: str) -> str:
    """Return the key that all spellings of a class have: `Potted_Plant`, `pottedplant`, `potted plant`."""
    return re.sub(r"[\s_]+|(?<=[^\W\d])-(?=[^\W\d])", "", unicodedata.normalize("NFKC", name).casefold())


def normalize_text(text: str) -> str:
    """Return `text` in NFC, with single spaces."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def format_label(label: str) -> str:
    """Return a directory's or label file's `traffic_light` as a text encoder should read it."""
    return VOC_NAMES.get(label.lower()) or normalize_text(re.sub(r"(?<=[^\W_])_(?=[^\W_])", " ", label))
