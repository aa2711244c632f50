import json
import shutil

import pytest
from support import REAL_CT, TINY_FAST, run

import radgloss
from radgloss.errors import InputError, UsageError
from radgloss.models.folder import STARTER


def edit_config(folder, **changes):
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | changes))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (shutil.rmtree, "no such model folder"),
        (lambda folder: (folder / "config.json").unlink(), "has no config.json"),
        (lambda folder: (folder / "config.json").write_text("{"), "damaged"),
        (lambda folder: (folder / "main/heads.onnx").unlink(), "heads.onnx: the model is damaged"),
        (lambda folder: (folder / "main/heads.onnx").write_bytes(b"cut"), "does not match its checksum"),
        (lambda folder: edit_config(folder, format_version=99), "format version 99"),
        (lambda folder: edit_config(folder, checksums={"../outside": "0"}), "damaged"),
        (lambda folder: edit_config(folder, checksums={}), "damaged"),
    ],
)
def test_a_damaged_folder_is_a_clear_error(tmp_path, damage, cause):
    damage(shutil.copytree(STARTER, tmp_path / "model"))
    result = run("describe", REAL_CT, "--model", tmp_path / "model")
    assert (result.code, result.out) == (1, "")
    assert cause in result.err


def test_a_mistyped_folder_is_not_tried_on_the_hub(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "models").mkdir()
    with pytest.raises(InputError, match="no such model folder"):
        radgloss.load("models/typo")


def test_the_starter_is_small_and_holds_no_code_or_pickle():
    files = [file for file in STARTER.rglob("*") if file.is_file()]
    assert sum(file.stat().st_size for file in files) <= 40e6
    assert {file.suffix for file in files} == {".onnx", ".json", ".npy", ".md", ".svg"}


def test_training_replaces_only_a_model_and_only_on_request(corpus, trained, tmp_path):
    (tmp_path / "thesis.txt").write_text("mine")
    with pytest.raises(UsageError, match="is not a radgloss model"):
        radgloss.train(corpus, tmp_path, changes=TINY_FAST, overwrite=True)
    with pytest.raises(UsageError, match="--overwrite"):
        radgloss.train(corpus, trained.folder.path, changes=TINY_FAST)
    assert (tmp_path / "thesis.txt").read_text() == "mine"
