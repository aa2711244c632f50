"""A grounded caption states each aspect once, and names only what it has clear evidence for."""

import numpy as np
import pytest

from radgloss.corpus.vocabulary import named_modality
from radgloss.corpus.words import tokens
from radgloss.runtime.aspects import Aspects
from radgloss.runtime.evidence import SPECIAL_WORDS, Lexicon, WordTable
from radgloss.runtime.structures import Structures
from radgloss.training.grounding import fit_grounding

WORDS = ["ct", "abdomen", "abdominal", "neck", "axial", "coronal"]


def test_synonyms_win_together_and_a_close_call_is_left_out():
    chance = np.float32([[0.9, 0.08, 0.04, 0.1, 0.3, 0.25]])
    assert Aspects(WORDS).settle(chance, {})[0] == pytest.approx([0.9, 0.12, 0.06, 0, 0.3, 0])
    assert Aspects(WORDS).settle(chance, {"plane": 0.6})[0, -2:] == pytest.approx([0, 0])


def test_a_femoral_head_does_not_become_the_region():
    assert Aspects(["head", "hip"]).settle(np.float32([[0.3, 0.2]]), {})[0] == pytest.approx([0, 0.2])


def test_an_aspect_that_the_model_only_guesses_gets_a_bar_above_its_guesses():
    table = WordTable(Lexicon(words=[*SPECIAL_WORDS, *WORDS], evidence=WORDS, settings=WORDS))
    evidence = np.tile(np.float32([0.9, 0.4, 0, 0.2, 0.4, 0.2]), (100, 1))
    truth = np.tile([[1, 1, 0, 0, 1, 0], [1, 1, 0, 0, 0, 1]], (50, 1)).astype(bool)  # the plane is a coin toss
    shares = fit_grounding(table, evidence, truth).aspect_shares
    assert shares["region"] == 0 and shares["plane"] > 2 / 3


@pytest.mark.parametrize(
    ("caption", "favoured", "expected"),
    [
        ("Axial CT.", [], "Axial CT, showing the liver and the kidney."),
        ("Axial CT.", [3], "Axial CT, showing the spleen and the liver."),
        ("Axial CT.", [4], "Axial CT, showing the liver and the kidney."),
        ("Renal CT.", [], "Renal CT, showing the liver and the spleen."),
        ("CT showing a mass.", [], "CT showing a mass."),
        ("", [], ""),
    ],
)
def test_the_likeliest_structures_close_a_caption(caption, favoured, expected):
    structures = Structures(["liver", "kidney", "renal", "spleen", "pancreas"])
    assert structures.added_to(caption, np.array([0.4, 0.15, 0.15, 0.25, 0.1]), 0.2, favoured) == expected


def test_real_captions_name_the_modality_and_no_aspect_twice(starter, data):
    for description in starter.describe(sorted((data / "roco-mini/valid").iterdir())[:160], force=True):
        words = tokens(description.caption)
        assert named_modality(description.caption)
        assert all(values.sum() <= 1 for values in Aspects(words).values.values()), description.caption
