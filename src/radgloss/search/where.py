"""Filters such as region=abdomen,pelvis and flag!=text."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from radgloss.errors import UsageError
from radgloss.ontology.attributes import ONTOLOGY, family_of, spelled
from radgloss.ontology.synonyms import plain_words, values_named
from radgloss.schema import LISTED_ATTRIBUTES

UNSURE = "unsure"
_SINGULARS = {"organ": "organs", "flag": "flags", "concepts": "concept"}
_CONDITION = re.compile(r"\s*(.+?)\s*(!?=)\s*(\S.*)", re.S)


def facets(row: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Every name and value that a row is found by. A narrower value is also found by the wider."""
    stated = [
        (name, value)
        for name, each in row.get("attributes", {}).items()
        for value in (each["value"] or UNSURE).split(";")
    ]
    stated += [(name, value) for name in LISTED_ATTRIBUTES for value in row.get(name, ())]
    stated += [("region", span["region"]) for span in row.get("regions", ())]
    yield from dict.fromkeys((name, each) for name, value in stated for each in (value, family_of(name, value)))
    yield from (("concept", concept["cui"]) for concept in row.get("concepts", ()))


def _spelling(name: str, text: str) -> str:
    if name == "concept":
        if not re.fullmatch(r"C\d+", text.upper()):
            raise UsageError(f"--where concept takes CUIs, such as C0040405, not {text!r}")
        return text.upper()
    if name not in ONTOLOGY or (value := spelled(name, text)) in (*ONTOLOGY[name].values, UNSURE):
        return spelled(name, text)
    found, left = values_named(name, plain_words(text))
    return found[0] if len(found) == 1 and not left.strip() else value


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

    def check(self, present: Mapping[str, Collection[str]]) -> None:
        """A mistyped name or value is an error, not an empty result. `present` has what the rows hold."""
        names = dict.fromkeys([*ONTOLOGY, "concept", *present])
        if self.name not in names:
            raise UsageError(f"there is no attribute {self.name!r}; choose from {', '.join(names)}")
        known = dict.fromkeys(
            [*(ONTOLOGY[self.name].values if self.name in ONTOLOGY else ()), *present.get(self.name, ())]
        )
        if self.name != "concept" and (unknown := self.values - {*known, UNSURE}):
            raise UsageError(f"{self.name} has no value {min(unknown)!r}; choose from {', '.join(known)}")


class Facets:
    """Which items have which values."""

    def __init__(self, rows: Iterable[tuple[int, Mapping[str, Any]]]) -> None:
        self._all: set[int] = set()
        self._having: dict[str, dict[str, set[int]]] = {}
        for number, row in rows:
            self._all.add(number)
            for name, value in facets(row):
                self._having.setdefault(name, {}).setdefault(value, set()).add(number)

    def select(self, where: Iterable[str]) -> set[int]:
        chosen = self._all
        for condition in map(Condition.parse, where):
            condition.check(self._having)
            having = set[int]().union(
                *(self._having.get(condition.name, {}).get(each, ()) for each in condition.values)
            )
            chosen = chosen - having if condition.is_negated else chosen & having
        return chosen
