import asyncio
import io
import shutil
import threading
import zipfile

import httpx
import pytest
from PIL import Image
from starlette.testclient import TestClient
from support import CT, MRI, REAL_CT, REAL_MR, REAL_US, assert_close

import radgloss
from radgloss.cases.reader import read_image
from radgloss.datasets.corrections import Corrections
from radgloss.datasets.layouts import read_corpus
from radgloss.web import guard, library
from radgloss.web.api import create_app

ADDRESS = "http://127.0.0.1:8765"


@pytest.fixture
def connect(starter, tmp_path):
    """Each call starts the application afresh. No socket is involved."""
    (tmp_path / "in").mkdir()
    for file in (REAL_CT, REAL_MR, REAL_US):
        shutil.copy(file, tmp_path / "in")
    index = radgloss.Index.build(tmp_path / "in", tmp_path / "index", starter)
    return lambda token=None: TestClient(create_app(starter, index, Corrections(tmp_path / "kept"), token), ADDRESS)


def upload(client, file=REAL_MR):
    return client.post("/api/describe", params={"name": file.name}, content=file.read_bytes()).json()


def test_an_upload_is_described_as_the_library_would(connect, starter):
    client, [expected] = connect(), starter.describe(REAL_MR)
    result = upload(client)
    assert (result["id"], result["caption"], result["concepts"]) == (
        expected.id,
        expected.caption,
        expected.as_row()["concepts"],
    )
    path = f"/api/images/{result['key']}"
    picture, heat = (
        Image.open(io.BytesIO(client.get(f"{path}/{part}").content)) for part in ("picture", f"heat?concept={MRI}")
    )
    assert picture.size == heat.size == read_image(REAL_MR).pixels.shape[::-1]
    assert client.get(f"{path}/similar").json()[0]["id"] == expected.id
    assert client.get(f"{path}/heat?concept=C9").status_code == 400
    assert "/api/describe" in client.get("/openapi.json").json()["paths"]


def test_a_bad_upload_is_named(connect):
    response = connect().post("/api/describe?name=notes.png", content=b"text")
    assert response.status_code == 422
    assert response.json()["detail"].startswith("notes")


def test_only_indexed_files_are_served(connect, tmp_path):
    client = connect()
    [hit] = client.get("/api/search", params={"q": "CT", "concept": CT}).json()
    assert "path" not in hit
    assert client.get(f"/api/images/{hit['key']}/picture").status_code == 200
    for path in ("/api/images/i-99/picture", "/api/images/..%2Findex%2Findex.json/picture", "/..%2Fapi.py", "/docs"):
        assert client.get(path).status_code == 404
    (tmp_path / "in" / REAL_CT.name).unlink()
    assert "has gone" in client.get(f"/api/images/{hit['key']}/picture").json()["detail"]


def test_corrections_survive_a_restart_and_export_as_a_corpus(connect, tmp_path):
    client, correction = connect(), {"cuis": [MRI, "C0022646"], "caption": '=Kidneys, "both"\nof them'}
    path = f"/api/images/{upload(client)['key']}"
    assert client.put(f"{path}/correction", json=correction | {"cuis": ["kidney"]}).status_code == 422
    assert client.put(f"{path}/correction", json=correction).status_code == 204
    client = connect()
    zipfile.ZipFile(io.BytesIO(client.get("/api/corrections.zip").content)).extractall(tmp_path / "corpus")
    [example] = read_corpus(tmp_path / "corpus")
    assert {"cuis": list(example.cuis), "caption": example.caption} == correction
    assert_close(read_image(example.image).pixels, read_image(REAL_MR).pixels, 0)
    upload(client)
    assert client.get(path).json()["correction"] == correction
    client.delete(f"{path}/correction")
    assert not list((tmp_path / "kept").iterdir())


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:1", "Origin": "http://localhost:1"}, 200),
        ({"Host": "[::1]:8765"}, 200),
        ({"Host": "other.example"}, 403),
        ({"Host": "127.0.0.1.other.example"}, 403),
        ({"Origin": "http://other.example"}, 403),
        ({"Origin": "http://127.0.0.1:9"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_host_and_origin(connect, headers, status):
    assert connect().get("/api/status", headers=headers).status_code == status


def test_a_token_opens_the_door_by_header_or_by_link(connect):
    client = connect("secret")
    assert [client.get(path).status_code for path in ("/", "/api/status", "/?token=wrongé")] == [401] * 3
    assert (
        client.get("/api/status", headers={"Authorization": "Bearer secret", "Host": "lab.example"}).status_code == 200
    )
    assert client.get("/?token=secret").url == f"{ADDRESS}/"
    assert client.get("/api/status").status_code == 200


def test_upload_size_is_limited_and_old_uploads_are_let_go(connect, monkeypatch):
    client = connect()
    monkeypatch.setattr(library, "_MOST_UPLOADED_BYTES", REAL_MR.stat().st_size)
    keys = [upload(client, file)["key"] for file in (REAL_MR, REAL_CT)]
    assert [client.get(f"/api/images/{key}").status_code for key in keys] == [404, 200]
    monkeypatch.setattr(guard, "MAX_UPLOAD_BYTES", 1000)
    assert client.post("/api/describe", content=bytes(1001)).status_code == 413
    assert client.post("/api/describe", content=iter([bytes(1001)])).status_code == 411


def test_concurrent_requests_share_batches_and_a_flood_is_turned_away(starter, tmp_path, monkeypatch):
    release, sizes, describe_batch = threading.Event(), [], starter.describe_batch

    def held_back(cases, options):
        release.wait(30)
        sizes.append(len(cases))
        return describe_batch(cases, options)

    async def flood():
        transport = httpx.ASGITransport(create_app(starter, None, Corrections(tmp_path)))
        async with httpx.AsyncClient(transport=transport, base_url=ADDRESS) as client:
            posts = (client.post(f"/api/describe?name={n}", content=REAL_CT.read_bytes()) for n in range(80))
            tasks = list(map(asyncio.create_task, posts))
            await asyncio.wait(tasks[guard.MOST_REQUESTS :], timeout=20)
            release.set()
            return await asyncio.gather(*tasks)

    monkeypatch.setattr(starter, "describe_batch", held_back)
    responses = asyncio.run(flood())
    assert [response.status_code for response in responses] == [200] * 64 + [503] * 16
    assert [response.json()["id"] for response in responses[:64]] == list(map(str, range(64)))
    assert max(sizes) == 16
