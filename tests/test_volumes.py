"""Volumes, against SimpleITK, nibabel and dcm2niix."""

import gzip
import json
import shutil
import subprocess
import tracemalloc
from itertools import permutations

import nibabel
import numpy as np
import pytest
import SimpleITK
from hypothesis import given
from hypothesis import strategies as st
from support import assert_close, encoded, scene

from radgloss.cases.grouping import group_cases
from radgloss.cases.reader import read_case, read_image
from radgloss.cases.sources import find_images
from radgloss.errors import InputError

# From the feet up, and as an axial slice is shown: to the back and to the left.
BODY = np.stack([scene(number, 24, 32) for number in range(15)]).astype(np.int16) * 4 + 7
KINDS = ["nii", "nii.gz", "nrrd", "nhdr", "mha", "mhd"]


def itk_image(voxels=BODY, spacing=(1, 1, 4), orientation="LPS"):
    image = SimpleITK.GetImageFromArray(voxels)
    image.SetSpacing(spacing)
    return SimpleITK.DICOMOrient(image, orientation)


def case_at(path):
    [files] = group_cases(find_images(path).sources, series=True)
    return read_case(files)


def assert_shows_body(case, stretch=1):
    assert [(each.slice, each.slices, each.header.view) for each in case.pictures] == [
        (number, 15, "axial") for number in (2, 5, 8, 11, 14)
    ]
    for picture in case.pictures:
        assert picture.pixels.shape == (24 * stretch, 32)
        assert np.corrcoef(picture.pixels[::stretch].ravel(), BODY[-picture.slice].ravel())[0, 1] > 0.97


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("compressed", [False, True])
def test_every_format_gives_upright_slices_in_true_proportions(tmp_path, kind, compressed):
    SimpleITK.WriteImage(itk_image(spacing=(1, 2, 8), orientation="SAR"), tmp_path / f"scan.{kind}", compressed)
    assert_shows_body(case := case_at(tmp_path), stretch=2)
    assert case.id == "scan"
    assert_shows_body(case_at(shutil.make_archive(tmp_path.with_suffix(".packed"), "zip", tmp_path)), stretch=2)


@given(st.tuples(*map(st.sampled_from, ("LR", "PA", "SI"))), st.sampled_from(list(permutations(range(3)))))
def test_any_order_of_axes_looks_the_same(tmp_path, letters, order):
    SimpleITK.WriteImage(itk_image(orientation="".join(letters[at] for at in order)), tmp_path / "scan.nii")
    assert_shows_body(case_at(tmp_path))


def test_a_sagittal_scan_faces_left_with_the_head_up(tmp_path):
    SimpleITK.WriteImage(itk_image(spacing=(4, 1, 1)), tmp_path / "scan.nrrd")
    picture = read_image(tmp_path / "scan.nrrd")
    assert picture.header.view == "sagittal"
    assert np.corrcoef(picture.pixels.ravel(), BODY[::-1, :, 16].ravel())[0, 1] > 0.99


@pytest.mark.parametrize("kind", [nibabel.Nifti1Image, nibabel.Nifti2Image])
def test_scaled_big_endian_and_4d_nifti(tmp_path, kind):
    image = kind(np.stack([BODY.T / 7.5] * 3, 3), np.diag([-1, -1, 4, 1]), kind.header_class(endianness=">"))
    image.set_data_dtype(np.int16)
    image.to_filename(tmp_path / "bold.nii.gz")
    assert_shows_body(case := case_at(tmp_path))
    assert case.pictures[0].frames == 3


def test_a_sidecar_is_the_header(tmp_path):
    SimpleITK.WriteImage(itk_image(), tmp_path / "scan.nii.gz")
    timings = {"RepetitionTime": 9, "EchoTime": 0.12, "InversionTime": 2.5}
    (tmp_path / "scan.json").write_text(json.dumps({"Modality": "MR", "BodyPart": "BRAIN", **timings}))
    header = case_at(tmp_path).pictures[0].header
    assert (header.modality, header.hints) == ("MR", ("region=head", "sequence=FLAIR"))
    (tmp_path / "scan.json").write_text("{")
    assert "its sidecar scan.json is damaged" in case_at(tmp_path).error


@pytest.mark.parametrize("labelled", [np.s_[3:12, 4:20, 5:25], np.s_[0, 2:9, 2:9]])
def test_a_mask_is_reported_and_not_described(starter, tmp_path, labelled):
    (mask := np.zeros(BODY.shape, np.uint8))[labelled] = 3
    SimpleITK.WriteImage(itk_image(mask), tmp_path / "liver.nii.gz")
    [row] = starter.describe(tmp_path)
    assert (row.flags, row.note, row.caption, row.in_domain) == (["mask"], "it is a label mask", None, False)


def test_hounsfield_units_in_a_png_or_a_volume_are_windowed_as_ct(tmp_path):
    units = np.repeat([[-1000, -1000, -160, 40, 40, 240, 900]], 8, 1).repeat(20, 0) + np.arange(20)[:, None] % 2
    expected = np.repeat([[0, 0, 0, 128, 128, 255, 255]], 8, 1).repeat(20, 0)
    SimpleITK.WriteImage(itk_image(np.stack([units] * 3).astype(np.int16)), tmp_path / "ct.mha")
    for image in (encoded((units + 32768).astype(np.uint16)), tmp_path / "ct.mha"):
        assert_close(read_image(image).pixels, expected, 2)


@pytest.mark.parametrize("kind", ["nii", "nii.gz", "nrrd", "mha"])
@pytest.mark.parametrize("share", [0.005, 0.5, 0.97])
def test_a_truncated_volume_is_named(tmp_path, kind, share):
    SimpleITK.WriteImage(itk_image(), file := tmp_path / f"scan.{kind}", True)
    file.write_bytes(file.read_bytes()[: int(share * file.stat().st_size)])
    assert all(part in case_at(tmp_path).error for part in (f"scan.{kind}: ", "truncated"))


@pytest.mark.parametrize(
    ("field", "value", "cause"),
    [
        ("srow_z", [0, 0, 0, 0], "affine is wrong"),
        ("srow_x", [np.nan, 0, 0, 0], "affine is wrong"),
        ("dim", [3, 8000, 8000, 8000, 1, 1, 1, 1], "over the limit"),
        ("dim", [3, 32, 0, 15, 1, 1, 1, 1], "has no voxels"),
    ],
)
def test_a_wrong_header_is_named(field, value, cause):
    content = nibabel.Nifti1Image(BODY.T, np.eye(4)).to_bytes()
    (header := nibabel.Nifti1Header(content[:348]))[field] = value
    with pytest.raises(InputError, match=cause):
        read_image(gzip.compress(header.binaryblock + content[348:]))


def test_a_header_can_name_only_a_file_beside_it(tmp_path):
    SimpleITK.WriteImage(itk_image(), tmp_path / "scan.mhd")
    (tmp_path / "in").mkdir()
    for name, cause in (("../scan.raw", "not in its own folder"), ("scan.raw", "scan.raw is missing")):
        (tmp_path / "in/scan.mhd").write_text((tmp_path / "scan.mhd").read_text().replace("scan.raw", name))
        assert cause in case_at(tmp_path / "in").error


@pytest.mark.parametrize("kind", ["nii", "nrrd", "mha"])
@given(changes=st.lists(st.tuples(st.integers(0, 360), st.sampled_from(b"\0\xff\x7f 09-.e\n")), min_size=1, max_size=4))
def test_a_damaged_header_gives_a_picture_or_an_error(tmp_path, kind, changes):
    SimpleITK.WriteImage(itk_image(), file := tmp_path / f"scan.{kind}")
    content = bytearray(file.read_bytes())
    for place, byte in changes:
        content[place] = byte
    file.write_bytes(content)
    case = case_at(file)
    assert str(file) in case.error if case.error else all(0 < each.pixels.size < 10**7 for each in case.pictures)


def test_a_volume_is_never_held_whole(tmp_path):
    SimpleITK.WriteImage(itk_image(np.tile(BODY, (30, 8, 8)), (4, 1, 1)), file := tmp_path / "scan.nii.gz")
    tracemalloc.start()
    assert read_image(file).slices == 256
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < BODY.nbytes * 30 * 64


@pytest.mark.skipif(not shutil.which("dcm2niix"), reason="needs dcm2niix")
@pytest.mark.parametrize(
    "scan", ["ct-head", "ct-abdomen", "mr-mosaic/axasc36", "mr-mosaic/sagasc36", "mr-mosaic/corasc36"]
)
def test_a_real_scan_has_the_same_attributes_as_dicom_and_as_nifti(starter, data, tmp_path, scan):
    subprocess.run(["dcm2niix", "-o", tmp_path, "-f", "scan", data / "scans" / scan], capture_output=True)
    theirs, ours = (
        next(starter.describe(path, series=True)) for path in (data / "scans" / scan, tmp_path / "scan.nii")
    )
    for name in ("modality", "region", "view", "sequence", "window"):
        assert ours.values_of(name) == theirs.values_of(name)
