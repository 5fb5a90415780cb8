"""NegLabel's candidate words, from WordNet 3.0's database files."""

import re
from pathlib import Path

from vlodtta_lib.errors import MissingError, UserError
from vlodtta_lib.paths import get_data_root

SYSTEM_DIRECTORY = Path("/usr/share/wordnet")
PARTS_OF_SPEECH = ("noun", "adj")
EXCLUDED_CATEGORIES = {"05", "13"}  # noun.animal and noun.food, by their numbers in lexnames(5)
# wndb(5): offset, lexicographer file, type, word count, then the first word, perhaps with a marker like (p)
SYNSET = re.compile(r"^\d{8} (\d\d) [nas] [0-9a-f]{2} (\S+?)(?:\((?:a|p|ip)\))? ", re.MULTILINE)


def locate_wordnet() -> list[Path]:
    data_directory = get_data_root() / "wordnet"
    for directory in (data_directory, SYSTEM_DIRECTORY):
        files = [directory / f"data.{part_of_speech}" for part_of_speech in PARTS_OF_SPEECH]
        if all(file.is_file() for file in files):
            return files
    raise MissingError(
        "NegLabel needs WordNet's words. Install Debian's or Ubuntu's package wordnet-base, or put "
        f"data.noun and data.adj of WordNet 3.0 (https://wordnet.princeton.edu) in {data_directory}."
    )


def read_words() -> dict[str, str]:
    """The first word of each synset, once, with its part of speech: "noun" or "adj"."""
    words: dict[str, str] = {}
    for part_of_speech, file in zip(PARTS_OF_SPEECH, locate_wordnet(), strict=True):
        synsets = SYNSET.findall(file.read_text(encoding="utf-8-sig", errors="replace"))
        if not synsets:
            raise UserError(f"{file} holds no WordNet synsets. Replace it with WordNet 3.0's {file.name}.")
        for category, word in synsets:
            if category not in EXCLUDED_CATEGORIES:
                words.setdefault(word.replace("_", " ").lower(), part_of_speech)
    return words
