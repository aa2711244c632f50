"""DICOM, with or without its preamble."""

import re
from typing import IO

from radgloss.cases.formats.base import Format, Request
from radgloss.schema import Picture

_START = re.compile(rb".{128}DICM|[\x02\x08]\0[\0-\x20]\0([A-Z]{2}|.\0\0\0)|\0\x08\0[\0-\x20][A-Z]{2}", re.S)


def _read(file: IO[bytes], request: Request) -> list[Picture]:
    from radgloss.cases.dicom.pixels import read_dicom  # pydicom is slow to import

    return read_dicom(file, request)


FORMAT = Format((".dcm", ".dicom", ".ima"), _START.match, _read)
