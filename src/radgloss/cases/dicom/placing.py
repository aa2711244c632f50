"""Where a DICOM file lies in its series."""

import math
from typing import NamedTuple

from radgloss.cases.dicom.tags import Tags, first_number, numbers, stated_flags, text_of
from radgloss.cases.planes import position_along

KEYWORDS = (
    *("ImageType", "Modality", "PatientID", "SeriesInstanceUID", "SeriesNumber", "InstanceNumber"),
    *("ImagePositionPatient", "ImageOrientationPatient", "NumberOfFrames", "Rows", "Columns", "PixelSpacing"),
)
_SECTIONS = ("CT", "MR", "PT")
_PROJECTIONS = ("CR", "DX", "MG", "IO", "PX")  # each is a view of its own


class Placing(NamedTuple):
    uid: str
    acquisition: tuple[object, ...]
    stack: tuple[object, ...] | None  # equal for parallel slices of one field of view
    lie: tuple[object, ...]
    order: tuple[float, float]  # in mm, and then by its number
    is_volume: bool


def placing_of(tags: Tags) -> Placing | None:
    """None for a case of its own: a localiser, a screen, a film, a clip, or an object without pixels."""
    flags, modality, frames = stated_flags(tags), text_of(tags, "Modality"), first_number(tags, "NumberOfFrames") or 1
    if "Rows" not in tags or {"localiser", "screen"} & set(flags) or modality in _PROJECTIONS:
        return None
    if frames > 1 and modality not in _SECTIONS:
        return None
    orientation, corner = numbers(tags, "ImageOrientationPatient"), numbers(tags, "ImagePositionPatient")
    position, size, stack = (
        position_along(orientation, corner),
        (*numbers(tags, "Rows"), *numbers(tags, "Columns")),
        None,
    )
    if position is not None:  # a gantry's tilt shifts slices along their columns, but not along their rows
        fine = (round(each, 2) for each in (*orientation, *numbers(tags, "PixelSpacing")))
        stack = *size, *fine, round(math.sumprod(orientation[:3], corner) + 0.123)
    return Placing(
        text_of(tags, "SeriesInstanceUID"),
        (modality, text_of(tags, "PatientID"), text_of(tags, "SeriesNumber")),
        stack,
        (*size, *map(round, orientation)),
        (round(position or 0, 2), first_number(tags, "InstanceNumber") or 0),
        frames > 1 or "mosaic" in flags,
    )
