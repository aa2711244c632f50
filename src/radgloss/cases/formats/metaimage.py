"""MetaImage, plain or compressed, with its voxels attached or in one file beside it."""

import io
import re
import zlib
from contextlib import ExitStack
from typing import IO, Any

import numpy as np

from radgloss.cases.formats.base import Format, Request
from radgloss.cases.volumes import Volume, positioned, volume_pictures
from radgloss.errors import InputError
from radgloss.schema import Picture

_MOST_HEADER_BYTES = 1024**2
_CHUNK_BYTES = 1024**2
_TYPES = {"CHAR": "i1", "SHORT": "i2", "INT": "i4", "LONG": "i4", "LONG_LONG": "i8", "FLOAT": "f4", "DOUBLE": "f8"}
_TYPES |= {f"U{name}": code.replace("i", "u") for name, code in _TYPES.items()}


class _Inflating:
    """A zlib stream, which only moves forward."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._inflater = file, zlib.decompressobj(zlib.MAX_WBITS | 32)

    def read(self, size: int) -> bytes:
        data = bytearray()
        while len(data) < size and not self._inflater.eof:
            packed = self._inflater.unconsumed_tail or self._file.read(_CHUNK_BYTES)
            data += (more := self._inflater.decompress(packed, size - len(data)))
            if not (packed or more):
                break
        return bytes(data)

    def seek(self, offset: int, _whence: int) -> None:
        while offset and (skipped := len(self.read(min(offset, _CHUNK_BYTES)))):
            offset -= skipped


def _fields(file: IO[bytes]) -> tuple[dict[str, str], int]:
    """They end with ElementDataFile."""
    fields, text = {}, io.BytesIO(file.read(_MOST_HEADER_BYTES))
    for line in text:
        name, _, value = (part.strip() for part in line.decode(errors="surrogateescape").partition("="))
        fields[name] = value
        if name == "ElementDataFile":
            return fields, text.tell()
    raise InputError("not a MetaImage volume, or one that is truncated in its header")


def _read(file: IO[bytes], request: Request) -> list[Picture]:
    fields, end = _fields(file)

    def value(*names: str) -> str:
        return next((fields[name] for name in names if name in fields), "")

    shape, kind = list(map(int, value("DimSize").split())), value("ElementType").removeprefix("MET_")
    if not 2 <= len(shape) <= 8 or kind not in _TYPES or value("BinaryData").lower() == "false":
        raise InputError("its DimSize or ElementType is missing or not a picture's, or its voxels are text")
    matrix = np.array(value("TransformMatrix", "Orientation", "Rotation").split() or np.eye(len(shape)), float)
    spacing = np.array(value("ElementSpacing", "ElementSize").split() or ["1"] * len(shape), float)
    steps = np.eye(3)
    steps[: len(shape), : len(shape)] = (matrix.reshape(len(shape), -1) * spacing[:, None])[:3, :3]
    order = ">" if value("BinaryDataByteOrderMSB", "ElementByteOrderMSB").lower() == "true" else "<"
    dtype, channels = np.dtype(order + _TYPES[kind]), int(value("ElementNumberOfChannels") or 1)
    with ExitStack() as stack:
        if (name := fields["ElementDataFile"]).upper() != "LOCAL":
            file, end = stack.enter_context(request.open_beside(name)), int(value("HeaderSize") or 0)
        if end < 0:  # the voxels end the file
            end = max(0, file.seek(0, io.SEEK_END) - int(np.prod(shape, dtype=float)) * channels * dtype.itemsize)
        stored = positioned(file, end)
        voxels: Any = (lambda: _Inflating(stored())) if value("CompressedData").lower() == "true" else stored
        return volume_pictures(Volume(shape, dtype, steps, voxels, channels=channels), request)


FORMAT = Format((".mha", ".mhd"), re.compile(rb"ObjectType *= *Image|NDims *=").match, _read)
