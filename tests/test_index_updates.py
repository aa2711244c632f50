"""An index follows its files and its model, and loses nothing on the way."""

import shutil

import pytest
from support import REAL_CT, REAL_MR, REAL_US, run, write_csv

import radgloss
from radgloss.curation.teaching import teach
from radgloss.errors import UsageError
from radgloss.inference import model as inference


@pytest.fixture
def disk(tmp_path):
    (tmp_path / "disk").mkdir()
    for name, file in (("ct", REAL_CT), ("mr", REAL_MR), ("us", REAL_US)):
        shutil.copy(file, tmp_path / f"disk/{name}.dcm")
    write_csv(tmp_path / "disk/captions.csv", ["ID", "Caption"], [("ct", "Zebra"), ("mr", "Yak"), ("us", "Emu")])
    return tmp_path / "disk"


@pytest.fixture
def index(starter, disk, tmp_path):
    return radgloss.Index.build(disk, tmp_path / "index", starter)


def references(index):
    return {hit["id"]: hit.get("reference_caption") for hit in index.by_words("")}


def test_an_unplugged_folder_keeps_its_rows_until_pruned(index, disk):
    before = references(index)
    disk.rename(disk.with_name("away"))
    assert "Kept 3 images" in run("index", REAL_CT, "--out", index.folder).err
    assert references(radgloss.Index(index.folder)) == before | {"CT_small": None}
    assert len(radgloss.Index.build([], index.folder, prune=True)) == 1


def test_references_outlive_their_table_and_a_move(index, disk):
    before = references(index)
    (disk / "captions.csv").unlink()
    (disk / "ct.dcm").touch()
    assert references(radgloss.Index.build(disk, index.folder)) == before
    assert references(radgloss.Index.build(disk.rename(disk.with_name("moved")), index.folder)) == before


def test_a_new_head_reads_no_image(index, starter, tmp_path, monkeypatch):
    copies = [shutil.copy(REAL_US, tmp_path / f"{number}.dcm") for number in range(3)]
    teach(starter, "C0000002", "Marker", copies, tmp_path / "taught")
    monkeypatch.setattr(inference, "read_case", None)
    updated = radgloss.Index.build([], index.folder, radgloss.load(tmp_path / "taught"))
    assert (updated.changes.refreshed, updated.changes.described) == (3, 0)
    assert [(hit["id"], hit["reference_caption"]) for hit in updated.search("marker")] == [("us", "Emu")]


def test_another_encoder_s_index_answers_and_updates(index, trained, disk):
    foreign = radgloss.Index(index.folder, trained)
    assert [foreign.search(query)[0]["id"] for query in ("yak", disk / "mr.dcm")] == ["mr", "mr"]
    with pytest.raises(UsageError, match="radgloss index --out"):
        foreign.search(REAL_CT)
    assert run("index", "--out", index.folder, "--model", trained.folder.path).code == 0
    updated = radgloss.Index(index.folder)
    assert (updated.search(REAL_CT)[0]["id"], references(updated)) == ("ct", references(index))


def test_an_open_index_is_not_mixed_with_its_replacement(index, starter):
    opened = radgloss.Index(index.folder, starter)
    radgloss.Index.build([REAL_US, REAL_MR], index.folder, starter, overwrite=True)
    assert [opened.search(file)[0]["id"] for file in (REAL_CT, REAL_MR, REAL_US)] == ["ct", "mr", "us"]


def test_a_replaced_file_is_not_shown_with_the_old_one_s_results(index, disk, caplog):
    shutil.copy(REAL_US, disk / "ct.dcm")
    (disk / "mr.dcm").touch()
    assert list(references(index)) == ["mr", "us"]
    assert "ct.dcm: has changed since it was indexed" in caplog.text


@pytest.mark.parametrize("query", ["typo.png", "scans/IM0001", "./scan", "C:\\scans\\1", "scan.nii"])
def test_a_mistyped_path_is_not_searched_as_words(index, query):
    assert run("search", index.folder, query).code == 1
    assert run("search", index.folder, "PET/CT").code == 0
