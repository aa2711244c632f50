"""The one image reader, shared by training and inference."""

import os
import warnings
from typing import Any

import numpy as np
from PIL import Image

from radgloss.errors import InputError
from radgloss.images.arrays import array_pixels
from radgloss.images.picture import Picture
from radgloss.images.raster import pillow_pixels, read_raster
from radgloss.images.sources import HEAD_BYTES, Packed, Source, file_source, is_dicom

# Only JPEGs of twice this size are decoded at a reduced size, so ordinary figures equal their lossless copies.
ANALYSIS_SIDE = 640

# pydicom's warnings quote tag values, which may name a patient.
warnings.filterwarnings("ignore", module=r"pydicom\.")
warnings.filterwarnings("ignore", module=r"PIL\.")


def as_source(image: Any) -> Source:
    if isinstance(image, Source):
        return image
    return file_source(os.fspath(image)) if isinstance(image, str | os.PathLike) else Source("image", None, image)


def _read(source: Source, least_side: int | None, allow_truncated: bool) -> Picture:
    content = source.content
    if content is None or isinstance(content, bytes | bytearray | memoryview | Packed):
        with source.open() as file:
            head = file.read(HEAD_BYTES)
            file.seek(0)
            if not head:
                raise InputError("the file is empty")
            if not is_dicom(head):
                return read_raster(file, least_side, allow_truncated)
            from radgloss.images.dicom import read_dicom

            return read_dicom(file, allow_truncated)
    if isinstance(content, Picture):
        return content
    if isinstance(content, Image.Image):
        return Picture(pillow_pixels(content))
    if hasattr(content, "group_dataset"):  # a pydicom data set, recognised without importing pydicom
        from radgloss.images.dicom import dataset_picture

        return dataset_picture(content)
    if hasattr(content, "__array__"):
        return Picture(array_pixels(np.asarray(content)))
    raise InputError(f"a {type(content).__name__} is not an image")


def read_image(image: Any, least_side: int | None = ANALYSIS_SIDE, allow_truncated: bool = False) -> Picture:
    """Reads a path, bytes, a Pillow image, a pydicom data set or an array. Every failure is an InputError."""
    source = as_source(image)
    try:
        return _read(source, least_side, allow_truncated)
    except InputError as error:
        raise type(error)(f"{source.label}: {error}") from None
    except Exception as error:  # decoders raise every kind of error on damaged files
        cause = getattr(error, "strerror", None) or f"the file is damaged ({error or type(error).__name__})"
        raise InputError(f"{source.label}: {cause}") from error
