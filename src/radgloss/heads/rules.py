"""Fits the rule that turns concept scores into a set, on valid."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from radgloss.datasets.examples import Example
from radgloss.f1 import f1
from radgloss.heads.selection import Rule, RuleKind, modality_columns

THRESHOLD_GRID = np.arange(1, 10) / 10
_LEAST_FOR_OWN_THRESHOLD = 10


@dataclass(frozen=True)
class Truth:
    matrix: np.ndarray  # images x the model's labels
    sizes: np.ndarray  # counts the labels that the model does not know too

    @classmethod
    def of(cls, examples: Sequence[Example], cuis: Sequence[str]) -> Truth:
        column, matrix = {cui: at for at, cui in enumerate(cuis)}, np.zeros((len(examples), len(cuis)), bool)
        for row, example in zip(matrix, examples, strict=True):
            row[[column[cui] for cui in example.cuis or () if cui in column]] = True
        return cls(matrix, np.array([len(example.cuis or ()) for example in examples]))

    def f1(self, chosen: np.ndarray) -> float:
        return float(f1((chosen & self.matrix).sum(1), chosen.sum(1), self.sizes).mean())

    def micro_f1(self, chosen: np.ndarray) -> float:
        return float(f1((chosen & self.matrix).sum(), chosen.sum(), self.sizes.sum(), 0))


def _own_thresholds(scores: np.ndarray, truth: Truth, cuis: Sequence[str], threshold: float) -> dict[str, float]:
    """Each common concept in turn gets the threshold that is best for the primary F1."""
    chosen = scores >= threshold
    hits, sizes, own = (chosen & truth.matrix).sum(1), chosen.sum(1), {}
    grid = np.array(sorted(np.arange(2, 19) / 20, key=lambda value: abs(value - threshold)))
    for column in np.flatnonzero(truth.matrix.sum(0) >= _LEAST_FOR_OWN_THRESHOLD).tolist():
        change = (scores[:, column] >= grid[:, None]).astype(int) - chosen[:, column]
        best = int(f1(hits + change * truth.matrix[:, column], sizes + change, truth.sizes, 0).mean(1).argmax())
        hits, sizes = hits + change[best] * truth.matrix[:, column], sizes + change[best]
        own[cuis[column]] = float(grid[best])
    return own


def fit_rule(kind: RuleKind, scores: np.ndarray, truth: Truth, cuis: Sequence[str]) -> Rule:
    if kind == "threshold":  # the paper's: the grid, by micro-F1
        return Rule(threshold=float(max(THRESHOLD_GRID, key=lambda value: truth.micro_f1(scores >= value))))
    one_modality = bool((truth.matrix[:, modality_columns(cuis)].sum(1) == 1).mean() >= 0.95)
    if kind == "expected-f1":
        unlisted = float((truth.sizes - truth.matrix.sum(1)).mean())
        rule = Rule(kind=kind, unlisted=unlisted, one_modality=one_modality)
        if (truth.sizes == 0).mean() < 0.05:  # it always picks a concept, which is wrong where many images have none
            return rule
    threshold = float(max(THRESHOLD_GRID, key=lambda value: truth.f1(scores >= value)))
    thresholds = _own_thresholds(scores, truth, cuis, threshold)
    return Rule(kind="per-concept", threshold=threshold, thresholds=thresholds, one_modality=one_modality)
