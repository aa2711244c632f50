"""A linear probe from a few marked embeddings, against the many that are not marked."""

from typing import NamedTuple

import numpy as np

from radgloss.heads.calibration import Calibration

SHRINKAGE = 20.0  # of the covariance, in units of its mean variance
RIDGES = (8.0, 1.0, 0.1)  # in units of an average image's likeness to itself
_CLEARLY_BETTER = 0.05
LEAST_TO_STATE, LEAST_TO_MEASURE = 3, 5  # marks of each kind
_MOST_SAMPLED = 4000


class Probe(NamedTuple):
    weights: np.ndarray
    bias: float
    held_out: np.ndarray  # each mark's logit when it is left out

    def probabilities(self, vectors: np.ndarray) -> np.ndarray:
        return Calibration().probabilities(vectors @ self.weights + self.bias)


class Background:
    """How a collection's embeddings spread. Whitening by it keeps modality and region from drowning all else."""

    def __init__(self, vectors: np.ndarray) -> None:
        sample = vectors[:: 1 + len(vectors) // _MOST_SAMPLED]
        self._mean = sample.mean(0)
        covariance = (centred := sample - self._mean).T @ centred / len(sample)
        shrunk = covariance + (SHRINKAGE * covariance.diagonal().mean() + 1e-9) * np.eye(len(covariance))
        precision = np.linalg.inv(shrunk)
        self._precision = (precision / ((precision * covariance).sum() + 1e-9)).astype(np.float32)

    def fit(self, marked: np.ndarray, truth: np.ndarray) -> Probe:
        """The smoothest fit, unless a closer one clearly does better on the marks that it leaves out."""
        ridges = RIDGES if min(truth.sum(), (~truth).sum()) >= LEAST_TO_MEASURE else RIDGES[:1]
        probes = [self.fit_with(ridge, marked, truth) for ridge in ridges]
        ordered = [(each.held_out[truth, None] > each.held_out[~truth]).sum() for each in probes]
        return next(
            each for each, own in zip(probes, ordered, strict=True) if own >= max(ordered) * (1 - _CLEARLY_BETTER)
        )

    def fit_with(self, ridge: float, marked: np.ndarray, truth: np.ndarray) -> Probe:
        """Kernel ridge regression, in which an average image scores as a no."""
        directions = (centred := marked - self._mean) @ self._precision
        inverse = np.linalg.inv(directions @ centred.T + ridge * np.eye(len(marked)))
        held_out, weights = truth - (duals := inverse @ truth) / inverse.diagonal(), duals @ directions
        yes, no = (
            held_out[side] if side.sum() > 1 else np.array([default])
            for side, default in ((truth, 0.5 / (1 + ridge)), (~truth, 0))
        )
        gap, middle = max(yes.mean() - no.mean(), 0.002), (yes.mean() + no.mean()) / 2
        slope = gap / ((yes.var() + no.var()) / 2 + gap**2 / 16)
        return Probe(
            (slope * weights).astype(np.float32),
            float(-slope * (middle + self._mean @ weights)),
            slope * (held_out - middle),
        )
