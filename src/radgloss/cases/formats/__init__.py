"""One file a format. A new one is added to FORMATS."""

from radgloss.cases.formats import dicom, raster
from radgloss.cases.formats.base import Format

FORMATS = (dicom.FORMAT, raster.FORMAT)


def format_of(head: bytes) -> Format | None:
    return next((each for each in FORMATS if each.signature.match(head)), None)
