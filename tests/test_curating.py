"""sort, audit and export. Each export is opened by an outside reader."""

import json
import shutil
import subprocess
import sys
import zipfile

import pydicom
import pytest
from fhir.resources.R4B.bundle import Bundle
from support import MRI, PALETTE_US, REAL_CT, REAL_MR, encoded, run

import radgloss
from radgloss.cases.reader import read_image
from radgloss.datasets.layouts import read_corpus
from radgloss.errors import UsageError


@pytest.fixture
def archive(tmp_path):
    """A series, two ultrasound files of one name, a blank, a damaged file, and a figure with a lossy copy."""
    root, dataset = tmp_path / "archive", pydicom.dcmread(REAL_MR)
    for folder in ("train/liver", "test", "train/a"):
        (root / folder).mkdir(parents=True)
    dataset.PatientName = "Zebulon"
    for number in range(3):
        dataset.ImagePositionPatient[2] += 1
        dataset.save_as(root / f"train/liver/{number}.dcm")
    shutil.copy(PALETTE_US, root / "train/a/us.dcm")
    with zipfile.ZipFile(root / "test/more.zip", "w") as packed:
        packed.write(PALETTE_US, "us.dcm")
    pixels = read_image(REAL_MR).pixels[:, ::-1].copy()
    files = {"test/blank.png": encoded(0 * pixels), "test/cut.png": b"\x89PNG", "train/figure.png": encoded(pixels)}
    for name, content in (files | {"test/copy.jpg": encoded(pixels, "JPEG", quality=30)}).items():
        (root / name).write_bytes(content)
    return root


@pytest.fixture
def index(starter, archive, tmp_path):
    return radgloss.Index.build(archive, tmp_path / "index", starter, series=True)


def tree(root):
    return {file.relative_to(root).as_posix(): file.read_bytes() for file in root.rglob("*") if file.is_file()}


@pytest.mark.parametrize("source", ["files", "index", "index of slices"])
@pytest.mark.parametrize("options", [[], ["--copy"]])
def test_sort_keeps_series_together_and_changes_nothing(archive, tmp_path, source, options):
    run("index", archive, "--out", tmp_path / "index", *["--series"] * (source == "index"))
    before, out = tree(archive), tmp_path / "sorted"
    sort = "sort", archive if source == "files" else tmp_path / "index", "--by", "modality", "--out", out, *options
    assert json.loads(run(*sort, "--dry-run", "--json").out) == {"MR": 3, "US": 2, "off-topic": 1}
    assert not out.exists()
    (out / "MR").mkdir(parents=True)
    (out / "MR/figure.png").write_text("mine")
    for _ in range(2):
        run(*sort)
        assert sorted(tree(out)) == [
            *("MR/copy.jpg", "MR/figure-2.png", "MR/figure.png", "MR/liver/0.dcm", "MR/liver/1.dcm", "MR/liver/2.dcm"),
            *("US/us-2.dcm", "US/us.dcm", "off-topic/blank.png"),
        ]
    assert (tree(archive), tree(out)["MR/figure.png"]) == (before, b"mine")
    assert (out / "MR/liver/1.dcm").is_symlink() != bool(options)


def test_sort_refuses_a_wrong_attribute_and_a_tree_inside_its_input(archive, index, tmp_path):
    with pytest.raises(UsageError, match="--by takes some of"):
        radgloss.sort(index, "modalty", tmp_path / "out")
    with pytest.raises(UsageError, match="inside an input"):
        radgloss.sort(archive, "modality", archive / "sorted")


@pytest.mark.parametrize(
    ("where", "count"),
    [(["modality=mri"], 3), (["modality=US,MR"], 5), (["modality!=MR"], 3), ([f"concept={MRI}", "view!=axial"], 0)],
)
def test_filters(index, where, count):
    assert (
        len(index.entries(where)) == len(index.search(where=where)) == len(index.search(REAL_CT, where=where)) == count
    )


@pytest.mark.parametrize("where", ["modalty=MR", "region=abdomn", "liver", "concept=livre"])
def test_a_mistyped_filter_is_an_error(index, where):
    assert run("search", index.folder, "--where", where).code == 2


@pytest.mark.parametrize("options", [[], ["--series"]])
def test_audit(archive, tmp_path, options):
    dataset = pydicom.dcmread(PALETTE_US)
    dataset.Modality, dataset.PatientID = "CT", pydicom.dcmread(REAL_MR).PatientID
    dataset.PixelData = pydicom.dcmread(PALETTE_US).pixel_array[:, ::-1].tobytes()
    dataset.save_as(archive / "test/<b>.dcm")
    run("index", archive, "--out", tmp_path / "index", *options)
    found = json.loads(run("audit", tmp_path / "index", "--json", "--report", tmp_path / "audit.html").out)

    def names(cases):
        return sorted({each["path"].rpartition("/")[2] for each in cases} - {"0.dcm", "2.dcm"})

    assert (found["files"], found["counts"]["modality"]["US"], names(found["failed"])) == (9, 2, ["cut.png"])
    assert sorted(map(names, found["duplicates"])) == [["copy.jpg", "figure.png"], ["us.dcm"]]
    assert ["1.dcm", "<b>.dcm"] in [names(each["cases"]) for each in found["in_two_splits"]]
    assert ("<b>", "CT", "US") in [(each["id"], each["header"], each["image"]) for each in found["header_conflicts"]]
    assert "us.dcm" in names(found["burned_in_text"])
    page = (tmp_path / "audit.html").read_text()
    assert "<b>" not in page and "No image here is known to be free" in page and dataset.PatientID not in page


def test_an_exported_corpus_is_read_back_with_its_labels(index, tmp_path):
    assert run("export", index.folder, "--format", "corpus", "--out", tmp_path / "out").code == 0
    examples, rows = list(read_corpus(tmp_path / "out")), [entry.row for entry in index.entries()]
    assert sorted(each.caption or "" for each in examples) == sorted(row["caption"] or "" for row in rows)
    assert sorted(each.attributes.get("modality", ("",))[0] for each in examples) == ["", "MR", "MR", "MR", "US", "US"]
    assert all(read_image(each.image).header.modality is None for each in examples)
    assert "already there" in run("export", index.folder, "--format", "corpus", "--out", tmp_path / "out").err


def test_fhir(index, tmp_path):
    radgloss.export(index, tmp_path / "out.json", "fhir", ["modality=MR"], umls_system="urn:umls")
    entries = Bundle.model_validate_json((tmp_path / "out.json").read_text()).entry
    by_url = {entry.fullUrl: entry.resource for entry in entries}
    reports = [each for each in by_url.values() if each.get_resource_type() == "DiagnosticReport"]
    assert [report.conclusion for report in reports] == [entry.row["caption"] for entry in index.entries("modality=MR")]
    for report in reports:
        assert (report.status, report.meta.security[0].code) == ("preliminary", "AIAST")
        codings = [each for result in report.result for each in by_url[result.reference].code.coding or ()]
        assert ("urn:umls", MRI) in [(each.system, each.code) for each in codings]


@pytest.mark.skipif(not shutil.which("dsrdump"), reason="needs dcmtk")
def test_dicom_sr(index, tmp_path):
    export = "export", index.folder, "--format", "dicom-sr", "--where", "modality=MR", "--out", tmp_path / "out"
    result = subprocess.run([sys.executable, "-m", "radgloss", *export], capture_output=True, text=True)
    assert result.returncode == 1 and "figure.png: is not DICOM" in result.stderr and "patient's name" in result.stderr
    assert "Zebulon" not in result.stderr
    [file] = (tmp_path / "out").iterdir()
    dump = subprocess.run(["dsrdump", "+Pc", "+Pl", file], capture_output=True, text=True, check=True).stdout
    assert all(part in dump for part in (f"({MRI},UMLS,", "UNVERIFIED", "PRELIMINARY", "MRI of the abdomen"))


def test_fiftyone(index, tmp_path):
    radgloss.export(index, tmp_path / "out", "fiftyone")
    samples = json.loads((tmp_path / "out/samples.json").read_text())["samples"]
    assert [(tmp_path / "out" / sample["filepath"]).is_file() for sample in samples] == [True] * 6
