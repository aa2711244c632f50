"""Reads a query's words as filters, through the ontology's synonyms."""

import re
from collections.abc import Collection
from typing import NamedTuple

from radgloss.ontology.attributes import ONTOLOGY, kind_of
from radgloss.ontology.concepts import levels_as_t3
from radgloss.ontology.synonyms import plain_words, values_named, with_phrases_spelled_out

# "Lung window" is not an organ, and the liver is an organ before it is a name for the abdomen.
_ORDER = ("window", "modality", "sequence", "contrast", "flags", "organs", "region", "view")
_NEGATION = re.compile(r"\b(?:but )?(?:not|without|no|except)\b(?! (?:iv )?(?:contrast|gad))")
_REGIONS = re.compile(
    "|".join(rf"\b(?:\w+ )?{name}\b" for name in ONTOLOGY["organs"].values.keys() & ONTOLOGY["region"].values)
)


class Reading(NamedTuple):
    where: list[str]
    words: str  # what is left over
    unwanted: str  # left over after "not"


def _read(words: str, attributes: Collection[str], sign: str) -> tuple[list[str], str]:
    where: list[str] = []
    for name in (name for name in _ORDER if name in attributes):
        spared = " ".join(_REGIONS.findall(words)) if name == "organs" else ""  # the spine is a region first
        values, words = values_named(name, _REGIONS.sub(" ", words) if spared else words)
        groups = [[value] for value in values] if kind_of(name).several else [values] * bool(values)
        where, words = where + [f"{name}{sign}{','.join(own)}" for own in groups], f"{words} {spared}"
    return where, " ".join(words.split())


def read_query(text: str, attributes: Collection[str]) -> Reading:
    """`attributes` are those that the index has. Several values of one attribute are alternatives."""
    levels = [word for word, read in zip(text.split(), levels_as_t3(text).split(), strict=True) if word != read]
    words = with_phrases_spelled_out(plain_words(" ".join(word for word in text.split() if word not in levels)))
    if not attributes:
        return Reading([], text, "")
    wanted, *unwanted = _NEGATION.split(words)
    (where, left), (negated, left_unwanted) = (
        _read(wanted, attributes, "="),
        _read(" ".join(unwanted), attributes, "!="),
    )
    return Reading(where + negated, " ".join([*levels, left]).strip(), left_unwanted)
