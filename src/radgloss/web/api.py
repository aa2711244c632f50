"""The routes."""

import mimetypes
import os
import tempfile
import threading
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

from fastapi import APIRouter, FastAPI, HTTPException, Query, Request, Response
from fastapi.responses import JSONResponse, StreamingResponse
from fastapi.staticfiles import StaticFiles

from radgloss import __version__
from radgloss.cases.reader import read_image
from radgloss.cases.sources import Source, without_image_extension
from radgloss.curation.corrections import Correction, Corrections
from radgloss.errors import RadglossError, UsageError
from radgloss.explain.maps import heat_map
from radgloss.inference.model import Model
from radgloss.linking.linker import concept_names
from radgloss.models.options import Options
from radgloss.preprocessing.previews import shrunk, to_jpeg
from radgloss.schema import Picture
from radgloss.search.index import Index
from radgloss.threads import WORKERS
from radgloss.web.batching import Batcher
from radgloss.web.guard import MAX_UPLOAD_BYTES, Guard
from radgloss.web.library import Library, Shown, keyed
from radgloss.web.schemas import Named, Result, Status

_LARGEST_SIDE = 1024
_FILE_AS_BODY = {
    "requestBody": {
        "required": True,
        "content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}},
    }
}
_NO_TELEMETRY: Any = dict.fromkeys(("tracing", "metrics", "logs", "operation_spans", "auto_configure"), False)
Count = Annotated[int, Query(ge=1, le=200)]


class _Jpeg(Response):
    media_type = "image/jpeg"


def _preview(shown: Shown, side: int) -> Picture:
    picture = read_image(shown.image, side)
    return replace(picture, pixels=shrunk(picture.pixels, side))


def _describing(model: Model, library: Library) -> APIRouter:
    router, batcher = APIRouter(), Batcher(model)
    decoding = threading.Semaphore(WORKERS)  # so that a flood of requests for large pictures cannot fill the memory

    @router.post("/describe", response_model=Result, openapi_extra=_FILE_AS_BODY)
    async def describe(
        request: Request,
        name: Annotated[str, Query(max_length=1000)] = "upload",
        only: Literal["concepts", "caption"] | None = None,
        captions: Literal["grounded", "free"] = "grounded",
        force: bool = False,
    ) -> Any:
        """Describe the image file that is the request's body."""
        if request.headers.get("content-type", "").startswith("multipart/"):
            raise HTTPException(415, "send the file itself as the body, as curl --data-binary @FILE does")
        model.check_options(options := Options(only, captions, force))
        source = Source(without_image_extension(name), None, await request.body())
        description = await batcher.describe(source, options)
        if description.error:
            raise HTTPException(422, description.error)
        return library.add(source, description).row

    @router.get("/concepts", response_model=list[Named])
    def concepts() -> Any:
        """Every concept that a correction can name: the model's, and ROCOv2's."""
        names = concept_names() | {cui: model.name_of(cui) for cui in model.cuis}
        return [{"cui": cui, "name": name or cui} for cui, name in names.items()]

    @router.get("/images/{key}/picture", response_class=_Jpeg)
    def picture(key: str, side: Annotated[int, Query(ge=16, le=_LARGEST_SIDE)] = _LARGEST_SIDE) -> _Jpeg:
        """The image as the model read it, without its metadata."""
        with decoding:
            return _Jpeg(to_jpeg(_preview(library.get(key), side).pixels, side))

    @router.get("/images/{key}/heat", response_class=_Jpeg)
    def heat(
        key: str, concept: str | None = None, attribute: str | None = None, method: Literal["cam", "shap"] = "cam"
    ) -> _Jpeg:
        """Where the model looked for a concept, or for an attribute such as organs=liver, drawn over the image."""
        with decoding:
            result = heat_map(
                model, _preview(library.get(key), _LARGEST_SIDE), concept, method, force=True, attribute=attribute
            )
        return _Jpeg(to_jpeg(result.drawn(), _LARGEST_SIDE))

    return router


def _finding(index: Index | None, library: Library) -> APIRouter:
    router = APIRouter()

    @router.get("/search", response_model=list[Result])
    def search(
        q: str = "",
        concept: Annotated[list[str] | None, Query()] = None,
        k: Count = 24,
        offset: Annotated[int, Query(ge=0, le=10**9)] = 0,
    ) -> Any:
        """Search the index by words and CUIs. With no query, list it."""
        if not index:
            raise HTTPException(404, "there is no index; start the server with --index")
        return list(map(keyed, index.by_words(q, k, concept or (), offset)))

    @router.get("/images/{key}/similar", response_model=list[Result])
    def similar(key: str, k: Count = 6) -> Any:
        """The nearest images in the index."""
        return list(map(keyed, library.similar(key, k)))

    return router


def _correcting(corrections: Corrections, library: Library) -> APIRouter:
    router = APIRouter()

    @router.get("/images/{key}", response_model=Result)
    def image(key: str) -> Any:
        """An upload or an indexed image, with its correction if it has one."""
        shown = library.get(key)
        return shown.row | {"correction": corrections.get(shown.image)}

    @router.put("/images/{key}/correction", status_code=204)
    def correct(key: str, correction: Correction) -> None:
        """Keep these concepts and this caption, with a copy of the picture."""
        corrections.put(library.get(key).image, correction)

    @router.delete("/images/{key}/correction", status_code=204)
    def withdraw(key: str) -> None:
        """Delete the correction and its copy of the picture."""
        corrections.remove(library.get(key).image)

    @router.get("/corrections.zip", response_class=StreamingResponse)
    def export() -> Response:
        """All corrections. Unpacked, they are a corpus for `radgloss train`."""
        if not corrections.records():
            raise HTTPException(404, "there are no corrections yet")
        file = tempfile.TemporaryFile()  # noqa: SIM115 (the response closes it)
        corrections.export(file)
        file.seek(0)

        def chunks() -> Iterator[bytes]:
            with file:
                yield from iter(lambda: file.read(1024**2), b"")

        headers = {"Content-Disposition": 'attachment; filename="corrections.zip"'}
        return StreamingResponse(chunks(), headers=headers, media_type="application/zip")

    return router


def _report(_request: Request, error: Exception) -> Response:
    status = 400 if isinstance(error, UsageError) else 422 if isinstance(error, RadglossError) else 500
    return JSONResponse({"detail": os.fsencode(str(error)).decode(errors="replace")}, status)


def create_app(model: Model, index: Index | None, corrections: Corrections, token: str | None = None) -> Guard:
    # FastAPI's own documentation pages load their scripts from another site.
    app = FastAPI(title="radgloss", version=__version__, docs_url=None, redoc_url=None, telemetry=_NO_TELEMETRY)
    library = Library(index)

    @app.get("/api/status")
    def status() -> Status:
        """What is being served."""
        counts = {"indexed": len(index or ()), "corrections": len(corrections.records())}
        return Status(model=model.config.name, max_upload_bytes=MAX_UPLOAD_BYTES, **counts)

    for router in (_describing(model, library), _finding(index, library), _correcting(corrections, library)):
        app.include_router(router, prefix="/api")
    for kind in (RadglossError, OSError):
        app.add_exception_handler(kind, _report)
    for media_type, suffix in (("text/javascript", ".js"), ("text/css", ".css")):  # the Windows registry may differ
        mimetypes.add_type(media_type, suffix)
    app.mount("/", StaticFiles(directory=Path(__file__).parent / "static", html=True))
    return Guard(app, token)
