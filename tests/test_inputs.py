"""Every input gets exactly one row, with an id of its own, and no input stops the others."""

import os
import shutil
import subprocess
import sys
import tempfile
import warnings
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import REAL_CT, encoded, read_jsonl, run, scene

from radgloss.datasets.layouts import read_corpus

PICTURE = encoded(scene())
NAMES = st.builds(
    "{}{}{}".format,
    st.sampled_from(["", "a/", "b/", "a/b/"]),
    st.sampled_from(["scan", "scan.dcm", "scan.png", "scan (2)", "scan#1"]),
    st.sampled_from([".png", ".jpg", ".dcm"]),
)


def write_zip(path, names):
    with zipfile.ZipFile(path, "w") as archive, warnings.catch_warnings(action="ignore"):
        for name in names:
            archive.writestr(name, PICTURE)


@settings(max_examples=20)
@given(st.dictionaries(NAMES, st.booleans(), max_size=6), st.lists(NAMES, max_size=5), st.booleans())
def test_every_input_gets_one_row_and_its_own_id(files, zipped, named_too):
    with tempfile.TemporaryDirectory() as place:
        (folder := Path(place, "in")).mkdir()
        for name, is_whole in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(PICTURE if is_whole else b"text")
        write_zip(folder / "more.zip", zipped)
        again = [folder / name for name in files if named_too]
        run("describe", folder, *again, Path(place, "scan.png"), "--out", out := Path(place, "rows.jsonl"))
        rows = read_jsonl(out)
    assert len(rows) == len({row["id"] for row in rows}) == len(files) + len(zipped) + 1
    assert sum("error" in row for row in rows) == list(files.values()).count(False) + 1


def test_what_cannot_be_read_fails_alone_and_by_name(starter, tmp_path):
    (tmp_path / "good.png").write_bytes(PICTURE)
    (tmp_path / "line.png").write_bytes(encoded(np.zeros((1, 400_000), np.uint8)))
    (tmp_path / "loop.png").symlink_to("loop.png")
    (tmp_path / "up").symlink_to(tmp_path)
    (tmp_path / "cut.zip").write_bytes(b"PK\3\4")
    (tmp_path / "notes.txt").write_text("words")
    errors = {each.id: each.error for each in starter.describe([tmp_path, tmp_path / "notes.txt"])}
    assert errors.pop("good") is None
    causes = {"line": "over the limit", "loop": "symbolic links", "cut.zip": "archive", "notes.txt": "not a readable"}
    assert errors.keys() == causes.keys()
    assert all(name in errors[name] and cause in errors[name] for name, cause in causes.items())


def test_a_folder_named_dl_does_not_break_the_decoders(tmp_path):
    (tmp_path / "dl").mkdir()
    command = [sys.executable, "-m", "radgloss", "describe", REAL_CT]
    assert subprocess.run(command, cwd=tmp_path, capture_output=True).returncode == 0


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar"])
def test_a_packed_corpus_equals_its_folder(corpus, tmp_path, kind):
    packed = shutil.make_archive(tmp_path / "corpus", kind, corpus.parent, corpus.name)
    ours, theirs = (
        {
            (split, each.id, each.caption, each.cuis, each.image.digest())
            for split, own in splits.items()
            for each in own
        }
        for splits in (read_corpus(packed).splits, read_corpus(corpus).splits)
    )
    assert ours == theirs


@pytest.mark.skipif(os.name != "posix", reason="needs a limit on file sizes")
@pytest.mark.parametrize("arguments", [["describe", "--out", "rows.csv"], ["index", "--out", "index"]])
def test_a_full_disk_is_one_line(starter, corpus, tmp_path, arguments):
    next(starter.describe(PICTURE))  # fills the cache
    limited = "import resource as r; r.setrlimit(r.RLIMIT_FSIZE, (2000, 2000)); from radgloss.cli import main; main()"
    command = [sys.executable, "-B", "-c", limited, *arguments, corpus / "train"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, "Traceback" in result.stderr) == (1, False)
    assert f"{arguments[2]}: No space left" in result.stderr
    assert not (tmp_path / arguments[2]).exists()
