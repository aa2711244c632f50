"""Arrays of any usual type, range and channel order become 8-bit pixels."""

import cv2
import numpy as np

from radgloss.cases.limits import check_size
from radgloss.errors import InputError

_FULL_SCALES = (1, 255, 1023, 4095, 16383, 65535)


def scale_between(values: np.ndarray, low: float, high: float) -> np.ndarray:
    """In place throughout, since a radiograph has millions of pixels. NaN becomes black."""
    scaled = np.subtract(values, np.float32(low), dtype=np.float32)
    scaled *= np.float32(255 / (high - low) if high > low else 0)
    np.fmin(np.fmax(scaled, 0, out=scaled), 255, out=scaled)
    return np.rint(scaled, out=scaled).astype(np.uint8)


def display_range(values: np.ndarray) -> tuple[float, float]:
    """The values to show as black and white when the file does not say."""
    values = values.ravel()
    if values.dtype.kind == "f":
        values = values[np.isfinite(values)]
    if values.size == 0:
        return 0, 0
    low, high = float(values.min()), float(values.max())
    whole_numbers = values.dtype.kind != "f"
    if whole_numbers and low >= 0 and 1 < high <= 255:
        return 0, 255
    bulk_low, bulk_high = np.percentile(values[:: max(1, values.size // 100_003)], [1, 99])
    if 0 < bulk_high - bulk_low < (high - low) / 10:  # hot pixels or burned-in text, far from the anatomy
        return float(bulk_low), float(bulk_high)
    full_scale = next((scale for scale in _FULL_SCALES if high <= scale), None)
    if low >= 0 and full_scale and high - low > full_scale / 2:
        return 0, full_scale
    return low, high


def to_8bit(values: np.ndarray) -> np.ndarray:
    if values.dtype == np.bool_:
        return values.astype(np.uint8) * 255
    return values if values.dtype == np.uint8 else scale_between(values, *display_range(values))


def with_square_pixels(pixels: np.ndarray, aspect: float) -> np.ndarray:
    """`aspect` is a pixel's height over its width."""
    if aspect == 1:
        return pixels
    check_size(*(size := (round(pixels.shape[1] / min(1, aspect)), round(pixels.shape[0] * max(1, aspect)))))
    return cv2.resize(pixels, size, interpolation=cv2.INTER_CUBIC)


def _channels_last(array: np.ndarray) -> np.ndarray:
    while array.ndim > 3 and array.shape[0] == 1:
        array = array[0]
    if array.ndim == 2:
        return array[..., None]
    if array.ndim == 3 and array.shape[2] <= 4:
        return array
    if array.ndim == 3 and array.shape[0] in (1, 3, 4):
        return np.moveaxis(array, 0, 2)
    raise InputError(f"an array of shape {array.shape} is not one image; pass a volume or a batch as a list of slices")


def array_pixels(array: np.ndarray) -> np.ndarray:
    """Grey or RGB pixels. What is transparent becomes black."""
    if array.dtype.kind not in "buif":
        raise InputError(f"an array of type {array.dtype} is not an image")
    array = _channels_last(array)
    check_size(array.shape[1], array.shape[0])
    has_alpha = array.shape[2] in (2, 4)
    pixels = to_8bit(array[..., :-1] if has_alpha else array)
    if has_alpha and (alpha := array[..., -1:]).min() < alpha.max():
        pixels = (pixels * (alpha.astype(np.float32) / alpha.max())).round().astype(np.uint8)
    return np.ascontiguousarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
