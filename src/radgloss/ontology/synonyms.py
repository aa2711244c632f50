"""Finds the values of attributes in a header's or a query's words."""

import re
import tomllib
from functools import cache
from pathlib import Path

from radgloss.ontology.attributes import ONTOLOGY, spelled

_ONLY_BY_SYNONYM = ("contrast", "window")  # "no" and "lung" mean other things


def plain_words(text: str) -> str:
    return " ".join(re.split(r"[\s_^,.\-]+", text.lower())).strip()


@cache
def _tables() -> dict[str, dict[str, str]]:
    return tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))


def with_phrases_spelled_out(words: str) -> str:
    for meaning, pattern in _tables()["phrases"].items():
        words = re.sub(rf"\b(?:{pattern})\b", meaning, words)
    return words


@cache
def _patterns(attribute: str) -> dict[str, re.Pattern[str]]:
    listed, patterns = _tables().get(attribute, {}), {}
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


def value_meant(attribute: str, text: str) -> str:
    """By any of its names. Other text comes back as it is."""
    if attribute not in ONTOLOGY or spelled(attribute, text) in ONTOLOGY[attribute].values:
        return spelled(attribute, text)
    found, left = values_named(attribute, plain_words(text))
    return found[0] if len(found) == 1 and not left.strip() else spelled(attribute, text)
