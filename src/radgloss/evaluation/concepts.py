"""Concept metrics, as the challenge defines them."""

from collections import Counter
from collections.abc import Collection, Sequence
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from radgloss.evaluation.statistics import Score
from radgloss.f1 import f1, share
from radgloss.ontology.concepts import MODALITIES, REGIONS

Sets = Sequence[Collection[str]]

SECONDARY_CUIS = frozenset({*MODALITIES, *REGIONS})
_BANDS = {"1000 or more": (1000, np.inf), "100 to 999": (100, 999), "10 to 99": (10, 99), "under 10": (0, 9)}


def counts_summary(hits: int, predicted: int, true: int) -> dict[str, Any]:
    return {
        "true": true,
        "predicted": predicted,
        "precision": hits / max(1, predicted),
        "recall": hits / max(1, true),
        "f1": float(f1(hits, predicted, true, 0)),
    }


class SetComparison:
    def __init__(self, predicted: Sets, truth: Sets) -> None:
        self._predicted, self._truth = [set(each) for each in predicted], [set(each) for each in truth]
        self._common = [mine & true for mine, true in zip(self._predicted, self._truth, strict=True)]
        self.hits, self.predicted, self.true = (
            np.fromiter(map(len, sets), int) for sets in (self._common, self._predicted, self._truth)
        )

    def f1(self, when_empty: float = 1.0) -> Score:
        return Score.mean_of(f1(self.hits, self.predicted, self.true, when_empty))

    def precision(self) -> Score:
        return Score.mean_of(share(self.hits, self.predicted, self.true == 0))

    def recall(self) -> Score:
        return Score.mean_of(share(self.hits, self.true, self.predicted == 0))

    def micro_f1(self) -> Score:
        return Score(float(f1(self.hits.sum(), self.predicted.sum(), self.true.sum())))

    def macro_f1(self) -> Score:
        """Over every concept that either side uses."""
        return Score(float(np.mean([each["f1"] for each in self.by_concept.values()] or [1.0])))

    @cached_property
    def _counts(self) -> dict[str, tuple[int, int, int]]:
        hits, predicted, true = (
            Counter(chain.from_iterable(sets)) for sets in (self._common, self._predicted, self._truth)
        )
        cuis = sorted({*true, *predicted}, key=lambda cui: (-true[cui], cui))
        return {cui: (hits[cui], predicted[cui], true[cui]) for cui in cuis}

    @cached_property
    def by_concept(self) -> dict[str, dict[str, Any]]:
        return {cui: counts_summary(*counts) for cui, counts in self._counts.items()}

    @property
    def by_frequency(self) -> dict[str, dict[str, Any]]:
        """Pooled over the concepts in each band, by how many reference images have them."""
        bands = {
            name: [counts for counts in self._counts.values() if least <= counts[2] <= most]
            for name, (least, most) in _BANDS.items()
        }
        return {
            name: {"concepts": len(own), **counts_summary(*map(sum, zip(*own, strict=True)))}
            for name, own in bands.items()
            if own
        }


def secondary_f1(predicted: Sets, manual: Sets) -> Score:
    comparison = SetComparison(*([SECONDARY_CUIS.intersection(each) for each in side] for side in (predicted, manual)))
    return Score.mean_of(np.where(comparison.true > 0, comparison.f1().per_image, np.nan))  # type: ignore[arg-type]
