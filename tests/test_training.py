import json
import shutil

import numpy as np
import pytest
import torch
from scipy.spatial.distance import mahalanobis
from support import (
    CT,
    MRI,
    SPOT,
    TINY_FAST,
    TINY_VIT,
    dicom,
    encoded,
    grounded_caption,
    phantom,
    run,
    scene,
    write_corpus,
    write_csv,
)

import radgloss
from radgloss.cases.sources import find_images
from radgloss.datasets.layouts import read_corpus
from radgloss.engines.pytorch import TorchEngine
from radgloss.inference.model import Model
from radgloss.networks.cpu_kernels import QuickCpuKernels
from radgloss.networks.heads import Heads
from radgloss.networks.specs import EncoderSpec, HeadSpec
from radgloss.training import loop
from radgloss.training.features import FeatureStore
from radgloss.training.splits import training_splits

UNSEEN = [phantom(number) for number in range(200, 216)]
PICTURES = [pixels for pixels, _, _ in UNSEEN]


def test_the_default_preset_learns_concepts_and_captions(trained):
    for description, (_, cuis, _) in zip(trained.describe(PICTURES, force=True), UNSEEN, strict=True):
        assert {concept.cui for concept in description.concepts} == set(cuis)
        assert description.caption == grounded_caption(cuis)
    assert [each.caption for each in trained.describe(PICTURES, captions="free", force=True)] == [
        caption for _, _, caption in UNSEEN
    ]


def test_the_exported_graphs_agree_with_the_torch_networks(trained):
    in_torch = Model(trained.folder, TorchEngine(trained.folder, "cpu"))
    for ours, theirs in zip(*(model.describe(PICTURES, force=True) for model in (trained, in_torch)), strict=True):
        assert ours.embedding @ theirs.embedding > 0.99
        assert {c.cui: c.score for c in ours.concepts} == pytest.approx(
            {c.cui: c.score for c in theirs.concepts}, abs=0.03
        )
        assert ours.caption == theirs.caption


def test_the_folder_records_how_it_was_made_but_not_where(trained, corpus):
    folder = trained.folder.path
    record = json.loads((folder / "training.json").read_text())
    assert record["preset"]["encoder"]["size"] == 32
    assert record["curves"]["Heads"][-1]["loss"] < record["curves"]["Heads"][0]["loss"]
    assert "None of these images was trained" in (folder / "README.md").read_text()
    for file in filter(lambda file: file.is_file(), folder.rglob("*")):
        assert b"site-packages" not in file.read_bytes() and bytes(corpus) not in file.read_bytes()


@pytest.mark.parametrize("table", ["captions", "concepts"])
def test_one_table_no_valid_split_and_a_bad_file(tmp_path, table, caplog):
    corpus = write_corpus(tmp_path / "corpus", [("train", 80)], [table])
    (corpus / "train/train_5.png").write_bytes(b"")
    model = radgloss.train(corpus, tmp_path / "model", changes=TINY_FAST)
    assert "1 unreadable image" in caplog.text and "train_5.png" in caplog.text
    [description] = model.describe(PICTURES[1], captions="free", force=True)
    assert description.caption == (UNSEEN[1][2] if table == "captions" else None)
    assert [concept.cui for concept in description.concepts] == ([MRI] if table == "concepts" else [])


def test_a_split_keeps_each_patient_on_one_side(tmp_path):
    for number in range(60):
        dicom(scene(number), PatientID=f"p{number % 12}").save_as(tmp_path / f"{number}.dcm", enforce_file_format=True)
    write_csv(tmp_path / "labels.csv", ["ID", "CUIs"], [(f"{number}.dcm", CT) for number in range(60)])
    splits = training_splits([read_corpus(tmp_path)])
    train, valid = ({int(example.id) % 12 for example in side} for side in (splits.train, splits.valid))
    assert valid and not train & valid


def test_a_resumed_run_equals_an_unbroken_one(corpus, tmp_path, monkeypatch):
    changes = {"encoder": TINY_VIT, "tuning.blocks": 1, "tuning.schedule.epochs": 3, "captioner": False, "int8": False}
    radgloss.train(corpus, tmp_path / "unbroken", "tuned", changes)
    train_epoch, epochs = loop.Trainer._train_epoch, []

    def dies_once(self, epoch):
        epochs.append(epoch)
        if epochs == [0, 1, 2]:
            raise KeyboardInterrupt
        return train_epoch(self, epoch)

    monkeypatch.setattr(loop.Trainer, "_train_epoch", dies_once)
    monkeypatch.setattr(loop, "_SECONDS_BETWEEN_CHECKPOINTS", 0)
    monkeypatch.setattr(loop, "_SHARE_SPENT_SAVING", np.inf)
    with pytest.raises(KeyboardInterrupt):
        radgloss.train(corpus, tmp_path / "resumed", "tuned", changes)
    assert not (tmp_path / "resumed").exists()
    radgloss.train(corpus, tmp_path / "resumed", "tuned", changes)
    assert epochs == [0, 1, 2, 2]
    assert len({(tmp_path / name / "main/encoder.safetensors").read_bytes() for name in ("unbroken", "resumed")}) == 1


def test_training_stops_early_and_keeps_the_best_epoch(tmp_path):
    class Task:
        label, size, module, losses, weights = "Test", 1, torch.nn.Linear(1, 1), [3, 1, 2, 2, 0], []

        def rates(self, schedule):
            return [(self.module.bias, 0.1)]

        def plans(self, size, random):
            return [np.arange(1)]

        def load(self, rows, random_for):
            return rows

        def loss(self, batch):
            return self.module.bias.sum()

        def validate(self):
            self.weights.append(self.module.bias.item())
            return {"loss": self.losses[len(self.weights) - 1]}

    history = loop.Trainer(Task(), loop.Schedule(patience=2), loop.Processes("cpu"), 0).fit(tmp_path / "checkpoint")
    assert len(history) == 4
    assert Task.module.bias.item() == Task.weights[1] != Task.weights[3]


def test_a_cached_feature_is_reused_only_while_nothing_changed(tmp_path):
    def encode(encoder_checksum="a", **settings):
        encoded_images = []

        def encoder(pixels):
            encoded_images.extend(filter(np.any, pixels))
            return {"features": pixels.mean((1, 2), np.float32)}

        store = FeatureStore(encoder, EncoderSpec(name="any", **{"size": 16} | settings), encoder_checksum)
        return store.features(find_images(tmp_path).sources)["features"][:, 0].tolist(), len(encoded_images)

    for name, level in (("a.png", 10), ("b.png", 20)):
        (tmp_path / name).write_bytes(encoded(np.full((16, 16), level, np.uint8)))
    assert [encode(), encode()] == [([10, 20], 2), ([10, 20], 0)]
    assert [encode("b")[1], encode(size=32)[1], encode(steps=["denoise"])[1]] == [2, 2, 2]
    (tmp_path / "a.png").write_bytes(encoded(np.full((16, 16), 30, np.uint8)))
    assert encode() == ([30, 20], 1)
    assert run("cache", "--clear").out.endswith(": 0 MB\n")
    assert encode()[1] == 2


@pytest.mark.parametrize("method", ["union", "mean", "vote"])
def test_an_ensemble_is_a_model_like_any_other(trained, corpus, tmp_path, method):
    members = [shutil.copytree(trained.folder.path, tmp_path / name) for name in "ab"]
    result = run(
        "ensemble", *members, "starter", "--data", corpus, "--method", method, "--json", "--out", tmp_path / "best"
    )
    ranking = json.loads(result.out)
    assert len(ranking) == {"union": 7, "mean": 6, "vote": 5}[method] and ranking[0]["f1"] == 1 > ranking[-1]["f1"]
    radgloss.ensemble(members, corpus, tmp_path / "both", [method], keep_all=True)
    for member in members:
        shutil.rmtree(member)
    both = radgloss.load(tmp_path / "both")
    [description] = both.describe(PICTURES[3], captions="free", force=True)
    maps = (radgloss.heat_map(model, PICTURES[3], SPOT, "gradcam", force=True).values for model in (both, trained))
    assert np.allclose(*maps)
    assert ({concept.cui for concept in description.concepts}, description.caption) == ({MRI, SPOT}, UNSEEN[3][2])


def test_a_concept_is_taught_from_examples(trained, tmp_path):
    def marked(number):
        pixels = phantom(number)[0]
        pixels[36:, 36:] = 255
        return pixels

    (tmp_path / "examples").mkdir()
    for number in range(8):
        (tmp_path / f"examples/{number}.png").write_bytes(encoded(marked(number)))
    arguments = "teach", "C0000002", "--name", "Marker", "--model", trained.folder.path, "--out", tmp_path / "taught"
    assert "no text side" in run(*arguments).err
    assert run(*arguments, tmp_path / "examples").code == 0
    described = radgloss.load(tmp_path / "taught").describe([*map(marked, range(100, 104)), *PICTURES[:4]], force=True)
    assert ["Marker" in [concept.name for concept in each.concepts] for each in described] == [True] * 4 + [False] * 4


@pytest.mark.parametrize("share", [0.1, 0.6])
def test_quick_dropout_drops_its_share_at_every_place_and_keeps_the_mean(share):
    torch.manual_seed(0)
    values = torch.ones(20_000, 8, requires_grad=True)  # a column for each byte of a draw
    with QuickCpuKernels():
        dropped = torch.nn.Dropout(share)(values)
        assert torch.equal(torch.nn.Dropout(share).eval()(values), values)
    dropped.sum().backward()
    assert (dropped == 0).float().mean(0).tolist() == pytest.approx([share] * 8, abs=0.015)
    assert dropped.mean().item() == pytest.approx(1, abs=0.01)
    assert torch.equal(values.grad, dropped)


def test_the_mahalanobis_distance_counts_against_the_domain():
    torch.manual_seed(0)
    train, valid, others = (torch.randn(count, 6) @ torch.ones(6, 6).tril() for count in (500, 100, 5))
    heads = Heads(6, {"domain": (HeadSpec(), 1)}).eval()
    heads.standardise_like(train)
    before = heads(others)["domain"]
    with torch.no_grad():
        heads.typicality.fit(heads.standardised(train), heads(valid))
    covariance = np.cov(heads.standardised(train).T)
    precision = np.linalg.inv(covariance + 0.3 * covariance.diagonal().mean() * np.eye(6))
    distances = [mahalanobis(each, np.zeros(6), precision) for each in heads.standardised(others)]
    lost = (before - heads(others)["domain"]).detach()[:, 0]
    assert np.corrcoef(lost, np.log(distances))[0, 1] == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("kind", ["plain", "causal", "boolean", "additive", "grouped"])
def test_quick_attention_equals_torch_s(kind):
    torch.manual_seed(0)
    query, (key, value) = torch.randn(2, 4, 5, 8), torch.randn(2, 2, 2 if kind == "grouped" else 4, 5, 8)
    options = {
        "causal": {"is_causal": True},
        "boolean": {"attn_mask": (torch.rand(2, 1, 5, 5) < 0.5) | torch.eye(5, dtype=torch.bool)},
        "additive": {"attn_mask": torch.randn(5, 5), "scale": 1.0},
        "grouped": {"enable_gqa": True},
    }.get(kind, {})
    with QuickCpuKernels():
        quick = torch.nn.functional.scaled_dot_product_attention(query, key, value, **options)
    torch.testing.assert_close(quick, torch.nn.functional.scaled_dot_product_attention(query, key, value, **options))
