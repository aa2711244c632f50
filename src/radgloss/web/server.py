"""`radgloss serve`."""

import secrets
import socket
from pathlib import Path

import uvicorn

from radgloss.datasets.corrections import Corrections, default_folder
from radgloss.errors import UsageError
from radgloss.inference.model import load
from radgloss.progress import log
from radgloss.search.index import Index
from radgloss.web.api import create_app
from radgloss.web.guard import is_loopback


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise UsageError(f"cannot listen on {host}, port {port}: {error.strerror}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or small answers wait 40 ms for an ACK
    return listener


def serve(model: str | None, index: Path | None, host: str, port: int, corrections: Path | None) -> None:
    opened = Index(index, load(model) if model else None, corrections) if index else None
    token = None if is_loopback(host) else secrets.token_urlsafe(24)
    store = opened.corrections if opened else Corrections(corrections or default_folder())
    app = create_app(opened.model if opened else load(model), opened, store, token)
    if opened and not opened.is_current:
        log.warning(
            "Another model built the index, so uploads get no similar cases. Run: radgloss index --out %s", index
        )
    with _listen(host, port) as listener:
        name = socket.gethostname() if host in ("", "0.0.0.0", "::") else f"[{host}]" if ":" in host else host
        log.info("Serving at http://%s:%d/%s", name, listener.getsockname()[1], f"?token={token}" if token else "")
        log.info("Corrections and dropped files are kept in %s. Ctrl+C stops the server.", store.folder)
        # No access log: addresses hold file names and queries.
        config = uvicorn.Config(app, lifespan="off", ws="none", access_log=False, log_level="error")
        uvicorn.Server(config).run([listener])
