"""Losses and decision rules, against brute force or an outside implementation."""

from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from radgloss.heads.base import Loss
from radgloss.heads.calibration import platt_scaling, softmax, temperature_scaling
from radgloss.heads.concepts import ConceptHead
from radgloss.heads.rules import Truth, fit_rule
from radgloss.heads.selection import Combination, Members, Rule, choose

CUIS = ["C1", "C2", "C3", "C4", "C5"]


def test_the_asymmetric_loss_forgives_easy_negatives_only():
    head, logits = ConceptHead(labels=CUIS), torch.full((1, 5), -4.0)
    plain, asymmetric = (
        [head.loss(logits, torch.full((1, 5), truth), Loss(kind=kind)).item() for truth in (0.0, 1.0)]
        for kind in ("bce", "asymmetric")
    )
    assert plain[0] > 0 == asymmetric[0]
    assert plain[1] == pytest.approx(asymmetric[1], rel=1e-4)


@given(st.lists(st.floats(0.01, 0.99), min_size=4, max_size=4), st.floats(0.5, 0.99))
def test_the_chosen_set_has_nearly_the_best_expected_f1(others, likeliest):
    scores, worlds = np.array([likeliest, *others]), np.array(list(product([False, True], repeat=5)))
    probabilities = np.where(worlds, scores, 1 - scores).prod(1)

    def expected_f1(chosen):
        return probabilities @ (2 * (worlds & chosen).sum(1) / (worlds.sum(1) + chosen.sum()))

    assert (
        expected_f1(choose(scores[None], Rule(kind="expected-f1"), CUIS)[0]) > max(map(expected_f1, worlds[1:])) - 0.01
    )


def test_calibration_recovers_the_true_probabilities():
    random = np.random.default_rng(0)
    logits = random.normal(0, 2, (4000, 5))
    fitted = platt_scaling(3 * logits + 3, random.random(logits.shape) < 1 / (1 + np.exp(-logits)))
    assert (fitted.scale, fitted.shift) == pytest.approx((1 / 3, -1), abs=0.05)


def test_temperature_scaling_undoes_overconfidence():
    random = np.random.default_rng(0)
    logits = random.normal(0, 1.5, (4000, 5))
    assert temperature_scaling(2 * logits, random.multinomial(1, softmax(logits))).scale == pytest.approx(0.5, abs=0.05)


def test_thresholds():
    matrix = np.random.default_rng(0).random((3000, 2)) < 0.6
    truth, scores = Truth(matrix, matrix.sum(1)), np.where(matrix, [0.95, 0.25], [0.55, 0.05])
    assert truth.f1(choose(scores, fit_rule("per-concept", scores, truth, CUIS[:2]), CUIS[:2])) == 1
    assert fit_rule("threshold", np.where(matrix, 0.35, 0.25), truth, CUIS[:2]).threshold == 0.3


@pytest.mark.parametrize(("how", "expected"), [("union", [1, 1, 1]), ("vote", [1, 0, 0]), ("mean", [0, 1, 0])])
def test_combinations(how, expected):
    scores = list(np.array([[[0.6, 0.9, 0.6]], [[0.6, 0.4, 0.1]], [[0.1, 0.4, 0.1]]]))
    members = Members([(CUIS[:3], each, Rule()) for each in scores])
    assert members.combined(Combination(method=how))[1].tolist() == [expected]


@pytest.mark.parametrize("how", ["union", "vote", "mean"])
def test_a_member_that_lacks_a_concept_abstains(how):
    knows, lacks = (CUIS[:2], np.array([[0.1, 0.9]]), Rule()), (CUIS[:1], np.array([[0.1]]), Rule())
    scores, chosen = Members([knows, lacks, lacks]).combined(Combination(method=how))
    assert (scores[0, 1], chosen.tolist()) == (pytest.approx(0.9), [[False, True]])
