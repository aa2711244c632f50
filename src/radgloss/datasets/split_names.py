"""The names of train, valid and test."""

import re

SPLITS = ("train", "valid", "test")
_IN_NAMES = {
    "train": "train|training",
    "valid": "val|valid|validate|validation|dev(?!_(?:concept|caption)s?(?:/|$))",  # ImageCLEF 2026's dev_* hold both
    "test": "test|testing|hold[-_ ]?out|held[-_ ]?out",
}
_IN_CELLS = {"train": "tr|trn", "valid": "development|devel|tune|tuning|vld", "test": "te|tst|ts"}
_SPLIT_WORD = re.compile(
    rf"(?:(?<![a-z])|(?<=radiology))(?:{'|'.join(f'({words})' for words in _IN_NAMES.values())})(?=$|[^a-z]|data|set)"
)


def split_named(text: str) -> str | None:
    """The last split that a path or a file's name mentions."""
    found = [match.lastindex or 1 for match in _SPLIT_WORD.finditer(text.lower())]
    return SPLITS[found[-1] - 1] if found else None


def split_in_cell(cell: str) -> str | None:
    short = (split for split, words in _IN_CELLS.items() if re.fullmatch(words, cell, re.IGNORECASE))
    return next(short, None) or split_named(cell)


def split_in_id(id_: str) -> str | None:
    return split_named(id_) if re.search(r"_(train|valid|test)_\d+", id_) else None
