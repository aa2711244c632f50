"""Keeps a description's attributes possible together: no CT with a sequence, and no knee with a liver."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from radgloss.ontology.attributes import ONTOLOGY, can_go_together, contradicted_concepts, kind_of
from radgloss.schema import Description


@cache
def _pairs(earlier: str, values: tuple[str, ...], attribute: str, labels: tuple[str, ...]) -> np.ndarray:
    return np.array(
        [[can_go_together(earlier, value, attribute, label) for label in labels] for value in values], np.float32
    )


class Beliefs:
    """For each case, the probabilities of the attributes decided so far. A stated value is taken as certain."""

    def __init__(self, descriptions: Sequence[Description]) -> None:
        self._descriptions = descriptions
        self._known: dict[str, tuple[tuple[str, ...], np.ndarray]] = {}

    def add(self, attribute: str, labels: Sequence[str], scores: np.ndarray) -> None:
        values = tuple(dict.fromkeys([*labels, *kind_of(attribute).values]))
        table = np.zeros((len(scores), len(values)), np.float32)
        for row, own, description in zip(table, scores, self._descriptions, strict=True):
            if stated := description.values_of(attribute):
                row[values.index(stated[0])] = 1
            elif attribute in description.attributes:
                row[: len(labels)] = own
        self._known[attribute] = values, table

    def allowed(self, attribute: str, labels: Sequence[str]) -> np.ndarray:
        """Cases x labels: the probability that nothing decided so far rules the label out."""
        allowed = np.ones((len(self._descriptions), len(labels)), np.float32)
        for earlier, (values, table) in self._known.items():
            allowed *= 1 - table @ (1 - _pairs(earlier, values, attribute, tuple(labels)))
        return allowed

    def applies(self, attribute: str) -> np.ndarray:
        """Each case's probability of a modality that has this attribute. A user's own modality has them all."""
        if not (modalities := kind_of(attribute).modalities) or "modality" not in self._known:
            return np.ones(len(self._descriptions), np.float32)
        values, table = self._known["modality"]
        return table @ np.array([each in modalities or each not in ONTOLOGY["modality"].values for each in values])

    def agreeing_with_concepts(self, attribute: str, labels: Sequence[str]) -> np.ndarray:
        against = [contradicted_concepts(attribute, label) for label in labels]
        chosen = ({concept.cui for concept in description.concepts} for description in self._descriptions)
        return np.array([[cuis.isdisjoint(each) for each in against] for cuis in chosen])
