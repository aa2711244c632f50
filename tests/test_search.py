import json
import shutil

import numpy as np
import pytest
from support import CT, MRI, REAL_CT, REAL_MR, REAL_US, encoded, run, write_csv

import radgloss
from radgloss.cases.reader import read_image
from radgloss.datasets.tables import read_table
from radgloss.errors import InputError, UsageError
from radgloss.evaluation.concepts import SECONDARY_CUIS
from radgloss.neighbours import vectors


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "in").mkdir()
    for name, file in (("ct", REAL_CT), ("mr", REAL_MR), ("us", REAL_US)):
        shutil.copy(file, tmp_path / f"in/{name}.dcm")
    return tmp_path / "in"


def ids(hits):
    return [hit["id"] for hit in hits]


def test_search_by_image_words_and_cui(folder, tmp_path):
    assert run("index", folder, "--out", tmp_path / "index").code == 0

    def search(*arguments):
        return json.loads(run("search", tmp_path / "index", *arguments, "--json").out)

    hits = search(REAL_US, "-k", 2)
    assert (len(hits), hits[0]["id"], hits[0]["score"]) == (2, "us", pytest.approx(1, abs=0.01))
    assert [ids(search(query))[0] for query in ("sonogram", "magnetic resonance", CT.lower())] == ["us", "mr", "ct"]
    assert ids(search(REAL_US, "--concept", MRI)) == ["mr"]
    assert search("zebra'; DROP TABLE items; --") == []
    assert run("search", tmp_path / "index", "typo.png").code == 1


def test_updates_describe_only_what_changed(starter, folder, tmp_path):
    radgloss.Index.build(folder, tmp_path / "index", starter)
    (folder / "ct.dcm").unlink()
    shutil.copy(REAL_CT, folder / "us.dcm")
    (folder / "copy.jpg").write_bytes(encoded(read_image(REAL_MR).pixels, "JPEG", quality=60))
    (folder / "empty.png").touch()
    index = radgloss.Index.build(folder, tmp_path / "index")
    assert (index.changes.described, index.changes.unchanged, index.changes.dropped) == (2, 1, 1)
    assert index.changes.errors == [f"{folder / 'empty.png'}: the file is empty"]
    assert ids(index.search(REAL_CT))[0] == "us" and len(index) == 3
    assert [{pair["id"], pair["same_as"]} for pair in index.duplicates()] == [{"mr", "copy"}]


def test_a_series_is_one_item_and_stays_so_when_it_grows(starter, folder, tmp_path):
    shutil.copy(REAL_MR, folder / "mr2.dcm")
    radgloss.Index.build(folder, tmp_path / "index", starter, series=True)
    shutil.copy(REAL_MR, folder / "mr3.dcm")
    assert [hit["slices"] for hit in radgloss.Index.build(folder, tmp_path / "index").search("MRI")] == [3]


def test_a_corpus_keeps_its_reference_captions(starter, folder, tmp_path):
    write_csv(folder / "captions.csv", ["ID", "Caption"], [("ct", "A zebra"), ("mr", "Kidneys"), ("us", "A fetus")])
    [hit] = radgloss.Index.build(folder, tmp_path / "index", starter).search("zebras")
    assert (hit["id"], hit["reference_caption"]) == ("ct", "A zebra")


def test_a_damaged_or_later_index_or_another_folder_is_refused(starter, trained, folder, tmp_path):
    out = tmp_path / "index"
    radgloss.Index.build(folder, out, starter)
    with pytest.raises(UsageError, match="is not a radgloss index"):
        radgloss.Index.build(REAL_CT, folder, starter, overwrite=True)
    (out / "vectors.faiss").write_bytes(b"cut")
    with pytest.raises(InputError, match="damaged"):
        radgloss.Index(out).search(REAL_CT)
    (out / "index.json").write_text(
        (out / "index.json").read_text().replace('"format_version": 2', '"format_version": 9')
    )
    with pytest.raises(InputError, match="format version 9"):
        radgloss.Index(out)
    assert len(radgloss.Index.build(folder, out, trained, overwrite=True).search(REAL_CT)) == 3


def test_the_compressed_index_agrees_with_brute_force(monkeypatch):
    monkeypatch.setattr(vectors, "EXACT_UP_TO", 100)
    random = np.random.default_rng(0)
    points = (random.normal(size=(60, 32))[random.integers(60, size=9000)] + random.normal(0, 0.3, (9000, 32))).astype(
        np.float32
    )
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    index = vectors.Vectors.build(len(points), points, [(np.arange(len(points)), points)])
    shared = [set(dict(index.nearest(query, 10))) & set(np.argsort(-points @ query)[:10]) for query in points[:50]]
    assert np.mean([len(each) for each in shared]) >= 9.5
    assert set(dict(index.nearest(points[0], 10, among=np.array([5, 77])))) == {5, 77}


def test_neighbours_of_real_figures_share_modality_and_region(starter, data, tmp_path):
    mini = data / "roco-mini"
    manual = {
        row.id: SECONDARY_CUIS.intersection(row.cuis)
        for split in ("train", "test")
        for row in read_table(mini / f"{split}_concepts_manual.csv").rows
    }
    index = radgloss.Index.build(sorted((mini / "train").iterdir())[::3], tmp_path / "index", starter)
    queries = starter.describe(mini / "test", only="concepts")
    assert (
        np.mean([manual[hit["id"]] == manual[each.id] for each in queries for hit in index.nearest(each.embedding, 5)])
        >= 0.87
    )
