"""More than one process: training under torchrun, describing on Ray, and storage behind URLs."""

import json
import os
import shutil
import socket
import subprocess
import sys

import fsspec
import pytest
import torch
from safetensors.torch import load_file
from support import REAL_CT, REAL_MR, TINY_VIT, read_jsonl, run
from tiny_networks import tiny_language_model

import radgloss

# In float32, and without dropout, whose masks each process draws for itself.
_TRAIN = """
import json, sys, torch, radgloss.training.export
radgloss.training.export.has_bfloat16 = lambda: False
torch.nn.Dropout.forward = lambda self, values: values
radgloss.train(sys.argv[1], sys.argv[2], "vd-q-biomistral", json.loads(sys.argv[3]))
"""


def test_two_processes_with_a_sharded_language_model_train_the_same_model_as_one(corpus, tmp_path):
    schedule = {"epochs": 1, "precision": "float32", "batch_size": 3}  # uneven shares, and a last batch of one
    language = {"name": tiny_language_model("mistral", tmp_path / "language"), "lora_rank": 2, "most_tokens": 6}
    changes = {
        "encoder": TINY_VIT,
        "tuning": {"blocks": 1, "augment": True, "schedule": schedule | {"pretrained_learning_rate": 1e-4}},
        "schedule": schedule,
        "captioner.schedule": schedule | {"learning_rate": 1e-3},
        "captioner.language": language | {"qformer": {"queries": 2, "width": 16, "layers": 1}},
    }
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    (script := tmp_path / "train.py").write_text(_TRAIN)
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    commands = (
        [sys.executable, *start, script, corpus, tmp_path / name, json.dumps(changes)]
        for name, start in (("one", []), ("two", launcher))
    )
    assert [each.wait() for each in [subprocess.Popen(command, env=environment) for command in commands]] == [0, 0]
    assert json.loads((tmp_path / "two/training.json").read_text())["processes"] == 2
    for file in ("main/encoder", "main/heads", "captioner/language"):
        one, two = (load_file(tmp_path / name / f"{file}.safetensors") for name in ("one", "two"))
        one, two = (
            torch.cat([each.flatten() for each in state.values() if each.is_floating_point()]) for state in (one, two)
        )
        assert (one - two).abs().quantile(0.99) < 1e-4


def test_describe_and_index_read_and_write_urls(tmp_path):
    store = fsspec.filesystem("memory")
    for file in (REAL_CT, REAL_MR):
        store.pipe(f"/bucket/scans/{file.name}", file.read_bytes())
    assert run("describe", "memory://bucket/scans", "--out", "memory://bucket/rows.jsonl").code == 0
    run("describe", REAL_CT, REAL_MR, "--out", tmp_path / "rows.jsonl")
    rows = map(json.loads, store.cat("/bucket/rows.jsonl").splitlines())
    assert [row | {"path": ""} for row in rows] == [row | {"path": ""} for row in read_jsonl(tmp_path / "rows.jsonl")]

    indexing = "index", "memory://bucket/scans", "--out", "memory://bucket/index"
    assert "2 described" in run(*indexing).err
    store.rm(f"/bucket/scans/{REAL_MR.name}")
    assert "0 described, 1 unchanged, 1 dropped" in run(*indexing).err
    store.get("/bucket/index", str(tmp_path / "index"), recursive=True)
    assert [hit["id"] for hit in radgloss.Index(tmp_path / "index").search("CT")] == ["CT_small"]
    assert "other file" in run("index", REAL_CT, "--out", "memory://bucket").err
    assert "nothing is there" in run("describe", "memory://bucket/typo").err


_ON_RAY = """
import json, psutil, radgloss
rows, killed = [], []
for description in radgloss.load(ray="local").describe(["figures", "more.zip"], only="concepts", force=True):
    if not killed:
        workers = [each for each in psutil.Process().children(True) if "MapWorker" in " ".join(each.cmdline())]
        killed = [workers[-1].kill()]
    rows.append(description.as_row())
json.dump(rows, open("rows.json", "w"))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
def test_ray_gives_the_rows_of_one_process_though_a_worker_is_killed(watched, starter, corpus, tmp_path, monkeypatch):
    for copy in range(2):
        shutil.copytree(corpus / "train", tmp_path / f"figures/{copy}")
    (tmp_path / "figures/empty.png").touch()
    shutil.make_archive(tmp_path / "more", "zip", corpus / "valid")
    assert watched(_ON_RAY, loopback=True) == ([], [])
    monkeypatch.chdir(tmp_path)
    alone = [each.as_row() for each in starter.describe(["figures", "more.zip"], only="concepts", force=True)]
    assert json.loads((tmp_path / "rows.json").read_text()) == alone
