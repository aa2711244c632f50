"""Writes a caption from a description, as a radiologist would title a figure. It states nothing else."""

from collections.abc import Collection, Sequence

from radgloss.heads.concepts import SURE_FINDING
from radgloss.heads.header import header_of
from radgloss.ontology.attributes import FINDINGS, ONTOLOGY, family_of, value_of
from radgloss.schema import Description

_MOST_ORGANS = 4


def _wording(description: Description, attribute: str) -> str:
    """A value of a user's own is written as it is."""
    values, known = description.values_of(attribute), ONTOLOGY[attribute].values
    return "" if not values else known[values[0]].wording if values[0] in known else values[0]


def _listed(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def _subject(description: Description) -> str:
    parts = {name: _wording(description, name) for name in ("view", "contrast", "sequence", "modality")}
    # The lack of contrast is worth saying only where it is often given.
    is_telling = description.values_of("modality") == ["CT"] or description.values_of("sequence") == ["T1"]
    if description.values_of("contrast") == ["no"] and not is_telling:
        del parts["contrast"]
    if projection := header_of(description).projection:
        parts["view"] = parts["view"] and f"{parts['view']} ({projection})"
    if "doppler" in description.flags and parts["modality"]:
        parts["modality"] = f"Doppler {parts['modality']}"
    noun = "localiser" * ("localiser" in description.flags)
    return " ".join(filter(None, [*parts.values(), noun or ("" if parts["modality"] else "image")]))


def _regions(description: Description) -> str:
    """Of a series, every one that it passes through."""
    spanned = list(dict.fromkeys(span.region for span in description.regions or ()))
    if len(spanned) > 1:
        return _listed([value_of("region", region).wording or region for region in spanned])
    return _wording(description, "region")


def _organs(description: Description, focus: str | None) -> list[str]:
    """The surest few, less one that would only repeat the region."""
    region = {each for value in description.values_of("region") for each in (value, family_of("region", value))}
    organs = sorted(set(description.organs) - region, key=description.organs.index)
    organs.sort(key=lambda organ: not focus or value_of("organs", organ).cui != focus)
    order = [*ONTOLOGY["organs"].values, *organs]
    return [value_of("organs", organ).wording or organ for organ in sorted(organs[:_MOST_ORGANS], key=order.index)]


def grounded_caption(description: Description, findings: Collection[str], focus: str | None = None) -> str:
    """`findings` are the flags and CUIs that the model is reliable enough to name. `focus` is an organ's CUI."""
    found = [value_of("flags", flag).wording for flag in description.flags if flag in findings]
    found += [FINDINGS[cui] for cui, _, score in description.concepts if cui in findings and score >= SURE_FINDING]
    parts = {
        " of the {}": _regions(description),
        " in a {} window": _wording(description, "window"),
        " with {}": _listed(list(filter(None, found))),
        ", showing the {}": _listed(_organs(description, focus)),
    }
    text = _subject(description) + "".join(form.format(words) for form, words in parts.items() if words)
    return "Unidentified image." if text == "image" else f"{text[0].upper()}{text[1:]}."
