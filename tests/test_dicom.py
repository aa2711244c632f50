import io
import tracemalloc

import numpy as np
import pydicom
import pytest
from pydicom import uid
from pydicom.pixels import apply_color_lut, apply_modality_lut, apply_voi_lut, convert_color_space
from support import PALETTE_US, PYDICOM_FILES, REAL_CT, assert_close, dicom, dicom_bytes, item, scene

from radgloss.cases.dicom.placing import KEYWORDS
from radgloss.cases.dicom.tags import text_of
from radgloss.cases.reader import read_image
from radgloss.cases.series import dicom_tags
from radgloss.cases.sources import file_source
from radgloss.errors import InputError, NotAnImageError

GREY = scene()
STORED = GREY.astype(np.uint16) * 16
FULL_WINDOW = {"WindowCenter": 2040.5, "WindowWidth": 4081}


def shown(dataset):
    """From the file and from the data set alike."""
    from_file = read_image(dicom_bytes(dataset)).pixels
    assert np.array_equal(from_file, read_image(dataset).pixels)
    return from_file


@pytest.mark.parametrize("function", ["LINEAR", "LINEAR_EXACT", "SIGMOID"])
def test_rescale_and_window_match_pydicom(function):
    window = {"WindowCenter": 300, "WindowWidth": 900, "VOILUTFunction": function}
    dataset = dicom(STORED, RescaleSlope=0.5, RescaleIntercept=-1024, **window)
    theirs = apply_voi_lut(apply_modality_lut(STORED, dataset), dataset)
    assert_close(shown(dataset), ((theirs + 1024) / (65535 * 0.5) * 255).round())


def test_the_first_of_several_windows_is_used():
    assert_close(shown(dicom(STORED, WindowCenter=[2040.5, 50], WindowWidth=[4081, 10])), GREY)


@pytest.mark.parametrize(
    "tags",
    [
        {},
        {"WindowCenter": None, "WindowWidth": None, "RescaleSlope": None, "RescaleIntercept": None},
        {"WindowCenter": 0, "WindowWidth": 0, "RescaleSlope": 0, "RescaleIntercept": 0},
        {"WindowCenter": 100},
        {"WindowCenter": 30000, "WindowWidth": 10},
        {"VOILUTSequence": [], "ModalityLUTSequence": []},
    ],
)
def test_useless_tags_leave_the_full_range(tags):
    assert_close(shown(dicom(STORED, **tags)), GREY)


def test_voi_lut():
    table = item(LUTDescriptor=[256, 0, 12])
    table.add_new("LUTData", "US", [4095 * value**2 // 255**2 for value in range(256)])
    assert_close(shown(dicom(GREY, VOILUTSequence=[table])), (GREY / 255) ** 2 * 255)


@pytest.mark.parametrize("tags", [FULL_WINDOW, {}, {"PresentationLUTShape": "INVERSE"}])
def test_monochrome1_is_inverted_once(tags):
    assert_close(shown(dicom(4080 - STORED, "MONOCHROME1", **tags)), GREY)


@pytest.mark.parametrize(("representation", "value"), [("SS", -30000), ("US", 35536)])
def test_padding_is_black_and_does_not_set_the_range(representation, value):
    dataset = dicom(np.pad(STORED.astype(np.int16) - 2000, 8, constant_values=-30000))
    dataset.add_new("PixelPaddingValue", representation, value)
    assert_close(shown(dataset), np.pad(GREY, 8))


def test_a_ct_without_a_window_shows_soft_tissue():
    units = np.tile(np.array([-1000, -160, 40, 240, 1500]), (5, 1))
    dataset = dicom((units + 1024).astype(np.uint16), Modality="CT", RescaleSlope=1, RescaleIntercept=-1024)
    assert shown(dataset)[0].tolist() == [0, 0, 128, 255, 255]


def test_ybr_is_converted_once():
    colour = np.dstack([scene(1), scene(2), scene(3)])
    assert_close(shown(dicom(convert_color_space(colour, "RGB", "YBR_FULL"), "YBR_FULL")), colour, 2)


def test_palette_colour_matches_pydicom():
    dataset = pydicom.dcmread(PALETTE_US)
    assert_close(read_image(PALETTE_US).pixels, apply_color_lut(dataset.pixel_array, dataset) >> 8)


def test_an_enhanced_file_uses_the_settings_of_the_frame_shown():
    windows = [item(FrameVOILUTSequence=[item(WindowCenter=centre, WindowWidth=4081)]) for centre in (0, 1040.5, 0)]
    rescale = item(PixelValueTransformationSequence=[item(RescaleSlope=1, RescaleIntercept=-1000)])
    frames = np.stack([STORED[::-1], STORED, STORED[:, ::-1]])
    dataset = dicom(frames, PerFrameFunctionalGroupsSequence=windows, SharedFunctionalGroupsSequence=[rescale])
    assert_close(shown(dataset), GREY)
    assert (read_image(dataset).frame, read_image(dataset).frames) == (2, 3)


def test_one_frame_of_a_long_loop_is_read_without_the_others(tmp_path):
    dicom(np.stack([GREY] * 4000)).save_as(tmp_path / "loop.dcm", enforce_file_format=True)
    tracemalloc.start()
    assert_close(read_image(tmp_path / "loop.dcm").pixels, GREY, 0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4000 * GREY.size / 10


@pytest.mark.parametrize(
    "variant", ["implicit", "bigendian", "expb", "RLE", "jp2klossless", "jpeg_ls_lossless", "padded"]
)
def test_every_encoding_of_one_scan_reads_alike(variant):
    expected = read_image(PYDICOM_FILES / "MR_small.dcm").pixels
    assert_close(read_image(PYDICOM_FILES / f"MR_small_{variant}.dcm").pixels, expected, 0)


@pytest.mark.parametrize("implicit", [True, False])
def test_a_file_with_no_header(implicit):
    dataset, buffer = dicom(STORED, **FULL_WINDOW), io.BytesIO()
    del dataset.file_meta
    dataset.save_as(buffer, implicit_vr=implicit, little_endian=True)
    assert_close(read_image(buffer.getvalue()).pixels, GREY)


@pytest.mark.parametrize("name", ["rtplan.dcm", "test-SR.dcm", "waveform_ecg.dcm", "dicomdirtests/DICOMDIR"])
def test_objects_without_pixels_are_not_failures(name):
    with pytest.raises(NotAnImageError):
        read_image(PYDICOM_FILES / name)


@pytest.mark.parametrize("kept", [150, 400, 2000, 30000])
def test_a_truncated_image_is_a_failure(kept):
    with pytest.raises(InputError, match="truncated") as raised:
        read_image(REAL_CT.read_bytes()[:kept])
    assert not isinstance(raised.value, NotAnImageError)


def test_what_there_is_of_a_truncated_image_reads_on_request():
    cut = dicom_bytes(dicom(STORED, **FULL_WINDOW))[: -STORED[48:].nbytes]
    assert_close(read_image(cut, allow_truncated=True).pixels, np.vstack([GREY[:48], 0 * GREY[48:]]))


@pytest.mark.parametrize("tags", [{"Rows": 60000, "Columns": 60000}, {"NumberOfFrames": 10**6}])
def test_limits(tags):
    with pytest.raises(InputError, match="over the limit"):
        read_image(dicom_bytes(dicom(GREY, **tags)))


def test_a_deflated_file_may_not_expand_without_bound():
    dataset = dicom(np.zeros((8400, 8400), np.uint8))
    dataset.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    with pytest.raises(InputError, match="unpack to more than the limit"):
        read_image(dicom_bytes(dataset))


@pytest.mark.parametrize("file", sorted(PYDICOM_FILES.glob("*.dcm")), ids=lambda file: file.name)
def test_whatever_pydicom_can_decode_is_read(file):
    try:
        dataset = pydicom.dcmread(file, force=True)
        shape = dataset.pixel_array is not None and (dataset.Rows, dataset.Columns)
    except Exception:
        shape = None
    try:
        pixels = read_image(file).pixels
    except InputError as error:
        assert shape is None
        assert file.name in str(error)
    else:
        assert pixels.shape[:2] == (shape or (dataset.Rows, dataset.Columns))


def test_the_quick_reading_of_a_few_tags_equals_pydicom_s():
    compared = 0
    for file in sorted(PYDICOM_FILES.glob("*.dcm")):
        if (quick := dicom_tags(file_source(str(file)), KEYWORDS)) is not None:
            whole, compared = pydicom.dcmread(file, force=True, stop_before_pixels=True), compared + 1
            assert [text_of(quick, each) for each in KEYWORDS] == [text_of(whole, each) for each in KEYWORDS], file.name
    assert compared > 70
