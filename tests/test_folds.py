"""Folds, seeds, refitting, continuing and logging."""

import json

import mlflow
import numpy as np
import pytest
import torch
from support import MRI, TINY_FAST, TINY_VIT, phantom, run, write_corpus
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import radgloss
from radgloss.cases.sources import Source
from radgloss.datasets.examples import Example
from radgloss.datasets.layouts import read_corpus
from radgloss.datasets.probabilities import read_probabilities
from radgloss.training import loop
from radgloss.training.splits import content_hashes, fold_numbers

QUICK = {"encoder": TINY_VIT, "int8": False, "attributes": False, "may_borrow_domain_check": False}
QUICK |= {"schedule": TINY_FAST["schedule"], "head.dropout": 0.3}


def test_each_group_is_in_one_fold():
    examples = [Example(str(n), Source(str(n), None, bytes([n])), group=f"article {n % 17}") for n in range(100)]
    numbers = fold_numbers(examples, 4)
    assert all(len(set(numbers[start::17])) == 1 for start in range(17)) and np.ptp(np.bincount(numbers)) <= 6


def test_folds_give_a_model_and_probabilities_that_no_fold_has_seen(corpus, tmp_path):
    changes = QUICK | {"members": [], "attributes": True}
    model = radgloss.train(corpus, tmp_path / "folds", "best", changes, only="concepts", folds=2)
    train, table = read_corpus(corpus).splits["train"], read_probabilities([tmp_path / "folds/out-of-fold.npz"])
    assert table.ids == [each.id for each in train]
    assert ((table.values[:, table.cuis.index(MRI)] > 0.5) == [MRI in each.cuis for each in train]).all()
    first, second = (set(np.load(file).tolist()) for file in (tmp_path / "folds").glob("*/fitted_on.npy"))
    assert not first & second and first | second == set(content_hashes(train))
    assert len(list((tmp_path / "folds").glob("*/encoder.onnx"))) == 1 and list(tmp_path.iterdir()) == [
        model.folder.path
    ]
    assert (tmp_path / "folds/README.md").read_text().count("### modality") == 1
    assert next(model.describe(phantom(201)[0], force=True)).values_of("modality") == ["MR"]
    assert radgloss.heat_map(model, phantom(201)[0], MRI, "gradcam", force=True).score > 0.5

    file, options = tmp_path / "test.npz", ("--model", model.folder.path, "--out", tmp_path / "rows.csv")
    run("describe", corpus / "test", *options, "--probabilities", file)
    member = f"{tmp_path}/folds/out-of-fold.npz,{file}"
    run("thresholds", member, "--data", corpus, "--split", "train", "--out", tmp_path / "run.csv")
    assert radgloss.evaluate(tmp_path / "run.csv", corpus / "test_concepts.csv").summaries[0]["f1"] > 0.9


@pytest.mark.parametrize("changes", [{"members": []}, {"members": ["convnext"]}])
def test_a_refit_learns_from_valid_too_and_is_never_scored_on_it(tmp_path, changes):
    corpus = write_corpus(tmp_path / "corpus", [("train", 32), ("valid", 16)], ["concepts"])
    model = radgloss.train(corpus, tmp_path / "model", "best", QUICK | changes, refit=True)
    assert model.folder.fitted_on() == set(content_hashes(list(read_corpus(corpus))))
    assert "| valid" not in (tmp_path / "model/README.md").read_text()
    assert MRI in [each.cui for each in next(model.describe(phantom(201)[0], force=True)).concepts]


def test_more_epochs_continue_a_finished_run_and_are_logged(corpus, tmp_path, monkeypatch):
    def train(epochs, data=corpus, **options):
        radgloss.train(
            data, tmp_path / "model", "fast", QUICK | {"schedule": {"epochs": epochs}}, only="concepts", **options
        )
        return json.loads((tmp_path / "model/training.json").read_text())["curves"]["Heads"]

    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    short, longer = train(2), train(4, log_with=["tensorboard", "mlflow"])
    assert len(longer) == 4 and longer[:2] == short
    losses = pytest.approx([row["loss"] for row in longer[2:]])
    assert [each.value for each in EventAccumulator(f"{tmp_path}/logs/model").Reload().Scalars("Heads/loss")] == losses
    logged = mlflow.MlflowClient().get_metric_history(mlflow.last_active_run().info.run_id, "Heads/loss")
    assert [each.value for each in logged] == losses
    assert mlflow.telemetry.utils.is_telemetry_disabled()
    for epochs, data in ((4, corpus), (3, corpus), (6, write_corpus(tmp_path / "other", [("train", 20)]))):
        with pytest.raises(radgloss.RadglossError, match="--overwrite"):
            train(epochs, data)


class Regression:
    label, size, inputs = "Test", 12, torch.arange(24.0).reshape(12, 2) / 24

    def __init__(self, dropout, dies_at=None):
        torch.manual_seed(0)
        self.module = torch.nn.Sequential(torch.nn.Dropout(dropout), torch.nn.Linear(2, 1))
        self.calls, self._dies_at = 0, dies_at

    def rates(self, schedule):
        return [(weight, 0.1) for weight in self.module.parameters()]

    def plans(self, size, random):
        return np.array_split(random.permutation(12), 12 // size)

    def load(self, rows, random_for):
        return self.inputs[rows]

    def loss(self, batch):
        self.calls += 1
        if self.calls == self._dies_at:
            raise KeyboardInterrupt
        return (self.module(batch) - 1).square().mean()

    def validate(self):
        return {"loss": 0}

    def trained(self, checkpoint, **fields):
        schedule = loop.Schedule(epochs=2, batch_size=3, best_by="last", precision="float32", **fields)
        loop.Trainer(self, schedule, loop.Processes("cpu"), 0).fit(checkpoint)
        return self.module[1].weight.tolist()[0]


def test_a_killed_run_resumes_within_its_epoch(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "_SECONDS_BETWEEN_CHECKPOINTS", 0)
    monkeypatch.setattr(loop, "_SHARE_SPENT_SAVING", np.inf)
    with pytest.raises(KeyboardInterrupt):
        Regression(0.3, dies_at=7).trained(tmp_path / "killed")
    assert (resumed := Regression(0.3)).trained(tmp_path / "killed") == Regression(0.3).trained(tmp_path / "whole")
    assert resumed.calls == 2


def test_a_batch_in_parts_gives_the_step_of_the_whole(tmp_path):
    whole = Regression(0).trained(tmp_path / "whole")
    assert (parts := Regression(0)).trained(tmp_path / "parts", accumulate=2) == pytest.approx(whole, abs=1e-5)
    assert parts.calls == 16
