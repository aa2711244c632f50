"""F1 and its parts, from counts or from arrays of counts."""

from typing import Any

import numpy as np


def share(part: Any, whole: Any, when_empty: Any = 0.0) -> Any:
    return np.where(whole > 0, part / np.maximum(whole, 1), when_empty)


def f1(hits: Any, predicted: Any, true: Any, when_empty: float = 1.0) -> Any:
    return share(2 * hits, predicted + true, when_empty)
