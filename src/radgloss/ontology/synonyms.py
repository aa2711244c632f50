"""Finds the values of attributes in a header's or a query's words."""

import re
import tomllib
from functools import cache
from pathlib import Path

from radgloss.ontology.attributes import ONTOLOGY

_ONLY_BY_SYNONYM = ("contrast", "window")  # "no" and "lung" mean other things


def plain_words(text: str) -> str:
    return " ".join(re.split(r"[\s_^,.\-]+", text.lower())).strip()


@cache
def _patterns(attribute: str) -> dict[str, re.Pattern[str]]:
    listed = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8")).get(attribute, {})
    patterns = {}
    for value in dict.fromkeys([*listed, *ONTOLOGY[attribute].values]):
        names = [listed.get(value), None if attribute in _ONLY_BY_SYNONYM else re.escape(plain_words(value))]
        patterns[value] = re.compile(rf"(?<![a-z0-9])(?:{'|'.join(filter(None, names))})(?![a-z0-9])")
    return patterns


def values_named(attribute: str, words: str) -> tuple[list[str], str]:
    """The values that `plain_words` name, and the words that are left."""
    found = []
    for value, pattern in _patterns(attribute).items():
        words, uses = pattern.subn(" ", words)
        found += [value] * bool(uses)
    return found, words
