"""An index, opened for searching."""

import json
import os
import re
import threading
import weakref
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from radgloss.cases.sources import has_image_extension
from radgloss.errors import InputError, UsageError
from radgloss.inference.model import Model, load
from radgloss.models.folder import STARTER
from radgloss.neighbours.duplicates import duplicate_pairs
from radgloss.neighbours.vectors import Vectors
from radgloss.progress import log
from radgloss.search.building import Changes, build_index
from radgloss.search.files import was_replaced
from radgloss.search.store import INDEX_FORMAT, MANIFEST, VECTORS, Records
from radgloss.search.terms import query_terms
from radgloss.storage.files import PathLike

Hit = dict[str, Any]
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
    ) -> Index:
        """Makes an index, or brings the one at `out` up to date, keeping its references.

        Args:
            paths: Files, folders, archives, URLs or corpora to add. An update needs none.
            out: The index folder.
            model: By default the index's own, or else the starter.
            series: Keeps one item a DICOM series.
            overwrite: Starts afresh.
            prune: Also drops the files of folders that are not there, which may only be unplugged.

        Returns:
            The index. Its `changes` say what was done, and which files failed.

        Raises:
            RadglossError: No image can be read, or `out` is taken or being written.
        """
        model = model or load(None if overwrite else model_of(Path(out)))
        listed = [paths] if isinstance(paths, str | os.PathLike) else paths
        changes = build_index(listed, Path(out), model, series, overwrite, prune)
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
                error = f"{item.path}: has changed since it was indexed; run radgloss index --out {self.folder}"
                return {"id": item.row["id"], "path": item.path, "error": error, "number": number}
            return item.row | {"number": number}
        return None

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

    @staticmethod
    def _filter(concepts: Sequence[str]) -> tuple[str, int]:
        terms = list({term for concept in concepts for term in query_terms(concept)})
        return json.dumps(terms), len(terms)

    def nearest(self, embedding: np.ndarray, k: int = 10, concepts: Sequence[str] = ()) -> list[Hit]:
        """The `k` items nearest to a description's embedding, of those that have all of `concepts`."""
        among = (
            np.array(self._records.query(_HAVING_ALL, *self._filter(concepts)), np.int64).ravel() if concepts else None
        )
        return self._hits(self._vectors.nearest(embedding, k, among))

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

    def by_words(self, words: str, k: int = 10, concepts: Sequence[str] = (), offset: int = 0) -> list[Hit]:
        """Scored by how surely each item has each of the words. With no words, lists the items in order."""
        if len(words) > _LONGEST_QUERY:
            raise UsageError(f"a query is at most {_LONGEST_QUERY:,} characters")
        terms = query_terms(words)
        narrowed, filters = (f"number IN ({_HAVING_ALL})", self._filter(concepts)) if concepts else ("1", ())
        if not words.strip():
            sql = f"SELECT number, 1.0 FROM items WHERE {narrowed} ORDER BY number LIMIT ? OFFSET ?"
            return self._hits(self._records.query(sql, *filters, k, offset))
        sql = (  # half of the score is for having a word at all, so that items with every word come first
            "SELECT number, (count(*) + sum(weight)) / ? AS score FROM terms "
            f"WHERE term IN (SELECT value FROM json_each(?)) AND {narrowed} "
            "GROUP BY number ORDER BY score DESC, number LIMIT ? OFFSET ?"
        )
        return self._hits(self._records.query(sql, 2 * len(terms), json.dumps(terms), *filters, k, offset))

    def search(self, query: Any, k: int = 10, concepts: Sequence[str] = ()) -> list[Hit]:
        """Finds items by an image or by words.

        Args:
            query: An image in any form, or words and CUIs.
            k: How many hits at most.
            concepts: CUIs or words that every hit must have.

        Returns:
            The hits, best first.

        Raises:
            RadglossError: The image cannot be read, or is new to an index that another encoder built.
        """
        if k < 1:
            raise UsageError("k is at least 1")
        concepts = [concepts] if isinstance(concepts, str) else concepts
        if _is_words(query):
            return self.by_words(query, k, concepts)
        if not self.is_current:
            return self.nearest(self._stored_vector(query), k, concepts)
        descriptions = list(self.model.describe([query], only="concepts" if self.model.cuis else None))
        if len(descriptions) != 1:
            raise InputError(f"{query}: a query is one image, and this is {len(descriptions)}")
        if descriptions[0].embedding is None:
            raise InputError(descriptions[0].error)
        return self.nearest(descriptions[0].embedding, k, concepts)

    def duplicates(self) -> list[Hit]:
        """Pairs that are the same picture but for size, compression, border or brightness."""
        numbers, signatures = self._records.matrix("signature")
        pairs = (
            self._hits([(int(numbers[row]), score) for row in rows]) for *rows, score in duplicate_pairs(signatures)
        )
        return [
            {
                "id": first["id"],
                "score": first["score"],
                "path": first["path"],
                "same_as": second["id"],
                "same_as_path": second["path"],
            }
            for first, second in (pair for pair in pairs if len(pair) == 2)
        ]
