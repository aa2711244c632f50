"""The only images that the server shows, by key: indexed (i-), dropped (d-), corrected (c-) and posted (u-)."""

import re
import threading
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from fastapi import HTTPException

from radgloss.cases.sources import Source
from radgloss.datasets.corrections import Corrections
from radgloss.datasets.reopening import reopen
from radgloss.inference.model import Model
from radgloss.schema import Description, Header
from radgloss.search.index import Hit, Index
from radgloss.search.overrides import corrected
from radgloss.web.dropped import Dropped

Collection = Literal["index", "dropped"]
_MOST_UPLOADS = 500
_MOST_UPLOADED_BYTES = 64 * 1024**2


@dataclass(frozen=True)
class Shown:
    row: dict[str, Any]
    source: Source | None  # None for an indexed file that has since gone
    embedding: np.ndarray | None = None
    index: Index | None = None  # that holds it
    kept_digest: str | None = None  # of the original, where only a correction's picture is left

    @property
    def image(self) -> Source:
        if self.source is None:
            raise HTTPException(404, f"{self.row['id']}: the file has gone since it was indexed")
        return self.source

    @property
    def digest(self) -> str:
        return self.kept_digest or self.image.digest()

    def slice_at(self, number: int | None) -> tuple[Source, int | None]:
        """Its file, and its place in that. `number` counts from 1."""
        files = self.index.records.members(self.row["number"]) if self.index and number else []
        if number and len(files) == self.row.get("slices", 0) > 1:
            return reopen(files[min(number, len(files)) - 1]) or self.image, None
        return self.image, number and number - 1


class Library:
    def __init__(self, model: Model, index: Index | None, corrections: Corrections) -> None:
        self.model, self.corrections, self.dropped = model, corrections, Dropped(model, corrections)
        self.index = index and (index if index.corrections is corrections else Index(index.folder, model, corrections))
        self._uploads: dict[str, Shown] = {}
        self._bytes, self._lock = 0, threading.Lock()

    def collection(self, name: Collection) -> Index:
        if index := self.index if name == "index" else self.dropped.index:
            return index
        raise HTTPException(
            404, "there is no index; start the server with --index" if name == "index" else "nothing has been dropped"
        )

    def keyed(self, index: Index, hits: list[Hit]) -> list[Hit]:
        return [{"key": f"{'i' if index is self.index else 'd'}-{hit['number']}"} | hit for hit in hits]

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

    def _from_its_picture(self, digest: str) -> Shown:
        source = Source(self.corrections.all()[digest].name or digest, str(self.corrections.picture(digest)))
        [description] = self.model.describe(source, force=True)
        if description.error:
            return Shown(
                {
                    "key": f"c-{digest}",
                    "id": source.id,
                    "in_domain": False,
                    "caption": None,
                    "note": "its picture is missing",
                },
                source,
                None,
                None,
                digest,
            )
        return Shown({"key": f"c-{digest}"} | description.as_row(), source, description.embedding, None, digest)

    def key_of(self, digest: str) -> str:
        """Of a corrected image: in an index where it can be, so that it is shown with all that is known of it."""
        for index in filter(None, (self.index, self.dropped.index)):
            for number, _ in index.records.numbers_of([digest]):
                if index.source(number) and "error" not in (item := index.item(number) or {}):
                    return self.keyed(index, [item])[0]["key"]
        return f"c-{digest}"

    def get(self, key: str) -> Shown:
        """With any correction applied."""
        kind, _, name = key.partition("-")
        index = {"i": self.index, "d": self.dropped.index}.get(kind)
        if index and re.fullmatch(r"[0-9]{1,15}", name) and (item := index.item(int(name))):
            if "error" in item:
                raise HTTPException(409, item["error"])
            source = index.source(int(name))
            if index.records.is_version_1 and source and (correction := self.corrections.get(source)):
                item = corrected(item, correction, Header())  # such an index cannot look its corrections up
            return Shown({"key": key} | item, source, None, index)
        correction = self.corrections.all().get(name)
        if shown := self._from_its_picture(name) if kind == "c" and correction else self._uploads.get(key):
            row = corrected(shown.row, correction, Header()) if correction else shown.row
            return Shown(row, shown.source, shown.embedding, None, name)
        raise HTTPException(404, "no such image; a posted one is forgotten once newer ones need its room")

    def similar(self, key: str, k: int, where: list[str]) -> list[Hit]:
        """From the index, or without one, from the dropped files."""
        shown, index = self.get(key), self.index or self.dropped.index
        if not index or not (shown.index is index or index.is_current):
            return []
        if shown.index is index:
            return self.keyed(index, index.similar_to(shown.row["number"], k, where))
        stored: Any = shown.index.records.matrix("vector", "number = ?", shown.row["number"])[1] if shown.index else []
        vector = next(iter(stored), shown.embedding)
        return [] if vector is None else self.keyed(index, index.nearest(vector, k, (), where))
