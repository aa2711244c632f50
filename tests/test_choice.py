"""Losses and decision rules, against brute force or an outside implementation."""

from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from timm.loss import AsymmetricLossMultiLabel

from radgloss.runtime.choice import choose, combine
from radgloss.runtime.config import Rule
from radgloss.training.head_tasks import concept_loss
from radgloss.training.presets import Loss
from radgloss.training.rules import Truth, fit_calibration, fit_rule

CUIS = ["C1", "C2", "C3", "C4", "C5"]


def test_asymmetric_loss_matches_timm():
    torch.manual_seed(0)
    logits, truth = 3 * torch.randn(8, 20), (torch.rand(8, 20) < 0.2).float()
    theirs = AsymmetricLossMultiLabel(gamma_neg=4, gamma_pos=0, clip=0.05)(logits, truth)
    assert concept_loss(logits, truth, Loss(kind="asymmetric")).sum(1).mean().item() == pytest.approx(
        theirs.item(), rel=1e-4
    )


@given(st.lists(st.floats(0.01, 0.99), min_size=4, max_size=4), st.floats(0.5, 0.99))
def test_the_chosen_set_has_nearly_the_best_expected_f1(others, likeliest):
    scores, worlds = np.array([likeliest, *others]), np.array(list(product([False, True], repeat=5)))
    chances = np.where(worlds, scores, 1 - scores).prod(1)

    def expected_f1(chosen):
        return chances @ (2 * (worlds & chosen).sum(1) / (worlds.sum(1) + chosen.sum()))

    assert (
        expected_f1(choose(scores[None], Rule(kind="expected-f1"), CUIS)[0]) > max(map(expected_f1, worlds[1:])) - 0.01
    )


def test_calibration_recovers_the_true_probabilities():
    random = np.random.default_rng(0)
    logits = random.normal(0, 2, (4000, 5))
    fitted = fit_calibration(3 * logits + 3, random.random(logits.shape) < 1 / (1 + np.exp(-logits)))
    assert (fitted.scale, fitted.shift) == pytest.approx((1 / 3, -1), abs=0.05)


def test_thresholds():
    matrix = np.random.default_rng(0).random((200, 2)) < 0.6
    truth, scores = Truth(matrix, matrix.sum(1)), np.where(matrix, [0.95, 0.25], [0.55, 0.05])
    assert truth.f1(choose(scores, fit_rule("per-concept", scores, truth, CUIS[:2]), CUIS[:2])) == 1
    assert fit_rule("threshold", np.where(matrix, 0.35, 0.25), truth, CUIS[:2]).threshold == 0.3


@pytest.mark.parametrize(("how", "expected"), [("union", [1, 1, 1]), ("vote", [1, 0, 0]), ("mean", [0, 1, 0])])
def test_combinations(how, expected):
    scores = list(np.array([[[0.6, 0.9, 0.6]], [[0.6, 0.4, 0.1]], [[0.1, 0.4, 0.1]]]))
    assert combine(scores, [each > 0.5 for each in scores], how, Rule(), CUIS[:3])[1].tolist() == [expected]
