import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import CT, MRI, run, write_csv

import radgloss
from radgloss.datasets.tables import read_table
from radgloss.linking.fit import fit
from radgloss.linking.linker import builtin_linker
from radgloss.ontology.concepts import XRAY

PNEUMOTHORAX, CHEST = "C0032326", "C0817096"


def test_modality_and_region():
    ct, mri, xray = radgloss.link(["Axial CT scan of the abdomen", "Sagittal T2-weighted image", "Chest radiograph"])
    assert CT in ct and MRI in mri and {XRAY, CHEST} <= set(xray)


def test_a_negated_concept_counts_as_in_rocov2():
    assert PNEUMOTHORAX in radgloss.link("Chest X-ray with no pneumothorax.")[0]


@given(st.lists(st.text(max_size=30) | st.just("İ CT of the liver"), max_size=4))
def test_a_caption_is_linked_alike_in_any_company(captions):
    assert radgloss.link(captions) == [radgloss.link(caption)[0] for caption in captions]
    assert len(builtin_linker().entities(captions)) == len(captions)


def test_the_command_writes_the_official_form(tmp_path):
    captions = write_csv(tmp_path / "c.csv", ["ID", "Caption"], [("007", "CT"), ("b", "")])
    assert run("link", captions, "--out", tmp_path / "out.csv").code == 0
    assert (tmp_path / "out.csv").read_bytes() == f"ID,CUIs\n007,{CT}\nb,\n".encode()
    assert run("link", captions, "--out", captions).code == 2


def test_f1_on_rocov2_test(data, tmp_path):
    labels = data / "rocov2-labels"
    run("link", labels / "test_captions.csv", "--out", tmp_path / "linked.csv")
    scores = radgloss.evaluate(tmp_path / "linked.csv", labels / "test_concepts.csv", metrics=["f1"])
    assert scores.runs[0].scores["f1"].value >= 0.82


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_fitting(data, tmp_path):
    captions, concepts = (
        read_table(data / f"rocov2-labels/valid_{name}.csv").rows[:400] for name in ("captions", "concepts")
    )
    assert fit([row.caption for row in captions], [row.cuis for row in concepts], {}, tmp_path) > 0.5
