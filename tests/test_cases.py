"""Series, clips, panels and PDFs become cases, and headers are weighed against pixels."""

import shutil

import cv2
import numpy as np
import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pydicom import uid
from pydicom.encaps import encapsulate
from support import (
    PYDICOM_FILES,
    REAL_CT,
    REAL_MR,
    REAL_US,
    assert_close,
    dicom,
    dicom_bytes,
    encoded,
    item,
    phantom,
    read_jsonl,
    run,
    scene,
)

import radgloss
from radgloss.cases.grouping import group_cases
from radgloss.cases.reader import read_case, read_image
from radgloss.cases.sources import find_images
from radgloss.heads.regions import region_spans

AXIAL, SAGITTAL = [1, 0, 0, 0, 1, 0], [0, 1, 0, 0, 0, -1]


def scan(pixels, **tags):
    return dicom(pixels, **{"SOPClassUID": uid.CTImageStorage, "WindowCenter": 128, "WindowWidth": 256} | tags)


def write_series(folder, pictures, series_uid=lambda number: "1.2.3", **tags):
    """From the head down, under names and instance numbers that say otherwise."""
    folder.mkdir(parents=True, exist_ok=True)
    for number, pixels in enumerate(pictures):
        geometry = {"ImageOrientationPatient": AXIAL, "ImagePositionPatient": [-100, -90, -20 * number]}
        own = {"SeriesInstanceUID": series_uid(number), "InstanceNumber": number * 7 % 31} | geometry | tags
        (folder / f"{tags.get('PatientID', '')}{number * 11 % 31}.dcm").write_bytes(dicom_bytes(scan(pixels, **own)))


def cases(path, **options):
    return list(map(read_case, group_cases(find_images(path).sources, **options)))


@pytest.mark.parametrize("series_uid", [lambda _: "1.2.3", lambda _: "", lambda number: f"1.2.{number}"])
def test_a_series_is_found_and_ordered_whatever_became_of_its_uid(tmp_path, series_uid):
    for patient in "ab":
        write_series(tmp_path, map(scene, range(20)), series_uid, PatientID=patient, Modality="CT")
    for name, tags in (("scout", {"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"]}), ("across", {})):
        tags |= {
            "ImageOrientationPatient": SAGITTAL,
            "ImagePositionPatient": [0, 0, 0],
            "PatientID": "a",
            "Modality": "CT",
        }
        (tmp_path / name).write_bytes(dicom_bytes(scan(scene(), SeriesInstanceUID=series_uid(99), **tags)))
    found = cases(tmp_path, series=True)
    assert sorted(case.pictures[0].slices for case in found) == [1, 1, 20, 20]
    for picture in max(found, key=lambda case: len(case.pictures)).pictures:
        assert_close(picture.pixels, scene(picture.slice - 1))


def test_the_films_of_one_series_stay_apart(tmp_path):
    for view in ("PA", "LL"):
        (tmp_path / view).write_bytes(
            dicom_bytes(scan(scene(), Modality="DX", SeriesInstanceUID="1.2", ViewPosition=view))
        )
    headers = [case.pictures[0].header for case in cases(tmp_path, series=True)]
    assert [(each.view, each.projection) for each in headers] == [("lateral", None), ("frontal", "PA")]


def test_a_scan_lists_each_region_with_its_slices(trained, tmp_path):
    write_series(tmp_path, [phantom(2 * number + (number >= 18))[0] for number in range(30)])
    [row] = trained.describe(tmp_path, series=True, force=True)
    assert row.attributes["region"].value == "chest"
    assert [
        (region, pytest.approx(first, abs=1), pytest.approx(last, abs=1)) for region, first, last in row.regions
    ] == [
        ("chest", 1, 18),
        ("knee", 19, 30),
    ]
    assert "of the chest and knee" in row.caption


@given(st.lists(st.sampled_from([None, "chest", "abdomen"]), min_size=1, max_size=9))
def test_spans_cover_every_slice_once(regions):
    spans = region_spans(regions, range(3, 90, 10)[: len(regions)], 90)
    assert [number for span in spans for number in range(span.first, span.last + 1)] == [*range(1, 91)] * any(regions)


def test_an_enhanced_file_s_frames_go_by_position():
    order = [3, 0, 4, 1, 2]
    groups = [item(PlanePositionSequence=[item(ImagePositionPatient=[5 * at, 0, 0])]) for at in order]
    shared = [item(PlaneOrientationSequence=[item(ImageOrientationPatient=SAGITTAL)])]
    tags = {"Modality": "MR", "PerFrameFunctionalGroupsSequence": groups, "SharedFunctionalGroupsSequence": shared}
    [case] = cases(dicom_bytes(scan(np.stack(list(map(scene, order))), **tags)))
    assert [(each.slice, each.header.view) for each in case.pictures] == [(n, "sagittal") for n in range(1, 6)]
    assert all(np.abs(each.pixels - scene(at).astype(int)).max() <= 1 for at, each in enumerate(case.pictures))


@pytest.mark.parametrize("is_counted", [True, False])
def test_a_mosaic_is_unpacked(is_counted):
    tiles = [scene(number, 32, 32) * np.uint8(number < 7) for number in range(9)]
    tags = {"Modality": "MR", "ImageType": ["M", "MOSAIC"], "AcquisitionMatrix": [32, 0, 0, 32]}
    dataset = scan(np.block([tiles[:3], tiles[3:6], tiles[6:]]), ImageOrientationPatient=SAGITTAL, **tags)
    if is_counted:
        dataset.add_new((0x19, 0x100A), "US", 7)
    picture = read_image(dicom_bytes(dataset))
    assert (picture.slices, picture.header.view) == (7, "sagittal")
    assert_close(picture.pixels, tiles[3])


def write_clip(file, frames, codec):
    writer = cv2.VideoWriter(str(file), cv2.VideoWriter_fourcc(*codec), 25, frames[0].shape[1::-1])
    for frame in frames:
        writer.write(cv2.cvtColor(frame, cv2.COLOR_GRAY2BGR))
    writer.release()
    return file.read_bytes()


@pytest.mark.parametrize(
    ("name", "codec"), [("a.mp4", "mp4v"), ("a.avi", "MJPG"), ("a.mp4", "DICOM"), ("a.m2v", "DICOM")]
)
def test_several_frames_of_a_clip_are_read(tmp_path, name, codec):
    codec, in_dicom = ({"a.mp4": "mp4v", "a.m2v": "MPG2"}[name], True) if codec == "DICOM" else (codec, False)
    content = write_clip(tmp_path / name, list(map(scene, range(30))), codec)
    if in_dicom:
        dataset = scan(scene(), Modality="US", NumberOfFrames=30)
        dataset.file_meta.TransferSyntaxUID, dataset.PixelData = uid.MPEG2MPML, encapsulate([content], 2)
        dataset["PixelData"].VR, dataset["PixelData"].is_undefined_length = "OB", True
        content = dicom_bytes(dataset)
    [case] = cases(content)
    assert [(each.frame, each.frames) for each in case.pictures] == [(number, 30) for number in (4, 10, 16, 22, 28)]
    assert all(np.abs(each.pixels[..., 0] - scene(each.frame - 1).astype(int)).mean() < 6 for each in case.pictures)
    assert "truncated" in cases(content[: len(content) // 2])[0].error


def test_empty_first_frames_do_not_decide(starter):
    pixels = cv2.cvtColor(read_image(PYDICOM_FILES / "examples_ybr_color.dcm").pixels, cv2.COLOR_RGB2GRAY)
    [clip], [still] = map(starter.describe, (scan(np.stack([0 * pixels] * 12 + [pixels] * 8)), pixels))
    assert clip.in_domain and clip.values_of("modality") == still.values_of("modality") == ["US"]


def compound(background="white"):
    figure = Image.new("RGB", (660, 300), background)
    for left, file in ((20, REAL_MR), (340, REAL_US)):
        figure.paste(Image.fromarray(read_image(file).pixels).resize((300, 260)), (left, 20))
    return figure


def test_each_panel_is_a_case_with_its_box(starter, tmp_path):
    compound().save(tmp_path / "figure.jpg", quality=90)
    (tmp_path / "single.png").write_bytes(encoded(read_image(REAL_MR).pixels))
    run("describe", tmp_path, "--panels", "--out", tmp_path / "rows.jsonl")
    rows = read_jsonl(tmp_path / "rows.jsonl")
    assert [(row["id"], row["attributes"]["modality"]["value"]) for row in rows] == [
        ("figure-panel1", "MR"),
        ("figure-panel2", "US"),
        ("single", "MR"),
    ]
    assert rows[1]["box"] == pytest.approx([340, 20, 640, 280], abs=2) and rows[1]["path"].endswith("figure.jpg")
    index = radgloss.Index.build(tmp_path / "figure.jpg", tmp_path / "index", starter, panels=True)
    [hit] = index.search(where="modality=US")
    assert read_image(index.source(hit["number"])).pixels.shape[:2] == pytest.approx((260, 300), abs=4)
    assert radgloss.Index.build([], index.folder).changes.unchanged == 2


def test_a_pdf_gives_its_figures_with_their_pages(starter, tmp_path):
    logo, mr, us = (
        Image.fromarray(each) for each in (scene(0, 40, 40), *(read_image(f).pixels for f in (REAL_MR, REAL_US)))
    )
    logo.save(tmp_path / "paper.pdf", save_all=True, append_images=[mr, us], quality=95)
    logo.save(tmp_path / "letter.pdf")
    (tmp_path / "cut.pdf").write_bytes(b"%PDF-1.4\n")
    locked = b"/Encrypt <</Filter/Standard/V 1/R 2/P -4/O(" + b"o" * 32 + b")/U(" + b"u" * 32 + b")>>/Root"
    (tmp_path / "locked.pdf").write_bytes((tmp_path / "letter.pdf").read_bytes().replace(b"/Root", locked))
    cut, locked, *figures = starter.describe(tmp_path)
    assert ("damaged" in cut.error, "encrypted" in locked.error) == (True, True)
    assert [(each.id, each.page, each.values_of("modality")) for each in figures] == [
        ("paper-p2-1", 2, ["MR"]),
        ("paper-p3-1", 3, ["US"]),
    ]
    assert "holds no picture" in next(starter.describe(tmp_path / "letter.pdf")).error


@pytest.mark.parametrize(
    ("tags", "hints"),
    [
        ({"SeriesDescription": "t2_tse_dark-fluid_tra", "BodyPartExamined": "BRAIN"}, "region=head sequence=FLAIR"),
        ({"SeriesDescription": "SAG T1 FS +C L-SPINE"}, "region=lumbar-spine contrast=yes sequence=T1"),
        ({"SeriesDescription": "ep2d_diff", "ImageType": ["DERIVED", "DIFFUSION", "ADC"]}, "sequence=ADC"),
        (
            {"ScanningSequence": "SE", "RepetitionTime": 4000, "EchoTime": 100, "ContrastBolusAgent": "NONE"},
            "sequence=T2",
        ),
        ({"SeriesDescription": "Abdomen w/o contrast", "ContrastBolusAgent": "Dotarem"}, "region=abdomen contrast=no"),
    ],
)
def test_what_a_header_suggests(tags, hints):
    assert read_image(scan(scene(), Modality="MR", **tags)).header.hints == tuple(hints.split())


def test_geometry_overrules_the_pixels_a_body_part_does_not_and_both_conflicts_are_reported(starter):
    dataset = pydicom.dcmread(REAL_MR)
    dataset.ImageOrientationPatient, dataset.BodyPartExamined, dataset.SOPClassUID = (
        SAGITTAL,
        "KNEE",
        uid.MRImageStorage,
    )
    [row] = starter.describe(dataset)
    assert [row.attributes[name][::2] for name in ("view", "region")] == [("sagittal", "header"), ("abdomen", "image")]
    assert row.conflicts == [("region", "knee", "abdomen"), ("view", "sagittal", "axial")]


def test_identifiers_come_only_on_request(tmp_path):
    write_series(tmp_path / "in", map(scene, range(3)), PatientID="P0451")
    for kind in ("jsonl", "csv", "parquet"):
        run("describe", tmp_path / "in", "--series", "--out", tmp_path / f"plain.{kind}")
        assert (
            run("describe", tmp_path / "in", "--series", "--identifiers", "--out", tmp_path / f"full.{kind}").code == 0
        )
    [row] = read_jsonl(tmp_path / "full.jsonl")
    assert (row["patient_id"], row["series_uid"]) == ("P0451", "1.2.3")
    assert [pydicom.dcmread(file).ImagePositionPatient[2] for file in row["files"]] == [0, -20, -40]
    assert "1.2.3" in (tmp_path / "full.csv").read_text() and "1.2.3" not in (tmp_path / "plain.csv").read_text()
    shutil.copy(REAL_CT, tmp_path / "ct.dcm")
    index = radgloss.Index.build(tmp_path / "ct.dcm", tmp_path / "index")
    assert b"1CT1" not in (index.folder / "records.sqlite").read_bytes()
    assert radgloss.Index.build([], index.folder, identifiers=True).search()[0]["patient_id"] == "1CT1"


REAL_SCANS = {
    "ct-head": ("CT", ["head"], "axial", []),
    "ct-abdomen": ("CT", ["abdomen"], "axial", []),
    "mr-mosaic/axasc36": ("MR", ["head"], "axial", ["mosaic"]),
    "mr-mosaic/sagasc36": ("MR", ["head"], "sagittal", ["mosaic"]),
    "mr-mosaic/corasc36": ("MR", ["head"], "coronal", ["mosaic"]),
    "nifti/example_ct.nii.gz": ("CT", ["abdomen", "pelvis"], "axial", []),
    "nifti/example_mr_sm.nii.gz": ("MR", ["abdomen"], "axial", []),
    "nifti/chris_PD.nii.gz": ("MR", ["head"], "axial", []),
}


@pytest.mark.parametrize("name", REAL_SCANS)
def test_real_scans(starter, data, name):
    [row], (modality, regions, view, flags) = starter.describe(data / "scans" / name, series=True), REAL_SCANS[name]
    assert (row.values_of("modality"), row.values_of("view"), row.flags) == ([modality], [view], flags)
    assert [span.region for span in row.regions or ()] == regions * (view == "axial")
    assert row.attributes["region"].value in regions


def test_a_real_localiser_and_a_page_of_text(starter, data):
    scout, *_, page = starter.describe(data / "scans/ct-extras", series=True)
    assert (scout.values_of("view"), "localiser" in scout.flags) == (["lateral"], True)
    assert (page.in_domain, page.caption, page.flags) == (False, None, ["screen"])
