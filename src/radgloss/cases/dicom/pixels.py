"""One frame of a DICOM file or data set, without loading the others."""

import copy
import zlib
from contextlib import suppress
from typing import IO

import numpy as np
import pydicom
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset
from pydicom.filereader import read_dataset, read_preamble
from pydicom.pixels.utils import get_expected_length

from radgloss.cases.dicom.decoding import decode_frame
from radgloss.cases.dicom.display import displayed_pixels
from radgloss.cases.dicom.header import first_number, read_header
from radgloss.cases.limits import check_expansion, check_size
from radgloss.errors import InputError, NotAnImageError
from radgloss.schema import Picture

_PIXEL_TAGS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
_MEGABYTE = 1024**2


def _check_deflated_size(file: IO[bytes]) -> None:
    """pydicom inflates a deflated file whole, so measure it first."""
    read_preamble(file, force=True)  # type: ignore[arg-type]
    meta = read_dataset(file, False, True, stop_when=lambda tag, _vr, _length: tag.group != 2)  # type: ignore[arg-type]
    if meta.get("TransferSyntaxUID") == uid.DeflatedExplicitVRLittleEndian:
        packed = file.read()
        inflater, pending, unpacked = zlib.decompressobj(-zlib.MAX_WBITS), packed, 0
        while pending and not inflater.eof:
            unpacked += len(inflater.decompress(pending, 16 * _MEGABYTE))
            pending = inflater.unconsumed_tail
            check_expansion(len(packed), unpacked)
    file.seek(0)


def read_tags(file: IO[bytes], tags: list[str] | None = None) -> Dataset:
    _check_deflated_size(file)
    return pydicom.dcmread(file, force=True, stop_before_pixels=True, specific_tags=tags)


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


def _picture(source: Dataset | IO[bytes], header: Dataset, frames: int) -> Picture:
    frame = frames // 2
    pixels = displayed_pixels(header, decode_frame(source, header, frame), frame)
    return Picture(np.ascontiguousarray(pixels), read_header(header), frame + 1, frames)


def dataset_picture(dataset: Dataset) -> Picture:
    frames = _frame_count(dataset)
    if not any(tag in dataset for tag in _PIXEL_TAGS):
        raise InputError("the DICOM image has no pixel data: it is truncated, or was read without it")
    dataset = _with_transfer_syntax(dataset)
    return _picture(dataset, dataset, frames)


def _fill_missing_pixels(dataset: Dataset) -> None:
    """Only uncompressed data can be read in part. Of several frames, those that are wholly missing are dropped."""
    if "PixelData" in dataset and dataset.file_meta.TransferSyntaxUID in uid.UncompressedTransferSyntaxes:
        frame_bytes = get_expected_length(dataset) // _frame_count(dataset)
        dataset.NumberOfFrames = min(_frame_count(dataset), max(1, len(dataset.PixelData) // frame_bytes))
        dataset.PixelData = dataset.PixelData.ljust(frame_bytes, b"\0")


def read_dicom(file: IO[bytes], allow_truncated: bool) -> Picture:
    header = read_tags(file)
    frames, syntax = _frame_count(header), header.file_meta.get("TransferSyntaxUID")
    file.seek(0)
    if syntax and syntax != uid.DeflatedExplicitVRLittleEndian and not allow_truncated:
        with suppress(InputError):  # reading in place trusts the stated encoding, which some files belie
            return _picture(file, header, frames)
        file.seek(0)
    dataset = _with_transfer_syntax(pydicom.dcmread(file, force=True))
    if allow_truncated:
        _fill_missing_pixels(dataset)
    return dataset_picture(dataset)
