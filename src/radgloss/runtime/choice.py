"""Scores become sets of concepts."""

from collections.abc import Sequence

import numpy as np

from radgloss.corpus.runs import MOST_CONCEPTS
from radgloss.corpus.vocabulary import MODALITIES
from radgloss.runtime.config import Combination, Rule

_CANDIDATES = 24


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


class Vocabulary:
    """The concepts of several members, in one order."""

    def __init__(self, members: Sequence[Sequence[str]]) -> None:
        self.cuis = list(dict.fromkeys(cui for cuis in members for cui in cuis))
        column = {cui: at for at, cui in enumerate(self.cuis)}
        self._columns = [np.array([column[cui] for cui in cuis], int) for cuis in members]

    def spread(self, member: int, values: np.ndarray) -> np.ndarray:
        """A member's columns in the common order, with zeros for concepts that it does not know."""
        wide = np.zeros((len(values), len(self.cuis)), values.dtype)
        wide[:, self._columns[member]] = values
        return wide


def combine(
    scores: Sequence[np.ndarray],
    choices: Sequence[np.ndarray],
    how: Combination,
    mean_rule: Rule | None,
    cuis: list[str],
) -> tuple[np.ndarray, np.ndarray]:
    """An ensemble's scores and choice, from its members'."""
    if how == "union":
        return np.maximum.reduce(scores), np.logical_or.reduce(choices)
    mean = sum(scores[1:], scores[0]) / len(scores)
    if how == "vote":
        return mean, np.stack(choices).sum(0, np.int16) > len(choices) // 2
    assert mean_rule
    return mean, choose(mean, mean_rule, cuis)


def best_first(scores: np.ndarray, chosen: np.ndarray) -> list[int]:
    columns = np.flatnonzero(chosen)
    return columns[np.argsort(-scores[columns], kind="stable")][:MOST_CONCEPTS].tolist()
