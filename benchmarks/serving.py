"""The HTTP API under 16 clients, beside the command."""

import http.client
import json
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

from benchmarks.timing import Result, call, command

IMAGES, CLIENTS = 784, 16


def measure(workspace):
    folder, local = workspace.figures(IMAGES), threading.local()
    bodies = [file.read_bytes() for file in folder.iterdir()]
    index = workspace.scratch / "served"
    yield Result(f"`index`, {IMAGES} files", command("index", folder, "--out", index), images=IMAGES)
    by_command = command("describe", folder, "--out", workspace.scratch / "out.jsonl").seconds
    launch = [sys.executable, "-m", "radgloss", "serve", "--port", "0", "--corrections", workspace.scratch / "kept"]
    with subprocess.Popen([*launch, "--index", index], stderr=subprocess.PIPE, text=True) as server:
        port = int(re.search(r":(\d+)/", server.stderr.readline())[1])

        def request(path, body=None):
            if not hasattr(local, "connection"):
                local.connection = http.client.HTTPConnection("127.0.0.1", port)
            local.connection.request("POST" if body else "GET", f"/api/{path}", body)
            response = local.connection.getresponse()
            assert response.status == 200
            return response.read()

        try:
            key = json.loads(request("describe", bodies[0]))["key"]
            yield Result("One image over HTTP", call(lambda: request("describe", bodies[0]), 9))
            yield Result("A heat map over HTTP", call(lambda: request(f"images/{key}/heat"), 9))
            yield Result("Similar cases over HTTP", call(lambda: request(f"images/{key}/similar"), 9))
            yield Result("A search by words over HTTP", call(lambda: request("search?q=chest+x-ray"), 9))
            with ThreadPoolExecutor(CLIENTS) as pool:
                timing = call(lambda: list(pool.map(lambda body: request("describe", body), bodies)))
            yield Result(f"{CLIENTS} HTTP clients", timing, "`radgloss describe`", by_command, IMAGES)
        finally:
            server.terminate()
