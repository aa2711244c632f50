"""The attributes of an image and their values, read from attributes.toml, which says what each field means."""

import tomllib
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

OFF_TOPIC = "OTHER"  # in a table's modality column


@dataclass(frozen=True)
class Value:
    wording: str = ""
    cui: str | None = None
    within: str | None = None
    allows: dict[str, list[str]] = field(default_factory=dict)
    concepts: list[str] | None = None
    dicom: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class AttributeKind:
    values: dict[str, Value] = field(default_factory=dict)
    several: bool = False
    modalities: list[str] | None = None
    precision: float = 0.9
    hint: float = 4


_TABLES = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
FINDINGS: dict[str, str] = _TABLES.pop("findings")
ONTOLOGY = {
    name: AttributeKind(**table | {"values": {value: Value(**own) for value, own in table["values"].items()}})
    for name, table in _TABLES.items()
}
MODALITY_OF_CODE = {code: name for name, value in ONTOLOGY["modality"].values.items() for code in value.dicom}
_SPELLINGS = {(name, value.lower()): value for name, kind in ONTOLOGY.items() for value in [*kind.values, OFF_TOPIC]}


def kind_of(attribute: str) -> AttributeKind:
    """A user's own attribute has no rules."""
    return ONTOLOGY.get(attribute) or AttributeKind()


def value_of(attribute: str, value: str) -> Value:
    return kind_of(attribute).values.get(value) or Value()


def spelled(attribute: str, text: str) -> str:
    return _SPELLINGS.get((attribute, text.lower().replace(" ", "-").replace("_", "-")), text)


def family_of(attribute: str, value: str) -> str:
    """The widest value that it lies in. Values of one family agree."""
    return value_of(attribute, value).within or value


def can_go_together(attribute: str, value: str, other_attribute: str, other_value: str) -> bool:
    if value not in kind_of(attribute).values or other_value not in kind_of(other_attribute).values:
        return True
    own, other = value_of(attribute, value).allows, value_of(other_attribute, other_value).allows
    return other_value in own.get(other_attribute, [other_value]) and value in other.get(attribute, [value])


@cache
def contradicted_concepts(attribute: str, value: str) -> set[str]:
    if (own := value_of(attribute, value).concepts) is None:
        return set()
    return {cui for each in kind_of(attribute).values.values() for cui in each.concepts or ()} - set(own)


def attribute_order(attribute: str) -> tuple[int, str]:
    """The ontology's come first."""
    return [*ONTOLOGY, attribute].index(attribute), attribute
