"""Weighs a header against the pixels. Its facts overrule them, its hints shift the odds, and a conflict is reported."""

from collections.abc import Sequence

import numpy as np

from radgloss.ontology.attributes import MODALITY_OF_CODE, can_go_together, family_of, kind_of
from radgloss.schema import Conflict, Description, Header

_NOT_OF_A_LOCALISER = ("contrast", "window")


def header_of(description: Description) -> Header:
    return description.encoding.header if description.encoding else Header()


def rules_out(header: Header, attribute: str) -> bool:
    return attribute in _NOT_OF_A_LOCALISER and "localiser" in header.flags


def stated_value(header: Header, attribute: str) -> str | None:
    return {"modality": MODALITY_OF_CODE.get(header.modality or ""), "view": header.view}.get(attribute)


def hinted_values(header: Header, attribute: str) -> list[str]:
    return [hint.partition("=")[2] for hint in header.hints if hint.startswith(f"{attribute}=")]


def weighed(scores: np.ndarray, labels: Sequence[str], attribute: str, header: Header) -> np.ndarray:
    if not (header.hints or header.view):
        return scores
    hinted, odds = hinted_values(header, attribute), kind_of(attribute).hint
    weights = [
        (odds if label in hinted or family_of(attribute, label) in hinted else 1)
        * (attribute != "modality" or can_go_together(attribute, label, "view", header.view or ""))
        for label in labels
    ]
    return scores * weights / (scores @ weights + 1e-9) * scores.sum()


def report_conflict(description: Description, attribute: str, seen: str | None) -> None:
    """`seen` is what the pixels alone would have the model state."""
    header = header_of(description)
    claimed = [stated] if (stated := stated_value(header, attribute)) else hinted_values(header, attribute)
    shown = [seen or "", *(span.region for span in description.regions or () if attribute == "region")]
    agree = {family_of(attribute, each) for each in claimed} & {family_of(attribute, each) for each in shown}
    if seen and claimed and not agree and claimed != ["oblique"] and not {"localiser", "screen"} & set(header.flags):
        description.conflicts = [*(description.conflicts or ()), Conflict(attribute, claimed[0], seen)]
        said = claimed[0] if attribute in ("modality", "view") else f"{attribute} {claimed[0]}"
        description.add_note(f"the header {'states' if stated else 'suggests'} {said}; the pixels suggested {seen}")
