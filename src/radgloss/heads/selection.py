"""Scores become sets of concepts."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from radgloss.heads.calibration import Calibration
from radgloss.ontology.concepts import MODALITIES
from radgloss.storage.formats import Settings

RuleKind = Literal["expected-f1", "threshold", "per-concept"]
Method = Literal["union", "mean", "vote"]
_CANDIDATES = 24


class Rule(Settings):
    """How scores become a set of concepts."""

    kind: RuleKind = "threshold"
    threshold: float = 0.5
    thresholds: dict[str, float] = {}  # by CUI, where they differ from `threshold`
    unlisted: float = 0.0  # concepts an image has, on average, that the model does not know
    one_modality: bool = False


class Combination(Settings):
    """How an ensemble joins its members' concepts. The rule and the calibration are for their mean."""

    method: Method = "union"
    rule: Rule = Rule()
    calibration: Calibration = Calibration()


def modality_columns(cuis: Sequence[str]) -> list[int]:
    return [column for column, cui in enumerate(cuis) if cui in MODALITIES]


def _best_expected_f1(scores: np.ndarray, unlisted: float) -> np.ndarray:
    """The top k, for the k with the highest expected F1.

    A chosen concept adds 2 / (k + number of true concepts) when it is true. Given that it is, that number is
    about 1 plus the sum of the other scores; its variance gives the second-order term.
    """
    likeliest = np.argpartition(-scores, min(_CANDIDATES, scores.shape[1]) - 1)[:, :_CANDIDATES]
    order = np.take_along_axis(likeliest, np.argsort(-np.take_along_axis(scores, likeliest, 1)), 1)
    top = np.take_along_axis(scores, order, 1)
    sizes = np.arange(1, top.shape[1] + 1)
    true_count = scores.sum(1, keepdims=True) + unlisted + 1 - top
    variance = (scores * (1 - scores)).sum(1, keepdims=True) - top * (1 - top)
    divisor = sizes[:, None] + true_count[:, None, :]
    gains = 2 * top[:, None, :] / divisor * (1 + variance[:, None, :] / divisor**2)
    best_size = np.tril(gains).sum(2).argmax(1) + 1
    chosen = np.zeros(scores.shape, bool)
    np.put_along_axis(chosen, order, sizes <= best_size[:, None], 1)
    return chosen


def keep_one_modality(chosen: np.ndarray, scores: np.ndarray, columns: list[int]) -> None:
    if columns:
        chosen[:, columns] = False
        chosen[np.arange(len(chosen)), np.take(columns, scores[:, columns].argmax(1))] = True


def choose(scores: np.ndarray, rule: Rule, cuis: Sequence[str]) -> np.ndarray:
    if not len(cuis):
        return np.zeros(scores.shape, bool)
    if rule.kind == "expected-f1":
        chosen = _best_expected_f1(scores, rule.unlisted)
    else:
        chosen = scores >= [rule.thresholds.get(cui, rule.threshold) for cui in cuis]
    if rule.one_modality:
        keep_one_modality(chosen, scores, modality_columns(cuis))
    return chosen


class Members:
    """The scores and choices of several models, over all their concepts. One that lacks a concept abstains."""

    def __init__(self, members: Sequence[tuple[Sequence[str], np.ndarray, Rule]]) -> None:
        self.cuis = list(dict.fromkeys(cui for cuis, _, _ in members for cui in cuis))
        column, shape = {cui: at for at, cui in enumerate(self.cuis)}, (len(members[0][1]), len(self.cuis))
        self._total, self._best = np.zeros((2, *shape), np.float32)
        self._votes, self._voters = np.zeros(shape, np.int16), np.zeros(len(self.cuis), np.int16)
        for cuis, scores, rule in members:
            columns = [column[cui] for cui in cuis] if len(members) > 1 else slice(None)
            self._total[:, columns] += scores
            self._best[:, columns] = np.maximum(self._best[:, columns], scores)
            self._votes[:, columns] += choose(scores, rule, cuis)
            self._voters[columns] += 1

    @property
    def mean_logits(self) -> np.ndarray:
        mean = (self._total / self._voters).clip(1e-6, 1 - 1e-6)
        return np.log(mean / (1 - mean))

    def combined(self, how: Combination) -> tuple[np.ndarray, np.ndarray]:
        """The scores, and the choice among them."""
        if how.method == "union":
            return self._best, self._votes > 0
        if how.method == "vote":
            return self._total / self._voters, self._votes > self._voters // 2
        return (scores := how.calibration.probabilities(self.mean_logits)), choose(scores, how.rule, self.cuis)
