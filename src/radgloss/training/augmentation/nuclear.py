"""The many looks of PET and scintigraphy, which a corpus has few of."""

import cv2
import numpy as np
from numpy.random import Generator

from radgloss.preprocessing.borders import to_grey

_COLOUR_MAPS = (cv2.COLORMAP_HOT, cv2.COLORMAP_HOT, cv2.COLORMAP_JET, cv2.COLORMAP_INFERNO, cv2.COLORMAP_TURBO)


def _coloured(uptake: np.ndarray, random: Generator) -> np.ndarray:
    return cv2.applyColorMap(uptake, int(random.choice(_COLOUR_MAPS)))[..., ::-1].copy()


def restyled(pixels: np.ndarray, random: Generator) -> np.ndarray:
    """A grey scan becomes light on dark, dark on light, or colour."""
    grey = to_grey(pixels)
    if pixels.ndim == 3 and np.abs(pixels[..., 0].astype(np.int16) - grey).mean() > 2:
        return pixels
    uptake = 255 - grey if np.median(grey) > 127 else grey
    return (uptake, 255 - uptake, _coloured(uptake, random))[random.choice([0, 0, 1, 1, 2])]


def pet_from_ct(pixels: np.ndarray, random: Generator) -> np.ndarray:
    """Made-up uptake inside the body of a CT slice, alone or fused with it."""
    grey, side = to_grey(pixels), int(random.integers(48, 110))
    small = cv2.resize(grey, (side, side), interpolation=cv2.INTER_AREA).astype(np.float32)
    patches = cv2.resize(random.normal(0, 0.6, (9, 9)).astype(np.float32), small.shape, interpolation=cv2.INTER_CUBIC)
    uptake = np.minimum(small / 90, 1) * np.exp(patches) * random.uniform(20, 70)
    inside = np.argwhere(small > 60)
    for row, column in random.choice(inside, random.integers(1, 4)).tolist() if len(inside) else ():
        cv2.circle(uptake, (column, row), int(random.integers(1, 2 + side // 20)), random.uniform(200, 600), -1)
    uptake = cv2.GaussianBlur(uptake * random.gamma(6, 1 / 6, uptake.shape), (0, 0), random.uniform(0.7, 1.4))
    uptake = cv2.resize(uptake.clip(0, 255).astype(np.uint8), grey.shape[::-1], interpolation=cv2.INTER_CUBIC)
    if random.random() < 0.5:
        return restyled(uptake, random)
    return cv2.addWeighted(cv2.cvtColor(grey, cv2.COLOR_GRAY2RGB), 0.55, _coloured(uptake, random), 0.65, 0)
