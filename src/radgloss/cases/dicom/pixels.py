"""A few frames of a DICOM file or data set, without loading the others."""

import copy
import io
from contextlib import suppress
from dataclasses import replace
from typing import IO

import numpy as np
import pydicom
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset
from pydicom.pixels.utils import get_expected_length

from radgloss.cases.dicom.decoding import decode_frame, video_stream
from radgloss.cases.dicom.display import displayed_pixels
from radgloss.cases.dicom.header import frame_position, read_header, read_identifiers
from radgloss.cases.dicom.mosaic import mosaic_tiles
from radgloss.cases.dicom.reading import read_header_tags
from radgloss.cases.dicom.tags import first_number
from radgloss.cases.formats.base import Request
from radgloss.cases.formats.video import read_clip
from radgloss.cases.limits import check_size
from radgloss.errors import InputError, NotAnImageError
from radgloss.schema import Picture

_PIXEL_TAGS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
_PER_FRAME = "PerFrameFunctionalGroupsSequence"
_LEAST_SKIPPED_TO = 640  # skipping pixels keeps their noise, so later resizing must still average many


def _with_transfer_syntax(dataset: Dataset) -> Dataset:
    """A file with no header is uncompressed, in the encoding that its tags were found in."""
    if getattr(dataset, "file_meta", FileMetaDataset()).get("TransferSyntaxUID"):
        return dataset
    dataset = copy.copy(dataset)
    dataset.file_meta = FileMetaDataset()
    big_endian = dataset.original_encoding[1] is False
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRBigEndian if big_endian else uid.ExplicitVRLittleEndian
    return dataset


def _frame_count(dataset: Dataset) -> int:
    if "Rows" not in dataset:
        kinds = [dataset.get("SOPClassUID"), getattr(dataset, "file_meta", Dataset()).get("MediaStorageSOPClassUID")]
        names = [uid.UID(str(kind)).name for kind in kinds if kind]
        if not names or any("Image Storage" in name for name in names):
            raise InputError("the DICOM file is truncated or damaged: it has no image description")
        raise NotAnImageError("a DICOM object without pixels")
    if "Spectroscopy" in uid.UID(str(dataset.get("SOPClassUID", ""))).name:
        raise NotAnImageError("a DICOM object without pixels")
    frames = max(1, int(first_number(dataset, "NumberOfFrames") or 1))
    check_size(int(dataset.Columns), int(dataset.Rows), frames)
    return frames


def _frames_in_order(header: Dataset, frames: int) -> tuple[list[int], float]:
    """An enhanced file's go by position, with the length that they span. A clip's have none."""
    positions = [frame_position(header, frame) for frame in range(frames if _PER_FRAME in header else 0)]
    if not (known := [each for each in positions if each is not None]) or len(known) < frames:
        return list(range(frames)), 0
    return sorted(range(frames), key=known.__getitem__), max(known) - min(known)


def _pictures(source: Dataset | IO[bytes], header: Dataset, frames: int, request: Request) -> list[Picture]:
    order, length = _frames_in_order(header, frames)
    stated, identifiers = read_header(header, order[frames // 2]), read_identifiers(header)
    if header.file_meta.TransferSyntaxUID in uid.MPEGTransferSyntaxes:
        clip = read_clip(io.BytesIO(video_stream(source)), request)
        if clip[0].frames < 0.9 * frames and not request.allow_truncated:
            raise InputError(f"the clip is truncated: it has {clip[0].frames} of its {frames} frames")
        return [replace(each, header=stated, identifiers=identifiers) for each in clip]

    size = int(header.Columns), int(header.Rows)
    may_skip = request.least_side and "mosaic" not in stated.flags
    step = max(1, min(size) // max(request.least_side or 0, _LEAST_SKIPPED_TO)) if may_skip else 1

    def picture(place: int) -> Picture:
        pixels = displayed_pixels(header, decode_frame(source, header, frame := order[place]), frame, step)
        stored_size = size if step > 1 else None
        whole = Picture(np.ascontiguousarray(pixels), stated, frame + 1, frames, stored_size, identifiers=identifiers)
        return replace(whole, slice=place + 1, slices=frames) if length else whole

    pictures = list(map(picture, request.places(frames, length)))
    if "mosaic" not in stated.flags or frames > 1:
        return pictures
    tiles = mosaic_tiles(pictures[0].pixels, header)[:: -1 if stated.view == "axial" else 1]
    return [
        replace(pictures[0], pixels=np.ascontiguousarray(tiles[place]), slice=place + 1, slices=len(tiles))
        for place in request.places(len(tiles))
    ]


def dataset_pictures(dataset: Dataset, request: Request) -> list[Picture]:
    frames = _frame_count(dataset)
    if not any(tag in dataset for tag in _PIXEL_TAGS):
        raise InputError("the DICOM image has no pixel data: it is truncated, or was read without it")
    dataset = _with_transfer_syntax(dataset)
    return _pictures(dataset, dataset, frames, request)


def _fill_missing_pixels(dataset: Dataset) -> None:
    """Only uncompressed data can be read in part. Of several frames, those that are wholly missing are dropped."""
    if "PixelData" in dataset and dataset.file_meta.TransferSyntaxUID in uid.UncompressedTransferSyntaxes:
        frame_bytes = get_expected_length(dataset) // _frame_count(dataset)
        dataset.NumberOfFrames = min(_frame_count(dataset), max(1, len(dataset.PixelData) // frame_bytes))
        dataset.PixelData = dataset.PixelData.ljust(frame_bytes, b"\0")


def read_dicom(file: IO[bytes], request: Request) -> list[Picture]:
    header, allow_truncated = read_header_tags(file), request.allow_truncated
    frames, syntax = _frame_count(header), header.file_meta.get("TransferSyntaxUID")
    file.seek(0)
    if syntax and syntax != uid.DeflatedExplicitVRLittleEndian and not allow_truncated:
        with suppress(InputError):  # reading in place trusts the stated encoding, which some files belie
            return _pictures(file, header, frames, request)
        file.seek(0)
    dataset = _with_transfer_syntax(pydicom.dcmread(file, force=True))
    if allow_truncated:
        _fill_missing_pixels(dataset)
    return dataset_pictures(dataset, request)
