"""What commit 29cfefb stored opens whole. fixtures/write_version_1.py made these files."""

import json
import shutil
import sqlite3
from pathlib import Path

import pytest
from support import REAL_MR, TINY_FAST, run

import radgloss
from radgloss.cases.sources import Source
from radgloss.datasets.corrections import Correction, Corrections
from radgloss.engines.pytorch import TorchEngine
from radgloss.inference.model import Model
from radgloss.training import ablation


@pytest.fixture
def root(tmp_path):
    shutil.unpack_archive(Path(__file__).parent / "fixtures/version-1.tar.xz", tmp_path, filter="data")
    for file in (tmp_path / "said.json", *tmp_path.glob("*index/index.json")):
        file.write_text(file.read_text().replace("/ROOT", tmp_path.as_posix()))
    for file in tmp_path.glob("*index/records.sqlite"):
        moved = "UPDATE items SET path = CAST(replace(path, '/ROOT', ?1) AS BLOB), row = replace(row, '/ROOT', ?1)"
        (records := sqlite3.connect(file, autocommit=True)).execute(moved, [tmp_path.as_posix()])
        records.close()
    return tmp_path


@pytest.mark.parametrize("name", ["ablation/models/as-set", "taught", "ensemble"])
def test_a_model_says_what_it_said(root, name):
    model, said = radgloss.load(root / name), json.loads((root / "said.json").read_text())[name]
    for each in (model, Model(model.folder, TorchEngine(model.folder, "cpu"))):
        for new, old in zip(each.describe(root / "corpus/test", captions="free", force=True), said, strict=True):
            assert (new.id, new.caption, new.in_domain) == (old["id"], old["caption"], old["in_domain"])
            scores = {concept["cui"]: concept["score"] for concept in old["concepts"]}
            assert {cui: score for cui, _, score in new.concepts} == pytest.approx(scores, abs=0.05)


def test_a_model_borrows_the_starter_s_attributes_and_says_so(root):
    [description] = radgloss.load(root / "taught").describe(REAL_MR, force=True)
    assert description.attributes["modality"].value == "MR"
    assert "MRI of the abdomen" in description.caption
    assert "from the starter" in description.note


@pytest.mark.parametrize("name", ["index", "starter-index"])
def test_an_index_answers_and_one_command_updates_it(root, name):
    def found(query):
        hits = json.loads(run("search", root / name, query, "-k", 8, "--json").out)
        return [(hit["id"], hit["number"], hit["reference_caption"]) for hit in hits]

    image = root / "corpus/test/test_97.png"
    assert found(image)[0][0] == "test_97"
    before = sorted(found(image))
    assert len(before) == 8 and found("knee")[0][2].startswith("Sagittal MRI of the knee")
    for table in root.glob("corpus/*.csv"):
        table.unlink()
    assert run("index", "--out", root / name).code == 0
    assert sorted(found(shutil.copy(image, root / "new.png"))) == before


def test_a_correction(root):
    source = Source("", None, (root / "corpus/train/train_0.png").read_bytes())
    assert Corrections(root / "corrections").get(source) == Correction(cuis=["C1"], caption="Mine")


def test_an_ablation_keeps_its_finished_models(root, monkeypatch):
    monkeypatch.setattr(ablation, "train", None)
    changes = TINY_FAST | {"encoder.options.embed_dim": 16, "head.width": 32}
    scores = (table := root / "ablation/tables/scores-on-8-images.csv").read_text()
    table.unlink()
    radgloss.ablate(root / "corpus", root / "ablation", "fast", changes)
    assert table.read_text() == scores
