"""Runs radgloss in a process that records every attempt to use the network, and lets none through."""

import os
import shutil
import subprocess
import sys

import pytest
from support import REAL_CT, TINY_FAST

# Stands in for the C library's calls, so that it also sees what native code and child processes try.
_RECORDER = r"""
#include <errno.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>

static void record(const char *what) {
    FILE *log = fopen(getenv("ATTEMPTS"), "a");
    fprintf(log, "%s\n", what);
    fclose(log);
}
int getaddrinfo(const char *name, const char *service, const struct addrinfo *hints, struct addrinfo **found) {
    record(name ? name : "a lookup");
    return EAI_FAIL;
}
int connect(int socket, const struct sockaddr *address, socklen_t length) {
    if (address->sa_family != AF_UNIX) record("a connection");
    errno = ENETUNREACH;
    return -1;
}
"""
_KEPT_VARIABLES = ("PATH", "LANG", "LD_LIBRARY_PATH")


@pytest.fixture
def watched(tmp_path):
    """Runs a script with an empty home and no CI variable. Gives its attempts, and what it left in that home."""
    if sys.platform != "linux" or not shutil.which("cc"):
        pytest.skip("needs Linux and a C compiler")
    recorder, attempts, home = tmp_path / "recorder.so", tmp_path / "attempts", tmp_path / "home"
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", recorder], input=_RECORDER, text=True, check=True)

    def call(script):
        home.mkdir()
        attempts.touch()
        environment = {name: os.environ[name] for name in _KEPT_VARIABLES if name in os.environ}
        environment |= {
            "HOME": home,
            "LD_PRELOAD": recorder,
            "ATTEMPTS": attempts,
            "RADGLOSS_CACHE": tmp_path / "cache",
        }
        subprocess.run([sys.executable, "-c", script], env=environment, cwd=tmp_path, check=True)
        return attempts.read_text().split(), [file for file in home.rglob("*") if file.is_file()]

    return call


def test_the_recorder_sees_an_attempt(watched):
    script = "import contextlib, socket\nwith contextlib.suppress(OSError): socket.create_connection(('localhost', 9))"
    assert watched(script) == (["localhost"], [])


def test_using_a_local_model_stays_on_the_machine(watched, trained):
    script = f"""
import radgloss, radgloss.web.server
for model in (radgloss.load(), radgloss.load({str(trained.folder.path)!r})):
    assert next(model.describe({str(REAL_CT)!r}, force=True)).caption
    radgloss.heat_map(model, {str(REAL_CT)!r}, force=True)
    assert radgloss.Index.build({str(REAL_CT)!r}, "index", model, overwrite=True).search("CT")
radgloss.heat_map(model, {str(REAL_CT)!r}, method="gradcam", force=True)
radgloss.link("CT")
"""
    assert watched(script) == ([], [])


def test_training_and_quantising_stay_on_the_machine(watched, corpus):
    changes = TINY_FAST | {"int8": True, "schedule.epochs": 1}
    assert watched(
        f"import radgloss; radgloss.train({str(corpus)!r}, 'model', changes={changes}, only='concepts')"
    ) == ([], [])
