"""Finds how best to combine members, from their scores on labelled images."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from radgloss.datasets.examples import Example
from radgloss.f1 import f1
from radgloss.heads.calibration import platt_scaling
from radgloss.heads.rules import FINE_GRID, Truth, f1_by_level, fit_rule
from radgloss.heads.selection import Combination, Members, Method, Rule, RuleKind, aligned, choose

METHODS: tuple[Method, ...] = ("union", "mean", "vote")
RULES: tuple[RuleKind, ...] = ("expected-f1", "global", "per-concept")
_MOST_FOR_EVERY_SUBSET = 10
_SHORTLIST = 24  # of an image's concepts, besides those that a member chose
_GREEDY_ROUNDS = 24
_FOLDS = 5
_LOGITS_TO_CALIBRATE = 1_000_000

Scored = tuple[list[str], np.ndarray, Rule]  # a member's concepts, its scores, and its own way to choose


@dataclass(frozen=True)
class Candidate:
    """Some of the members, one way to combine them, and its scores. A mean's rule is scored by cross-validation."""

    members: tuple[str, ...]
    combination: Combination
    f1: float
    micro_f1: float
    weights: tuple[float, ...] = ()

    @property
    def how(self) -> Method:
        return self.combination.method

    @property
    def label(self) -> str:
        return self.how if len(self.members) > 1 else "alone"

    @property
    def setting(self) -> str:
        if share := self.combination.vote_share:
            return f"{round(share * len(self.members))} of {len(self.members)}"
        return self.combination.rule.kind if self.how == "mean" else ""


class _Shortlist:
    """Only the concepts that an image might get, as flat arrays, so that a trial takes milliseconds."""

    def __init__(self, members: Sequence[Scored], examples: Sequence[Example]) -> None:
        cuis, places = aligned([own for own, _, _ in members])
        truth, choices = Truth.of(examples, cuis), []
        best, listed = np.zeros(truth.matrix.shape, np.float32), np.zeros(truth.matrix.shape, bool)
        for (own, scores, rule), columns in zip(members, places, strict=True):
            best[:, columns] = np.maximum(best[:, columns], scores)
            rows, chosen = np.nonzero(choose(scores, rule, own))
            choices.append(rows * len(cuis) + np.arange(len(cuis))[columns][chosen])
            listed.flat[choices[-1]] = True
        likeliest = np.argpartition(-best, min(_SHORTLIST, len(cuis)) - 1)[:, :_SHORTLIST]
        listed[np.arange(len(best))[:, None], likeliest] |= np.take_along_axis(best, likeliest, 1) >= FINE_GRID[0]
        self._rows, entry_columns = np.divmod(entries := np.flatnonzero(listed), len(cuis))
        self._is_true, self._sizes = truth.matrix.flat[entries], truth.sizes
        self._scores, self._knows = np.zeros((2, len(members), len(entries)), np.float32)
        self._chose = np.zeros(self._scores.shape, bool)
        for at, ((own, scores, _), columns) in enumerate(zip(members, places, strict=True)):
            (own_column := np.full(len(cuis), -1))[columns] = np.arange(len(own))
            self._knows[at] = own_column[entry_columns] >= 0
            self._scores[at] = scores[self._rows, own_column[entry_columns]] * self._knows[at]
            self._chose[at, np.searchsorted(entries, choices[at])] = True

    def _f1_by_level(self, levels: np.ndarray, top: int) -> np.ndarray:
        used = np.flatnonzero(levels)
        return f1_by_level(self._rows[used], levels[used], self._is_true[used], self._sizes, top)

    def _scored(self, chosen: np.ndarray) -> tuple[float, float]:
        micro = f1((chosen & self._is_true).sum(), chosen.sum(), self._sizes.sum(), 0)
        return float(self._f1_by_level(chosen.astype(int), 1)[0]), float(micro)

    def union(self, numbers: Sequence[int]) -> tuple[float, float]:
        return self._scored(self._chose[list(numbers)].any(0))

    def vote(self, numbers: Sequence[int]) -> tuple[float, float, float]:
        """With the share of votes that does best. Of equally good ones, the nearest to a majority."""
        count, rows = len(numbers), list(numbers)
        levels = (self._chose[rows].sum(0) * count // self._knows[rows].sum(0).clip(min=1)).astype(int)
        by_level = self._f1_by_level(levels, count)
        least = max(range(1, count + 1), key=lambda own: (by_level[own - 1], -abs(own - count // 2 - 1)))
        return *self._scored(levels >= least), least / count

    def mean_f1(self, numbers: Sequence[int]) -> float:
        """At the best global threshold. A member that is listed twice weighs double."""
        weights = np.bincount(numbers, minlength=len(self._scores)).astype(np.float32)
        mean = weights @ self._scores / (weights @ self._knows).clip(min=1)
        return float(
            self._f1_by_level((mean / FINE_GRID[0]).astype(int).clip(max=len(FINE_GRID)), len(FINE_GRID)).max()
        )


def _greedily(count: int, score: Callable[[list[int]], float], repeats: bool = False) -> Iterator[list[int]]:
    """Ever longer lists of members. Each adds the one that helps most (Caruana et al., 2004)."""
    chosen: list[int] = []
    for _ in range(_GREEDY_ROUNDS if repeats else count):
        left = [number for number in range(count) if repeats or number not in chosen]
        yield (chosen := max(([*chosen, number] for number in left), key=score))


def _fold_numbers(examples: Sequence[Example]) -> np.ndarray:
    groups = np.unique([example.group or example.id for example in examples], return_inverse=True)[1]
    return np.random.default_rng(0).permutation(groups.max() + 1)[groups] % _FOLDS


def means(
    members: dict[str, Scored], weights: Sequence[float], examples: Sequence[Example], rules: Sequence[RuleKind]
) -> Iterator[Candidate]:
    """One for each rule. Each is fitted on all the images, and scored on folds that it was not fitted on."""
    joined, folds = Members(list(members.values()), weights), _fold_numbers(examples)
    logits, truth = joined.mean_logits, Truth.of(examples, joined.cuis)

    def fitted(rows: np.ndarray) -> list[Combination]:
        sample = rows[:: 1 + len(rows) * logits.shape[1] // _LOGITS_TO_CALIBRATE]
        calibration = platt_scaling(logits[sample], truth.matrix[sample])  # expected F1 needs true probabilities
        scores, part = calibration.probabilities(logits[rows]), truth.part(rows)
        own = (fit_rule(kind, scores, part, joined.cuis) for kind in rules)
        return [Combination(method="mean", rule=rule, calibration=calibration) for rule in own]

    chosen = np.zeros((len(rules), *logits.shape), bool)
    for held in (folds == fold for fold in np.unique(folds)):
        for own, how in zip(chosen, fitted(np.flatnonzero(~held | held.all())), strict=True):
            own[held] = choose(how.calibration.probabilities(logits[held]), how.rule, joined.cuis)
    for own, how in zip(chosen, fitted(np.arange(len(logits))), strict=True):
        yield Candidate(tuple(members), how, truth.f1(own), truth.micro_f1(own), tuple(weights))


def search(
    members: dict[str, Scored], examples: Sequence[Example], methods: Sequence[Method], keep_all: bool
) -> list[Candidate]:
    """Best first."""
    names, count, shortlist = list(members), len(members), _Shortlist(list(members.values()), examples)
    everyone, found = list(range(count)), list[Candidate]()

    def named(numbers: Sequence[int]) -> tuple[str, ...]:
        return tuple(names[number] for number in sorted(numbers))

    def add_unions(subsets: Iterable[Sequence[int]]) -> None:
        found.extend(Candidate(named(own), Combination(), *shortlist.union(own)) for own in subsets)

    if count == 1 or not keep_all:
        add_unions([number] for number in everyone)
    if count == 1:
        return found
    if "union" in methods:
        if keep_all or count <= _MOST_FOR_EVERY_SUBSET:
            add_unions(
                own for size in range(count if keep_all else 2, count + 1) for own in combinations(everyone, size)
            )
        else:
            add_unions(list(_greedily(count, lambda own: shortlist.union(own)[0]))[1:])
    if "vote" in methods:
        for own in [everyone] if keep_all else list(_greedily(count, lambda own: shortlist.vote(own)[0]))[1:]:
            score, micro, share = shortlist.vote(own)
            found.append(Candidate(named(own), Combination(method="vote", vote_share=share), score, micro))
    if "mean" in methods:
        best = everyone if keep_all else max(_greedily(count, shortlist.mean_f1, repeats=True), key=shortlist.mean_f1)
        uses = Counter(sorted(best))
        found += means({names[at]: members[names[at]] for at in uses}, list(map(float, uses.values())), examples, RULES)
    return sorted(found, key=lambda candidate: -candidate.f1)
