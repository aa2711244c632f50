"""A score that can be recomputed on any resample of the images, and bootstrap intervals for it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

RESAMPLES = 1000
_DRAWS_AT_ONCE = 500_000


@dataclass(frozen=True)
class Score:
    value: float
    per_image: np.ndarray | None = None  # NaN for an image that the metric leaves out
    settings: dict[str, Any] = field(default_factory=dict)
    weights: np.ndarray | None = None  # each image's, in a pooled score

    @property
    def is_unofficial(self) -> bool:
        """A stand-in took the place of the challenge's model or linker."""
        return self.settings.get("official_model") is False or bool(self.settings.get("approximate"))

    @classmethod
    def pooled(cls, parts: np.ndarray, wholes: np.ndarray) -> Score:
        per_image, weights = parts / np.where(wholes > 0, wholes, np.nan), np.nan_to_num(wholes)
        return cls(float(np.nansum(parts) / max(1, weights.sum())), per_image, weights=weights)

    @classmethod
    def mean_of(cls, per_image: Any, **settings: Any) -> Score:
        values = np.asarray(per_image, float)
        return cls(mean_of_scored(values), values, settings)


def mean_of_scored(values: np.ndarray) -> float:
    scored = values[~np.isnan(values)]
    return float(scored.mean()) if scored.size else 0.0


def _resample_counts(images: int) -> Iterator[np.ndarray]:
    random, step = np.random.default_rng(0), max(1, _DRAWS_AT_ONCE // images)
    for start in range(0, RESAMPLES, step):
        draws = random.integers(0, images, (min(step, RESAMPLES - start), images), np.int32)
        yield np.array([np.bincount(draw, minlength=images) for draw in draws], float)


def intervals(columns: list[np.ndarray], weights: Sequence[np.ndarray | None] = ()) -> list[list[float]]:
    """A 95% percentile interval for the mean of each column, all from the same resamples of the images."""
    if not columns:
        return []
    values = np.column_stack(columns)
    scored = (~np.isnan(values)).astype(float)
    for column, own in enumerate(weights):
        scored[:, column] *= 1 if own is None else own
    values = np.nan_to_num(values) * scored
    means = np.vstack([counts @ values / (counts @ scored).clip(1) for counts in _resample_counts(len(values))])
    return np.percentile(means, [2.5, 97.5], axis=0).T.tolist()


def by_group(metrics: dict[str, np.ndarray], groups: np.ndarray, names: list[str]) -> dict[str, dict[str, Any]]:
    """For each metric and each group that has images: their number, mean and interval."""
    result: dict[str, dict[str, Any]] = {metric: {} for metric in metrics}
    for name in names:
        if (members := groups == name).any():
            columns = [values[members] for values in metrics.values()]
            for metric, own, bounds in zip(metrics, columns, intervals(columns), strict=True):
                result[metric][name] = {"images": len(own), "value": mean_of_scored(own), "interval": bounds}
    return result
