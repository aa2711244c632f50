"""The only images that the server shows: recent uploads, held in memory, and the items of its index."""

import re
import threading
from dataclasses import dataclass
from typing import Any

import numpy as np
from fastapi import HTTPException

from radgloss.cases.sources import Source
from radgloss.schema import Description
from radgloss.search.index import Hit, Index

_MOST_UPLOADS = 500
_MOST_UPLOADED_BYTES = 64 * 1024**2


@dataclass(frozen=True)
class Shown:
    row: dict[str, Any]
    source: Source | None  # None for an indexed file that has since gone
    embedding: np.ndarray | None = None

    @property
    def image(self) -> Source:
        if self.source is None:
            raise HTTPException(404, f"{self.row['id']}: the file has gone since it was indexed")
        return self.source


def keyed(hit: Hit) -> dict[str, Any]:
    return {"key": f"i-{hit['number']}"} | hit


class Library:
    def __init__(self, index: Index | None) -> None:
        self._index, self._lock = index, threading.Lock()
        self._uploads: dict[str, Shown] = {}
        self._bytes = 0

    def _drop(self, key: str) -> None:
        if old := self._uploads.pop(key, None):
            self._bytes -= len(old.image.content)

    def add(self, source: Source, description: Description) -> Shown:
        key = f"u-{source.digest()}"
        shown = Shown({"key": key} | description.as_row(), source, description.embedding)
        with self._lock:
            self._drop(key)
            self._bytes += len(source.content)
            while self._uploads and (len(self._uploads) >= _MOST_UPLOADS or self._bytes > _MOST_UPLOADED_BYTES):
                self._drop(next(iter(self._uploads)))
            self._uploads[key] = shown
        return shown

    def get(self, key: str) -> Shown:
        if upload := self._uploads.get(key):
            return upload
        if self._index and re.fullmatch(r"i-[0-9]{1,15}", key) and (item := self._index.item(int(key[2:]))):
            if "error" in item:
                raise HTTPException(409, item["error"])
            return Shown(keyed(item), self._index.source(item["number"]))
        raise HTTPException(404, "no such image; an upload is forgotten once newer ones need its room")

    def similar(self, key: str, k: int) -> list[Hit]:
        shown = self.get(key)
        if not self._index:
            return []
        if shown.embedding is None:
            return self._index.similar_to(shown.row["number"], k)
        return self._index.nearest(shown.embedding, k) if self._index.is_current else []
