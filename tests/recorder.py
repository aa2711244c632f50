"""Runs a script in a process that records every attempt to use the network, and lets none out."""

import os
import shutil
import subprocess
import sys

import pytest

# Stands in for the C library's calls, so that it also sees what native code and child processes try.
_RECORDER = r"""
#include <dlfcn.h>
#include <errno.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

static void record(const char *what) {
    FILE *log = fopen(getenv("ATTEMPTS"), "a");
    fprintf(log, "%s\n", what);
    fclose(log);
}
static int is_allowed(const char *host) {
    if (!getenv("LOOPBACK")) return 0;
    return !host || strstr(host, "127.0.0.1") || !strcmp(host, "::1") || !strcmp(host, "localhost");
}
int getaddrinfo(const char *name, const char *service, const struct addrinfo *hints, struct addrinfo **found) {
    if (is_allowed(name)) return ((typeof(&getaddrinfo))dlsym(RTLD_NEXT, "getaddrinfo"))(name, service, hints, found);
    record(name ? name : "a-lookup");
    return EAI_FAIL;
}
int connect(int socket, const struct sockaddr *address, socklen_t length) {
    char host[NI_MAXHOST] = "127.0.0.1";
    if (address->sa_family != AF_UNIX) getnameinfo(address, length, host, sizeof host, 0, 0, NI_NUMERICHOST);
    if (is_allowed(host)) return syscall(SYS_connect, socket, address, length);
    if (address->sa_family != AF_UNIX) record(host);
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

    def call(script, loopback=False):
        home.mkdir()
        attempts.touch()
        environment = {name: os.environ[name] for name in _KEPT_VARIABLES if name in os.environ}
        environment |= {
            "HOME": home,
            "LD_PRELOAD": recorder,
            "ATTEMPTS": attempts,
            "RADGLOSS_CACHE": tmp_path / "cache",
        }
        environment |= {"LOOPBACK": "1"} if loopback else {}
        subprocess.run([sys.executable, "-c", script], env=environment, cwd=tmp_path, check=True)
        return attempts.read_text().split(), [file for file in home.rglob("*") if file.is_file()]

    return call
