"""Posted and dropped files, pictures and heat maps."""

import threading
from dataclasses import replace
from typing import Annotated, Any, Literal

from fastapi import APIRouter, HTTPException, Query, Request, Response
from fastapi.concurrency import run_in_threadpool

from radgloss.cases.reader import read_image
from radgloss.cases.sources import Source, without_image_extension
from radgloss.explain.maps import heat_map
from radgloss.models.options import Options
from radgloss.preprocessing.previews import shrunk, to_jpeg
from radgloss.schema import Picture
from radgloss.threads import WORKERS
from radgloss.web.batching import Batcher
from radgloss.web.library import Library
from radgloss.web.routes.shared import FILE_AS_BODY
from radgloss.web.schemas import Result

_LARGEST_SIDE = 1024
Name = Annotated[str, Query(max_length=1000)]
Slice = Annotated[int | None, Query(ge=1, description="Or frame. By default, the middle one")]


class _Jpeg(Response):
    media_type = "image/jpeg"


async def _file_in(request: Request) -> bytes:
    if request.headers.get("content-type", "").startswith("multipart/"):
        raise HTTPException(415, "send the file itself as the body, as curl --data-binary @FILE does")
    return await request.body()


def describing(library: Library) -> APIRouter:
    router, model, batcher = APIRouter(), library.model, Batcher(library.model)
    decoding = threading.Semaphore(WORKERS)  # so that a flood of requests for large pictures cannot fill the memory

    def preview(key: str, side: int, number: int | None) -> Picture:
        source, place = library.get(key).slice_at(number)
        return replace(picture := read_image(source, side, place=place), pixels=shrunk(picture.pixels, side))

    @router.post("/describe", response_model=Result, openapi_extra=FILE_AS_BODY)
    async def describe(
        request: Request,
        name: Name = "upload",
        only: Literal["concepts", "caption"] | None = None,
        captions: Literal["grounded", "free"] = "grounded",
        force: bool = False,
    ) -> Any:
        """Describe the image file that is the request's body. It is held in memory only."""
        model.check_options(options := Options(only, captions, force))
        source = Source(without_image_extension(name), None, await _file_in(request))
        description = await batcher.describe(source, options)
        if description.error:
            raise HTTPException(422, description.error)
        return library.add(source, description).row

    @router.put("/dropped/{drop}", status_code=204, openapi_extra=FILE_AS_BODY)
    async def keep(request: Request, drop: str, name: Name) -> None:
        """Keep one file of a drop on disk, under its path in the dropped folder."""
        await run_in_threadpool(library.dropped.keep, drop, name, await _file_in(request))

    @router.post("/dropped/{drop}")
    def describe_drop(drop: str, panels: bool = False) -> list[str]:
        """Describe a drop's files, by series, and add them to the collection "dropped". Returns the errors."""
        return library.dropped.describe(drop, panels)

    @router.delete("/dropped", status_code=204)
    def clear() -> None:
        """Delete the server's copies of all dropped files. Their corrections stay."""
        library.dropped.clear()

    @router.get("/images/{key}/picture", response_class=_Jpeg)
    def picture(
        key: str, side: Annotated[int, Query(ge=16, le=_LARGEST_SIDE)] = _LARGEST_SIDE, slice: Slice = None
    ) -> _Jpeg:
        """The image as the model read it, without its metadata."""
        with decoding:
            return _Jpeg(to_jpeg(preview(key, side, slice).pixels, side))

    @router.get("/images/{key}/heat", response_class=_Jpeg)
    def heat(
        key: str,
        concept: str | None = None,
        attribute: str | None = None,
        method: Literal["cam", "shap"] = "cam",
        slice: Slice = None,
    ) -> _Jpeg:
        """Where the model looked for a concept, or for an attribute such as organs=liver, drawn over the image."""
        with decoding:
            result = heat_map(
                model, preview(key, _LARGEST_SIDE, slice), concept, method, force=True, attribute=attribute
            )
        return _Jpeg(to_jpeg(result.drawn(), _LARGEST_SIDE))

    @router.get("/images/{key}/forced", response_model=Result)
    def forced(key: str) -> Any:
        """What the model says of an image outside its domain, if it must. Nothing is kept."""
        [description] = model.describe(library.get(key).image, force=True)
        return {"key": key} | description.as_row()

    return router
