"""What every reader returns."""

import io
from dataclasses import dataclass

import numpy as np
from PIL import Image


@dataclass(frozen=True)
class Picture:
    pixels: np.ndarray  # uint8, height x width for grey or height x width x 3
    stated_modality: str | None = None  # the DICOM code, such as "CT"
    frame: int = 1  # counted from 1, as DICOM does
    frames: int = 1


def to_jpeg(pixels: np.ndarray, longest_side: int) -> bytes:
    """A preview that carries none of the file's metadata."""
    image = Image.fromarray(pixels)
    image.thumbnail((longest_side, longest_side))
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=85)
    return buffer.getvalue()
