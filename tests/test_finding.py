"""Words become filters, corrections override the model, and marks teach a label."""

import json
import shutil
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.kernel_ridge import KernelRidge
from support import CT, MRI, SPOT, TINY_FAST, encoded, phantom, read_jsonl, run

import radgloss
from radgloss.datasets.layouts import read_corpus
from radgloss.errors import UsageError
from radgloss.evaluation.meanings import meaning_of
from radgloss.evaluation.runs import METRICS
from radgloss.heads import probes
from radgloss.models.config import MODEL_FORMAT
from radgloss.ontology.attributes import ONTOLOGY, family_of
from radgloss.search.query import read_query


def marked(number):
    """Every third has a bright corner, which no model here was trained to tell."""
    pixels = phantom(number)[0]
    pixels[40:, 40:] |= np.uint8(192 * (number % 3 == 0))
    return pixels


@pytest.fixture
def index(trained, tmp_path):
    (tmp_path / "in").mkdir()
    for number in range(48):
        (tmp_path / f"in/case_{number}.png").write_bytes(encoded(marked(number)))
    config = trained.config.model_copy(deep=True, update={"borrows_domain_check": False})
    config.branches[0].heads[0] = config.branches[0].heads[0].model_copy(update={"threshold": -1e9})
    folder = shutil.copytree(trained.folder.path, tmp_path / "model")
    MODEL_FORMAT.write(folder, config)
    return radgloss.Index.build(tmp_path / "in", tmp_path / "index", radgloss.load(folder))


def ids(index, *arguments):
    return {hit["id"] for hit in json.loads(run("search", index.folder, *arguments, "-k", 99, "--json").out)}


@pytest.mark.parametrize(
    ("query", "where", "words"),
    [
        ("chest x-ray", "modality=XR region=chest", ""),
        ("X-Ray Computed Tomography", "modality=CT", ""),
        ("FLAIR", "sequence=FLAIR", ""),
        ("axial T2-weighted brain MRI", "modality=MR sequence=T2 region=head view=axial", ""),
        ("DWI or ADC", "sequence=ADC,DWI", "or"),
        ("lateral cervical spine", "region=cervical-spine view=lateral", ""),
        ("PET/CT", "modality=PET", ""),
        ("CT liver spleen without contrast", "modality=CT contrast=no organs=liver organs=spleen", ""),
        ("lung window pneumothorax", "window=lung", "pneumothorax"),
        ("echocardiogram", "modality=US region=heart", ""),
        ("knee not MRI", "region=knee modality!=MR", ""),
        ("T2 vertebra", "", "T2 vertebra"),
    ],
)
def test_how_words_are_read(query, where, words):
    assert read_query(query, ONTOLOGY)[:2] == (where.split(), words)


@given(st.text(max_size=30) | st.lists(st.sampled_from(["not", "T1", "or", "spine", "=", "ct", "C1234"])).map(" ".join))
def test_any_words_can_be_read(text):
    assert all("=" in condition for condition in read_query(text, ONTOLOGY).where)


def test_ids_unknown_words_and_filters(index):
    rows = {entry.row["id"]: entry.row for entry in index.entries()}
    knees = {id_ for id_, row in rows.items() if row["attributes"]["region"]["value"] == "knee"}
    assert len(knees) > 15 and ids(index, "knee") == ids(index, "--where", "organ=tibia") == knees
    assert ids(index, "--where", "region=knee or modality!=MR") == rows.keys()
    assert index.search("case_1")[0]["id"] == "case_1" and len(ids(index, "case_1")) == 11
    result = run("search", index.folder, "knee zebra")
    assert (result.out, 'Read as region=knee, the word "zebra". Nothing has "zebra".' in result.err) == ("", True)
    sureness = [
        min(each["score"] for each in hit["attributes"].values()) for hit in index.search("", 48, order="least-sure")
    ]
    assert sureness == sorted(sureness)


def test_a_correction_reaches_everything_and_outlives_the_index_and_the_model(index, starter, tmp_path):
    change = "--set", "modality=mri", "--set", "region=foot", "--add", "organ=tibia", "--add", f"concept={SPOT}"
    assert run("correct", index.folder, "case_4", *change).code == 0
    [hit] = index.search(where="corrected=yes")
    assert (hit["caption"], hit["attributes"]["region"]["source"]) == (
        "Axial MRI of the foot or ankle, showing the tibia.",
        "user",
    )
    assert {concept["cui"] for concept in hit["concepts"]} == {MRI, SPOT}
    assert ids(index, "foot") == {"case_4"} and "case_4" not in ids(index, "lung") | ids(index, CT)
    assert radgloss.sort(index.folder, "modality,region", tmp_path / "tree", dry_run=True).counts["MR/foot"] == 1
    assert radgloss.audit(index.folder)["counts"]["region"]["foot"] == 1
    radgloss.export(index.folder, tmp_path / "out", "corpus", ["region=foot"])
    assert [each.caption for each in read_corpus(tmp_path / "out")] == [hit["caption"]]
    (tmp_path / "in").rename(tmp_path / "moved")
    again = radgloss.Index.build(tmp_path / "moved", index.folder, starter, overwrite=True)
    assert [each["id"] for each in again.search("MRI foot")] == ["case_4"]
    run("correct", index.folder, "case_4", "--delete")
    assert not again.search(where="corrected=yes")


def test_a_selection_is_corrected_and_undone_as_one(index):
    knees = len(index.entries("region=knee"))
    assert radgloss.correct(index, where="region=knee", values={"region": "leg"}, caption="Zebra") == knees
    assert (len(index.entries("region=leg")), len(index.entries(words="zebra")), index.entries("region=knee")) == (
        knees,
        knees,
        [],
    )
    radgloss.correct(index, where="region=leg", withdraw=True)
    assert [index.corrections.undo(), len(index.entries("region=leg"))] == [knees, knees]
    index.corrections.undo()
    assert list(index.corrections.folder.iterdir()) == []


@pytest.mark.parametrize(
    "changes",
    [
        {"values": {"region": "kne"}},
        {"add": {"concepts": ["C12"]}},
        {"values": {"view": "axial;coronal"}},
        {"marks": {"region": True}},
    ],
)
def test_a_wrong_correction_changes_nothing(index, changes):
    with pytest.raises(UsageError):
        radgloss.correct(index, ["case_1", "case_2"], **changes)
    assert not index.corrections.all()


def test_exported_corrections_train_a_model_though_a_picture_is_lost(index, tmp_path):
    radgloss.correct(index, where="in_domain=yes", accept=True)
    radgloss.correct(index, where="region=knee", values={"region": "leg"})
    next(index.corrections.folder.glob("*.png")).unlink()
    with (tmp_path / "corrections.zip").open("wb") as file:
        index.corrections.export(file)
    assert b"case_" in zipfile.ZipFile(tmp_path / "corrections.zip").read("README.md")
    model = radgloss.train(
        tmp_path / "corrections.zip", tmp_path / "retrained", changes=TINY_FAST | {"captioner": False}
    )
    [head] = (head for head in model.config.branches[0].heads if getattr(head, "attribute", "") == "region")
    assert sorted(head.labels) == ["chest", "leg"]
    assert MRI in [each.cui for each in next(model.describe(phantom(201)[0], force=True)).concepts]


def test_a_label_is_taught_filtered_and_saved_into_a_model(index, tmp_path):
    def label(numbers, *more):
        marks = [part for n in numbers for part in ("--no" if n % 3 else "--yes", f"case_{n}")]
        return run("label", index.folder, "bright corner", *marks, "--json", *more)

    first = json.loads(label(range(3)).out)
    assert (first["precision"], first["found"], "Too few" in first["verdict"]) == (None, None, True)
    assert int(first["next"][0]["id"].removeprefix("case_")) % 3 == 0
    assert "mark at least 3" in label([], "--out", tmp_path / "taught").err
    summary = json.loads(label(range(3, 18), "--out", tmp_path / "taught").out)
    assert (summary["yes"], summary["no"], summary["precision"], summary["recall"]) == (6, 12, 1, 1)
    assert ids(index, "--where", "bright corner=yes") == {f"case_{n}" for n in range(0, 48, 3)}
    assert radgloss.sort(index, "bright corner", tmp_path / "tree", dry_run=True).counts == {"no": 32, "yes": 16}
    run("describe", tmp_path / "in", "--model", tmp_path / "taught", "--out", tmp_path / "rows.jsonl")
    for row in read_jsonl(tmp_path / "rows.jsonl"):
        assert row["attributes"]["bright corner"]["value"] == ("no" if int(row["id"][5:]) % 3 else "yes")


def test_held_out_scores_equal_refitting_without_each_mark():
    random = np.random.default_rng(0)
    vectors = random.normal(size=(200, 6)).astype(np.float32)
    truth, background = vectors[:20, 0] > 0, probes.Background(vectors)
    centred = vectors[:20] - vectors.mean(0)
    kernel, ridge = centred @ background._precision @ centred.T, KernelRidge(1.0, kernel="precomputed")
    others = [np.arange(20) != at for at in range(20)]
    theirs = [ridge.fit(kernel[rest][:, rest], 1.0 * truth[rest]).predict(kernel[~rest][:, rest])[0] for rest in others]
    assert np.corrcoef(background.fit_with(1.0, vectors[:20], truth).held_out, theirs)[0, 1] == pytest.approx(
        1, abs=1e-4
    )


def test_every_metric_is_explained():
    assert all(map(meaning_of, METRICS))


def test_on_real_figures_the_first_hits_fit(starter, data, tmp_path):
    index, fits = radgloss.Index.build(data / "roco-mini/test", tmp_path / "index", starter), []
    truth = {each.id: each.attributes for each in read_corpus(data / "roco-mini").splits["test"]}
    for query in (
        "chest x-ray",
        "axial CT abdomen",
        "brain MRI",
        "ultrasound",
        "T2",
        "sagittal MRI",
        "angiogram",
        "pelvis",
    ):
        wanted = [condition.split("=") for condition in read_query(query, ONTOLOGY).where]
        for labels in (truth[hit["id"]] for hit in index.search(query)):
            fits.append(
                all(value in [family_of(name, each) for each in labels.get(name, [value])] for name, value in wanted)
            )
    assert len(fits) == 80 and np.mean(fits) >= 0.9
