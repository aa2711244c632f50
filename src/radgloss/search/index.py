"""An index, opened for searching."""

import json
import os
import re
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from radgloss.cases.sources import Source, has_image_extension
from radgloss.datasets.reopening import reopen
from radgloss.errors import InputError, UsageError
from radgloss.inference.model import Model, load
from radgloss.models.folder import STARTER
from radgloss.neighbours.duplicates import duplicate_pairs
from radgloss.neighbours.vectors import Vectors
from radgloss.progress import log
from radgloss.schema import Entry, Header
from radgloss.search.building import Changes, build_index
from radgloss.search.files import was_replaced
from radgloss.search.store import AMONG, INDEX_FORMAT, MANIFEST, VECTORS, Item, Records
from radgloss.search.terms import query_terms
from radgloss.search.where import Facets
from radgloss.storage.files import PathLike

Hit = dict[str, Any]
_SAME_SLICE = 0.998  # the frames of a cine loop share a position too
_LONGEST_QUERY = 2000
# "PET/CT" and "T1/T2" are words.
_LIKE_A_PATH = re.compile(r"^([.~]*[/\\]|\w:\\)|^\S+\.[a-zA-Z]\w{1,4}$|^(?=\S*[/\\])\S*[^\s/\\]{5}\S*$")
_HAVING_ALL = (
    "SELECT number FROM terms WHERE term IN (SELECT value FROM json_each(?)) GROUP BY number HAVING count(*) = ?"
)


def _is_words(query: Any) -> bool:
    """A mistyped file name is an error, not a search for its words."""
    if not isinstance(query, str) or os.path.isfile(query):
        return False
    return not (has_image_extension(query) or _LIKE_A_PATH.search(query))


def as_list(given: str | Sequence[str]) -> Sequence[str]:
    return [given] if isinstance(given, str) else given


def model_of(folder: Path) -> Path | None:
    """The model that made the index in a folder. None for the starter, and where there is no index yet."""
    location = INDEX_FORMAT.read(folder).model if (folder / MANIFEST).is_file() else None
    return Path(location) if location else None


class Index:
    """A folder of described images, as it was when opened. Threads may share it.

    A hit is a description's row, with `score`, the item's `number`, and any reference caption and CUIs.

    Args:
        folder: One that `Index.build` or `radgloss index` wrote.
        model: For queries by image. By default, the one that built the index.

    Raises:
        RadglossError: The folder is not an index, or is damaged.
    """

    def __init__(self, folder: PathLike, model: Model | None = None) -> None:
        self.folder, self.changes, self._lock = Path(folder), Changes(), threading.Lock()
        self.manifest = INDEX_FORMAT.read(self.folder)
        # Both files are opened now, so that a later update cannot pair old records with new vectors.
        before, self._records = self.folder.stat().st_ino, Records(self.folder)
        self._vector_file = (self.folder / VECTORS).open("rb") if (self.folder / VECTORS).is_file() else None
        weakref.finalize(self, self._records.close)
        if self._vector_file:
            weakref.finalize(self, self._vector_file.close)
        if self.folder.stat().st_ino != before:
            raise InputError(f"{folder}: was updated while it was being opened; try again")
        if model:
            self.model = model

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
        panels: bool = False,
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
            panels: Keeps one item for each panel of a compound figure.
            identifiers: Keeps DICOM's UIDs, the patient's id and a series' files in the rows.

        Returns:
            The index. Its `changes` say what was done, and which files failed.

        Raises:
            RadglossError: No image can be read, or `out` is taken or being written.
        """
        model = model or load(None if overwrite else model_of(Path(out)))
        listed = [paths] if isinstance(paths, str | os.PathLike) else paths
        changes = build_index(
            listed, Path(out), model, overwrite, prune, series=series, panels=panels, identifiers=identifiers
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

    def item(self, number: int) -> Hit | None:
        """An item's row. If its file has been replaced, that has an `error` in place of the old file's results."""
        for item in self._records.items("number = ?", number):
            if was_replaced(item, self._records):
                return {"id": item.row["id"], "path": item.row["path"], "error": self._changed(item), "number": number}
            return item.row | {"number": number}
        return None

    def _changed(self, item: Item) -> str:
        return f"{item.path}: has changed since it was indexed; run radgloss index --out {self.folder}"

    def source(self, number: int) -> Source | None:
        """An item's image. None if its file is gone."""
        return next((reopen(item.path) for item in self._records.items("number = ?", number)), None)

    @property
    def failures(self) -> dict[str, str]:
        """The files that could not be read, each with its error."""
        return self._records.failures()

    @cached_property
    def _facets(self) -> Facets:
        return Facets((item.number, item.row) for item in self._records.items())

    @cached_property
    def _headers(self) -> dict[int, Header]:
        return self._records.headers()

    def entries(self, where: Sequence[str] = ()) -> list[Entry]:
        """The items that the conditions pick, in order, less any whose file has been replaced."""
        if not self._headers:
            raise UsageError(f"{self.folder}: has no attributes yet; run radgloss index --out {self.folder}")
        items, entries = self._records.items(), []
        chosen = Facets((item.number, item.row) for item in items).select(as_list(where)) if where else None
        for item in (item for item in items if chosen is None or item.number in chosen):
            if was_replaced(item, self._records):
                log.warning("%s", self._changed(item))
                continue
            files = self._records.members(item.number) if "slices" in item.row else []
            header = self._headers.get(item.number, Header())
            entries.append(Entry(item.row | {"number": item.number}, item.path, files or [item.path], header))
        return entries

    def _hits(self, scored: Sequence[tuple[int, float]]) -> list[Hit]:
        hits = [
            {"id": item["id"], "score": round(score, 4)} | item
            for number, score in scored
            if (item := self.item(number))
        ]
        for hit in hits:
            if "error" in hit:
                log.warning("%s", hit["error"])
        return [hit for hit in hits if "error" not in hit]

    def _among(self, concepts: Sequence[str], where: Sequence[str]) -> list[int] | None:
        """The items that pass both filters. None without a filter."""
        chosen = self._facets.select(as_list(where)) if where else None
        if terms := list({term for concept in as_list(concepts) for term in query_terms(concept)}):
            having = {number for (number,) in self._records.query(_HAVING_ALL, json.dumps(terms), len(terms))}
            chosen = having if chosen is None else chosen & having
        return None if chosen is None else sorted(chosen)

    def nearest(
        self, embedding: np.ndarray, k: int = 10, concepts: Sequence[str] = (), where: Sequence[str] = ()
    ) -> list[Hit]:
        """The `k` items nearest to a description's embedding, of those that pass the filters."""
        among = self._among(concepts, where)
        return self._hits(self._vectors.nearest(embedding, k, None if among is None else np.array(among, np.int64)))

    def similar_to(self, number: int, k: int = 10) -> list[Hit]:
        """The `k` other items nearest to one."""
        vectors = self._records.matrix("vector", "number = ?", number)[1]
        return [hit for vector in vectors for hit in self.nearest(vector, k + 1) if hit["number"] != number][:k]

    def _stored_vector(self, query: Any) -> np.ndarray:
        path = os.fsencode(os.path.abspath(query)) if isinstance(query, str | os.PathLike) else b""
        for number, vector in zip(*self._records.matrix("vector", "path = ?", path), strict=True):
            if "error" not in (self.item(int(number)) or ()):
                return vector
        is_own = self.model.folder.path == STARTER and not self.manifest.model
        raise UsageError(
            f"{self.folder}: holds the vectors of another model, so only words and its own images can search it. To "
            f"update it, run: radgloss index --out {self.folder}" + f" --model {self.model.folder.path}" * (not is_own)
        )

    def by_words(
        self, words: str, k: int = 10, concepts: Sequence[str] = (), offset: int = 0, where: Sequence[str] = ()
    ) -> list[Hit]:
        """Scored by how surely each item has each of the words. With no words, lists the items in order."""
        if len(words) > _LONGEST_QUERY:
            raise UsageError(f"a query is at most {_LONGEST_QUERY:,} characters")
        terms = query_terms(words)
        among = self._among(concepts, where)
        narrowed, filters = ("1", ()) if among is None else (AMONG, (json.dumps(among),))
        if not words.strip():
            sql = f"SELECT number, 1.0 FROM items WHERE {narrowed} ORDER BY number LIMIT ? OFFSET ?"
            return self._hits(self._records.query(sql, *filters, k, offset))
        sql = (  # half of the score is for having a word at all, so that items with every word come first
            "SELECT number, (count(*) + sum(weight)) / ? AS score FROM terms "
            f"WHERE term IN (SELECT value FROM json_each(?)) AND {narrowed} "
            "GROUP BY number ORDER BY score DESC, number LIMIT ? OFFSET ?"
        )
        return self._hits(self._records.query(sql, 2 * len(terms), json.dumps(terms), *filters, k, offset))

    def search(
        self, query: Any = "", k: int = 10, concepts: Sequence[str] = (), where: Sequence[str] = ()
    ) -> list[Hit]:
        """Finds items by an image or by words.

        Args:
            query: An image in any form, or words and CUIs.
            k: How many hits at most.
            concepts: CUIs or words that every hit must have.
            where: Conditions that every hit must meet, such as "region=abdomen,pelvis" or "flag!=text".

        Returns:
            The hits, best first.

        Raises:
            RadglossError: The image cannot be read, or is new to an index that another encoder built.
        """
        if k < 1:
            raise UsageError("k is at least 1")
        if _is_words(query):
            return self.by_words(query, k, concepts, where=where)
        if not self.is_current:
            return self.nearest(self._stored_vector(query), k, concepts, where)
        descriptions = list(self.model.describe([query], only="concepts" if self.model.cuis else None))
        if len(descriptions) != 1:
            raise InputError(f"{query}: a query is one image, and this is {len(descriptions)}")
        if descriptions[0].embedding is None:
            raise InputError(descriptions[0].error)
        return self.nearest(descriptions[0].embedding, k, concepts, where)

    def _duplicate_pairs(self) -> Iterator[tuple[int, int, float]]:
        numbers, signatures = self._records.matrix("signature")
        headers = [self._headers.get(number, Header()) for number in numbers.tolist()]
        for first, second, score in duplicate_pairs(signatures):
            one, other = headers[first], headers[second]
            is_same_slice = score >= _SAME_SLICE and one.position == other.position
            if not one.series or one.series != other.series or is_same_slice:
                yield int(numbers[first]), int(numbers[second]), score

    def duplicate_groups(self) -> list[list[int]]:
        """The numbers of the items in each group of duplicates."""
        groups: dict[int, list[int]] = {}
        for first, second, _ in self._duplicate_pairs():
            larger, smaller = sorted((groups.setdefault(each, [each]) for each in (first, second)), key=len)[::-1]
            if larger is not smaller:
                larger += smaller
                groups |= dict.fromkeys(smaller, larger)
        return sorted({id(own): sorted(own) for own in groups.values()}.values())

    def duplicates(self) -> list[Hit]:
        """Pairs that are the same picture but for size, compression, border or brightness."""
        pairs = (self._hits([(number, score) for number in numbers]) for *numbers, score in self._duplicate_pairs())
        return [
            {key: first[key] for key in ("id", "score", "path")}
            | {"same_as": second["id"], "same_as_path": second["path"]}
            for first, second in (pair for pair in pairs if len(pair) == 2)
        ]
