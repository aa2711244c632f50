"""Display shutters, and pixels that are not square."""

import cv2
import numpy as np
from pydicom import Dataset

from radgloss.cases.dicom.tags import first_number, frame_settings, numbers, values_of

_SPACINGS = ("PixelSpacing", "ImagerPixelSpacing", "NominalScannedPixelSpacing", "PixelAspectRatio")
_EDGES = ("LeftVertical", "RightVertical", "UpperHorizontal", "LowerHorizontal")
_MOST_STRETCH = 32


def pixel_aspect(dataset: Dataset, frame: int) -> float:
    """A pixel's height over its width."""
    settings = frame_settings(dataset, frame, "PixelMeasuresSequence")
    pairs = (numbers(settings, keyword) for keyword in _SPACINGS)
    aspect = next((pair[0] / pair[1] for pair in pairs if len(pair) == 2 and min(pair) > 0), 1)
    return aspect if 1.01 < max(aspect, 1 / aspect) <= _MOST_STRETCH else 1


def _opening(shape: str, dataset: Dataset, shutter: Dataset, aspect: float) -> np.ndarray | None:
    """What one shutter leaves in view. Its rows and columns count from 1."""
    rows, columns = np.ogrid[1 : dataset.Rows + 1, 1 : dataset.Columns + 1]
    if (
        shape == "RECTANGULAR"
        and len(edges := [x for each in _EDGES for x in numbers(shutter, f"Shutter{each}Edge")]) == 4
    ):
        return (edges[0] <= columns) & (columns <= edges[1]) & (edges[2] <= rows) & (rows <= edges[3])
    if shape == "CIRCULAR" and len(centre := numbers(shutter, "CenterOfCircularShutter")) == 2:
        return np.hypot((rows - centre[0]) * aspect, columns - centre[1]) <= (
            first_number(shutter, "RadiusOfCircularShutter") or 0
        )
    mask = np.zeros((dataset.Rows, dataset.Columns), np.uint8)
    if shape == "POLYGONAL" and len(corners := numbers(shutter, "VerticesOfThePolygonalShutter")) >= 6:
        points = np.array(list(zip(corners[1::2], corners[::2], strict=False))).clip(-1e5, 1e5) - 1
        return cv2.fillPoly(mask, [points.astype(np.int32)], 1) > 0
    if shape == "BITMAP" and (group := int(first_number(shutter, "ShutterOverlayGroup") or 0), 0x3000) in dataset:
        overlay = dataset.overlay_array(group)
        top, left = dataset[group, 0x0050].value if (group, 0x0050) in dataset else (1, 1)
        return cv2.warpAffine(overlay, np.array([[1.0, 0, left - 1], [0, 1, top - 1]]), mask.shape[::-1]) == 0
    return None


def behind_shutters(pixels: np.ndarray, dataset: Dataset, frame: int, step: int) -> np.ndarray:
    shutter = frame_settings(dataset, frame, "FrameDisplayShutterSequence")
    for shape in values_of(shutter, "ShutterShape"):
        opening = _opening(shape, dataset, shutter, pixel_aspect(dataset, frame))
        if opening is not None and opening.any():  # one that hides everything is a stale tag
            pixels = pixels.copy()
            pixels[~opening[::step, ::step]] = int(first_number(shutter, "ShutterPresentationValue") or 0) >> 8 & 255
    return pixels
