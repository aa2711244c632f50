"""Planes, the order of slices, and which of them to look at. Directions are DICOM's: to the left, back and head."""

import math
from collections.abc import Sequence

PLANES = ("sagittal", "coronal", "axial")  # by the direction that they face
COUNTED_TOWARD = (1, 1, -1)  # slices are counted from the right, the front or the head
_MOST_TILT = math.radians(35)
_MM_BETWEEN_SAMPLES = 45
_FEWEST_SAMPLES, _MOST_SAMPLES = 5, 21


def normal_of(orientation: Sequence[float]) -> list[float] | None:
    """The unit vector along which slices are counted, from the directions of a slice's rows and columns."""
    if len(orientation) != 6:
        return None
    a, b, c, d, e, f = orientation
    normal = [b * f - c * e, c * d - a * f, a * e - b * d]
    if not 1e-6 < (length := math.hypot(*normal)) < math.inf:
        return None
    axis = max(range(3), key=lambda at: abs(normal[at]))
    return [each / math.copysign(length, normal[axis]) * COUNTED_TOWARD[axis] for each in normal]


def plane_of(orientation: Sequence[float]) -> str | None:
    if not (normal := normal_of(orientation)):
        return None
    return next(
        (plane for plane, part in zip(PLANES, normal, strict=True) if abs(part) > math.cos(_MOST_TILT)), "oblique"
    )


def position_along(orientation: Sequence[float], corner: Sequence[float]) -> float | None:
    normal = normal_of(orientation)
    return math.sumprod(normal, corner) if normal and len(corner) == 3 else None


def sample_places(count: int, length_mm: float = 0) -> list[int]:
    """Evenly spaced, from 0. The middle one is `count // 2`."""
    wanted = int(min(max(length_mm / _MM_BETWEEN_SAMPLES, _FEWEST_SAMPLES), _MOST_SAMPLES)) | 1
    return sorted({(2 * part + 1) * count // (2 * wanted) for part in range(wanted)})
