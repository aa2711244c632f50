import struct
import zlib

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps
from support import assert_close, dicom, dicom_bytes, encoded, scene

from radgloss.cases.reader import read_image
from radgloss.errors import InputError

GREY = scene()
COLOUR = np.dstack([scene(1), scene(2), scene(3)])
TWELVE_BIT = (GREY / 255 * 4095).round().astype(np.uint16)


def pixels(image, **options):
    return read_image(image, **options).pixels


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "BMP", "WEBP", "GIF", "JPEG2000"])
def test_lossless_formats(kind):
    assert_close(pixels(encoded(GREY, kind, lossless=True)), GREY, 0)


@pytest.mark.parametrize(
    ("mode", "kind"), [("P", "PNG"), ("LA", "PNG"), ("RGB", "PNG"), ("RGBA", "PNG"), ("CMYK", "TIFF"), ("F", "TIFF")]
)
def test_colour_modes(mode, kind):
    assert_close(pixels(encoded(Image.fromarray(GREY).convert(mode), kind)), GREY, 0)


@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
@pytest.mark.parametrize("progressive", [False, True])
def test_jpeg(mode, progressive):
    data = encoded(Image.fromarray(GREY).convert(mode), "JPEG", quality=98, progressive=progressive)
    assert_close(pixels(data), GREY, 4)


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
@pytest.mark.parametrize("bits", [10, 12, 14, 16])
def test_deep_grey_uses_its_own_range(kind, bits):
    assert_close(pixels(encoded((GREY / 255 * (2**bits - 1)).round().astype(np.uint16), kind)), GREY)


@pytest.mark.parametrize("extension", [".png", ".tiff"])
def test_twelve_bit_colour(extension):
    deep = (COLOUR[..., ::-1] / 255 * 4095).round().astype(np.uint16)
    assert_close(pixels(cv2.imencode(extension, deep)[1].tobytes()), COLOUR)


def test_transparent_is_black_whatever_hides_under_it():
    rgba = np.dstack([COLOUR, np.full_like(GREY, 255)])
    rgba[:10, :, 3] = 0
    read = pixels(encoded(rgba))
    assert not read[:10].any()
    assert_close(read[10:], COLOUR[10:], 0)


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "WEBP", "JPEG"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_matches_pillow(kind, orientation):
    image = Image.fromarray(GREY)
    image.getexif()[274] = orientation
    data = encoded(GREY, kind, exif=image.getexif(), lossless=True, quality=98)
    assert_close(pixels(data), np.asarray(ImageOps.exif_transpose(image)), 4)


def test_broken_exif_is_ignored():
    assert_close(pixels(encoded(GREY, "JPEG", quality=98, exif=b"Exif\0\0MM\0*\xff\xff\xff\xffjunk")), GREY, 4)


@pytest.mark.parametrize("name", ["really-png.jpg", "UPPER.PNG", "bare", "really-png.dcm", "снимок 胸部 صورة.png"])
def test_the_name_does_not_matter(tmp_path, name):
    (tmp_path / name).write_bytes(encoded(GREY))
    assert_close(pixels(tmp_path / name), GREY, 0)


@pytest.mark.parametrize(
    "image",
    [
        GREY,
        GREY / 255,
        GREY.astype(np.float32),
        GREY.astype(np.int64),
        GREY / 127.5 - 1,
        TWELVE_BIT,
        TWELVE_BIT.astype(">u2"),
        TWELVE_BIT.astype(np.int16) - 1024,
        GREY[None],
        GREY[..., None],
        np.stack([GREY] * 3)[None] / 255,
        np.asfortranarray(GREY),
        Image.fromarray(TWELVE_BIT),
        bytearray(encoded(GREY)),
    ],
    ids=range(14),
)
def test_objects_in_memory(image):
    assert_close(pixels(image), GREY)


def test_values_that_are_not_finite_do_not_set_the_range():
    values = GREY / 255
    values[0, :3] = np.nan, np.inf, -np.inf
    assert_close(pixels(values)[1:], GREY[1:])


@pytest.mark.parametrize("image", [np.zeros((9, 64, 64)), np.zeros(5), np.zeros((0, 4)), np.array([["a"]]), 5, None])
def test_what_is_not_one_image_is_refused(image):
    with pytest.raises(InputError):
        read_image([image] if image is None else image)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "BMP", "WEBP"])
def test_a_truncated_file_is_named(tmp_path, kind):
    data = encoded(COLOUR, kind)
    (tmp_path / "cut.jpg").write_bytes(data[: len(data) * 2 // 3])
    with pytest.raises(InputError, match=r"cut\.jpg: .*(truncated|damaged|not a readable)"):
        read_image(tmp_path / "cut.jpg")


@pytest.mark.parametrize(("kind", "marker_bytes"), [("JPEG", 2), ("JPEG", 1), ("PNG", 12)])
def test_a_missing_end_marker_changes_nothing(kind, marker_bytes):
    data = encoded(COLOUR, kind)
    assert_close(pixels(data[:-marker_bytes]), pixels(data), 0)


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_what_there_is_of_a_truncated_file_reads_on_request(kind):
    data = encoded(COLOUR, kind)
    assert_close(pixels(data[: len(data) * 2 // 3], allow_truncated=True)[:24], pixels(data)[:24], 0)


@pytest.mark.parametrize(("content", "cause"), [(b"", "empty"), (b"<html>404</html>", "not a readable")])
def test_empty_and_mislabelled_files(tmp_path, content, cause):
    (tmp_path / "a.png").write_bytes(content)
    with pytest.raises(InputError, match=rf"a\.png: .*{cause}"):
        read_image(tmp_path / "a.png")


@pytest.mark.parametrize("side", [9_500, 60_000])
def test_a_huge_image_is_refused_from_its_header(side):
    data = bytearray(encoded(GREY))
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    with pytest.raises(InputError, match="over the limit"):
        read_image(data)


def test_a_mammogram_is_within_the_limits():
    assert read_image(dicom_bytes(dicom(cv2.resize(TWELVE_BIT, (4000, 5000)))), None).pixels.shape == (5000, 4000)


def test_a_stack_gives_its_middle_page():
    pages = [Image.fromarray(scene(seed)) for seed in range(5)]
    picture = read_image(encoded(pages[0], "TIFF", save_all=True, append_images=pages[1:]))
    assert (picture.frame, picture.frames) == (3, 5)
    assert_close(picture.pixels, scene(2), 0)


_SMALL = scene(0, 16, 16)
_FILES = [*(encoded(_SMALL, kind) for kind in ("JPEG", "PNG", "TIFF", "BMP", "WEBP")), dicom_bytes(dicom(_SMALL))]


@given(st.sampled_from(_FILES), st.lists(st.tuples(st.integers(0, 700), st.integers(0, 255)), max_size=4), st.data())
def test_damage_gives_pixels_or_an_input_error(original, changes, data):
    damaged = bytearray(original)
    for place, value in changes:
        damaged[place % len(damaged)] = value
    try:
        read = pixels(damaged[: data.draw(st.sampled_from([None, 20, 140, 300]))])
    except InputError as error:
        assert str(error).startswith("image: ")
    else:
        assert read.dtype == np.uint8
        assert read.shape[2:] in ((), (3,))
