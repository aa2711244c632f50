"""One file a format. A new one is added to FORMATS."""

from radgloss.cases.formats import dicom, metaimage, nifti, nrrd, raster, video
from radgloss.cases.formats.base import Format

FORMATS = (dicom.FORMAT, raster.FORMAT, nifti.FORMAT, nrrd.FORMAT, metaimage.FORMAT, video.FORMAT)


def format_of(head: bytes) -> Format | None:
    return next((each for each in FORMATS if each.recognises(head)), None)
