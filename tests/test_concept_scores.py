import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics
from sklearn.preprocessing import MultiLabelBinarizer
from support import CT, MRI, encoded, run, scene, write_csv

import radgloss
from radgloss.datasets.tables import read_table
from radgloss.evaluation.concepts import SetComparison, secondary_f1
from radgloss.evaluation.statistics import intervals

_SETS = st.sets(st.sampled_from("abcdef"), min_size=1)


@given(st.lists(st.tuples(_SETS, _SETS), min_size=1, max_size=8))
def test_set_metrics_match_scikit_learn(pairs):
    predicted, truth = zip(*pairs, ({"a"}, {"b"}), strict=True)
    binariser = MultiLabelBinarizer().fit(predicted + truth)
    matrices, ours = (binariser.transform(truth), binariser.transform(predicted)), SetComparison(predicted, truth)
    for average, score in (("samples", ours.f1), ("micro", ours.micro_f1), ("macro", ours.macro_f1)):
        assert score().value == pytest.approx(metrics.f1_score(*matrices, average=average))
    assert ours.precision().value == pytest.approx(metrics.precision_score(*matrices, average="samples"))
    assert ours.recall().value == pytest.approx(metrics.recall_score(*matrices, average="samples"))


def test_empty_sets():
    assert SetComparison([[], [], ["a"]], [[], ["a"], []]).f1().per_image.tolist() == [1, 0, 0]


def test_secondary_f1_keeps_listed_concepts_and_drops_images_without_any():
    assert secondary_f1([[CT, "C1"], [CT], [CT]], [[CT, "C2"], [MRI], ["C2"]]).value == 0.5


def test_intervals_match_scipy():
    values = np.random.default_rng(1).random(400)
    theirs = stats.bootstrap([values], np.mean, method="percentile", rng=0).confidence_interval
    assert intervals([values])[0] == pytest.approx(list(theirs), abs=0.004)


def test_the_official_check_values(data, tmp_path):
    labels = data / "rocov2-labels"
    ids = [row.id for row in read_table(labels / "test_concepts.csv").rows]
    concepts, captions = (read_table(labels / f"valid_{name}.csv").rows for name in ("concepts", "captions"))
    rows = [(id_, ";".join(concepts[at % 9904].cuis), captions[at % 9904].caption) for at, id_ in enumerate(ids)]
    truth = [labels / "test_concepts.csv", labels / "test_captions.csv"]
    shifted = write_csv(tmp_path / "run.csv", ["ID", "CUIs", "Caption"], rows)
    scores = radgloss.evaluate(shifted, truth, labels / "test_concepts_manual.csv", ["f1", "f1_secondary", "rouge1"])
    values = [score.value for score in scores.runs[0].scores.values()]
    assert values == pytest.approx([0.102725255253451, 0.22385800583723675, 0.09334903142443135], abs=1e-9)


@pytest.fixture
def truth(tmp_path):
    return write_csv(tmp_path / "truth.csv", ["ID", "CUIs"], [("ID_1", f"{CT};C02"), ("ID_2", MRI)])


def test_json_has_numbers_and_details(tmp_path, truth):
    (tmp_path / "run.txt").write_text(f"ID_2.jpg|{MRI.lower()};\nID_1.jpg|{CT}\n")
    result = run("evaluate", tmp_path / "run.txt", "--truth", truth, "--manual", truth, "--json")
    scores = json.loads(result.out)
    details = scores.pop("details")
    expected = {"f1": 5 / 6, "f1_secondary": 1, "f1_micro": 0.8, "f1_macro": 2 / 3, "precision": 1, "recall": 0.75}
    assert scores == pytest.approx(expected)
    assert details["by_modality"]["f1"]["MRI"]["value"] == 1
    assert details["by_concept"]["C02"]["recall"] == 0


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([("ID_1", CT)], "1 missing id (ID_2)"),
        ([("ID_1", CT), ("ID_2", CT), ("ID_3", CT)], "1 unknown id (ID_3 on line 4)"),
        ([("ID_1", CT), ("ID_2", CT), ("ID_1.jpg", CT)], "1 repeated id (ID_1.jpg on line 4)"),
        ([("ID_1", f"{CT};{CT}"), ("ID_2", CT)], f"repeats {CT}"),
        ([("ID_1", ";".join(f"C{n}" for n in range(101))), ("ID_2", CT)], "over the limit of 100"),
    ],
)
def test_a_broken_run_gets_no_score(tmp_path, truth, rows, cause):
    result = run("evaluate", write_csv(tmp_path / "run.csv", ["ID", "CUIs"], rows), "--truth", truth)
    assert (result.code, result.out) == (1, "")
    assert cause in result.err


def test_runs_are_compared_in_pairs_and_reported_as_text(tmp_path, truth):
    (tmp_path / "ID_1.png").write_bytes(encoded(scene()))
    worse = write_csv(tmp_path / "<b>.csv", ["ID", "CUIs"], [("ID_1", MRI), ("ID_2", CT)])
    outputs = "--report", tmp_path / "r.html", "--per-image", tmp_path / "each.csv"
    result = run("evaluate", truth, worse, "--truth", truth, "--json", *outputs)
    assert json.loads(result.out)[1]["details"]["difference_from_first"]["f1"] == {"value": -1, "interval": [-1, -1]}
    page = (tmp_path / "r.html").read_text()
    assert "&lt;b&gt;.csv" in page and "<b>" not in page
    assert "data:image/jpeg" in page and "burned into" in page and "http" not in page.replace("http-equiv", "")
    assert (tmp_path / "each.csv").read_text().splitlines()[1] == "ID_1,1.0,1.0,1.0,0.0,0.0,0.0"
