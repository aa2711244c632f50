"""Stored DICOM values become the grey levels that a viewer would show (PS3.3 C.11)."""

import math
from typing import Any

import numpy as np
from pydicom import Dataset
from pydicom.multival import MultiValue
from pydicom.pixels import apply_color_lut, apply_modality_lut, apply_voi

from radgloss.images.arrays import display_range, scale_between, to_8bit

_SOFT_TISSUE_HOUNSFIELD = (-160.0, 240.0)


def first_number(dataset: Dataset, keyword: str) -> float | None:
    """None for a tag that is absent, empty or not a number."""
    try:
        value: Any = dataset.get(keyword)
        number = float(value[0] if isinstance(value, MultiValue | list) else value)
    except TypeError, ValueError, IndexError:
        return None
    return number if math.isfinite(number) else None


def _frame_settings(dataset: Dataset, frame: int, macro: str) -> Dataset:
    """Enhanced files keep rescale and window in functional groups."""
    per_frame = list(dataset.get("PerFrameFunctionalGroupsSequence") or [])[frame : frame + 1]
    for group in [*per_frame, *(dataset.get("SharedFunctionalGroupsSequence") or [])]:
        if group.get(macro):
            return group.get(macro)[0]
    return dataset


def _padding_mask(dataset: Dataset, stored: np.ndarray) -> np.ndarray:
    ends = [first_number(dataset, keyword) for keyword in ("PixelPaddingValue", "PixelPaddingRangeLimit")]
    # Signed padding is often written as unsigned.
    values = [end - 65536 if stored.dtype.kind == "i" and end > 32767 else end for end in ends if end is not None]
    return (stored >= min(values)) & (stored <= max(values)) if values else np.zeros(stored.shape, bool)


def _rescale(settings: Dataset, stored: np.ndarray) -> np.ndarray:
    if settings.get("ModalityLUTSequence"):
        return apply_modality_lut(stored, settings)
    slope, intercept = first_number(settings, "RescaleSlope") or 1, first_number(settings, "RescaleIntercept") or 0
    return stored if (slope, intercept) == (1, 0) else stored.astype(np.float32) * slope + intercept


def _stated_view(dataset: Dataset, settings: Dataset, values: np.ndarray) -> np.ndarray | None:
    if settings.get("VOILUTSequence"):
        table = Dataset()
        table.file_meta = dataset.file_meta
        table.VOILUTSequence = settings.VOILUTSequence
        table.PixelRepresentation = dataset.get("PixelRepresentation", 0)
        bits = settings.VOILUTSequence[0].LUTDescriptor[2]
        return scale_between(apply_voi(np.rint(values).astype(np.int32), table), 0, 2**bits - 1)
    centre, width = first_number(settings, "WindowCenter"), first_number(settings, "WindowWidth")
    if centre is None or width is None or width <= 0:
        return None
    function = settings.get("VOILUTFunction")
    if function == "SIGMOID":
        return scale_between(np.tanh(2 * (values.astype(np.float32) - centre) / width), -1, 1)
    exact = function == "LINEAR_EXACT" or width <= 1
    return scale_between(values, centre - width / 2, centre + width / 2 - (0 if exact else 1))


def _grey_levels(dataset: Dataset, stored: np.ndarray, frame: int) -> np.ndarray:
    padding = _padding_mask(dataset, stored)
    if padding.all():
        return np.zeros(stored.shape, np.uint8)
    values = _rescale(_frame_settings(dataset, frame, "PixelValueTransformationSequence"), stored)
    anatomy = ~padding if padding.any() else slice(None)
    grey = _stated_view(dataset, _frame_settings(dataset, frame, "FrameVOILUTSequence"), values)
    if grey is None or np.ptp(grey[anatomy]) == 0:  # a window that shows nothing is a stale tag
        in_hounsfield = dataset.get("Modality") == "CT" and values[anatomy].min() < -100
        grey = scale_between(values, *(_SOFT_TISSUE_HOUNSFIELD if in_hounsfield else display_range(values[anatomy])))
    if dataset.get("PhotometricInterpretation") == "MONOCHROME1" or dataset.get("PresentationLUTShape") == "INVERSE":
        grey = 255 - grey
    grey[padding] = 0
    return grey


def displayed_pixels(dataset: Dataset, stored: np.ndarray, frame: int) -> np.ndarray:
    if dataset.get("PhotometricInterpretation") == "PALETTE COLOR":
        return to_8bit(apply_color_lut(stored, dataset)[..., :3])
    if stored.ndim == 3:  # pydicom has already turned YBR into RGB
        return to_8bit(stored)
    return _grey_levels(dataset, stored, frame)
