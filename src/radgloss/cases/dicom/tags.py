"""Tags as plain values, however loosely they were written."""

import math
from typing import Any

from pydicom import Dataset
from pydicom.multival import MultiValue

Tags = Dataset | dict[str, Any]  # by keyword
TEXT_PAGES = {"PATIENT_INFO", "DOSE_INFO", "DOSE REPORT", "CT_SOM5 PROT"}
_IMAGE_TYPES = {
    "localiser": {"LOCALIZER", "SCOUT", "REF_SURVIEW"},
    "mosaic": {"MOSAIC"},
    "screen": {*TEXT_PAGES, "SCREEN SAVE", "SCREEN_SAVE", "REF_SURVIEW"},
}


def values_of(dataset: Tags, keyword: str) -> list[Any]:
    value = dataset.get(keyword)
    return list(value) if isinstance(value, MultiValue | list) else [] if value is None else [value]


def text_of(dataset: Tags, keyword: str) -> str:
    return " ".join(map(str, values_of(dataset, keyword))).strip()


def numbers(dataset: Tags, keyword: str) -> list[float]:
    """Empty for a tag that is absent, empty or not numbers."""
    try:
        found = [float(value) for value in values_of(dataset, keyword)]
    except TypeError, ValueError:
        return []
    return found if all(map(math.isfinite, found)) else []


def first_number(dataset: Tags, keyword: str) -> float | None:
    return next(iter(numbers(dataset, keyword)), None)


def frame_settings(dataset: Dataset, frame: int, macro: str) -> Dataset:
    """Enhanced files keep most settings in functional groups."""
    per_frame = (dataset.get("PerFrameFunctionalGroupsSequence") or [])[frame : frame + 1]
    for group in [*per_frame, *(dataset.get("SharedFunctionalGroupsSequence") or [])]:
        if group.get(macro):
            return group.get(macro)[0]
    return dataset


def image_type(dataset: Tags) -> set[str]:
    return {str(value).strip().upper() for value in values_of(dataset, "ImageType")}


def stated_flags(dataset: Tags) -> tuple[str, ...]:
    return tuple(flag for flag, types in _IMAGE_TYPES.items() if types & image_type(dataset))
