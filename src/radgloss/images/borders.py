"""Finds the part of a figure that is the image itself."""

from typing import NamedTuple

import cv2
import numpy as np

_WHITE = 235  # leaves room for JPEG ringing
_BLACK = 16
_SMALLEST_SIDE = 16


class Box(NamedTuple):
    left: int
    top: int
    right: int
    bottom: int

    def crop(self, pixels: np.ndarray) -> np.ndarray:
        return pixels[self.top : self.bottom, self.left : self.right]


def to_grey(pixels: np.ndarray) -> np.ndarray:
    return pixels if pixels.ndim == 2 else cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)


def _bounds(content: np.ndarray) -> Box:
    """The rows and columns of a mask that hold more than specks; all of it if that leaves next to nothing."""
    height, width = content.shape
    rows = np.flatnonzero(cv2.reduce(content, 1, cv2.REDUCE_SUM, dtype=cv2.CV_32S) > 0.01 * width)
    columns = np.flatnonzero(cv2.reduce(content, 0, cv2.REDUCE_SUM, dtype=cv2.CV_32S) > 0.01 * height)
    if min(rows.size, columns.size) < _SMALLEST_SIDE:
        return Box(0, 0, width, height)
    return Box(int(columns[0]), int(rows[0]), int(columns[-1]) + 1, int(rows[-1]) + 1)


def inside_white_border(pixels: np.ndarray) -> Box:
    """A border ends at a straight edge. White that meets a ragged outline is the image's own, and stays."""
    content = cv2.threshold(to_grey(pixels), _WHITE, 1, cv2.THRESH_BINARY_INV)[1]
    whole, box = Box(0, 0, content.shape[1], content.shape[0]), _bounds(content)
    if box == whole:
        return whole
    inner = box.crop(content)
    edges = (inner[:, 1], inner[1], inner[:, -2], inner[-2])
    return Box(*(cut if edge.mean() > 0.6 else kept for cut, kept, edge in zip(box, whole, edges, strict=True)))


def inside_black_margin(pixels: np.ndarray) -> Box:
    return _bounds(cv2.threshold(to_grey(pixels), _BLACK, 1, cv2.THRESH_BINARY)[1])
