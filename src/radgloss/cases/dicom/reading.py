"""A DICOM file's tags: all of them, or quickly a few."""

import zlib
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import IO, Any

import pydicom
from pydicom import Dataset, uid
from pydicom.dataelem import RawDataElement, convert_raw_data_element
from pydicom.filereader import data_element_generator, read_dataset, read_preamble
from pydicom.tag import Tag

from radgloss.cases.limits import check_expansion

_INFLATED_AT_ONCE = 16 * 1024**2
_UNUSUAL_SYNTAXES = (uid.DeflatedExplicitVRLittleEndian, uid.ExplicitVRBigEndian, None)


@lru_cache(maxsize=4096)
def _value(tag: Any, kind: str | None, data: bytes) -> Any:
    """The slices of a series share most of their values, and converting one takes longer than reading it."""
    return convert_raw_data_element(RawDataElement(tag, kind, len(data), data, 0, kind is None, True)).value


@cache
def _tags(keywords: tuple[str, ...]) -> dict[int, str]:
    return {int(Tag(keyword)): keyword for keyword in keywords}


def _transfer_syntax(file: Any) -> str | None:
    """Leaves the file at the start of its data set."""
    read_preamble(file, force=True)
    meta = read_dataset(file, False, True, stop_when=lambda tag, _vr, _length: tag >> 16 != 2)
    return meta.get("TransferSyntaxUID")


def read_header_tags(file: IO[bytes]) -> Dataset:
    """All before the pixels. pydicom inflates a deflated file whole, so that is measured first."""
    if _transfer_syntax(file) == uid.DeflatedExplicitVRLittleEndian:
        packed = file.read()
        inflater, pending, unpacked = zlib.decompressobj(-zlib.MAX_WBITS), packed, 0
        while pending and not inflater.eof:
            unpacked += len(inflater.decompress(pending, _INFLATED_AT_ONCE))
            pending = inflater.unconsumed_tail
            check_expansion(len(packed), unpacked)
    file.seek(0)
    return pydicom.dcmread(file, force=True, stop_before_pixels=True)


def read_values(file: Any, keywords: Sequence[str]) -> dict[str, Any]:
    """Those that the file has, by keyword. Their text is good for comparing, whatever its character set."""
    if _transfer_syntax(file) in _UNUSUAL_SYNTAXES:
        file.seek(0)
        header = read_header_tags(file)
        return {keyword: header.get(keyword) for keyword in keywords if keyword in header}
    is_implicit = not file.read(6)[4:].isalpha()  # some files belie their transfer syntax
    file.seek(-6, 1)
    last = max(tags := _tags(tuple(keywords)))
    wanted: Any = list(tags)
    found = data_element_generator(file, is_implicit, True, lambda tag, *_: int(tag) > last, specific_tags=wanted)
    return {tags[tag]: _value(tag, each.VR, each.value or b"") for each in found if (tag := int(each.tag)) in tags}
