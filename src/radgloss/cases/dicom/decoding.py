"""One frame's stored values, whatever their compression."""

import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import numpy as np
import pydicom
from PIL import Image
from pydicom import Dataset, uid
from pydicom.encaps import generate_fragments, get_frame
from pydicom.pixels import get_decoder, pixel_array

from radgloss.cases.dicom.tags import first_number
from radgloss.errors import InputError, require_extra

# GDCM comes last: it is the least forgiving of damaged data.
_DECODERS = ("pylibjpeg", "pyjpegls", "pillow", "pydicom", "gdcm")
_DEFLATED_FRAMES = "1.2.840.10008.1.2.8.1"
_RLE_HEADER_BYTES = 64


@contextmanager
def _encapsulated(source: Dataset | IO[bytes]) -> Iterator[IO[bytes]]:
    """Compressed pixel data, from its first item on."""
    if isinstance(source, Dataset):
        yield io.BytesIO(source.PixelData)
        return
    source.seek(0)
    pydicom.dcmread(source, force=True, stop_before_pixels=True)
    if source.read(8)[4:6] in (b"OB", b"OW", b"UN"):  # an explicit VR stands between the tag and the length
        source.seek(4, io.SEEK_CUR)
    try:
        yield source
    finally:
        source.seek(0)


def _compressed_frame(source: Dataset | IO[bytes], header: Dataset, frame: int) -> bytes:
    with _encapsulated(source) as items:
        return get_frame(items, frame, number_of_frames=int(first_number(header, "NumberOfFrames") or 1))


def video_stream(source: Dataset | IO[bytes]) -> bytes:
    with _encapsulated(source) as items:
        return b"".join(list(generate_fragments(items))[1:])


def _plain_frame(data: bytes, header: Dataset) -> np.ndarray:
    bits, count = header.BitsAllocated, header.Rows * header.Columns * header.SamplesPerPixel
    if bits == 1 and len(data) < count:
        values = np.unpackbits(np.frombuffer(data, np.uint8), bitorder="little")[:count]
    else:
        values = np.frombuffer(data, f"<{'i' if header.PixelRepresentation else 'u'}{max(1, bits // 8)}", count)
    return values.reshape(header.Rows, header.Columns, *[3] * (header.SamplesPerPixel == 3))


def _one_bit_rle(data: bytes, count: int) -> bytes:
    """Some writers give each pixel a byte, and others pack eight into one."""
    try:
        return Image.frombytes("L", (count, 1), data[_RLE_HEADER_BYTES:], "packbits", "L").tobytes()
    except ValueError:
        return Image.frombytes("L", (-(-count // 8), 1), data[_RLE_HEADER_BYTES:], "packbits", "L").tobytes()


def _marked_ycbcr(data: bytes) -> np.ndarray | None:
    """A JPEG's own markers outrank a header that calls it RGB."""
    image = Image.open(io.BytesIO(data), formats=["JPEG"])
    is_subsampled = len({layer[1:3] for layer in getattr(image, "layer", ())}) > 1
    return np.asarray(image) if image.info.get("adobe_transform", "jfif" in image.info or is_subsampled) else None


def _by_pydicom(source: Dataset | IO[bytes], header: Dataset, frame: int) -> np.ndarray:
    syntax, stored_bits = header.file_meta.TransferSyntaxUID, int(first_number(header, "BitsStored") or 0)
    if syntax == uid.JPEGExtended12Bit and stored_bits != 8:
        require_extra("jpeg12", "12-bit JPEG", "libjpeg", error=InputError)
    if syntax in uid.JPEGLSTransferSyntaxes and stored_bits < 8:
        require_extra("jpegls", "JPEG-LS of under 8 bits", "jpeg_ls", error=InputError)
    try:
        available = get_decoder(syntax).available_plugins
    except NotImplementedError:
        raise InputError(f"no decoder reads its compression ({syntax.name})") from None
    # pydicom takes the stored bits to be the lowest. The JPEG family's values always are.
    high_bit = int(first_number(header, "HighBit") or 0)
    is_whole_words = not syntax.is_compressed or syntax == uid.RLELossless
    is_shifted = is_whole_words and 0 < stored_bits <= high_bit < header.BitsAllocated
    options: Any = {"bits_stored": high_bit + 1} if is_shifted else {}
    failure: Exception | None = None
    for plugin in [name for name in _DECODERS if name in available] or [""]:
        try:
            values = pixel_array(source, index=frame, decoding_plugin=plugin, **options)  # type: ignore[arg-type]
            return values >> (high_bit + 1 - stored_bits) if is_shifted else values
        except Exception as error:
            failure = error
    raise InputError(f"its DICOM pixel data is truncated or damaged ({' '.join(str(failure).split())})")


def decode_frame(source: Dataset | IO[bytes], header: Dataset, frame: int) -> np.ndarray:
    syntax, count, bits = header.file_meta.TransferSyntaxUID, header.Rows * header.Columns, header.get("BitsAllocated")
    if syntax == _DEFLATED_FRAMES:
        inflater = zlib.decompressobj(-zlib.MAX_WBITS)
        return _plain_frame(inflater.decompress(_compressed_frame(source, header, frame), 6 * count), header)
    if syntax == uid.RLELossless and bits == 1:
        return _plain_frame(_one_bit_rle(_compressed_frame(source, header, frame), count), header)
    is_rgb_jpeg = syntax == uid.JPEGBaseline8Bit and header.get("PhotometricInterpretation") == "RGB"
    marked = _marked_ycbcr(_compressed_frame(source, header, frame)) if is_rgb_jpeg else None
    return _by_pydicom(source, header, frame) if marked is None else marked
