"""A correction overrides a row, and an edit becomes a correction."""

import re
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from radgloss.captions.grounded import grounded_caption
from radgloss.datasets.corrections import Correction
from radgloss.datasets.runs import MOST_CONCEPTS
from radgloss.errors import UsageError
from radgloss.heads.attribute import COLUMNS_TAKEN
from radgloss.heads.concepts import add_concepts
from radgloss.linking.linker import concept_names
from radgloss.ontology.attributes import (
    FINDINGS,
    OFF_TOPIC,
    ONTOLOGY,
    attribute_order,
    can_go_together,
    kind_of,
    value_of,
)
from radgloss.ontology.synonyms import value_meant
from radgloss.schema import LISTED_ATTRIBUTES, ROW_FIELDS, Attribute, Concept, Description, Encoding, Header

Row = dict[str, Any]
_WORDINGS = FINDINGS | {flag: value.wording for flag, value in ONTOLOGY["flags"].values.items() if value.wording}
_LABEL_NAME = re.compile(r"\w[\w '()/+-]{0,59}")
_NOT_LABEL_NAMES = {
    *ONTOLOGY,
    *COLUMNS_TAKEN,
    "organ",
    "flag",
    "concept",
    "corrected",
    "split",
    "group",
    "file",
    "image",
}


def _drop_impossible(description: Description, said: Mapping[str, list[str]]) -> None:
    """What the model stated gives way to what the user has."""

    def is_possible(name: str, value: str) -> bool:
        return name in said or all(
            can_go_together(name, value, own, each) for own in said for each in said[own] if own != name
        )

    modality = next(iter(description.values_of("modality")), None)
    for name, attribute in list(description.attributes.items()):
        if (
            name not in said
            and modality in ONTOLOGY["modality"].values
            and modality not in (kind_of(name).modalities or [modality])
        ):
            del description.attributes[name]
        elif attribute.value and not is_possible(name, attribute.value):
            description.attributes[name] = Attribute(None, 0.0)
    for name in LISTED_ATTRIBUTES:
        setattr(description, name, [value for value in description.values_of(name) if is_possible(name, value)])


def _concept(cui: str, known: Mapping[str, str]) -> Concept:
    return Concept(cui, known.get(cui) or concept_names().get(cui) or cui, 1.0)


def corrected(row: Row, correction: Correction, header: Header) -> Row:
    if not correction.overrides:
        return row
    description, said = Description.from_row(row), correction.attributes
    description.encoding, description.in_domain = (
        Encoding(header, False),
        said.get("modality") != [OFF_TOPIC] and (row["in_domain"] or "modality" in said),
    )
    for name, values in said.items():
        if name in LISTED_ATTRIBUTES:
            setattr(description, name, list(values))
        else:
            description.attributes[name] = Attribute(
                value := ";".join(values) or None, 1.0, "user", value_of(name, value or "").cui
            )
    description.attributes = {
        name: description.attributes[name] for name in sorted(description.attributes, key=attribute_order)
    }
    _drop_impossible(description, said)
    if "region" in said and said["region"] != Description.from_row(row).values_of("region"):
        description.regions = None
    description.conflicts = [each for each in description.conflicts or () if each.attribute not in said] or None
    predicted, names = description.concepts, {cui: name for cui, name, _ in description.concepts}
    if correction.cuis is None:
        implied = [
            cui
            for value in said.get("modality", ())
            for cui in value_of("modality", value).concepts or ()
            if cui not in names
        ]
        description.concepts = []
        add_concepts(description, [*predicted, *(_concept(cui, names) for cui in implied)])
    else:
        description.concepts = [_concept(cui, names) for cui in correction.cuis]
    if not description.in_domain and "modality" in said:
        description = Description(description.id, description.path)
    elif correction.caption is not None:
        description.caption, description.grounded = correction.caption, False
    elif description.in_domain and (row.get("grounded") or not row["caption"]) and description.attributes:
        named = [finding for finding, wording in _WORDINGS.items() if wording in (row["caption"] or "")]
        description.caption, description.grounded = (
            grounded_caption(description, [*named, *said.get("flags", ())]),
            True,
        )
    others = {name: value for name, value in row.items() if name not in (each.name for each in ROW_FIELDS)}
    kept = {name: row[name] for name in ("slices", "frame", "frames", "page", "box") if name in row}
    parts = [*said, *["concepts"] * (correction.cuis is not None), *["caption"] * (correction.caption is not None)]
    return description.as_row() | kept | others | {"corrected": parts}


def check_label_name(name: str) -> None:
    if not _LABEL_NAME.fullmatch(name) or name != name.strip() or name.lower() in _NOT_LABEL_NAMES or " or " in name:
        raise UsageError(
            f"{name[:80]!r} cannot name a label: use up to 60 letters, digits and spaces, and not a field's name"
        )


def _checked(name: str, text: str, row: Row) -> str:
    if name == "concepts":
        if not re.fullmatch(r"C\d{7}", cui := text.strip().upper()):
            raise UsageError(f"{text[:80]!r} is not a CUI, which is C and seven digits")
        return cui
    if name not in ONTOLOGY and name not in row.get("attributes", ()):
        raise UsageError(f"there is no attribute {name[:80]!r}; choose from {', '.join(ONTOLOGY)}")
    known = [*kind_of(name).values, *[OFF_TOPIC] * (name == "modality")]
    if (value := value_meant(name, text.strip())) not in known and name in ONTOLOGY:
        raise UsageError(f"{name} has no value {text[:80]!r}; choose from {', '.join(known)}")
    return value


def _lists(description: Description) -> dict[str, list[str]]:
    cuis = [concept.cui for concept in description.concepts]
    return {name: description.values_of(name) for name in LISTED_ATTRIBUTES} | {"concepts": cuis}


class Edit(BaseModel):
    """A change to one case or many. What it does not mention stays as it is."""

    model_config = ConfigDict(extra="forbid")

    values: dict[str, str | None] = Field(default={}, description="By attribute. null says that it has none")
    add: dict[str, list[str]] = Field(default={}, description="To organs, flags or concepts")
    remove: dict[str, list[str]] = {}
    caption: str | None = Field(default=None, max_length=10_000)
    marks: dict[str, bool | None] = Field(default={}, description="For labels of your own. null takes a mark back")
    accept: bool = Field(default=False, description="Keeps all that is stated as your own word")
    withdraw: bool = Field(default=False, description="First deletes the correction, but not its marks")

    def applied(self, row: Row, before: Correction | None) -> Correction:
        """`row` is the case as it is shown, with any correction."""
        old = before or Correction()
        old = Correction(marks=old.marks) if self.withdraw else old
        lists = _lists(shown := Description.from_row(row))
        said = dict(old.attributes) | ({} if old.cuis is None else {"concepts": old.cuis})
        if self.accept:
            stated = {name: shown.values_of(name) for name in shown.attributes if name in ONTOLOGY}
            said |= {name: values for name, values in stated.items() if values} | lists
        for name, text in self.values.items():
            said[name] = [_checked(name, each, row) for each in (text or "").split(";") if each.strip()]
            if len(said[name]) > 1 and name in ONTOLOGY and not kind_of(name).several:
                raise UsageError(f"{name} takes one value")
        if self.values:  # what the new values rule out is not carried into a list of the user's
            now = Correction(attributes={name: said[name] for name in self.values})
            lists = _lists(Description.from_row(corrected(row, now, Header())))
        for name in (*self.add, *self.remove):
            if name not in lists:
                raise UsageError(f"only {', '.join(lists)} can be added to and removed from, not {name[:80]!r}")
            added = (_checked(name, each, row) for each in self.add.get(name, ()))
            said[name] = [
                each for each in dict.fromkeys([*lists[name], *added]) if each not in self.remove.get(name, ())
            ]
        if len(said.get("concepts", ())) > MOST_CONCEPTS:
            raise UsageError(f"an image has at most {MOST_CONCEPTS} concepts")
        for name in self.marks:
            check_label_name(name)
        caption = self.caption if self.caption is not None else shown.caption if self.accept else old.caption
        return Correction(
            cuis=said.pop("concepts", None),
            caption=caption,
            attributes=said,
            marks={name: mark for name, mark in (old.marks | self.marks).items() if mark is not None},
            name=row["id"],
        )
