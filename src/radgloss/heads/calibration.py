"""Logits become probabilities that mean what they say."""

import numpy as np

from radgloss.storage.formats import Settings

_MOST_LOGITS = 5_000_000


def softmax(logits: np.ndarray) -> np.ndarray:
    raised = np.exp(logits - logits.max(1, keepdims=True))
    return raised / raised.sum(1, keepdims=True)


class Calibration(Settings):
    scale: float = 1.0
    shift: float = 0.0

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        return 1 / (1 + np.exp(-(self.scale * logits + self.shift).clip(-60, 60)))


def platt_scaling(logits: np.ndarray, truth: np.ndarray) -> Calibration:
    """With one slope for all labels. Too little data leaves the scores as they are."""
    from sklearn.linear_model import LogisticRegression

    if truth.sum() < 50 or truth.all():
        return Calibration()
    stride = 1 + logits.size // _MOST_LOGITS
    fitted = LogisticRegression().fit(logits[::stride].reshape(-1, 1), truth[::stride].ravel())
    scale, shift = float(fitted.coef_[0, 0]), float(fitted.intercept_[0])
    return Calibration(scale=scale, shift=shift) if scale > 0 else Calibration()


def temperature_scaling(logits: np.ndarray, truth: np.ndarray) -> Calibration:
    """For a choice of one label, where any that `truth` marks is right."""
    if len(logits) < 20:
        return Calibration()
    scales = np.geomspace(0.25, 2, 31).tolist()
    return Calibration(scale=max(scales, key=lambda each: np.log((softmax(each * logits) * truth).sum(1) + 1e-3).sum()))
