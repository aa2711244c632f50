"""Fits the rule that turns concept scores into a set, on valid."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from radgloss.datasets.examples import Example
from radgloss.f1 import f1
from radgloss.heads.selection import Rule, RuleKind, modality_columns

THRESHOLD_GRID = np.arange(1, 10) / 10
FINE_GRID = np.arange(1, 20) / 20
_LEAST_FOR_OWN_THRESHOLD = 10
_HALF_TRUSTED = 50  # examples of a concept, for its threshold to go half way from the global one to its own best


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

    def part(self, rows: np.ndarray) -> Truth:
        return Truth(self.matrix[rows], self.sizes[rows])

    def f1(self, chosen: np.ndarray) -> float:
        return float(f1((chosen & self.matrix).sum(1), chosen.sum(1), self.sizes).mean())

    def micro_f1(self, chosen: np.ndarray) -> float:
        return float(f1((chosen & self.matrix).sum(), chosen.sum(), self.sizes.sum(), 0))


def f1_by_level(rows: np.ndarray, levels: np.ndarray, is_true: np.ndarray, sizes: np.ndarray, top: int) -> np.ndarray:
    """The primary F1 of choosing the entries of each level from 1 to `top`, and all above. An entry is in a row."""
    cells, shape = rows * (top + 1) + top - levels, (len(sizes), top + 1)
    hits, chosen = (np.bincount(cells, own, shape[0] * shape[1]).reshape(shape).cumsum(1) for own in (is_true, None))
    return f1(hits, chosen, sizes[:, None]).mean(0)[-2::-1]


def _global_threshold(scores: np.ndarray, truth: Truth) -> float:
    """Of equally good ones, the middle."""
    rows, columns = np.nonzero(scores >= FINE_GRID[0])
    levels = np.searchsorted(FINE_GRID, scores[rows, columns], "right")
    by_level = f1_by_level(rows, levels, truth.matrix[rows, columns], truth.sizes, len(FINE_GRID))
    return float(FINE_GRID[(best := np.flatnonzero(by_level == by_level.max()))[len(best) // 2]])


def _own_thresholds(scores: np.ndarray, truth: Truth, cuis: Sequence[str], threshold: float) -> dict[str, float]:
    """Each concept in turn moves toward the threshold that is best for the primary F1: a rare one, only a little."""
    chosen = scores >= threshold
    hits, sizes, own = (chosen & truth.matrix).sum(1), chosen.sum(1), {}
    grid = np.array(sorted(FINE_GRID[1:-1], key=lambda value: abs(value - threshold)))
    counts, may_change = truth.matrix.sum(0), np.ascontiguousarray((scores >= min(threshold, grid.min())).T)
    for column in np.flatnonzero(counts >= _LEAST_FOR_OWN_THRESHOLD).tolist():
        rows = np.flatnonzero(may_change[column])
        own_scores, was_chosen, is_true = scores[rows, column], chosen[rows, column], truth.matrix[rows, column]
        change = (own_scores >= grid[:, None]).astype(int) - was_chosen
        best = grid[f1(hits[rows] + change * is_true, sizes[rows] + change, truth.sizes[rows]).sum(1).argmax()]
        trust = counts[column] / (counts[column] + _HALF_TRUSTED)
        own[cuis[column]] = round(float(threshold + trust * (best - threshold)), 3)
        change = (own_scores >= own[cuis[column]]).astype(int) - was_chosen
        hits[rows] += change * is_true
        sizes[rows] += change
    return own


def fit_rule(kind: RuleKind, scores: np.ndarray, truth: Truth, cuis: Sequence[str]) -> Rule:
    if kind == "threshold":  # the paper's: the grid, by micro-F1
        return Rule(threshold=float(max(THRESHOLD_GRID, key=lambda value: truth.micro_f1(scores >= value))))
    one_modality = bool((truth.matrix[:, modality_columns(cuis)].sum(1) == 1).mean() >= 0.95)
    # Expected F1 always picks a concept, which is wrong where many images have none.
    if kind == "expected-f1" and (truth.sizes == 0).mean() < 0.05:
        return Rule(kind=kind, unlisted=float((truth.sizes - truth.matrix.sum(1)).mean()), one_modality=one_modality)
    rule = Rule(kind="global", threshold=_global_threshold(scores, truth), one_modality=one_modality)
    if kind == "global":
        return rule
    thresholds = _own_thresholds(scores, truth, cuis, rule.threshold)
    return rule.model_copy(update={"kind": "per-concept", "thresholds": thresholds})
