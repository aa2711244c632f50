"""The DarkCow presets, end to end on tiny networks of their own architectures."""

import csv
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file
from support import CT, TINY_FAST, TINY_VIT, phantom, run, write_corpus, write_csv
from test_objects import released_row
from tiny_networks import tiny_detr, tiny_language_model, tiny_transformers_vit

import radgloss
from radgloss.engines.pytorch import TorchEngine
from radgloss.errors import UsageError
from radgloss.evaluation.claims import findings
from radgloss.inference.model import Model

UNSEEN = [phantom(number) for number in range(200, 208)]
PICTURES, CAPTIONS = [each[0] for each in UNSEEN], [each[2] for each in UNSEEN]
QUICK = {
    "int8": False,
    "schedule": TINY_FAST["schedule"],
    "head.dropout": 0.3,
    "captioner.language.dropout": 0,
    "captioner.schedule": {
        "epochs": 10,
        "learning_rate": 5e-3,
        "decay": "linear",
        "patience": False,
        "precision": "float32",
    },
}


def captions(model, pictures=PICTURES, **options):
    return [each.caption for each in model.describe(pictures, force=True, **{"captions": "free"} | options)]


def settings(texts):
    """Networks this small learn the modality and anatomy surely, and the faint spot only mostly."""
    return [text.replace(" showing a mass", "") for text in texts]


def train(corpus, folder, preset, kind, changes=None, **options):
    torch.manual_seed(0)
    parts = {"encoder": TINY_VIT, "captioner.language.name": tiny_language_model(kind, folder / "language")}
    radgloss.train(corpus, folder / "model", preset, QUICK | parts | (changes or {}), **options)
    return radgloss.load(folder / "model", exact=True)


@pytest.fixture(scope="module")
def bart(corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("bart")
    torch.manual_seed(0)
    parts = {"encoder": tiny_transformers_vit(folder / "vit"), "captioner.language.objects": tiny_detr(folder / "detr")}
    train(corpus, folder, "vd-biobart", "bart", parts | {"captioner": {"concepts": True, "neighbours": 2}})
    for part in ("vit", "detr", "language"):
        shutil.rmtree(folder / part)
    return radgloss.load(folder / "model", exact=True)


@pytest.mark.parametrize("options", [{"decoding": method} for method in ("greedy", "beam", "consensus")])
def test_bart_learns_the_captions_and_its_graphs_agree_with_transformers(bart, options):
    written = captions(bart, **options)
    assert settings(written) == settings(CAPTIONS)
    assert captions(Model(bart.folder, TorchEngine(bart.folder, "cpu", exact=True)), **options) == written
    assert [captions(bart, [picture], **options)[0] for picture in PICTURES] == written


def test_bart_runs_without_torch_and_its_card_says_what_it_stores(bart, tmp_path):
    script = "import sys, numpy, radgloss; sys.modules['torch'] = None\n"
    script += (
        "print(next(radgloss.load(sys.argv[1]).describe(numpy.load(sys.argv[2]), captions='free', force=True)).caption)"
    )
    np.save(tmp_path / "picture.npy", PICTURES[1])
    printed = subprocess.check_output([sys.executable, "-c", script, bart.folder.path, tmp_path / "picture.npy"])
    assert printed.decode().strip() == CAPTIONS[1]
    assert "stores the opening words of every training caption" in (bart.folder.path / "README.md").read_text()


def test_focus_steers_a_free_caption_but_cannot_make_a_grounded_one_invent(starter, data):
    images = sorted((data / "roco-mini/valid").iterdir())[:64]
    scans = [each.path for each in starter.describe(images) if each.concepts and each.concepts[0].cui == CT]
    plain, focused = (captions(starter, scans, captions="free", focus=focus) for focus in (None, "c0023884"))
    assert sum("liver" in each for each in focused) > len(scans) / 2 > 2 * sum("liver" in each for each in plain)
    assert not any(map(findings, captions(starter, scans, captions="grounded", focus="C0032227")))  # pleural effusion


def test_wrong_caption_options_are_named(trained, corpus):
    for option, cause in (
        (["--focus", "C1"], "does not know C1"),
        (["--prompt", "Describe"], "takes no --prompt"),
        (["--objects", "features.tsv"], "takes no --objects"),
        (["--decoding", "greedy"], "add --captions free"),
    ):
        result = run("describe", corpus / "test", "--model", trained.folder.path, *option)
        assert result.code == 2 and cause in result.err


def test_t5_with_vinvl_features_and_no_concepts(tmp_path):
    corpus = write_corpus(tmp_path / "corpus", tables=["captions"])
    random, files = np.random.default_rng(0), sorted(corpus.rglob("*.png"))
    rows = [released_row(file.stem, random.random((1 + number % 4, 2054))) for number, file in enumerate(files)]
    (features := tmp_path / "features.tsv").write_text("".join(rows))
    model = train(corpus, tmp_path, "vd-clinicalt5", "t5", {"captioner.schedule.epochs": 16}, objects=[features])
    images = sorted((corpus / "test").iterdir())
    expected = [phantom(int(file.stem.removeprefix("test_")))[2] for file in images]
    assert settings(captions(model, images, objects=features)) == settings(expected)
    with pytest.raises(UsageError, match="--objects"):
        model.describe(images, captions="free")
    assert "has no row in" in next(model.describe(PICTURES[0], captions="free", objects=features)).error


def test_a_q_former_with_its_first_stage_lora_and_a_column_of_prompts(tmp_path):
    corpus = write_corpus(tmp_path / "corpus", tables=["captions"])
    for table in corpus.glob("*.csv"):
        rows = list(csv.reader(table.read_text().splitlines()))[1:]
        answers = [
            (id_, "Name it", text.split()[1]) if at % 3 == 0 else (id_, "Caption", text)
            for at, (id_, text) in enumerate(rows)
        ]
        write_csv(table, ["ID", "Prompt", "Caption"], answers)
    changes = {
        "captioner.language": {"qformer": {"queries": 3, "width": 32, "layers": 2}, "lora_rank": 8},
        "captioner.decoding.length_penalty": 0,
        "captioner.first_stage": {"epochs": 2},
        "captioner.schedule.epochs": 15,
    }
    model = train(corpus, tmp_path, "vd-q-biomistral", "mistral", changes)
    assert settings(captions(model, captions="free")) == settings(CAPTIONS)
    assert captions(model, captions="free", prompt="Name it") == ["CT.", "MRI."] * 4
    first_stage = json.loads((model.folder.path / "training.json").read_text())["curves"]["Q-Former"]
    assert first_stage[-1]["train-loss"] < first_stage[0]["train-loss"]
    stored = load_file(model.folder.path / "captioner/language.safetensors")
    assert {"lora_" in name for name in stored if ".layers." in name and name.startswith("model.")} == {True}


def test_a_model_that_cannot_fit_is_refused_from_its_config_alone(corpus, tmp_path):
    transformers.MistralConfig(num_hidden_layers=400, hidden_size=16384, intermediate_size=65536).save_pretrained(
        tmp_path / "huge"
    )
    with pytest.raises(UsageError, match=r"billion weights need \d+ GB"):
        radgloss.train(
            corpus, tmp_path / "model", "vd-q-biomistral", {"captioner.language.name": str(tmp_path / "huge")}
        )


def test_ablate_writes_tables_and_a_page_and_keeps_finished_models(corpus, tmp_path):
    settings = {"encoder": TINY_VIT, "int8": False, "schedule.epochs": 2, "captioner.schedule.epochs": 1}
    radgloss.ablate(corpus, tmp_path / "out", "retrieval", settings)
    steps = [radgloss.load(folder).config.branches[0].encoder.steps for folder in sorted(tmp_path.glob("out/models/*"))]
    assert steps[1] == (*steps[0], "denoise", "enhance")
    assert "with-preprocessing" in (tmp_path / "out/tables/paired-difference-from-as-set.csv").read_text()
    assert "under 21 words" in (tmp_path / "out/report.html").read_text()
    written = (tmp_path / "out/models/as-set/config.json").stat().st_mtime_ns
    radgloss.ablate(corpus, tmp_path / "out", "retrieval", settings)
    assert (tmp_path / "out/models/as-set/config.json").stat().st_mtime_ns == written
    result = run("ablate", corpus, "--preset", "vd-biobart", "--out", tmp_path / "out")
    assert result.code == 2 and "--overwrite" in result.err
