"""A label goes to the image, the column and the split that it was meant for, or there is an error."""

import json
import shutil
import unicodedata
import zipfile

import pytest
from support import CT, MRI, REAL_MR, encoded, run, scene, write_csv

import radgloss
from radgloss.datasets.layouts import read_corpus
from radgloss.errors import InputError
from radgloss.ontology.concepts import named_modality


def put_images(root, *names):
    for seed, name in enumerate(names):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(encoded(scene(seed)))


def scores(*arguments):
    result = run("evaluate", *arguments, "--json")
    return result.err if result.code else json.loads(result.out)


@pytest.mark.parametrize("there", ["p1/scan.png", "scan.png"])
@pytest.mark.parametrize("missing", ["p2/scan.png", "p2\\scan.png", "p2/scan"])
def test_a_missing_path_never_takes_a_namesake(tmp_path, there, missing):
    put_images(tmp_path, there)
    write_csv(tmp_path / "labels.csv", ["File", "CUIs"], [(missing, "C2"), (there, "C1")])
    assert [each.cuis for each in read_corpus(tmp_path) if each.source] == [("C1",)]


@pytest.mark.parametrize(
    "titles", [("reference", "prediction"), ("Caption", "generated_caption"), ("caption", "my model v2")]
)
def test_two_columns_that_could_be_meant_are_asked_about(tmp_path, titles):
    both = write_csv(tmp_path / "both.csv", ["ID", *titles], [("a1", "CT of the liver", "MRI of a knee")])
    truth = write_csv(tmp_path / "truth.csv", ["ID", "Caption"], [("a1", "CT of the liver")])
    submit = "submit", both, "--task", "captions", "--ids", truth, "--out", tmp_path / "run.zip"
    for message in (scores(both, "--truth", truth), run(*submit).err):
        assert all(word in message for word in (*titles, "--column"))
    assert scores(both, "--truth", truth, "--column", titles[1])["rouge1"] == 0.25
    assert scores(both, "--truth", both, "--column", titles[1], "--truth-column", titles[0])["rouge1"] == 0.25
    assert run(*submit, "--column", titles[1]).code == 0
    assert b"knee" in zipfile.ZipFile(tmp_path / "run.zip").read("submission.csv")


@pytest.mark.parametrize("name", ["results.csv", "captions.csv", "labels.jsonl", "data.parquet"])
def test_its_own_output_is_never_taken_for_truth(starter, tmp_path, name):
    (figures := tmp_path / "figures").mkdir()
    shutil.copy(REAL_MR, figures)
    run("describe", figures, "--out", figures / name)
    [hit] = radgloss.Index.build(figures, tmp_path / "index", starter).search("MRI")
    assert "reference_caption" not in hit
    with pytest.raises(InputError, match="has no table"):
        read_corpus(figures)
    assert [each.caption for each in read_corpus(figures / name)] == [hit["caption"]]


@pytest.mark.parametrize(
    ("cell", "split"),
    [("Training", "train"), ("validate", "valid"), ("dev", "valid"), ("VAL", "valid"), ("holdout", "test")],
)
def test_spellings_of_a_split(tmp_path, cell, split):
    put_images(tmp_path, "a.png")
    write_csv(tmp_path / "labels.csv", ["ID", "CUIs", "split"], [("a", "C1", cell)])
    assert list(read_corpus(tmp_path).splits) == [split]


def test_an_unknown_split_is_an_error(tmp_path):
    put_images(tmp_path, "a.png")
    write_csv(tmp_path / "labels.csv", ["ID", "CUIs", "split"], [("a", "C1", "fold3")])
    assert "labels.csv, line 2: the split 'fold3'" in run("stats", tmp_path).err


def test_labels_beside_captions_are_read(tmp_path):
    put_images(tmp_path, "a.png")
    write_csv(tmp_path / "labels.csv", ["ID", "CUIs"], [("a", "C1")])
    write_csv(tmp_path / "captions.csv", ["ID", "Caption"], [("a", "A scan")])
    assert [(each.cuis, each.caption) for each in read_corpus(tmp_path)] == [(("C1",), "A scan")]


def test_a_stray_windows_byte_is_named_by_its_row(tmp_path):
    (table := tmp_path / "c.csv").write_bytes("ID,Caption\na1,Sjögren\n".encode() + "a2,5 µm\n".encode("cp1252"))
    assert "c.csv, line 3: is not UTF-8" in scores(table, "--truth", table)


def test_a_run_zipped_by_the_finder(tmp_path):
    truth = write_csv(tmp_path / "truth.csv", ["ID", "CUIs"], [("a1", CT)])
    with zipfile.ZipFile(tmp_path / "run.zip", "w") as archive:
        archive.write(truth, "submission.csv")
        archive.writestr("__MACOSX/._submission.csv", b"\0\5\26\7")
    assert scores(tmp_path / "run.zip", "--truth", truth)["f1"] == 1


def test_a_workbook_equals_its_csv(tmp_path):
    import openpyxl

    book, rows = openpyxl.Workbook(), [("ID", "Caption"), (17, 'Sjögren, "axial"\nCT'), ("b2", "5 µm")]
    for row in rows:
        book.active.append(row)
    book.save(tmp_path / "run.xlsx")
    assert scores(tmp_path / "run.xlsx", "--truth", write_csv(tmp_path / "t.csv", rows[0], rows[1:]))["rouge1"] == 1
    book.create_sheet("Old").append(["x"])
    book.save(tmp_path / "run.xlsx")
    assert "several sheets" in scores(tmp_path / "run.xlsx", "--truth", tmp_path / "t.csv")


@pytest.mark.parametrize(
    "caption", ["Fracture of the T2 vertebra", "CT at the level of T1", "Radiograph of the T1-T2 vertebrae"]
)
def test_a_vertebra_is_not_a_weighting(caption):
    assert named_modality(caption) != MRI
    assert radgloss.link(caption) == radgloss.link(caption.replace("T1", "T3").replace("T2", "T3"))


def test_link_reads_accents_in_either_form():
    caption = "Échographie: Sjögren's syndrome, Ménière's disease and a café-au-lait lesion of the liver"
    assert radgloss.link(unicodedata.normalize("NFD", caption)) == radgloss.link(caption)


def test_link_writes_no_formula_and_its_ids_read_back(tmp_path):
    ids = ["=1+1", "@a", "-2+3"]
    captions = write_csv(tmp_path / "c.csv", ["ID", "Caption"], [(id_, "CT") for id_ in ids])
    run("link", captions, "--out", out := tmp_path / "out.csv")
    assert all(line.startswith("'") for line in out.read_text().splitlines()[1:])
    assert scores(out, "--truth", write_csv(tmp_path / "t.csv", ["ID", "CUIs"], [(id_, CT) for id_ in ids]))["f1"] == 1
