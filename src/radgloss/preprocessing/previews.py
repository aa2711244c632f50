"""Smaller copies of a picture."""

import io

import cv2
import numpy as np
from PIL import Image


def shrunk(pixels: np.ndarray, longest_side: float) -> np.ndarray:
    scale = longest_side / max(pixels.shape[:2])
    size = [max(1, round(side * scale)) for side in pixels.shape[1::-1]]
    return cv2.resize(pixels, size, interpolation=cv2.INTER_AREA) if scale < 1 else pixels


def to_jpeg(pixels: np.ndarray, longest_side: int) -> bytes:
    """A preview that carries none of the file's metadata."""
    buffer = io.BytesIO()
    Image.fromarray(shrunk(pixels, longest_side)).save(buffer, "JPEG", quality=88)
    return buffer.getvalue()
