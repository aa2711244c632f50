"""The one image reader, shared by training and inference."""

import os
import warnings
from typing import Any

import numpy as np
from PIL import Image

from radgloss.cases.arrays import array_pixels
from radgloss.cases.formats import format_of, raster
from radgloss.cases.formats.base import HEAD_BYTES
from radgloss.cases.series import CaseFiles
from radgloss.cases.sources import Packed, Source, file_source
from radgloss.errors import InputError, NotAnImageError
from radgloss.schema import Case, Picture

# Only JPEGs of twice this size are decoded at a reduced size, so ordinary figures equal their lossless copies.
ANALYSIS_SIDE = 640

# pydicom's warnings quote tag values, which may name a patient.
warnings.filterwarnings("ignore", module=r"pydicom\.")
warnings.filterwarnings("ignore", module=r"PIL\.")


def as_source(image: Any) -> Source:
    if isinstance(image, Source):
        return image
    return file_source(os.fspath(image)) if isinstance(image, str | os.PathLike) else Source("image", None, image)


def _read(source: Source, least_side: int | None, allow_truncated: bool) -> list[Picture]:
    content = source.content
    if content is None or isinstance(content, bytes | bytearray | memoryview | Packed):
        with source.open() as file:
            if not (head := file.read(HEAD_BYTES)):
                raise InputError("the file is empty")
            file.seek(0)
            return (format_of(head) or raster.FORMAT).read(file, least_side, allow_truncated)
    if isinstance(content, Picture):
        return [content]
    if isinstance(content, Image.Image):
        return [Picture(raster.pillow_pixels(content))]
    if hasattr(content, "group_dataset"):  # a pydicom data set, recognised without importing pydicom
        from radgloss.cases.dicom.pixels import dataset_picture

        return [dataset_picture(content)]
    if hasattr(content, "__array__"):
        return [Picture(array_pixels(np.asarray(content)))]
    raise InputError(f"a {type(content).__name__} is not an image")


def _pictures(source: Source, least_side: int | None, allow_truncated: bool) -> list[Picture]:
    try:
        return _read(source, least_side, allow_truncated)
    except InputError as error:
        raise type(error)(f"{source.label}: {error}") from None
    except Exception as error:  # decoders raise every kind of error on damaged files
        cause = getattr(error, "strerror", None) or f"the file is damaged ({error or type(error).__name__})"
        raise InputError(f"{source.label}: {cause}") from error


def read_image(image: Any, least_side: int | None = ANALYSIS_SIDE, allow_truncated: bool = False) -> Picture:
    """Reads a path, bytes, a Pillow image, a pydicom data set or an array. Every failure is an InputError."""
    pictures = _pictures(as_source(image), least_side, allow_truncated)
    return pictures[len(pictures) // 2]


def read_case(files: CaseFiles, allow_truncated: bool = False) -> Case | None:
    """A failure is a case with an error. None for a file that was not asked for by name, and is not an image."""
    source, slices = files.source, len(files.members)
    try:
        pictures = [each for sample in files.samples for each in _pictures(sample, ANALYSIS_SIDE, allow_truncated)]
    except InputError as error:
        is_stray = isinstance(error, NotAnImageError) and not source.named
        return None if is_stray else Case(source.id, source.path, [], slices, str(error))
    return Case(source.id, source.path, pictures, slices)
