"""The starter, through the command and through Python."""

import csv
import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pyarrow.parquet as pq
import pydicom
import pytest
from PIL import Image
from support import CT, MRI, PYDICOM_FILES, REAL_CT, REAL_MR, REAL_US, encoded, read_jsonl, run

from radgloss.cases.reader import read_image
from radgloss.cases.sources import find_images
from radgloss.engines.graphs import has_bfloat16
from radgloss.inference.model import Model
from radgloss.ontology.concepts import MODALITIES, ULTRASOUND, named_modality

MR_PIXELS = read_image(REAL_MR).pixels


def modalities(description):
    return [concept.cui for concept in description.concepts if concept.cui in MODALITIES]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "in").mkdir()
    for file in (REAL_CT, REAL_MR, REAL_US):
        shutil.copy(file, tmp_path / "in")
    return tmp_path / "in"


def test_the_demo_needs_no_torch():
    script = "import sys; sys.modules['torch'] = None; from radgloss.cli import main; main()"
    result = subprocess.run([sys.executable, "-c", script, "demo"], capture_output=True, text=True, check=True)
    assert all(cui in result.stdout for cui in (CT, MRI, ULTRASOUND))


def test_a_missing_extra_says_what_to_install(corpus, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "timm", None)
    result = run("train", corpus, "--out", tmp_path / "model")
    assert result.code == 2
    assert 'pip install ".[train]"' in result.err


@pytest.mark.parametrize(("file", "modality"), [(REAL_MR, MRI), (REAL_US, ULTRASOUND)])
def test_pixels_alone_give_the_modality(starter, file, modality):
    [description] = starter.describe(read_image(file).pixels)
    assert description.in_domain
    assert modalities(description) == [modality] == [named_modality(description.caption)]


def test_every_form_of_one_picture_is_described_alike(starter):
    deep = (MR_PIXELS / 255 * 4095).round().astype(np.uint16)
    forms = [
        MR_PIXELS,
        MR_PIXELS / 255,
        encoded(deep),
        encoded(MR_PIXELS, "TIFF"),
        Image.fromarray(MR_PIXELS).convert("RGBA"),
    ]
    first, *others = starter.describe([*forms, np.pad(MR_PIXELS, 30, constant_values=255)])
    assert [(each.concepts, each.caption) for each in others] == [(first.concepts, first.caption)] * 5


def test_the_header_overrules_the_pixels_and_the_row_says_so(starter):
    dataset = pydicom.dcmread(REAL_US)
    dataset.Modality = "CT"
    [description] = starter.describe(dataset)
    assert modalities(description) == [CT] == [named_modality(description.caption)]
    assert description.note == "the header states CT; the pixels suggested US"


def test_a_modality_that_the_model_lacks_is_outside_its_domain(starter):
    dataset = pydicom.dcmread(REAL_MR)
    dataset.Modality = "OP"
    [refused], [forced] = (starter.describe(dataset, force=force) for force in (False, True))
    assert (refused.in_domain, refused.concepts) == (False, [])
    assert "modality OP" in refused.note and forced.caption


@pytest.mark.parametrize(
    "pixels", [np.zeros((200, 200)), np.ones((200, 300, 3)), np.random.default_rng(0).random((300, 300))]
)
def test_blank_and_noise_get_nothing_unless_forced(starter, pixels):
    [refused], [forced] = (starter.describe(pixels, force=force) for force in (False, True))
    assert (refused.in_domain, refused.concepts, refused.caption) == (False, [], None)
    assert forced.concepts and forced.caption and not forced.in_domain


def test_bad_files_fail_by_name_and_strays_are_only_counted(folder, tmp_path):
    (folder / "cut.jpg").write_bytes(encoded(MR_PIXELS, "JPEG")[:4000])
    (folder / "Thumbs.db").write_bytes(b"\xd0\xcf\x11\xe0" * 50)
    shutil.copy(PYDICOM_FILES / "rtplan.dcm", folder)
    result = run("describe", folder, tmp_path / "absent.png", "--out", tmp_path / "out.jsonl")
    rows = {row["id"]: row for row in read_jsonl(tmp_path / "out.jsonl")}
    assert result.code == 1
    assert "Passed over 2 files" in result.err
    assert list(rows) == ["CT_small", "cut", "examples_overlay", REAL_US.stem, "absent"]
    assert set(rows["cut"]) == {"id", "path", "error"}
    assert "cut.jpg: the file is truncated" in rows["cut"]["error"]
    assert list(rows["CT_small"])[:5] == ["id", "path", "concepts", "caption", "in_domain"]
    assert run("describe", folder, "--allow-truncated").code == 0


def test_ids(tmp_path):
    for name in ("1.2.840.10008.5", "a/x.png", "b/x.png", "y.v2.JPG"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(encoded(MR_PIXELS))
    assert [source.id for source in find_images(tmp_path).sources] == ["1.2.840.10008.5", "a/x.png", "b/x.png", "y.v2"]


def test_all_formats_agree_and_hold_no_patient_tag(folder, tmp_path):
    shutil.copy(REAL_MR, folder / os.fsdecode(b"=<i>\xff.dcm"))
    outputs = {kind: tmp_path / f"out.{kind}" for kind in ("jsonl", "csv", "parquet", "html")}
    results = [run("describe", folder, "--out", out) for out in outputs.values()] + [run("describe", folder)]
    assert [result.code for result in results] == [0] * 5
    captions = [row["caption"] for row in read_jsonl(outputs["jsonl"])]
    assert [row["caption"] for row in csv.DictReader(outputs["csv"].read_text().splitlines())] == captions
    assert pq.read_table(outputs["parquet"])["caption"].to_pylist() == captions
    page = outputs["html"].read_text()
    assert all(caption in page and caption in results[-1].out for caption in captions)
    assert "<i>" not in page and "burned into" in page and page.count("data:image/jpeg") == 4
    everything = "".join(out.read_text("latin-1") for out in outputs.values()) + repr(results)
    for dataset in map(pydicom.dcmread, (REAL_CT, REAL_MR, REAL_US)):
        assert str(dataset.PatientName) not in everything and dataset.StudyInstanceUID not in everything


def test_only_and_embeddings(folder, tmp_path):
    run("describe", folder, "--only", "concepts", "--embeddings", "--out", tmp_path / "a.parquet")
    run("describe", folder, "--only", "caption", "--captions", "free", "--out", tmp_path / "b.jsonl")
    for row in pq.read_table(tmp_path / "a.parquet").to_pylist():
        assert row["concepts"] and row["caption"] is None
        assert np.linalg.norm(row["embedding"]) == pytest.approx(1, abs=1e-4)
    assert all(
        row["caption"] and not row["concepts"] and "grounded" not in row for row in read_jsonl(tmp_path / "b.jsonl")
    )


def test_a_series_is_one_case(starter, folder):
    dataset = pydicom.dcmread(REAL_MR)
    for number in range(30):
        dataset.SeriesInstanceUID, dataset.InstanceNumber = "1.2.3", 30 - number
        dataset.save_as(folder / f"slice{number}")
    described = list(starter.describe(folder, series=True))
    assert [each.slices for each in described] == [1, 1, 1, 30]
    assert (described[-1].id, modalities(described[-1])) == ("slice14", [MRI])


def test_an_interrupted_run_resumes_but_never_reuses_a_changed_file(folder, tmp_path, monkeypatch):
    out, describe_cases, asked = tmp_path / "out.jsonl", Model.describe_cases, []

    def dies_after_two(self, cases, *arguments):
        asked.append([case.source.id for case in cases])
        yield from describe_cases(self, cases[:2], *arguments)
        if len(cases) > 2:
            raise OSError(28, "No space left on device")

    monkeypatch.setattr(Model, "describe_cases", dies_after_two)
    assert "No space left" in run("describe", folder, "--out", out).err
    assert not out.exists()
    shutil.copy(REAL_MR, folder / "CT_small.dcm")
    assert run("describe", folder, "--out", out).code == 0
    assert asked[1] == ["CT_small", REAL_US.stem]
    assert [row["concepts"][0]["cui"] for row in read_jsonl(out)] == [MRI, MRI, ULTRASOUND]


def test_an_output_never_replaces_an_input_or_an_unrelated_file(folder, tmp_path):
    shutil.copy(REAL_CT, disguised := tmp_path / "scan.csv")
    assert run("describe", disguised, "--out", disguised).code == 2
    assert disguised.read_bytes() == REAL_CT.read_bytes()
    assert run("describe", folder, "--out", tmp_path / "notes.txt").code == 2


def test_on_real_figures(starter, data, tmp_path):
    mini, scores = data / "roco-mini", {}
    truth = ["--truth", mini / "test_concepts.csv", "--truth", mini / "test_captions.csv"]
    for mode in ("grounded", "free"):
        run("describe", mini / "test", "--force", "--captions", mode, "--out", tmp_path / "run.jsonl")
        scores[mode] = json.loads(run("evaluate", tmp_path / "run.jsonl", *truth, "--json").out)
    assert scores["free"]["f1"] >= 0.645
    assert scores["free"]["rouge1"] >= 0.22
    assert scores["grounded"]["invented"] <= 0.05
    assert scores["grounded"]["modality_right"] >= 0.9
    assert np.mean([not row["in_domain"] for row in read_jsonl(tmp_path / "run.jsonl")]) <= 0.03


def test_the_slow_int8_product_is_never_used(starter):
    (encoder := starter.branches["main"].encoder)(pixels=np.zeros((1, 126, 126, 3), np.uint8))
    kernels = {node.exec_type for node in encoder._local.request.profiling_info}
    if has_bfloat16() or any("avx512" in name or "vnni" in name for name in kernels):
        pytest.skip("int8 is fast on this processor")
    assert kernels and "jit_gemm_i8" not in kernels
