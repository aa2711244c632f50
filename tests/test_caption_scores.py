import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nltk.translate.bleu_score import sentence_bleu
from pycocoevalcap.cider.cider import Cider
from rouge_score.rouge_scorer import RougeScorer
from support import run, write_csv

from radgloss.datasets.tables import read_table
from radgloss.evaluation import overlap
from radgloss.evaluation.claims import invents


def assert_matches_the_reference_packages(predicted, references):
    predicted, references = ([overlap.clean(text) for text in side] for side in (predicted, references))
    pairs, rouge = list(zip(predicted, references, strict=True)), RougeScorer(["rouge1"])
    expected = {
        overlap.rouge1: [rouge.score(theirs, mine)["rouge1"].fmeasure for mine, theirs in pairs],
        overlap.bleu1: [sentence_bleu([theirs.split()], mine.split(), (1,)) for mine, theirs in pairs],
        overlap.cider: Cider().compute_score(
            *({at: [text] for at, text in enumerate(side)} for side in (references, predicted))
        )[1],
    }
    for metric, values in expected.items():
        assert np.allclose(metric(predicted, references), values, atol=1e-9), metric.__name__


_WORDS = st.sampled_from(["CT", "of", "the", "T2-weighted", "3.5", "µm", "naïve", "(arrow)", "mass,"])
_CAPTIONS = st.lists(_WORDS, max_size=9).map(" ".join)


@given(st.lists(st.tuples(_CAPTIONS, _CAPTIONS.filter(bool)), min_size=1, max_size=6))
def test_counting_metrics_on_made_up_captions(pairs):
    assert_matches_the_reference_packages(*zip(*pairs, strict=True))


def test_counting_metrics_on_real_captions(data):
    captions = [row.caption for row in read_table(data / "rocov2-labels/valid_captions.csv").rows[:1000]]
    assert_matches_the_reference_packages(captions[:500], captions[500:])


def test_clean_up():
    assert overlap.clean("T2-weighted MRI, 3.5 cm (é)") == "tnumberweighted mri numbernumber cm é"


@pytest.mark.parametrize(
    ("caption", "reference", "expected"),
    [
        ("Axial CT of the chest.", "MRI of the knee.", False),
        ("CT showing a mass.", "CT of a tumour.", False),
        ("CT showing a mass.", "CT of a fracture.", True),
        ("A 3 cm mass.", "A mass.", True),
        ("Radiograph at two years.", "Radiograph.", True),
        ("T2 image of L5.", "MRI.", False),
    ],
)
def test_invention(caption, reference, expected):
    assert invents(caption, reference) is expected


def test_default_metrics_with_empty_and_very_long_captions(tmp_path):
    long = "CT of the liver with a mass " * 122
    truth = write_csv(
        tmp_path / "t.csv", ["ID", "Caption"], [("a", "Chest X-ray."), ("b", long), ("c", "MRI of the knee")]
    )
    mine = write_csv(tmp_path / "r.csv", ["ID", "Caption"], [("a", ""), ("b", long), ("c", long)])
    scores = json.loads(run("evaluate", mine, "--truth", truth, "--json").out)
    assert scores["rouge1"] == pytest.approx((0 + 1 + 4 / 858) / 3)
    assert [scores[name] for name in ("distinct", "modality_right", "invented")] == pytest.approx([2 / 3, 1 / 3, 1 / 3])
    assert scores["details"]["constant_baseline"]["distinct"] == pytest.approx(1 / 3)
    assert scores["details"]["settings"]["umls_f1"]["approximate"]
    assert "bertscore" not in scores
