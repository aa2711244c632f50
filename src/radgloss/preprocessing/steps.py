"""The steps that a model records in training and repeats in inference."""

from collections.abc import Sequence
from typing import Literal

import cv2
import numpy as np

from radgloss.preprocessing.borders import Box, inside_black_margin, inside_white_border, to_grey
from radgloss.preprocessing.enhancement import denoise, enhance

Step = Literal["white-border", "black-margin", "stretch", "denoise", "enhance"]

cv2.setNumThreads(0)  # images are spread over threads already


def stretch(pixels: np.ndarray) -> np.ndarray:
    low, high = int(pixels.min()), int(pixels.max())
    if high - low in (0, 255):
        return pixels
    return cv2.convertScaleAbs(pixels, alpha=255 / (high - low), beta=-low * 255 / (high - low))


_CROPS = {"white-border": inside_white_border, "black-margin": inside_black_margin}
_FILTERS = {"stretch": stretch, "denoise": denoise, "enhance": enhance}


def apply_steps(pixels: np.ndarray, steps: Sequence[Step]) -> tuple[np.ndarray, Box]:
    """The result, and where in the original it lies."""
    left = top = 0
    for step in steps:
        if step in _CROPS:
            box = _CROPS[step](pixels)
            pixels, left, top = box.crop(pixels), left + box.left, top + box.top
        else:
            pixels = _FILTERS[step](pixels)
    return pixels, Box(left, top, left + pixels.shape[1], top + pixels.shape[0])


def to_square_rgb(pixels: np.ndarray, size: int) -> np.ndarray:
    """Squeezes the whole image in, because a centre crop would cut off anatomy."""
    while min(pixels.shape[:2]) >= 4 * size:  # exact halving is several times faster than a general area filter
        height, width = pixels.shape[0] // 2, pixels.shape[1] // 2
        pixels = cv2.resize(pixels[: 2 * height, : 2 * width], (width, height), interpolation=cv2.INTER_AREA)
    enlarging = max(pixels.shape[:2]) < size
    square = cv2.resize(pixels, (size, size), interpolation=cv2.INTER_CUBIC if enlarging else cv2.INTER_AREA)
    return cv2.cvtColor(square, cv2.COLOR_GRAY2RGB) if square.ndim == 2 else square


def prepare(pixels: np.ndarray, steps: Sequence[Step], size: int) -> np.ndarray:
    return to_square_rgb(apply_steps(pixels, steps)[0], size)


def is_featureless(pixels: np.ndarray) -> bool:
    """Blank, or noise: either way a pixel says nothing about its neighbour."""
    if min(pixels.shape[:2]) < 8:
        return True
    rows = to_grey(np.ascontiguousarray(pixels[:: max(1, len(pixels) // 48)])).astype(np.float32)
    variance = float(rows.var())
    return variance < 1 or float(np.square(rows[:, 1:] - rows[:, :-1]).mean()) > 1.6 * variance
