"""Fits calibration and the decision rule, on valid."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from radgloss.runtime.branch import probabilities
from radgloss.runtime.choice import choose, modality_columns
from radgloss.runtime.config import Calibration, Rule, RuleKind
from radgloss.training.targets import Labels

THRESHOLD_GRID = np.arange(1, 10) / 10
_LEAST_FOR_OWN_THRESHOLD = 10


@dataclass(frozen=True)
class Truth:
    matrix: np.ndarray  # images x the model's labels
    sizes: np.ndarray  # counts the labels that the model does not know too

    @classmethod
    def of(cls, labels: Labels) -> Truth:
        return cls(labels.dense(np.flatnonzero(labels.known)), labels.sizes[labels.known])

    def f1(self, chosen: np.ndarray) -> float:
        sizes = chosen.sum(1) + self.sizes
        return float(np.where(sizes, 2 * (chosen & self.matrix).sum(1) / sizes.clip(1), 1).mean())

    def micro_f1(self, chosen: np.ndarray) -> float:
        return float(2 * (chosen & self.matrix).sum() / max(1, chosen.sum() + self.sizes.sum()))


def fit_calibration(logits: np.ndarray, truth: np.ndarray) -> Calibration:
    """Platt scaling, with one slope for all labels. Too little data leaves the scores as they are."""
    from sklearn.linear_model import LogisticRegression

    if truth.sum() < 50 or truth.all():
        return Calibration()
    stride = 1 + len(logits) * logits.shape[1] // 5_000_000
    fitted = LogisticRegression().fit(logits[::stride].reshape(-1, 1), truth[::stride].ravel())
    scale, shift = float(fitted.coef_[0, 0]), float(fitted.intercept_[0])
    return Calibration(scale=scale, shift=shift) if scale > 0 else Calibration()


def _own_thresholds(scores: np.ndarray, truth: Truth, cuis: Sequence[str], threshold: float) -> dict[str, float]:
    """Each common concept in turn gets the threshold that is best for the primary F1."""
    chosen = scores >= threshold
    hits, sizes, own = (chosen & truth.matrix).sum(1), chosen.sum(1) + truth.sizes, {}
    grid = np.array(sorted(np.arange(2, 19) / 20, key=lambda value: abs(value - threshold)))
    for column in np.flatnonzero(truth.matrix.sum(0) >= _LEAST_FOR_OWN_THRESHOLD).tolist():
        change = (scores[:, column] >= grid[:, None]).astype(int) - chosen[:, column]
        best = int((2 * (hits + change * truth.matrix[:, column]) / (sizes + change).clip(1)).mean(1).argmax())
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


def fit_decision(
    kind: RuleKind, calibrate: bool, logits: np.ndarray, labels: Labels, cuis: Sequence[str]
) -> tuple[Calibration, Rule, float]:
    """The calibration, the rule, and the primary F1 that they reach."""
    logits, truth = logits[labels.known], Truth.of(labels)
    if not len(logits):
        return Calibration(), Rule(), 0.0
    calibration = fit_calibration(logits, truth.matrix) if calibrate else Calibration()
    scores = probabilities(logits, calibration)
    rule = fit_rule(kind, scores, truth, cuis)
    return calibration, rule, truth.f1(choose(scores, rule, cuis))


def fit_domain_threshold(valid_logits: np.ndarray) -> float:
    """Turns away at most 2% of the valid images, and none that the head is fairly sure of."""
    return float(min(np.quantile(valid_logits, 0.02, method="lower") - 1e-3, 4.0))
