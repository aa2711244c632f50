"""Images in a real S3-compatible store: SeaweedFS, which the test starts on loopback."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress

import fsspec
import nibabel
import numpy as np
import pydicom
import pytest
from starlette.testclient import TestClient
from support import REAL_CT, REAL_MR, REAL_US, dicom_bytes, read_jsonl, run

import radgloss
from radgloss.web.api import create_app

SERVICES = ("master", "volume", "filer", "s3")


@pytest.fixture
def store(tmp_path, monkeypatch):
    if not shutil.which("weed"):
        pytest.skip("needs SeaweedFS's weed on the PATH")
    with ExitStack() as stack:
        names = [f"{service}.port{kind}" for service in SERVICES for kind in ("", ".grpc")]
        ports = {name: stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for name in names}
    keys = {"accessKey": "test", "secretKey": "test"}
    (tmp_path / "s3.json").write_text(
        json.dumps({"identities": [{"name": "test", "credentials": [keys], "actions": ["Admin"]}]})
    )
    options = [f"-{name}={port}" for name, port in ports.items()] + [
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        "-s3",
        "-s3.config=s3.json",
    ]
    settings = {
        "key": "test",
        "secret": "test",
        "endpoint_url": f"http://127.0.0.1:{ports['s3.port']}",
        "use_listings_cache": False,
    }
    monkeypatch.setitem(fsspec.config.conf, "s3", settings)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    command = [
        "weed",
        "server",
        "-dir=.",
        "-master.volumeSizeLimitMB=16",
        "-master.telemetry=false",
        "-s3.port.iceberg=0",
        *options,
    ]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL) as server:
        try:
            for _ in range(240):
                with suppress(OSError), socket.create_connection(("127.0.0.1", ports["s3.port"])):
                    break
                time.sleep(0.25)
            yield fsspec.filesystem("s3")
        finally:
            server.kill()


def test_an_index_of_a_bucket_is_searched_shown_corrected_sorted_and_updated(store, starter, tmp_path):
    store.mkdir("archive")
    for file in (REAL_CT, REAL_MR, REAL_US):
        store.pipe(f"archive/scans/{file.name}", file.read_bytes())
    assert "3 described" in run("index", "s3://archive/scans", "--out", tmp_path / "index").err
    index = radgloss.Index(tmp_path / "index")
    client = TestClient(create_app(starter, index, index.corrections), "http://127.0.0.1")
    [hit] = client.get("/api/search?where=modality=MR").json()
    assert client.get(f"/api/images/{hit['key']}/picture").content.startswith(b"\xff\xd8")
    client.post("/api/edits", json={"keys": [hit["key"]], "edit": {"values": {"region": "pelvis"}}})
    radgloss.sort(index, "region", tmp_path / "tree", ["modality=MR"])
    assert (tmp_path / "tree/pelvis" / REAL_MR.name).read_bytes() == REAL_MR.read_bytes()
    store.rm(f"archive/scans/{REAL_CT.name}")
    assert "2 unchanged, 1 dropped" in run("index", "s3://archive/scans", "--out", tmp_path / "index").err
    assert "no bucket" in run("describe", REAL_CT, "--out", "s3://archvie/rows.csv").err and not store.exists("archvie")


def test_ray_describes_a_bucket_s_series_and_volumes_whole(store, tmp_path):
    store.mkdir("archive")
    dataset = pydicom.dcmread(REAL_MR)
    for number in range(21):
        dataset.SeriesInstanceUID, dataset.ImagePositionPatient[2] = f"1.2.{number % 3}", 5 * number
        store.pipe(f"archive/scans/{number}.dcm", dicom_bytes(dataset))
    volume = nibabel.Nifti1Image(np.dstack([dataset.pixel_array.T] * 9), np.diag([-1, -1, 5, 1]))
    store.pipe("archive/scans/volume.nii", volume.to_bytes())
    access = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test"}
    environment = os.environ | access | {"AWS_ENDPOINT_URL": fsspec.config.conf["s3"]["endpoint_url"]}
    describe = ["describe", "s3://archive/scans", "--series", "--identifiers", "--out"]
    on_ray = [sys.executable, "-m", "radgloss", *describe, "s3://archive/rows.jsonl", "--ray", "local"]
    subprocess.run(on_ray, env=environment, check=True)
    run(*describe, tmp_path / "alone.jsonl")
    rows = list(map(json.loads, store.cat("archive/rows.jsonl").splitlines()))
    assert [row["slices"] for row in rows] == [7, 7, 7, 9]
    assert rows == read_jsonl(tmp_path / "alone.jsonl")
