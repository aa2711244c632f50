"""Unusual DICOM files look as they do in a viewer."""

import shutil
import subprocess
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image
from pydicom import uid
from pydicom.encaps import encapsulate
from support import assert_close, dicom, dicom_bytes, encoded, item, scene

from radgloss.cases.reader import read_image

GREY = scene()
RAMP = (np.arange(256) ** 2 // 255).astype(np.uint8)
PLAIN_WINDOW = {"WindowCenter": 128, "WindowWidth": 256}


def table(data, bits, count=256):
    entry = item(LUTDescriptor=[count, 0, bits])
    entry.add_new("LUTData", "OW", data.tobytes())
    return [entry]


def shown(dataset):
    return read_image(dicom_bytes(dataset)).pixels


def compressed(dataset, syntax, frame):
    dataset.file_meta.TransferSyntaxUID, dataset.PixelData = syntax, encapsulate([frame])
    dataset["PixelData"].VR, dataset["PixelData"].is_undefined_length = "OB", True
    return dataset


def shutter(shape, **tags):
    return dicom(GREY, ShutterShape=shape, **PLAIN_WINDOW, **tags)


EDGES = {"ShutterLeftVerticalEdge": 9, "ShutterRightVerticalEdge": 99}
EDGES |= {"ShutterUpperHorizontalEdge": 20, "ShutterLowerHorizontalEdge": 80}
CIRCLE = {"CenterOfCircularShutter": [40, 70], "RadiusOfCircularShutter": 35}
AS_DCMTK = {
    "packed 8-bit VOI LUT": (dicom(GREY, VOILUTSequence=table(RAMP, 8)), ["+Wl", "1"]),
    "8-bit VOI LUT in words": (dicom(GREY, VOILUTSequence=table(RAMP.astype("<u2"), 8)), ["+Wl", "1"]),
    "12-bit Modality LUT": (
        dicom(GREY, ModalityLUTSequence=table(RAMP.astype("<u2") * 16, 12), WindowCenter=2048, WindowWidth=4096),
        ["+Wi", "1"],
    ),
    "Modality LUT in XA": (
        dicom(
            GREY,
            Modality="XA",
            SOPClassUID=uid.XRayAngiographicImageStorage,
            ModalityLUTSequence=table(RAMP.astype("<u2") * 16, 12),
            **PLAIN_WINDOW,
        ),
        ["+Wi", "1"],
    ),
    "high bits": (
        dicom(GREY.astype(np.uint16) << 4 | 5, BitsStored=12, HighBit=15, **PLAIN_WINDOW),
        ["+Wi", "1"],
    ),
}


@pytest.mark.skipif(not shutil.which("dcm2pnm"), reason="needs dcmtk")
@pytest.mark.parametrize("name", AS_DCMTK)
def test_as_dcmtk_shows_it(tmp_path, name):
    dataset, options = AS_DCMTK[name]
    (tmp_path / "in.dcm").write_bytes(dicom_bytes(dataset))
    subprocess.run(["dcm2pnm", *options, "in.dcm", "out.pgm"], cwd=tmp_path, check=True)
    assert_close(shown(dataset), np.asarray(Image.open(tmp_path / "out.pgm")), 2)


def test_a_voi_lut_narrower_than_it_says():
    assert_close(shown(dicom(GREY, VOILUTSequence=table(RAMP.astype("<u2") * 16, 16))), RAMP[GREY], 2)


@pytest.mark.parametrize(
    ("dataset", "inside", "outside"),
    [
        (shutter("RECTANGULAR", **EDGES), [(19, 8), (79, 98)], [(18, 8), (19, 7), (80, 98), (79, 99)]),
        (shutter("CIRCULAR", **CIRCLE), [(39, 104), (4, 69)], [(39, 105), (10, 40)]),
        (shutter("POLYGONAL", VerticesOfThePolygonalShutter=[1, 1, 1, 120, 90, 1]), [(5, 100)], [(60, 100)]),
        (shutter(["RECTANGULAR", "CIRCULAR"], **EDGES, **CIRCLE), [(39, 69)], [(10, 69), (70, 10)]),
    ],
)
def test_shutters(dataset, inside, outside):
    pixels = shown(dataset)
    assert all(pixels[place] == GREY[place] > 0 for place in inside)
    assert all(pixels[place] == 0 < GREY[place] for place in outside)


def test_a_bitmap_shutter():
    dataset, hidden = shutter("BITMAP", ShutterOverlayGroup=0x6000), GREY > 128
    for element, value in ((0x10, 96), (0x11, 128), (0x100, 1), (0x102, 0)):
        dataset.add_new((0x6000, element), "US", value)
    dataset.add_new((0x6000, 0x3000), "OW", np.packbits(hidden, bitorder="little").tobytes())
    assert_close(shown(dataset), GREY * ~hidden)


@pytest.mark.parametrize("tags", [{"PixelSpacing": [1.0, 0.5]}, {"PixelAspectRatio": [2, 1]}])
def test_pixels_that_are_not_square(tags):
    assert_close(shown(dicom(GREY, **PLAIN_WINDOW, **tags)), cv2.resize(GREY, (128, 192)), 4)


def test_a_ycbcr_jpeg_that_is_labelled_rgb():
    colour = np.dstack([scene(1), scene(2), scene(3)])
    frame = encoded(colour, "JPEG", quality=98, subsampling=0)
    assert_close(shown(compressed(dicom(colour, "RGB"), uid.JPEGBaseline8Bit, frame)), colour, 6)


def test_a_supplemental_palette():
    dataset = dicom(GREY.astype(np.uint16), PixelPresentation="COLOR", **PLAIN_WINDOW)
    for name, level in (("Red", 65535), ("Green", 0), ("Blue", 0)):
        dataset.add_new(f"{name}PaletteColorLookupTableDescriptor", "US", [56, 200, 16])
        dataset.add_new(f"{name}PaletteColorLookupTableData", "OW", np.full(56, level, "<u2").tobytes())
    assert_close(shown(dataset), np.where(GREY[..., None] >= 200, [255, 0, 0], GREY[..., None]))


@pytest.mark.parametrize("kind", ["deflate", "packed RLE", "RLE of bytes"])
def test_one_bit_frames(kind):
    mask = GREY > 128
    data = (mask if kind == "RLE of bytes" else np.packbits(mask, bitorder="little")).tobytes()
    runs = b"".join(b"\x7f" + data[start : start + 128] for start in range(0, len(data), 128))
    dataset = compressed(dicom(GREY, BitsAllocated=1, BitsStored=1, HighBit=0), uid.RLELossless, b"\0\0")
    frame = (
        zlib.compress(data, wbits=-15) if kind == "deflate" else np.array([1, 64, *[0] * 14], "<u4").tobytes() + runs
    )
    content = dicom_bytes(compressed(dataset, uid.RLELossless, frame))
    if kind == "deflate":  # pydicom cannot write this syntax, whose UID is two bytes longer
        content = content.replace(b"\x14\x001.2.840.10008.1.2.5\0", b"\x16\x001.2.840.10008.1.2.8.1\0")
    assert_close(read_image(content).pixels, mask * 255, 0)


def test_real_files_beside_their_expected_pictures(data):
    files = sorted(data.parent.glob("cases/*.dcm"))
    assert files
    for file in files:
        expected = np.asarray(Image.open(file.with_suffix(".expected.png")))
        pixels = read_image(file).pixels
        assert pixels.shape[0] / pixels.shape[1] == pytest.approx(expected.shape[0] / expected.shape[1], rel=0.01)
        assert (
            np.abs(
                np.atleast_3d(cv2.resize(pixels, expected.shape[1::-1])) - np.atleast_3d(expected).astype(int)
            ).mean()
            < 3
        )


def test_a_large_film_is_read_smaller_and_looks_the_same():
    shutter = {"ShutterShape": "CIRCULAR", "CenterOfCircularShutter": [1000, 700], "RadiusOfCircularShutter": 650}
    film = dicom_bytes(
        dicom(scene(0, 2000, 1400).astype(np.uint16) * 16, WindowCenter=2000, WindowWidth=3000, **shutter)
    )
    small, whole = read_image(film), read_image(film, None)
    assert (small.pixels.shape, small.stored_size, whole.pixels.shape) == ((1000, 700), (1400, 2000), (2000, 1400))
    assert_close(small.pixels, whole.pixels[::2, ::2], 0)
