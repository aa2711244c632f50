"""An index, opened for searching."""

import json
import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from radgloss.errors import InputError, UsageError
from radgloss.files import PathLike
from radgloss.images.sources import has_image_extension
from radgloss.neighbours.duplicates import duplicate_pairs
from radgloss.neighbours.vectors import Vectors
from radgloss.runtime.model import Model, load
from radgloss.search.building import Changes, build_index, check_same_model
from radgloss.search.store import MANIFEST, VECTORS, Records, damaged, read_manifest
from radgloss.search.terms import query_terms

Hit = dict[str, Any]
_LONGEST_QUERY = 2000
_HAVING_ALL = (
    "SELECT number FROM terms WHERE term IN (SELECT value FROM json_each(?)) GROUP BY number HAVING count(*) = ?"
)


def _is_words(query: Any) -> bool:
    """A mistyped file name is an error, not a search for its words."""
    if not isinstance(query, str) or os.path.isfile(query):
        return False
    return not has_image_extension(query) and not query.startswith(("/", "./", "../"))


def model_of(folder: Path) -> Path | None:
    """The model that made the index in a folder. None for the starter, and where there is no index yet."""
    location = read_manifest(folder).model if (folder / MANIFEST).is_file() else None
    return Path(location) if location else None


class Index:
    """A hit is a description's row, with `score`, the item's `number`, and any reference caption and CUIs."""

    def __init__(self, folder: PathLike, model: Model | None = None) -> None:
        self.folder = Path(folder)
        self.manifest = read_manifest(self.folder)
        self.changes = Changes()
        self._records = Records(self.folder)
        if model:
            check_same_model(self.folder, self.manifest, model)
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
    ) -> Index:
        """Indexes files, folders or corpora. An index that is already at `out` is updated, with its own model."""
        if model is None:
            model = load(None if overwrite else model_of(Path(out)))
        changes = build_index(
            [paths] if isinstance(paths, str | os.PathLike) else paths, Path(out), model, series, overwrite
        )
        index = cls(out, model)
        index.changes = changes
        return index

    def __len__(self) -> int:
        return self.manifest.images

    @cached_property
    def model(self) -> Model:
        model = load(model_of(self.folder))
        check_same_model(self.folder, self.manifest, model)
        return model

    @cached_property
    def _vectors(self) -> Vectors:
        try:
            return Vectors.read(self.folder / VECTORS)
        except OSError, RuntimeError:
            raise damaged(self.folder, f"{VECTORS} cannot be read") from None

    def item(self, number: int) -> Hit | None:
        row = self._records.row(number)
        return row and row | {"number": number}

    def _hits(self, scored: Sequence[tuple[int, float]]) -> list[Hit]:
        items = ((self.item(number), score) for number, score in scored)
        return [{"id": item["id"], "score": round(score, 4)} | item for item, score in items if item]

    @staticmethod
    def _filter(concepts: Sequence[str]) -> tuple[str, int]:
        terms = list({term for concept in concepts for term in query_terms(concept)})
        return json.dumps(terms), len(terms)

    def nearest(self, embedding: np.ndarray, k: int = 10, concepts: Sequence[str] = ()) -> list[Hit]:
        among = (
            np.array(self._records.query(_HAVING_ALL, *self._filter(concepts)), np.int64).ravel() if concepts else None
        )
        return self._hits(self._vectors.nearest(embedding, k, among))

    def similar_to(self, number: int, k: int = 10) -> list[Hit]:
        vector = self._records.matrix("vector", "number = ?", number)[1][0]
        return [hit for hit in self.nearest(vector, k + 1) if hit["number"] != number][:k]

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
        """`query` is an image in any form, or words and CUIs. Every hit has all of `concepts`."""
        if k < 1:
            raise UsageError("k is at least 1")
        concepts = [concepts] if isinstance(concepts, str) else concepts
        if _is_words(query):
            return self.by_words(query, k, concepts)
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
            for first, second in pairs
        ]
