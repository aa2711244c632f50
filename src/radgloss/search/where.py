"""Filters such as region=abdomen,pelvis and flag!=text."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from radgloss.errors import UsageError
from radgloss.ontology.attributes import ONTOLOGY, attribute_order, family_of
from radgloss.ontology.synonyms import value_meant
from radgloss.schema import LISTED_ATTRIBUTES

UNSURE = "unsure"
Postings = dict[str, dict[str, np.ndarray]]  # by name and value, the numbers of the items that have it
_SINGULARS = {"organ": "organs", "flag": "flags", "concepts": "concept"}
_YES_OR_NO = ("corrected", "in_domain", "conflict")
_CONDITION = re.compile(r"\s*([^=]+?)\s*(!?=)\s*(\S.*)", re.S)


def _facets(row: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Every name and value that a row is found by. A narrower value is also found by the wider."""
    stated = [
        (name, value)
        for name, each in row.get("attributes", {}).items()
        for value in (each["value"] or UNSURE).split(";")
    ]
    stated += [(name, value) for name in LISTED_ATTRIBUTES for value in row.get(name, ())]
    stated += [("region", span["region"]) for span in row.get("regions", ())]
    yield from {*stated, *((name, family_of(name, value)) for name, value in stated if name in ("region", "sequence"))}
    yield from (("concept", concept["cui"]) for concept in row.get("concepts", ()))
    for name, key in zip(_YES_OR_NO, ("corrected", "in_domain", "conflicts"), strict=True):
        yield name, "yes" if row.get(key) else "no"


def postings_of(rows: Iterable[tuple[int, Mapping[str, Any]]]) -> Postings:
    having, postings = dict[tuple[str, str], list[int]](), Postings()
    for number, row in rows:
        for facet in _facets(row):
            having.setdefault(facet, []).append(number)
    for (name, value), numbers in sorted(having.items(), key=lambda pair: attribute_order(pair[0][0])):
        postings.setdefault(name, {})[value] = np.array(numbers)
    return postings


def _spelling(name: str, text: str) -> str:
    if name == "concept":
        from radgloss.linking.linker import concept_names

        named = (cui for cui, own in concept_names().items() if own.lower() == text.lower())
        if not re.fullmatch(r"C\d+", cui := text.upper()) and not (cui := next(named, "")):
            raise UsageError(f"--where concept takes a CUI or a concept's full name, not {text[:100]!r}")
        return cui
    return {"true": "yes", "false": "no"}.get(text.lower(), text) if name in _YES_OR_NO else value_meant(name, text)


class Condition(NamedTuple):
    name: str
    values: frozenset[str]  # any will do
    is_negated: bool

    @classmethod
    def parse(cls, text: str) -> Condition:
        if not (found := _CONDITION.fullmatch(text)):
            raise UsageError(f"--where takes NAME=VALUE, NAME!=VALUE or NAME=A,B, not {text[:100]!r}")
        name = found[1].lower() if found[1].lower() in (*ONTOLOGY, *_SINGULARS, "concept") else found[1]
        name = _SINGULARS.get(name, name)
        return cls(name, frozenset(_spelling(name, each.strip()) for each in found[3].split(",")), found[2] == "!=")

    def _check(self, postings: Postings) -> None:
        """A mistyped name or value is an error, not an empty result."""
        names = dict.fromkeys([*ONTOLOGY, "concept", *postings])
        if self.name not in names:
            raise UsageError(f"there is no attribute {self.name[:100]!r}; choose from {', '.join(names)}")
        usual = ONTOLOGY[self.name].values if self.name in ONTOLOGY else ("yes", "no")
        known = dict.fromkeys([*usual, *postings.get(self.name, ())])
        if self.name != "concept" and (unknown := self.values - {*known, UNSURE}):
            raise UsageError(f"{self.name} has no value {min(unknown)[:100]!r}; choose from {', '.join(known)}")

    def mask(self, postings: Postings, size: int) -> np.ndarray:
        self._check(postings)
        having = np.zeros(size, bool)
        for value in self.values & postings.get(self.name, {}).keys():
            having[postings[self.name][value]] = True
        return having ^ self.is_negated


def alternatives(where: str) -> list[Condition]:
    """Conditions may be joined by "or"."""
    return list(map(Condition.parse, re.split(r" or (?=[^=]+=)", where)))
