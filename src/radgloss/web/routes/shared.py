"""Parameters and responses that several routes share."""

import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from fastapi import Query, Response
from fastapi.responses import FileResponse
from starlette.background import BackgroundTask

Count = Annotated[int, Query(ge=1, le=200)]
Offset = Annotated[int, Query(ge=0, le=10**9)]
Where = Annotated[list[str], Query(default_factory=list, description="NAME=VALUE, NAME!=VALUE or NAME=A,B")]
FILE_AS_BODY = {
    "requestBody": {
        "required": True,
        "content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}},
    }
}


def download(name: str, write: Callable[[Path], object]) -> Response:
    """`write` makes the file, or a folder, which is sent as a zip."""
    place = Path(tempfile.mkdtemp())
    try:
        write(made := place / name)
        file = Path(shutil.make_archive(str(made), "zip", made)) if made.is_dir() else made
        return FileResponse(file, filename=file.name, background=BackgroundTask(shutil.rmtree, place))
    except BaseException:
        shutil.rmtree(place)
        raise
