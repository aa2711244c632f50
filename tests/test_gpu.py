"""A GPU gives the CPU's results. The other tests train on one wherever there is one."""

import numpy as np
import pytest
import torch
import transformers
from support import TINY_FAST, phantom, write_csv
from tiny_networks import SHAPE, tiny_language_model, tiny_siglip, tiny_tokenizer, tiny_vision_language

import radgloss

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch finds no GPU")
PICTURES, _, CAPTIONS = zip(*map(phantom, range(200, 240)), strict=True)


@pytest.mark.parametrize("exact", [True, False])
def test_describe(trained, exact):
    models = (radgloss.load(trained.folder.path, device, exact) for device in ("cpu", "cuda"))
    options = {"force": True, "captions": "free", "probabilities": True}
    for ours, theirs in zip(*(model.describe(PICTURES, **options) for model in models), strict=True):
        assert ours.probabilities == pytest.approx(theirs.probabilities, abs=0.01 if exact else 0.05)
        assert (ours.caption, ours.organs) == (theirs.caption, theirs.organs)


def test_an_index_that_a_gpu_built_is_searched_without_one(trained, corpus, tmp_path):
    radgloss.Index.build(corpus / "valid", tmp_path / "index", radgloss.load(trained.folder.path, "cuda"))
    assert radgloss.Index(tmp_path / "index").search(corpus / "valid/valid_70.png")[0]["id"] == "valid_70"


@pytest.mark.parametrize("kind", ["bart", "t5", "idefics3", "four-bit"])
def test_language_models(kind, corpus, tmp_path):
    schedule = {"epochs": 30, "learning_rate": 0.005, "batch_size": 8, "accumulate": 1}
    if kind in ("bart", "t5"):
        own = {"captioner.language": {"name": tiny_language_model(kind, tmp_path / "base"), "dropout": 0.0}}
    else:
        name = tiny_vision_language("idefics3", tmp_path / "base")
        own = {"captioner.vision_language": {"name": name, "four_bit": kind == "four-bit"}}
    changes = TINY_FAST | own | {"captioner.schedule": schedule, "captioner.decoding.steer": False}
    radgloss.train(corpus, tmp_path / "model", "fast", changes, device="cuda")
    for device in ("cuda", "cpu")[: 1 if kind == "four-bit" else 2]:
        described = radgloss.load(tmp_path / "model", device).describe(PICTURES[:8], force=True, captions="free")
        assert [each.caption[:8] for each in described] == [caption[:8] for caption in CAPTIONS[:8]]


def test_evaluate(corpus, tmp_path):
    config = transformers.BertConfig(vocab_size=285, id2label={0: "entailment", 1: "other"}, **SHAPE)
    transformers.BertForSequenceClassification(config).save_pretrained(tmp_path / "bert")
    tiny_tokenizer().save_pretrained(tmp_path / "bert")
    models = dict.fromkeys(("bertscore", "alignscore"), str(tmp_path / "bert")) | {"similarity": tiny_siglip(tmp_path)}
    run = write_csv(tmp_path / "run.csv", ["ID", "Caption"], [(f"test_{n}", phantom(n + 1)[2]) for n in range(96, 104)])
    cpu, gpu = (
        radgloss.evaluate(
            run, corpus / "test_captions.csv", None, list(models), corpus, models=models, layer=2, device=device
        )
        for device in ("cpu", "cuda")
    )
    for metric in models:
        assert np.allclose(cpu.runs[0].per_image[metric], gpu.runs[0].per_image[metric], atol=0.03)
