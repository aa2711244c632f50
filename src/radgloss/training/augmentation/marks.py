"""What scanners and authors draw on an image: text, arrows and calipers."""

import string

import cv2
import numpy as np
from numpy.random import Generator

_CHARACTERS = np.array(list(string.ascii_letters + string.digits * 4 + "  ::./-"))
_INKS = ((255, 255, 255),) * 4 + ((0, 0, 0), (255, 0, 0), (255, 0, 0), (255, 255, 0), (40, 110, 230), (0, 220, 0))
_FONT = cv2.FONT_HERSHEY_SIMPLEX


def random_text(random: Generator, longest: int) -> str:
    return "".join(random.choice(_CHARACTERS, random.integers(3, longest)))


def as_rgb(pixels: np.ndarray) -> np.ndarray:
    """A copy that may be drawn on."""
    return cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB) if pixels.ndim == 2 else np.array(pixels, order="C")


def with_text(pixels: np.ndarray, random: Generator) -> np.ndarray:
    pixels = as_rgb(pixels)
    height, width = pixels.shape[:2]
    pitch, ink = max(4, height * random.uniform(0.025, 0.05)), (int(random.integers(190, 256)),) * 3
    for corner in random.permutation(4)[: random.integers(2, 5)]:
        for line in range(random.integers(2, 6)):
            text, scale = random_text(random, 20), pitch / 32
            left = width - cv2.getTextSize(text, _FONT, scale, 1)[0][0] - 3 if corner % 2 else 3
            top = height - (line + 0.5) * pitch if corner // 2 else (line + 1) * pitch
            cv2.putText(pixels, text, (left, int(top)), _FONT, scale, ink, 1, cv2.LINE_AA)
    return pixels


def _stroke(pixels: np.ndarray, random: Generator, longest: float) -> tuple[np.ndarray, np.ndarray]:
    """A point in the middle of the picture, and a step away from it."""
    size, angle = np.array(pixels.shape[1::-1]), random.uniform(0, 2 * np.pi)
    length = size.mean() * random.uniform(0.4, 1) * longest
    return size * random.uniform(0.25, 0.75, 2), length * np.array([np.cos(angle), np.sin(angle)])


def with_arrows(pixels: np.ndarray, random: Generator) -> np.ndarray:
    pixels, ink = as_rgb(pixels), _INKS[random.integers(len(_INKS))]
    head, shaft = random.uniform(0.25, 0.45), random.uniform(0.02, 0.12)
    for _ in range(random.choice([1, 1, 1, 2, 3])):
        tip, along = _stroke(pixels, random, 0.16)
        side = [(head, shaft + head / 3), (head, shaft), (1, shaft)]
        outline = np.array([(0, 0), *side, *((back, -out) for back, out in reversed(side))])
        corners = tip + outline @ np.array([along, (-along[1], along[0])])
        cv2.fillPoly(pixels, [corners.round().astype(np.int32)], ink, cv2.LINE_AA)
    return pixels


def with_calipers(pixels: np.ndarray, random: Generator) -> np.ndarray:
    pixels, ink = as_rgb(pixels), _INKS[random.integers(len(_INKS))]
    for _ in range(random.integers(1, 3)):
        start, along = _stroke(pixels, random, 0.3)
        ends = [start.astype(int).tolist(), (start + along).astype(int).tolist()]
        cv2.line(pixels, *ends, ink, 1, cv2.LINE_AA)
        for end in ends:
            cv2.drawMarker(pixels, end, ink, cv2.MARKER_CROSS, 6)
        cv2.putText(pixels, f"{random.uniform(2, 90):.1f} mm", ends[1], _FONT, len(pixels) / 900, ink, 1, cv2.LINE_AA)
    return pixels
