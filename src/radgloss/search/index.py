"""An index, opened for searching."""

import logging
import os
import re
import threading
import weakref
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from radgloss.cases.sources import Source, has_image_extension
from radgloss.datasets.corrections import Corrections, default_folder
from radgloss.datasets.reopening import reopen
from radgloss.errors import InputError, UsageError
from radgloss.inference.model import Model, load
from radgloss.models.folder import STARTER
from radgloss.neighbours.vectors import Vectors
from radgloss.progress import log
from radgloss.schema import Entry, Header
from radgloss.search.building import Changes, build_index
from radgloss.search.catalogue import Catalogue
from radgloss.search.duplicates import duplicate_items
from radgloss.search.files import was_replaced
from radgloss.search.finding import Selection, ordered, select
from radgloss.search.store import INDEX_FORMAT, MANIFEST, VECTORS, Item, Records
from radgloss.storage.files import PathLike, write_text

Hit = dict[str, Any]
_NO_ATTRIBUTES: Hit = {"attributes": {}, "organs": [], "flags": []}  # for a row of version 1
_CORRECTIONS_NOTE = "corrections.txt"
# "PET/CT" and "T1/T2" are words.
_LIKE_A_PATH = re.compile(r"^([.~]*[/\\]|\w:\\)|^\S+\.[a-zA-Z]\w{1,4}$|^(?=\S*[/\\])\S*[^\s/\\]{5}\S*$")


def as_list(given: str | Sequence[str]) -> Sequence[str]:
    return [given] if isinstance(given, str) else given


def model_of(folder: Path) -> Path | None:
    """The model that made the index in a folder. None for the starter, and where there is no index yet."""
    location = INDEX_FORMAT.read(folder).model if (folder / MANIFEST).is_file() else None
    return Path(location) if location else None


def _corrections_of(folder: Path, named: PathLike | None) -> Path:
    """The index notes a folder that is named, so that every command then sees the same corrections."""
    note = folder / _CORRECTIONS_NOTE
    if named:
        with suppress(OSError):  # a read-only index
            write_text(note, os.path.abspath(named))
        return Path(named)
    return Path(note.read_text(encoding="utf-8").strip()) if note.is_file() else default_folder()


class Index:
    """A folder of described images, as it was when opened. Threads may share it.

    A hit is a description's row, with `score`, the item's `number`, and any reference caption and CUIs.

    Args:
        folder: One that `Index.build` or `radgloss index` wrote.
        model: For queries by image. By default, the one that built the index.
        corrections: The folder of those that override its rows. By default the last one named, or else the user's own.

    Raises:
        RadglossError: The folder is not an index, or is damaged.
    """

    def __init__(
        self, folder: PathLike, model: Model | None = None, corrections: PathLike | Corrections | None = None
    ) -> None:
        self.folder, self.changes, self._lock = Path(folder), Changes(), threading.Lock()
        self.manifest = INDEX_FORMAT.read(self.folder)
        # Both files are opened now, so that a later update cannot pair old records with new vectors.
        before, self.records = self.folder.stat().st_ino, Records(self.folder)
        self._vector_file = (self.folder / VECTORS).open("rb") if (self.folder / VECTORS).is_file() else None
        weakref.finalize(self, self.records.close)
        if self._vector_file:
            weakref.finalize(self, self._vector_file.close)
        if self.folder.stat().st_ino != before:
            raise InputError(f"{folder}: was updated while it was being opened; try again")
        if model:
            self.model = model
        if not isinstance(corrections, Corrections):
            corrections = Corrections(_corrections_of(self.folder, corrections))
        self.corrections, self.catalogue = corrections, Catalogue(self.records, corrections)

    @classmethod
    def build(
        cls,
        paths: PathLike | Sequence[PathLike],
        out: PathLike,
        model: Model | None = None,
        *,
        series: bool = False,
        overwrite: bool = False,
        prune: bool = False,
        panels: bool | None = None,
        identifiers: bool = False,
    ) -> Index:
        """Makes an index, or brings the one at `out` up to date, keeping its references.

        Args:
            paths: Files, folders, archives, URLs or corpora to add. An update needs none.
            out: The index folder.
            model: By default the index's own, or else the starter.
            series: Keeps one item a DICOM series.
            overwrite: Starts afresh.
            prune: Also drops the files of folders that are not there, which may only be unplugged.
            panels: Keeps one item for each panel of a compound figure. By default, as the index did before.
            identifiers: Keeps DICOM's UIDs, the patient's id and a series' files in the rows.

        Returns:
            The index. Its `changes` say what was done, and which files failed.

        Raises:
            RadglossError: No image can be read, or `out` is taken or being written.
        """
        model = model or load(None if overwrite else model_of(Path(out)))
        listed = [paths] if isinstance(paths, str | os.PathLike) else paths
        changes = build_index(
            listed,
            Path(out),
            model,
            overwrite,
            prune,
            series=series or None,
            panels=panels,
            identifiers=identifiers or None,
        )
        index = cls(out, model)
        index.changes = changes
        return index

    def __len__(self) -> int:
        return self.manifest.images

    @cached_property
    def model(self) -> Model:
        return load(self.manifest.model)

    @property
    def is_current(self) -> bool:
        """Whether `model` gives vectors that can be compared with the stored ones."""
        return self.manifest.model_fingerprint == self.model.folder.embedding_fingerprint

    @cached_property
    def _vectors(self) -> Vectors:
        with self._lock, suppress(OSError, RuntimeError):
            if self._vector_file:
                self._vector_file.seek(0)
                return Vectors.read(self._vector_file)
        raise INDEX_FORMAT.damaged(self.folder, f"{VECTORS} cannot be read; rebuild it with --overwrite")

    def _changed(self, item: Item) -> str:
        return f"{item.path}: has changed since it was indexed; run radgloss index --out {self.folder}"

    def item(self, number: int) -> Hit | None:
        """An item's row. If its file has been replaced, that has an `error` in place of the old file's results."""
        for item in self.records.items("number = ?", number):
            if was_replaced(item, self.records):
                return {"id": item.row["id"], "path": item.row["path"], "error": self._changed(item), "number": number}
            return self.catalogue.shown(number, item.row)
        return None

    def source(self, number: int) -> Source | None:
        """An item's image. None if its file is gone."""
        return next((reopen(item.path) for item in self.records.items("number = ?", number)), None)

    def hits(self, scored: Iterable[tuple[int, float]]) -> list[Hit]:
        """The rows of items with their scores, less any whose file has been replaced."""
        hits = [
            {"id": item["id"], "score": round(score, 4)} | item
            for number, score in scored
            if (item := self.item(number))
        ]
        for hit in hits:
            if "error" in hit:
                log.warning("%s", hit["error"])
        return [hit for hit in hits if "error" not in hit]

    def select(self, words: str = "", where: Sequence[str] = (), concepts: Sequence[str] = ()) -> Selection:
        """The items that words and filters pick, with how the words were read."""
        if where and self.records.is_version_1:
            raise UsageError(f"{self.folder}: has no attributes yet; run radgloss index --out {self.folder}")
        return select(self.catalogue, words, as_list(where), as_list(concepts))

    def entries(self, where: Sequence[str] = (), words: str = "") -> list[Entry]:
        """All the items that a filter picks, in order, less any whose file has been replaced."""
        if not (headers := self.records.headers()):
            raise UsageError(f"{self.folder}: has no attributes yet; run radgloss index --out {self.folder}")
        chosen, overlay, entries = (
            self.select(words, where).scores if where or words else None,
            self.catalogue.overlay,
            [],
        )
        for item in (item for item in self.records.each_item() if chosen is None or chosen[item.number]):
            if was_replaced(item, self.records):
                log.warning("%s", self._changed(item))
                continue
            files = self.records.members(item.number) if "slices" in item.row else []
            row = _NO_ATTRIBUTES | self.catalogue.shown(item.number, item.row, overlay)
            entries.append(Entry(row, item.path, files or [item.path], headers.get(item.number, Header())))
        return entries

    def nearest(
        self, embedding: np.ndarray, k: int = 10, concepts: Sequence[str] = (), where: Sequence[str] = ()
    ) -> list[Hit]:
        """The `k` items nearest to a description's embedding, of those that pass the filters."""
        among = np.flatnonzero(self.select("", where, concepts).scores) if concepts or where else None
        return self.hits(self._vectors.nearest(embedding, k, among))

    def similar_to(self, number: int, k: int = 10, where: Sequence[str] = ()) -> list[Hit]:
        """The `k` other items nearest to one."""
        vectors = self.records.matrix("vector", "number = ?", number)[1]
        return [hit for vector in vectors for hit in self.nearest(vector, k + 1, (), where) if hit["number"] != number][
            :k
        ]

    def _stored_vector(self, query: Any) -> np.ndarray:
        path = os.fsencode(os.path.abspath(query)) if isinstance(query, str | os.PathLike) else b""
        for number, vector in zip(*self.records.matrix("vector", "path = ?", path), strict=True):
            if "error" not in (self.item(int(number)) or ()):
                return vector
        is_own = self.model.folder.path == STARTER and not self.manifest.model
        raise UsageError(
            f"{self.folder}: holds the vectors of another model, so only words and its own images can search it. To "
            f"update it, run: radgloss index --out {self.folder}" + f" --model {self.model.folder.path}" * (not is_own)
        )

    def by_words(
        self,
        words: str,
        k: int = 10,
        concepts: Sequence[str] = (),
        offset: int = 0,
        where: Sequence[str] = (),
        order: str = "match",
    ) -> list[Hit]:
        """With no words, lists the items that pass the filters. How the words were read is logged."""
        selection = self.select(words, where, concepts)
        if selection.reading:
            log.log(logging.WARNING if selection.unmatched else logging.INFO, "%s", selection.reading)
        numbers = ordered(self.catalogue, selection, order)[offset : offset + k]
        return self.hits(zip(numbers.tolist(), selection.scores[numbers].tolist(), strict=True))

    def _is_words(self, query: Any) -> bool:
        """A mistyped file name is an error, not a search for its words."""
        if not isinstance(query, str) or os.path.isfile(query):
            return False
        return not (has_image_extension(query) or _LIKE_A_PATH.search(query)) or bool(self.catalogue.named(query).any())

    def search(
        self,
        query: Any = "",
        k: int = 10,
        concepts: Sequence[str] = (),
        where: Sequence[str] = (),
        order: str = "match",
    ) -> list[Hit]:
        """Finds items by an image, by words or by filters.

        Args:
            query: An image in any form, or words, ids and CUIs.
            k: How many hits at most.
            concepts: CUIs or words that every hit must have.
            where: Conditions that every hit must meet, such as "region=abdomen,pelvis" or "flag!=text".
            order: Without an image: "match", "least-sure", "likeliest:LABEL" or "useful:LABEL".

        Returns:
            The hits, best first.

        Raises:
            RadglossError: A condition is mistyped, or the image cannot be read or is new to another encoder's index.
        """
        if k < 1:
            raise UsageError("k is at least 1")
        if self._is_words(query):
            return self.by_words(query, k, concepts, 0, where, order)
        if not self.is_current:
            return self.nearest(self._stored_vector(query), k, concepts, where)
        descriptions = list(self.model.describe([query], only="concepts" if self.model.cuis else None, series=True))
        if len(descriptions) != 1:
            raise InputError(f"{query}: a query is one image, and this is {len(descriptions)}")
        if descriptions[0].embedding is None:
            raise InputError(descriptions[0].error)
        return self.nearest(descriptions[0].embedding, k, concepts, where)

    def duplicates(self) -> list[Hit]:
        """Pairs that are the same picture but for size, compression, border or brightness."""
        pairs = (
            self.hits([(number, score) for number in numbers]) for *numbers, score in duplicate_items(self.records)
        )
        return [
            {key: first[key] for key in ("id", "score", "path")}
            | {"same_as": second["id"], "same_as_path": second["path"]}
            for first, second in (pair for pair in pairs if len(pair) == 2)
        ]
