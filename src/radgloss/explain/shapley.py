"""SHAP values by masking, from sampled orders of the players."""

from collections.abc import Callable

import numpy as np


def shapley_values(worth: Callable[[np.ndarray], np.ndarray], players: int, orders: int) -> tuple[np.ndarray, float]:
    """Each player's value, and the worth of nobody. The values sum to the worth of everybody less that.

    `worth` takes one row of booleans a coalition. Each order is also walked backwards, which cancels the error that
    comes from pairs of players.
    """
    random = np.random.default_rng(0)
    forwards = np.array([random.permutation(players) for _ in range(orders // 2)])
    arrivals = np.vstack([forwards, players - 1 - forwards])
    coalitions = arrivals[:, None, :] < np.arange(players + 1)[:, None]
    distinct, which = np.unique(coalitions.reshape(-1, players), axis=0, return_inverse=True)
    worths = worth(distinct).astype(float)[which.ravel()].reshape(len(arrivals), players + 1)
    return np.take_along_axis(np.diff(worths), arrivals, 1).mean(0), float(worths[0, 0])
