"""Siemens mosaics, which hold a volume's slices as the tiles of one picture."""

import math

import numpy as np
from pydicom import Dataset

from radgloss.cases.dicom.tags import numbers

_TILE_COUNT = (0x0019, 0x100A)


def mosaic_tiles(pixels: np.ndarray, dataset: Dataset) -> list[np.ndarray]:
    """As they are stored. An anonymiser may have removed their count, and then the acquisition's size gives it."""
    stated = dataset[_TILE_COUNT].value if _TILE_COUNT in dataset else 0
    count = int.from_bytes(stated[:2], "little") if isinstance(stated, bytes) else int(stated or 0)
    acquired = max(numbers(dataset, "AcquisitionMatrix"), default=0) or math.inf
    across = math.ceil(math.sqrt(count)) if count else round(max(pixels.shape[:2]) / acquired)
    if not 1 < across <= min(pixels.shape[:2]) // 16:
        return [pixels]
    height, width = (side // across for side in pixels.shape[:2])
    corners = ((row * height, column * width) for row in range(across) for column in range(across))
    tiles = [pixels[top : top + height, left : left + width] for top, left in corners]
    return tiles[:count] if count else [tile for tile in tiles if np.ptp(tile)] or [pixels]
