"""NIfTI-1 and NIfTI-2, plain or gzipped, with a BIDS sidecar as the header."""

import json
import re
import zlib
from contextlib import suppress
from typing import IO

import numpy as np

from radgloss.cases.formats.base import Format, Request
from radgloss.cases.hints import header_hints
from radgloss.cases.planes import plane_of
from radgloss.cases.volumes import Volume, positioned, volume_pictures
from radgloss.errors import InputError
from radgloss.schema import Header, Picture

_GZIP = b"\x1f\x8b"
_VERSIONS = {348: re.compile(rb".{344}n\+1\0", re.S), 540: re.compile(rb"....n\+2\0", re.S)}  # by the header's size
_LABEL_INTENT = 1002
_MOST_SIDECAR_BYTES = 4 * 1024**2


def _recognises(head: bytes) -> bool:
    with suppress(zlib.error):
        head = zlib.decompressobj(31).decompress(head, 348) if head.startswith(_GZIP) else head
    return any(start.match(head) for start in _VERSIONS.values())


def _sidecar(request: Request) -> Header:
    try:
        with request.open_beside(name := re.sub(r"(?i)(\.nii)?(\.gz)?$", "", request.name) + ".json") as file:
            tags = {
                key: value for key, value in json.loads(file.read(_MOST_SIDECAR_BYTES)).items() if value is not None
            }
        view = plane_of(list(map(float, tags.get("ImageOrientationPatientDICOM", ()))))
    except FileNotFoundError:
        return Header()
    except (ValueError, AttributeError, TypeError, RecursionError) as error:
        raise InputError(f"its sidecar {name} is damaged ({error})") from None
    tags.setdefault("BodyPartExamined", tags.get("BodyPart", ""))
    tags.setdefault("Modality", "MR" if "MagneticFieldStrength" in tags or "EchoTime" in tags else "")

    def text(keyword: str) -> str:
        return " ".join(map(str, value)) if isinstance(value := tags.get(keyword, ""), list) else str(value)

    modality = text("Modality").upper().replace("PET", "PT").replace("MRI", "MR") or None
    return Header(modality, is_scan=True, view=view, hints=tuple(header_hints(text, to_ms=1000)))


def _read(file: IO[bytes], request: Request) -> list[Picture]:
    from nibabel import Nifti1Header, Nifti2Header

    is_gzipped = file.read(2) == _GZIP
    head = positioned(file, 0, is_gzipped)().read(348)
    if not (size := next((size for size, start in _VERSIONS.items() if start.match(head)), 0)):
        raise InputError("not a NIfTI volume, or one that is truncated in its header")
    fields = (Nifti1Header if size == 348 else Nifti2Header)(positioned(file, 0, is_gzipped)().read(size), check=False)
    dtype, is_oriented = fields.get_data_dtype(), bool(fields["sform_code"] or fields["qform_code"])
    if not is_oriented or not fields["sform_code"]:  # writers leave the spacing of an unused axis at zero
        fields["pixdim"] = np.where(fields["pixdim"] == 0, 1, fields["pixdim"])
    try:
        steps = fields.get_best_affine()[:3, :3].T * [-1, -1, 1]
    except Exception as error:  # nibabel has several kinds
        raise InputError(f"its affine is wrong ({error})") from None
    slope, intercept = fields.get_slope_inter()
    volume = Volume(
        fields.get_data_shape(),
        np.dtype(np.uint8) if dtype.names else dtype,
        steps,
        positioned(file, 0, is_gzipped, max(size + 4, int(fields.get_data_offset()))),
        is_oriented,
        len(dtype.names or "1"),
        slope or 1,
        intercept or 0,
        Header(flags=("mask",)) if fields["intent_code"] == _LABEL_INTENT else _sidecar(request),
    )
    return volume_pictures(volume, request)


FORMAT = Format((".nii", ".nii.gz"), _recognises, _read)
