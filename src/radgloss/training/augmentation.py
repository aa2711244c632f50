"""Changes that a radiology image really undergoes between scanner and page. No flips: sides carry meaning."""

import string

import cv2
import numpy as np
from numpy.random import Generator

from radgloss.images.picture import shrunk

_OVERLAY_CHARACTERS = np.array(list(string.ascii_letters + string.digits * 4 + "  ::./-"))
_LONGEST_SIDE = 448


def _crop(pixels: np.ndarray, random: Generator) -> np.ndarray:
    share = random.uniform(0.7, 1)
    height, width = (max(1, min(side, round(side * share * random.uniform(0.9, 1.1)))) for side in pixels.shape[:2])
    top, left = random.integers(pixels.shape[0] - height + 1), random.integers(pixels.shape[1] - width + 1)
    return pixels[top : top + height, left : left + width]


def _tilt(pixels: np.ndarray, random: Generator) -> np.ndarray:
    height, width = pixels.shape[:2]
    turn = cv2.getRotationMatrix2D((width / 2, height / 2), random.uniform(-12, 12), 1)
    return cv2.warpAffine(pixels, turn, (width, height), borderMode=cv2.BORDER_REPLICATE)


def _gamma(pixels: np.ndarray, random: Generator) -> np.ndarray:
    return cv2.LUT(pixels, (255 * np.linspace(0, 1, 256) ** np.exp(random.normal(0, 0.25))).round().astype(np.uint8))


def _window(pixels: np.ndarray, random: Generator) -> np.ndarray:
    low, high = random.uniform(0, 70), random.uniform(150, 255)
    return cv2.LUT(pixels, np.interp(np.arange(256), [low, high], [0, 255]).round().astype(np.uint8))


def _black_margins(pixels: np.ndarray, random: Generator) -> np.ndarray:
    rows, columns = (round(side * random.uniform(0, 0.4)) for side in pixels.shape[:2])
    return cv2.copyMakeBorder(pixels, rows, rows, columns, columns, cv2.BORDER_CONSTANT, value=0)


def random_text(random: Generator, longest: int) -> str:
    return "".join(random.choice(_OVERLAY_CHARACTERS, random.integers(3, longest)))


def _burn_in_text(pixels: np.ndarray, random: Generator) -> np.ndarray:
    pixels = np.array(_black_margins(pixels, random) if random.random() < 0.5 else pixels)
    height, width = pixels.shape[:2]
    pitch, colour = max(4, height * random.uniform(0.02, 0.05)), (int(random.integers(190, 256)),) * 3
    for right, bottom in np.argwhere(random.random((2, 2)) < 0.75):
        for line in range(random.integers(1, 6)):
            text, scale = random_text(random, 20), pitch / 32
            length = cv2.getTextSize(text, cv2.FONT_HERSHEY_SIMPLEX, scale, 1)[0][0]
            place = (
                width - length - 3 if right else 3,
                int(height - (line + 0.5) * pitch if bottom else (line + 1) * pitch),
            )
            cv2.putText(pixels, text, place, cv2.FONT_HERSHEY_SIMPLEX, scale, colour, 1, cv2.LINE_AA)
    return pixels


def _lose_detail(pixels: np.ndarray, random: Generator) -> np.ndarray:
    small = shrunk(pixels, random.uniform(72, 256))
    encoded = cv2.imencode(".jpg", small, [cv2.IMWRITE_JPEG_QUALITY, int(random.integers(40, 96))])[1]
    return cv2.imdecode(encoded, cv2.IMREAD_UNCHANGED)


_CHANCES = ((_crop, 0.8), (_tilt, 0.25), (_gamma, 0.7), (_window, 0.25), (_burn_in_text, 0.2), (_lose_detail, 0.15))


def augment(pixels: np.ndarray, random: Generator) -> np.ndarray:
    pixels = shrunk(pixels, _LONGEST_SIDE)
    for change, chance in _CHANCES:
        if random.random() < chance:
            pixels = change(pixels, random)
    return pixels
