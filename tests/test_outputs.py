"""Nothing of the user's is lost, replaced or sent away."""

import os
import shutil
import stat

import fsspec
import pytest
from support import REAL_CT, REAL_MR, TINY_FAST, run

import radgloss
from radgloss.errors import UsageError
from radgloss.hub import bound_timeouts
from radgloss.storage.files import workspace, workspace_of
from radgloss.storage.remote import remote_files
from radgloss.training import stages

OUTPUTS = [("describe", "rows.csv"), ("describe", "rows.parquet"), ("index", "index")]


@pytest.mark.parametrize(("command", "name"), OUTPUTS)
def test_a_second_run_on_one_output_is_refused(tmp_path, command, name):
    with workspace(tmp_path / name):
        assert "another radgloss run is writing it" in run(command, REAL_CT, "--out", tmp_path / name).err
    assert run(command, REAL_CT, "--out", tmp_path / name).code == 0
    assert [file.name for file in tmp_path.iterdir()] == [name]


@pytest.mark.skipif(os.name != "posix", reason="needs file modes")
@pytest.mark.parametrize(("command", "name"), OUTPUTS)
def test_a_replaced_output_keeps_its_mode(tmp_path, command, name):
    run(command, REAL_CT, "--out", out := tmp_path / name)
    modes = {each: 0o700 if each.is_dir() else 0o600 for each in (out, *out.rglob("*"))}
    for each, mode in modes.items():
        each.chmod(mode)
    assert run(command, REAL_MR, "--out", out).code == 0
    assert {each: stat.S_IMODE(each.stat().st_mode) for each in modes} == modes


def test_replacing_a_folder_keeps_the_user_s_files(corpus, tmp_path):
    teach = "teach", "C0000002", "--name", "Marker", *sorted(corpus.glob("test/*"))
    for command, out in ((teach, tmp_path / "model"), (("index", REAL_CT), tmp_path / "index")):
        run(*command, "--out", out)
        mine = [out / name for name in ("notes.txt", ".gitignore", "main/mine.onnx", ".git/HEAD")]
        for file in mine:
            file.parent.mkdir(exist_ok=True)
            file.write_text("mine")
        assert run(*command, "--out", out, "--overwrite").code == 0
        assert [file.read_text() for file in mine] == ["mine"] * 4


def test_clearing_the_cache_leaves_other_files(tmp_path, monkeypatch):
    monkeypatch.setenv("RADGLOSS_CACHE", str(tmp_path))
    mine = [tmp_path / name for name in ("features/mine.safetensors", "graphs/mine.blob", "thesis.txt")]
    for file in mine:
        file.parent.mkdir(exist_ok=True)
        file.write_text("mine")
    run("describe", REAL_CT)
    assert len(list(tmp_path.glob("graphs/*"))) > 1
    run("cache", "--clear")
    assert sorted(filter(os.path.isfile, tmp_path.rglob("*"))) == mine


def test_a_damaged_compiled_graph_is_noticed(tmp_path, monkeypatch):
    monkeypatch.setenv("RADGLOSS_CACHE", str(tmp_path))
    clean = run("describe", REAL_MR).out
    blob = max(tmp_path.glob("graphs/*"), key=lambda file: file.stat().st_size)
    with blob.open("r+b") as file:
        file.seek(blob.stat().st_size // 2)
        file.write(b"\x7f" * 100_000)
    again = run("describe", REAL_MR)
    assert (again.out, "damaged" in again.err) == (clean, True)


def test_a_stopped_training_leaves_only_a_visible_folder_that_the_next_run_clears(corpus, tmp_path, monkeypatch):
    changes, out = TINY_FAST | {"schedule.epochs": 1, "captioner": False}, tmp_path / "model"
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(stages.TrainingRun, "finish_branch", lambda *_: 1 / 0)
        radgloss.train(corpus, out, changes=changes)
    assert [file.suffix for file in workspace_of(out).iterdir()] == [".checkpoint"]
    shutil.copytree(corpus, workspace_of(out) / "new")  # as a kill leaves it
    radgloss.train(corpus, out, changes=changes)
    assert list(tmp_path.iterdir()) == [out]
    assert not (out / "train").exists()


def test_a_mistyped_name_is_never_sent_to_the_hub(watched, corpus):
    script = f"""
import pytest, radgloss
for call in (
    lambda: radgloss.load("models/fats"),
    lambda: radgloss.load("lab/fast"),
    lambda: radgloss.train({str(corpus)!r}, "out", changes={{"encoder.name": "models/vit"}}),
):
    with pytest.raises(radgloss.RadglossError, match="no such"):
        call()
"""
    assert watched(script) == ([], [])


def test_a_mistyped_bucket_is_not_created():
    assert "no bucket or folder /bukcet" in run("describe", REAL_CT, "--out", "memory://bukcet/rows.csv").err
    assert not fsspec.filesystem("memory").exists("/bukcet")


def test_a_url_keeps_its_host():
    class Hosted(fsspec.get_filesystem_class("memory")):
        @classmethod
        def _strip_protocol(cls, path):
            return path.removeprefix("hosted://archive:22")

    fsspec.register_implementation("hosted", Hosted, clobber=True)
    Hosted().pipe("/scans/a.dcm", b"bytes")
    [file] = remote_files("hosted://archive:22/scans")
    assert (file.url, file.read_bytes()) == ("hosted://archive:22/scans/a.dcm", b"bytes")


def test_an_ensemble_is_never_chosen_on_its_training_images(trained, corpus, tmp_path):
    leaky = shutil.copytree(corpus, tmp_path / "leaky")
    for file, seen in zip(sorted(leaky.glob("valid/*")), sorted(corpus.glob("train/*")), strict=False):
        shutil.copy(seen, file)
    with pytest.raises(radgloss.RadglossError, match="trained on most of its valid images"):
        radgloss.ensemble([trained.folder.path], leaky, tmp_path / "ensemble")
    with pytest.raises(UsageError, match="is one of the models"):
        radgloss.ensemble([trained.folder.path], corpus, trained.folder.path, overwrite=True)


def test_a_huge_hub_timeout_becomes_one_that_the_system_can_wait_for(monkeypatch):
    monkeypatch.setenv("HF_HUB_ETAG_TIMEOUT", "1500000000")
    bound_timeouts()
    assert 86_400 < int(os.environ["HF_HUB_ETAG_TIMEOUT"]) < 2**31 / 1000
