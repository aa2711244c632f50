"""The one image reader, shared by training and inference."""

import os
import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image

from radgloss.cases.arrays import array_pixels
from radgloss.cases.formats import FORMATS, dicom, format_of, raster
from radgloss.cases.formats.base import HEAD_BYTES, Request
from radgloss.cases.pdf import Figure
from radgloss.cases.series import CaseFiles
from radgloss.cases.sources import Packed, Source, file_source
from radgloss.errors import InputError, NotAnImageError
from radgloss.schema import Case, Picture

# Only JPEGs of twice this size are decoded at a reduced size, so ordinary figures equal their lossless copies.
ANALYSIS_SIDE = 640

# These libraries' warnings quote tag values, which may name a patient.
warnings.filterwarnings("ignore", module=r"(pydicom|highdicom|nibabel)\.")
warnings.filterwarnings("ignore", module=r"PIL\.")


def as_source(image: Any) -> Source:
    if isinstance(image, Source):
        return image
    return file_source(os.fspath(image)) if isinstance(image, str | os.PathLike) else Source("image", None, image)


def _read(source: Source, request: Request) -> list[Picture]:
    content = source.content
    if content is None or isinstance(content, bytes | bytearray | memoryview | Packed):
        with source.open() as file:
            if not (head := file.read(HEAD_BYTES)):
                raise InputError("the file is empty")
            file.seek(0)
            by_name = (
                each for each in FORMATS if each is not dicom.FORMAT and request.name.lower().endswith(each.extensions)
            )  # for its error
            return (format_of(head) or next(by_name, raster.FORMAT)).read(file, request)
    if isinstance(content, Picture):
        return [content]
    if isinstance(content, Image.Image):
        return [Picture(raster.pillow_pixels(content))]
    if hasattr(content, "group_dataset"):  # a pydicom data set, recognised without importing pydicom
        from radgloss.cases.dicom.pixels import dataset_pictures

        return dataset_pictures(content, request)
    if hasattr(content, "__array__"):
        return [Picture(array_pixels(np.asarray(content)))]
    raise InputError(f"a {type(content).__name__} is not an image")


def _pictures(source: Source, least_side: int | None, allow_truncated: bool, only: Any) -> list[Picture]:
    name, least_side = os.path.basename(source.path or source.id), None if source.panel else least_side
    try:
        pictures = _read(source, Request(name, source.open_beside, least_side, allow_truncated, only))
        if source.panel:
            return [replace(each, pixels=np.ascontiguousarray(source.panel[1].crop(each.pixels))) for each in pictures]
        return pictures
    except InputError as error:
        raise type(error)(f"{source.label}: {error}") from None
    except EOFError:
        raise InputError(f"{source.label}: the file is truncated") from None
    except Exception as error:  # decoders raise every kind of error on damaged files
        cause = getattr(error, "strerror", None) or f"the file is damaged ({error or type(error).__name__})"
        raise InputError(f"{source.label}: {cause}") from error


def read_image(
    image: Any, least_side: int | None = ANALYSIS_SIDE, allow_truncated: bool = False, place: int | None = None
) -> Picture:
    """Reads a path, bytes, a Pillow image, a pydicom data set or an array. Every failure is an InputError.

    `place` picks a frame or a slice, from 0, in place of the middle one.
    """
    pictures = _pictures(as_source(image), least_side, allow_truncated, "middle" if place is None else place)
    return pictures[len(pictures) // 2]


def _series_pictures(files: CaseFiles, allow_truncated: bool) -> list[Picture]:
    return [
        replace(picture, slice=place + 1, slices=len(files.members))
        for place in files.samples
        for picture in _pictures(files.members[place], ANALYSIS_SIDE, allow_truncated, "middle")
    ]


def read_case(files: CaseFiles, allow_truncated: bool = False) -> Case | None:
    """A failure is a case with an error. None for a file that was not asked for by name, and is not an image."""
    source = files.source
    try:
        if files.samples:
            pictures = _series_pictures(files, allow_truncated)
        else:
            pictures = _pictures(source, ANALYSIS_SIDE, allow_truncated, None)
    except InputError as error:
        is_stray = isinstance(error, NotAnImageError) and not source.named
        return None if is_stray else Case(source.id, source.path, [], str(error))
    page, box = source.content.page if isinstance(source.content, Figure) else None, source.panel and [*source.panel[1]]
    paths = [each.label for each in files.members] if len(files.members) > 1 else None
    return Case(source.id, source.path, pictures, None, page, box, paths)
