"""The application: its routes, the page, and errors as answers."""

import mimetypes
import os
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles

from radgloss import __version__
from radgloss.datasets.corrections import Corrections
from radgloss.errors import RadglossError, UsageError
from radgloss.inference.model import Model
from radgloss.search.index import Index
from radgloss.web.guard import MAX_UPLOAD_BYTES, Guard
from radgloss.web.library import Library
from radgloss.web.routes.correcting import correcting
from radgloss.web.routes.describing import describing
from radgloss.web.routes.finding import finding
from radgloss.web.schemas import Status

_NO_TELEMETRY: Any = dict.fromkeys(("tracing", "metrics", "logs", "operation_spans", "auto_configure"), False)


def _report(_request: Request, error: Exception) -> Response:
    status = 400 if isinstance(error, UsageError) else 422 if isinstance(error, RadglossError) else 500
    return JSONResponse({"detail": os.fsencode(str(error)).decode(errors="replace")}, status)


def create_app(model: Model, index: Index | None, corrections: Corrections, token: str | None = None) -> Guard:
    # FastAPI's own documentation pages load their scripts from another site.
    app = FastAPI(title="radgloss", version=__version__, docs_url=None, redoc_url=None, telemetry=_NO_TELEMETRY)
    library = Library(model, index, corrections)

    @app.get("/api/status")
    def status() -> Status:
        """What is being served."""
        counts = {"indexed": index or (), "dropped": library.dropped.index or (), "corrections": corrections.all()}
        return Status(
            model=model.config.name,
            max_upload_bytes=MAX_UPLOAD_BYTES,
            **{name: len(own) for name, own in counts.items()},
        )

    for routes in (describing, finding, correcting):
        app.include_router(routes(library), prefix="/api")
    for kind in (RadglossError, OSError):
        app.add_exception_handler(kind, _report)
    for media_type, suffix in (("text/javascript", ".js"), ("text/css", ".css")):  # the Windows registry may differ
        mimetypes.add_type(media_type, suffix)
    app.mount("/", StaticFiles(directory=Path(__file__).parent / "static", html=True))
    return Guard(app, token)
