"""Stored DICOM values become the grey levels that a viewer would show (PS3.3 C.11)."""

import numpy as np
from pydicom import Dataset
from pydicom.pixels import apply_color_lut

from radgloss.cases.arrays import display_range, scale_between, to_8bit, with_square_pixels
from radgloss.cases.dicom.geometry import behind_shutters, pixel_aspect
from radgloss.cases.dicom.tags import first_number, frame_settings, numbers, values_of
from radgloss.cases.hounsfield import SOFT_TISSUE


def _padding_mask(dataset: Dataset, stored: np.ndarray) -> np.ndarray:
    ends = [first_number(dataset, keyword) for keyword in ("PixelPaddingValue", "PixelPaddingRangeLimit")]
    # Signed padding is often written as unsigned.
    values = [end - 65536 if stored.dtype.kind == "i" and end > 32767 else end for end in ends if end is not None]
    return (stored >= min(values)) & (stored <= max(values)) if values else np.zeros(stored.shape, bool)


def _lookup_table(dataset: Dataset, sequence: str, settings: Dataset) -> tuple[np.ndarray, int] | None:
    """Its entries, and the value that the first stands for. Files differ in how they pack 8-bit entries."""
    item = next(iter(settings.get(sequence) or ()), Dataset())
    if len(descriptor := numbers(item, "LUTDescriptor")) != 3 or not item.get("LUTData"):
        return None
    count, data = int(descriptor[0]) % 65536 or 65536, item.LUTData
    if isinstance(data, bytes):
        words = np.frombuffer(data, "<u2" if dataset.file_meta.TransferSyntaxUID.is_little_endian else ">u2")
    else:
        words = np.array(values_of(item, "LUTData"))
    entries = words.astype("<u2")
    return (entries.view(np.uint8) if len(entries) == -(-count // 2) else entries)[:count], int(descriptor[1])


def _looked_up(values: np.ndarray, entries: np.ndarray, first: int) -> np.ndarray:
    if first > 32767 > values.max():  # a negative start, written as unsigned
        first -= 65536
    return entries.take(np.rint(values).astype(np.int32) - first, mode="clip")


def _rescale(dataset: Dataset, settings: Dataset, stored: np.ndarray) -> np.ndarray:
    # In angiography and fluoroscopy this table leads back to X-ray intensity, and is not for display.
    if dataset.get("Modality") not in ("XA", "RF") and (
        table := _lookup_table(dataset, "ModalityLUTSequence", settings)
    ):
        return _looked_up(stored, *table)
    slope, intercept = first_number(settings, "RescaleSlope") or 1, first_number(settings, "RescaleIntercept") or 0
    return stored if (slope, intercept) == (1, 0) else stored.astype(np.float32) * slope + intercept


def _stated_view(dataset: Dataset, settings: Dataset, values: np.ndarray) -> np.ndarray | None:
    if table := _lookup_table(dataset, "VOILUTSequence", settings):
        bits = max(8, int(table[0].max()).bit_length())  # descriptors often overstate it
        return _looked_up(values, scale_between(table[0], 0, 2**bits - 1), table[1])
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
    values = _rescale(dataset, frame_settings(dataset, frame, "PixelValueTransformationSequence"), stored)
    anatomy = ~padding if padding.any() else slice(None)
    grey = _stated_view(dataset, frame_settings(dataset, frame, "FrameVOILUTSequence"), values)
    if grey is None or np.ptp(grey[anatomy]) == 0:  # a window that shows nothing is a stale tag
        in_hounsfield = dataset.get("Modality") == "CT" and values[anatomy].min() < -100
        grey = scale_between(values, *(SOFT_TISSUE if in_hounsfield else display_range(values[anatomy])))
    if dataset.get("PhotometricInterpretation") == "MONOCHROME1" or dataset.get("PresentationLUTShape") == "INVERSE":
        grey = 255 - grey
    grey[padding] = 0
    return grey


def _coloured(dataset: Dataset, stored: np.ndarray, frame: int) -> np.ndarray:
    if dataset.get("PhotometricInterpretation") == "PALETTE COLOR":
        return to_8bit(apply_color_lut(stored, dataset)[..., :3])
    if stored.ndim == 3:  # the decoder has already turned YBR into RGB
        return to_8bit(stored)
    grey, palette = _grey_levels(dataset, stored, frame), numbers(dataset, "RedPaletteColorLookupTableDescriptor")
    if len(palette) != 3 or dataset.get("PixelPresentation") not in ("COLOR", "MIXED"):
        return grey
    # A supplemental palette colours the values from its first on.
    tables = dataset.group_dataset(0x0028)
    tables.file_meta = dataset.file_meta
    colours = apply_color_lut(stored, tables)[..., :3]
    colours = (colours >> 8 if colours.max() > 255 else colours).astype(np.uint8)
    return np.where((stored >= palette[1])[..., None], colours, grey[..., None])


def displayed_pixels(dataset: Dataset, stored: np.ndarray, frame: int, step: int = 1) -> np.ndarray:
    """Of every `step`-th row and column."""
    pixels = _coloured(dataset, np.ascontiguousarray(stored[::step, ::step]), frame)
    return with_square_pixels(behind_shutters(pixels, dataset, frame, step), pixel_aspect(dataset, frame))
