"""What every kind of head must do."""

import numpy as np
import pytest
import torch
from support import phantom

from radgloss.curation.teaching import teach
from radgloss.datasets.examples import Example
from radgloss.datasets.layouts import read_corpus
from radgloss.heads.base import Loss
from radgloss.heads.kinds import HEAD_KINDS
from radgloss.inference.model import load
from radgloss.models.options import Options
from radgloss.schema import Description
from radgloss.training.presets import resolve_preset


@pytest.fixture(scope="module")
def model(trained, corpus, tmp_path_factory):
    teach(trained, "C0000002", "Marker", sorted(corpus.glob("test/*")), out := tmp_path_factory.mktemp("taught"))
    return load(out)


@pytest.fixture(params=HEAD_KINDS, ids=lambda kind: kind.__name__)
def heads(model, request):
    own = model.config.heads_of(request.param)
    assert own
    return own


@pytest.fixture(scope="module")
def examples(corpus):
    return [*read_corpus(corpus).splits["valid"], Example("photograph", off_topic=True)]


def test_its_settings_survive_the_config(heads):
    assert all(type(head).model_validate_json(head.model_dump_json()) == head for head in heads)


def test_it_scores_every_label_from_the_exported_graph(model, heads):
    branch = model.branches["main"]
    outputs = branch.heads_graph(**branch.encode([branch.prepare(phantom(n)[0]) for n in range(3)]))
    for head in heads:
        scores = head.scores(head.logits(outputs))
        assert scores.shape == (3, len(head.labels))
        assert np.isfinite(scores).all()


def test_unknown_labels_cost_nothing(heads, examples):
    for head in heads:
        truth, known = head.targets([*examples, Example("unlabelled")])
        assert not truth[~known].any()
        assert head.loss(torch.ones(0, len(head.labels)), torch.ones(0, len(head.labels)), Loss()) == 0


def test_right_logits_have_the_least_loss_and_fit_a_rule(heads, examples):
    for head in filter(lambda head: head.network, heads):
        labelled = [example for example in examples if head.labels_of(example) is not None]
        truth = torch.from_numpy(head.targets(labelled).truth).float()
        right = 8 * truth - 4
        assert head.loss(right, truth, Loss()) < head.loss(-right, truth, Loss())
        scores = head.fitted(right.numpy(), labelled, resolve_preset("fast")).scores(right.numpy())
        assert scores[truth > 0].min() > scores[truth == 0].max()


def test_a_case_is_decided_alike_in_any_company(model):
    pictures = [phantom(number)[0] for number in range(300, 304)]
    for together in model.describe(pictures, force=True):
        model.interpret([alone := Description(together.id, encoding=together.encoding)], Options(force=True))
        assert (alone.caption, alone.in_domain, alone.organs) == (together.caption, together.in_domain, together.organs)
        assert [each.cui for each in alone.concepts] == [each.cui for each in together.concepts]


def test_its_part_of_the_card_is_there(model, heads):
    assert all(head.card() in (model.folder.path / "README.md").read_text() for head in heads)
