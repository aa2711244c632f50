"""A fingerprint that survives resizing, compression, borders and a change of brightness."""

import cv2
import numpy as np

from radgloss.preprocessing.borders import to_grey
from radgloss.preprocessing.steps import apply_steps

# Its two parts. Cropping finds a copy inside a border, but compression can move the crop.
CROPPED, WHOLE = slice(0, 16**2), slice(16**2, 16**2 + 24**2)


def _detail(pixels: np.ndarray, side: int) -> np.ndarray:
    """A small picture of the local contrast. Without the coarse shading, two chest films no longer look alike."""
    small = cv2.resize(to_grey(np.ascontiguousarray(pixels)), (side, side), interpolation=cv2.INTER_AREA).astype(
        np.float32
    )
    detail = (small - cv2.blur(small, (3, 3))).ravel()
    return detail / max(float(np.linalg.norm(detail)), 1e-3)


def signature(pixels: np.ndarray) -> np.ndarray:
    cropped = apply_steps(pixels, ("stretch", "white-border", "black-margin"))[0]
    return np.concatenate([_detail(cropped, 16), _detail(pixels, 24)])
