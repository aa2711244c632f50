"""JPEG, PNG, TIFF and the other ordinary formats."""

import io
import re
from typing import IO

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from radgloss.cases.arrays import array_pixels, scale_between
from radgloss.cases.formats.base import Format, Request
from radgloss.cases.hounsfield import are_hounsfield, fitting_window
from radgloss.cases.limits import MAX_PIXELS, check_size
from radgloss.errors import InputError
from radgloss.schema import Picture

_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "JPEG2000")
_DEEP_MODES = ("I", "F", "I;16", "I;16B", "I;16L", "I;16N")
_JPEGS = ("JPEG", "MPO")
_DEEP_LESION_OFFSET = 32768
_END_OF_JPEG = b"\xff\xd9"
_WHITE_IS_ZERO = 0
# EXIF orientation: whether to mirror, then how many quarter turns anticlockwise.
_ORIENTATIONS = {2: (True, 0), 3: (False, 2), 4: (True, 2), 5: (True, 1), 6: (False, 3), 7: (True, 3), 8: (False, 1)}


def _orientation(image: Image.Image) -> object:
    try:
        return image.getexif().get(ExifTags.Base.Orientation)
    except Exception:  # broken EXIF is common, and the pixels are still good
        return None


def _upright(pixels: np.ndarray, orientation: object) -> np.ndarray:
    if not isinstance(orientation, int) or orientation not in _ORIENTATIONS:
        return pixels
    mirror, turns = _ORIENTATIONS[orientation]
    return np.ascontiguousarray(np.rot90(pixels[:, ::-1] if mirror else pixels, turns))


def _deep_grey_pixels(values: np.ndarray) -> np.ndarray:
    units = values[::4, ::4].astype(np.float32) - _DEEP_LESION_OFFSET
    if are_hounsfield(units):
        return scale_between(values, *np.add(fitting_window(units), _DEEP_LESION_OFFSET))
    return array_pixels(values)


def pillow_pixels(image: Image.Image) -> np.ndarray:
    check_size(*image.size)
    if image.mode in _DEEP_MODES:
        pixels = _deep_grey_pixels(np.asarray(image))
        if getattr(image, "tag_v2", {}).get(ExifTags.Base.PhotometricInterpretation) == _WHITE_IS_ZERO:
            pixels = 255 - pixels
    elif image.has_transparency_data:
        pixels = array_pixels(np.asarray(image.convert("RGBA")))
    else:
        pixels = np.asarray(image if image.mode in ("L", "RGB") else image.convert("RGB"))
    return _upright(pixels, _orientation(image))


def _is_deep_colour(image: ImageFile.ImageFile) -> bool:
    """Pillow keeps only the high byte of these, which leaves 12-bit data nearly black."""
    if image.mode not in ("RGB", "RGBA") or image.format not in ("PNG", "TIFF"):
        return False
    return any(";16" in str(tile.args) for tile in image.tile)


def _deep_colour_pixels(file: IO[bytes], image: ImageFile.ImageFile) -> np.ndarray:
    file.seek(0)
    decoded, pages = cv2.imdecodemulti(
        np.frombuffer(file.read(), np.uint8), cv2.IMREAD_UNCHANGED, None, (image.tell(), image.tell() + 1)
    )
    if not decoded:
        raise InputError("its 16-bit colour data is truncated or damaged")
    pixels = array_pixels(pages[0][..., [2, 1, 0, 3][: pages[0].shape[2]]])
    return _upright(pixels, _orientation(image)) if image.format == "PNG" else pixels


def _unterminated_jpeg_pixels(file: IO[bytes], allow_truncated: bool) -> np.ndarray:
    """If filler before the end marker changes no pixel, then the marker was all that the file lacked."""
    file.seek(0)
    data = file.read().removesuffix(b"\xff")
    plain, filled = (
        pillow_pixels(Image.open(io.BytesIO(data + filler + _END_OF_JPEG))) for filler in (b"", b"\x5a\xa7" * 256)
    )
    if not allow_truncated and not np.array_equal(plain, filled):
        raise _truncated()
    return plain


def _truncated() -> InputError:
    return InputError("the file is truncated (describe --allow-truncated reads what there is)")


def _open(file: IO[bytes]) -> ImageFile.ImageFile:
    try:
        return Image.open(file, formats=_FORMATS)
    except UnidentifiedImageError:
        raise InputError("not a readable picture, DICOM file, volume or clip") from None
    except Image.DecompressionBombError:
        raise InputError(f"its pixel count is over the limit of {MAX_PIXELS:,}") from None


def _read(file: IO[bytes], request: Request) -> list[Picture]:
    image = _open(file)
    frames = 1 if image.format in _JPEGS else getattr(image, "n_frames", 1)
    check_size(*image.size, frames)
    return [_picture(file, image, frame, frames, request) for frame in request.places(frames)]


def _picture(file: IO[bytes], image: ImageFile.ImageFile, frame: int, frames: int, request: Request) -> Picture:
    least_side, allow_truncated = request.least_side, request.allow_truncated
    if frames > 1:
        image.seek(frame)
        check_size(*image.size, frames)
    if _is_deep_colour(image):
        return Picture(_deep_colour_pixels(file, image), frame=frame + 1, frames=frames)
    stored_size = image.size
    if least_side:
        image.draft(None, (least_side, least_side))
    if allow_truncated:
        image.load_prepare()
        decoded_so_far = image.im  # Pillow lets go of this when loading fails
    try:
        image.load()
    except OSError as error:
        if "truncated" not in str(error).lower():
            raise
        if image.format in _JPEGS:
            return Picture(_unterminated_jpeg_pixels(file, allow_truncated))
        if not allow_truncated:
            raise _truncated() from None
        image.im, image.tile = decoded_so_far, []
    return Picture(pillow_pixels(image), frame=frame + 1, frames=frames, stored_size=stored_size)


FORMAT = Format(
    (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".tif", ".tiff", ".webp", ".bmp", ".gif", ".jp2", ".j2k"),
    re.compile(rb"\xff\xd8\xff|\x89PNG|II[*+]\0|MM\0[*+]|RIFF....WEBP|BM....\0\0\0\0|GIF8|\0\0\0\x0cjP", re.S).match,
    _read,
)
