"""Scores become sets of concepts."""

from collections.abc import Sequence
from functools import cached_property
from typing import Literal

import numpy as np

from radgloss.heads.calibration import Calibration
from radgloss.ontology.concepts import MODALITIES
from radgloss.storage.formats import Settings

RuleKind = Literal["expected-f1", "threshold", "global", "per-concept"]  # threshold is the paper's, by micro-F1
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
    vote_share: float | None = None  # of the members that know a concept, for a vote to pass. Default: a majority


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


def aligned(cuis: Sequence[Sequence[str]]) -> tuple[list[str], list[list[int] | slice]]:
    """All of several models' concepts, and where each model's lie among them."""
    joined = list(dict.fromkeys(cui for own in cuis for cui in own))
    column = {cui: at for at, cui in enumerate(joined)}
    return joined, [slice(len(own)) if own == joined[: len(own)] else [column[cui] for cui in own] for own in cuis]


class Members:
    """The scores and choices of several models, over all their concepts. One that lacks a concept abstains."""

    def __init__(self, members: Sequence[tuple[Sequence[str], np.ndarray, Rule]], weights: Sequence[float] = ()):
        self._members, self._weights = members, weights or [1] * len(members)
        self.cuis, self._columns = aligned([cuis for cuis, _, _ in members])
        self._shape = len(members[0][1]), len(self.cuis)

    @cached_property
    def mean(self) -> np.ndarray:
        total, weights = np.zeros(self._shape, np.float32), np.zeros(len(self.cuis), np.float32)
        for (_, scores, _), columns, weight in zip(self._members, self._columns, self._weights, strict=True):
            total[:, columns] += weight * scores
            weights[columns] += weight
        return total / weights

    @cached_property
    def mean_logits(self) -> np.ndarray:
        return np.log((mean := self.mean.clip(1e-6, 1 - 1e-6)) / (1 - mean))

    def combined(self, how: Combination) -> tuple[np.ndarray, np.ndarray]:
        """The scores, and the choice among them."""
        if how.method == "mean":
            return (scores := how.calibration.probabilities(self.mean_logits)), choose(scores, how.rule, self.cuis)
        best, votes = np.zeros(self._shape, np.float32), np.zeros(self._shape, np.int16)
        voters = np.zeros(len(self.cuis), np.int16)
        for (cuis, scores, rule), columns in zip(self._members, self._columns, strict=True):
            best[:, columns] = np.maximum(best[:, columns], scores)
            votes[:, columns] += choose(scores, rule, cuis)
            voters[columns] += 1
        if how.method == "union":
            return best, votes > 0
        return self.mean, votes > voters // 2 if how.vote_share is None else votes >= how.vote_share * voters - 1e-6
