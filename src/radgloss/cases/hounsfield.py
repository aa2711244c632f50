"""CT values that come without a window."""

import numpy as np

SOFT_TISSUE, BRAIN = (-160.0, 240.0), (-5.0, 85.0)


def _share(values: np.ndarray, low: float, high: float) -> float:
    return float(np.mean((low <= values) & (values <= high))) if values.size else 0


def are_hounsfield(values: np.ndarray) -> bool:
    """Air lies at -1000 and soft tissue near 40, with little between or above."""
    air, tissue = _share(values, -1100, -900), _share(values, -150, 150)
    return air > 0.01 and tissue > max(0.01, _share(values, -750, -450), 4 * _share(values, 1900, np.inf))


def fitting_window(values: np.ndarray) -> tuple[float, float]:
    """A head is mostly brain and bone, with little fat."""
    body = values[values > -200]
    is_head = _share(body, 15, 48) > 0.25 and _share(body, 300, np.inf) > 0.1 and _share(body, -140, -40) < 0.15
    return BRAIN if is_head else SOFT_TISSUE
