"""Attributes: learned from any table, possible together, in every output, and written as captions."""

import csv
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import confusion_matrix, precision_score, recall_score
from support import CT, REAL_MR, SPOT, TINY_FAST, phantom, read_jsonl, run, write_corpus, write_csv

import radgloss
from radgloss.captions.grounded import grounded_caption
from radgloss.evaluation.attributes import caption_statements
from radgloss.heads.attribute import LEAST_MEASURED, AttributeHead
from radgloss.heads.base import Vote
from radgloss.heads.concepts import ConceptHead
from radgloss.ontology.attributes import ONTOLOGY, can_go_together, contradicted_concepts
from radgloss.ontology.concepts import MODALITIES
from radgloss.schema import Attribute, Concept, Description


def described(organs=(), flags=(), concepts=(), **values):
    attributes = {name: Attribute(value, 1) for name, value in values.items()}
    return Description("", concepts=list(concepts), organs=list(organs), flags=list(flags), attributes=attributes)


@pytest.mark.parametrize(
    ("description", "caption"),
    [
        (
            described(["aorta", "spleen", "liver"], modality="CT", region="abdomen", view="axial", contrast="yes"),
            "Axial contrast-enhanced CT of the abdomen, showing the liver, spleen and aorta.",
        ),
        (
            described(flags=["metal", "arrows"], modality="XR", region="knee", view="lateral", contrast="no"),
            "Lateral radiograph of the knee with metal hardware.",
        ),
        (described(["heart"], ["doppler"], modality="US", region="heart"), "Doppler ultrasound of the heart."),
        (described(flags=["device"], modality="MR", region=None, sequence="T2"), "T2-weighted MRI."),
        (described(concepts=[Concept("C0032326", "", 0.99)], modality=None, region="chest"), "Image of the chest."),
    ],
)
def test_a_caption_states_the_description_and_only_measured_findings(description, caption):
    assert grounded_caption(description, {"metal"}) == caption


@given(st.fixed_dictionaries({name: st.sampled_from(list(ONTOLOGY[name].values)) for name in ("modality", "region")}))
def test_a_caption_reads_back_as_its_attributes(values):
    assert dict(caption_statements(grounded_caption(described(**values), ()))) == values


@given(st.integers(0, 10**6))
def test_no_result_is_impossible_whatever_the_networks_say(starter, seed):
    random, descriptions = np.random.default_rng(seed), [Description("") for _ in range(8)]
    for kind in (AttributeHead, ConceptHead):
        heads = starter.config.heads_of(kind)
        votes = [Vote(head, head.scores(random.normal(0, 6, (8, len(head.labels))))) for head in heads]
        kind.decide(votes, descriptions, starter.interpreter.context)
    for each in descriptions:
        stated = [(name, value) for name in ONTOLOGY for value in each.values_of(name)]
        cuis, modality = {concept.cui for concept in each.concepts}, each.values_of("modality")
        assert all(can_go_together(*one, *other) for one in stated for other in stated)
        assert all(cuis.isdisjoint(contradicted_concepts(*one)) for one in stated)
        assert len(cuis & MODALITIES.keys()) <= 1
        assert modality != ["CT"] or "sequence" not in each.attributes
        assert each.values_of("region") != ["knee"] or "liver" not in each.organs


def test_a_value_too_rare_to_measure_is_never_stated(trained):
    head = trained.config.heads_of(AttributeHead)[0]
    rare = {value: each.model_copy(update={"count": LEAST_MEASURED - 1}) for value, each in head.measures.items()}
    descriptions = [Description(""), Description("")]
    for each, description in zip((head, head.model_copy(update={"measures": rare})), descriptions, strict=True):
        AttributeHead.decide([Vote(each, np.array([[1.0, 0]]))], [description], trained.interpreter.context)
    assert [each.values_of("modality") for each in descriptions] == [head.labels[:1], []]


def test_a_user_s_own_column_is_learned_listed_and_scored(trained, corpus, tmp_path):
    model = "--model", trained.folder.path
    listing = json.loads(run("attributes", *model, "--json").out)
    assert list(listing) == ["modality", "region", "view", "organs", "Spotted"]
    assert (
        listing["Spotted"]["values"]["plain"] | {"precision": 1, "count": 20} == listing["Spotted"]["values"]["plain"]
    )
    for out in (tmp_path / f"run.{kind}" for kind in ("jsonl", "csv", "parquet")):
        run("describe", corpus / "test", *model, "--force", "--out", out)
        scores = json.loads(run("evaluate", out, "--truth", corpus / "test_attributes.csv", "--json").out)
        assert [scores[name] for name in ("Spotted.right", "region.wrong", "organs.recall")] == [1, 0, 1]
    row = next(csv.DictReader((tmp_path / "run.csv").read_text().splitlines()))
    assert (row["modality"], row["organs"], float(row["region_score"]) > 0.5) == ("CT", "lung", True)
    modality = read_jsonl(tmp_path / "run.jsonl")[0]["attributes"]["modality"]
    assert modality | {"score": 1} == {"value": "CT", "score": 1, "source": "image", "cui": CT}


def test_corpora_with_different_labels_train_one_model(tmp_path):
    corpora = [write_corpus(tmp_path / table, tables=[table]) for table in ("concepts", "attributes")]
    model = radgloss.train(corpora, tmp_path / "model", changes=TINY_FAST)
    [description] = model.describe(phantom(202)[0], force=True)
    assert {concept.cui for concept in description.concepts} == {CT, SPOT}
    assert description.caption == "Axial CT of the chest, showing the lung."


def test_scores_equal_scikit_learn_s(tmp_path):
    random, views, organs = np.random.default_rng(0), ["axial", "coronal", "sagittal"], np.array(["liver", "lung"])
    sides = [(random.choice(views, 200), random.random((200, 2)) < 0.5) for _ in range(2)]
    mine, truth = (
        write_csv(
            tmp_path / f"{number}_attributes.csv",
            ["ID", "view", "organs"],
            [(f"i{at}", view[at], ";".join(organs[shown[at]]) or "none") for at in range(200)],
        )
        for number, (view, shown) in enumerate(sides)
    )
    scores = json.loads(run("evaluate", mine, "--truth", truth, "--json").out)
    table = scores["details"]["attributes"]["view"]["confusion"]
    assert [[table[true][said] for said in views] for true in views] == confusion_matrix(
        *next(zip(*sides[::-1], strict=True))
    ).tolist()
    for name, theirs in (("precision", precision_score), ("recall", recall_score)):
        assert scores[f"organs.{name}"] == pytest.approx(theirs(sides[1][1], sides[0][1], average="micro"))
        low, high = scores["details"]["intervals"][f"organs.{name}"]
        assert low < scores[f"organs.{name}"] < high


def test_unknown_cells_are_left_out_and_a_family_agrees(tmp_path):
    mine, truth = (
        write_csv(tmp_path / f"{number}_attributes.csv", ["ID", "region"], zip("abcde", regions, strict=True))
        for number, regions in enumerate(
            [("face", "pelvis", "", "knee", "knee"), ("head", "abdomen;pelvis", "leg", "arm", "")]
        )
    )
    scores = json.loads(run("evaluate", mine, "--truth", truth, "--json").out)
    assert (scores["region.right"], scores["region.wrong"]) == (0.5, 0.25)


def test_an_organ_has_a_heat_map(tmp_path):
    assert "liver" in run("explain", REAL_MR, "--organ", "liver", "--out", tmp_path / "map.png").out
    assert "name one of" in run("explain", REAL_MR, "--organ", "gill", "--out", tmp_path / "map.png").err
