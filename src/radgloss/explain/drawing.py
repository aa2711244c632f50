"""Lays a map over the image that it explains."""

import cv2
import numpy as np

from radgloss.preprocessing.borders import Box, to_grey

_AGAINST = np.array([60, 140, 255], np.float32)


def placed(grid: np.ndarray, box: Box, shape: tuple[int, ...], smooth: bool) -> np.ndarray:
    """A grid that covers `box`, at the size of the whole image."""
    full = np.zeros(shape[:2], np.float32)
    size = box.right - box.left, box.bottom - box.top
    box.crop(full)[:] = cv2.resize(
        grid.astype(np.float32), size, interpolation=cv2.INTER_CUBIC if smooth else cv2.INTER_NEAREST_EXACT
    )
    return full


def overlay(pixels: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Red to yellow for the concept, blue against it, and the plain image where the map is silent."""
    levels = np.linspace(-1, 1, 256, dtype=np.float32)[:, None]
    warm = np.column_stack([np.full(256, 255), 230 * np.clip(2 * levels - 1, 0, 1), np.zeros(256)])
    opacity = 0.6 * np.abs(levels)
    colours = (np.where(levels > 0, warm, _AGAINST) * opacity).astype(np.uint8)
    level = cv2.convertScaleAbs(values, alpha=127.5 / (float(np.abs(values).max()) or 1), beta=127.5)
    dimmed = cv2.multiply(to_grey(pixels), cv2.LUT(level, (255 * (1 - opacity)).astype(np.uint8)), scale=1 / 255)
    return cv2.add(cv2.cvtColor(dimmed, cv2.COLOR_GRAY2RGB), cv2.applyColorMap(level, colours[:, None]))
