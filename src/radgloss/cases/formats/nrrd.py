"""NRRD, raw or gzipped, with its voxels attached or in one file beside it."""

import io
import re
from contextlib import ExitStack
from typing import IO

import numpy as np

from radgloss.cases.formats.base import Format, Request
from radgloss.cases.volumes import Volume, positioned, volume_pictures
from radgloss.errors import InputError
from radgloss.schema import Header, Picture

_MOST_HEADER_BYTES = 4 * 1024**2
_TO_DICOM = {"ras": [-1, -1, 1], "las": [1, -1, 1], "lps": [1, 1, 1]}
_BYTES_OF_TYPE = {"char|int8": 1, "short|int16": 2, "long ?long|int64|double": 8, "int|float": 4}


def _dtype(name: str, endian: str) -> np.dtype:
    if not (size := next((size for names, size in _BYTES_OF_TYPE.items() if re.search(names, name)), 0)):
        raise InputError(f"its voxels are of type {name}, which is not a picture's")
    kind = "f" if name in ("float", "double") else "u" if name.startswith("u") else "i"
    return np.dtype(f"{'>' if endian == 'big' else '<'}{kind}{size}")


def _read(file: IO[bytes], request: Request) -> list[Picture]:
    import nrrd

    fields = nrrd.read_header(text := io.BytesIO(file.read(_MOST_HEADER_BYTES)))
    encoding, sizes, space = fields["encoding"], fields["sizes"].tolist(), fields.get("space", "").lower()
    if encoding not in ("raw", "gzip", "gz") or fields.get("line skip") or fields.get("byte skip", 0) < 0:
        raise InputError(f"its voxels are stored as {encoding}, or after other data; save it raw or gzipped")
    signs = _TO_DICOM.get("".join(word[0] for word in space.split("-")[:3]) if "-" in space else space[:3])
    directions = np.array(fields.get("space directions", np.diag(fields.get("spacings", [1] * len(sizes)))), float)
    first_kind = next(iter(fields.get("kinds", ())), "domain")
    has_channels = first_kind not in ("domain", "space") or (len(sizes) > 3 and np.isnan(directions[0]).all())
    steps, spatial = (
        np.eye(3),
        directions[has_channels:][:3, -3:] if signs else directions[has_channels:, has_channels:][:3, :3],
    )
    steps[: len(spatial), : spatial.shape[1]] = spatial
    with ExitStack() as stack:
        name = fields.get("data file") or fields.get("datafile")
        data, start = (stack.enter_context(request.open_beside(name)), 0) if name else (file, text.tell())
        volume = Volume(
            sizes[has_channels:],
            _dtype(fields["type"], fields.get("endian", "")),
            steps * (signs or 1),
            positioned(data, start, encoding != "raw", fields.get("byte skip", 0)),
            signs is not None,
            sizes[0] if has_channels else 1,
            header=Header(flags=("mask",) * ("Segment0_ID" in fields)),
        )
        return volume_pictures(volume, request)


FORMAT = Format((".nrrd", ".nhdr"), re.compile(rb"NRRD000\d").match, _read)
