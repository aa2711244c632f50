"""A fingerprint that survives resizing, compression, borders and a change of brightness."""

import cv2
import numpy as np

from radgloss.preprocessing.borders import to_grey
from radgloss.preprocessing.steps import apply_steps


def signature(pixels: np.ndarray) -> np.ndarray:
    """A small picture of the local contrast. Without the coarse shading, two chest films no longer look alike."""
    cropped = to_grey(np.ascontiguousarray(apply_steps(pixels, ("stretch", "white-border", "black-margin"))[0]))
    small = cv2.resize(cropped, (16, 16), interpolation=cv2.INTER_AREA).astype(np.float32)
    detail = (small - cv2.blur(small, (3, 3))).ravel()
    return detail / max(float(np.linalg.norm(detail)), 1e-3)
