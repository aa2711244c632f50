"""Finds the part of a figure that is the image itself."""

from typing import NamedTuple

import cv2
import numpy as np

_WHITE = 235  # leaves room for JPEG ringing
_BLACK = 16
_SMALLEST_SIDE = 16
_WIDE_MARGIN = 0.55  # the most of the area that is left inside one
_LEAST_IN_BODY = 0.8  # of the lit pixels; thin anatomy, such as vessels, is not text


class Box(NamedTuple):
    left: int
    top: int
    right: int
    bottom: int

    @property
    def area(self) -> int:
        return (self.right - self.left) * (self.bottom - self.top)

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
    """A wide margin goes even if text is burned into it, so that the anatomy is not left small."""
    content = cv2.threshold(to_grey(pixels), _BLACK, 1, cv2.THRESH_BINARY)[1]
    box, lit = _bounds(content), cv2.countNonZero(content)
    if lit > _WIDE_MARGIN * box.area:
        return box
    thicker_than_text = np.ones((min(max(content.shape) // 64, *content.shape) * 2 + 1,) * 2, np.uint8)
    body = _bounds(cv2.morphologyEx(content, cv2.MORPH_OPEN, thicker_than_text, borderValue=0))
    edges_met = sum(own == outer for own, outer in zip(body, box, strict=True))  # a scanner's banner meets three
    is_wide = body.area < _WIDE_MARGIN * box.area and edges_met < 2
    return body if is_wide and cv2.countNonZero(body.crop(content)) > _LEAST_IN_BODY * lit else box
