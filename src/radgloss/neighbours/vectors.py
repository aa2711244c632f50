"""Nearest unit vectors by cosine: exact for a small set, through an inverted file of 8-bit codes for a large one."""

import math
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any

import numpy as np

# On macOS, FAISS and torch each bring an OpenMP runtime. The two crash unless this one never starts a thread.
if sys.platform == "darwin":
    os.environ.setdefault("KMP_DUPLICATE_LIB_OK", "TRUE")

import faiss

EXACT_UP_TO = 50_000
_PROBED_SHARE = 1 / 24
_TRAINING_POINTS_PER_LIST = 40


def _limit_threads() -> None:
    if sys.platform == "darwin":
        faiss.omp_set_num_threads(1)  # for the calling thread only


def new_index(width: int, recipe: str) -> Any:
    _limit_threads()
    return faiss.index_factory(width, recipe, faiss.METRIC_INNER_PRODUCT)


def _list_count(size: int) -> int:
    return round(2 * math.sqrt(size))


def training_size(size: int) -> int:
    """How many sample vectors `build` wants for a set of this size."""
    return 1 if size <= EXACT_UP_TO else _TRAINING_POINTS_PER_LIST * _list_count(size)


class Vectors:
    def __init__(self, index: Any) -> None:
        self._index = index

    @classmethod
    def build(cls, size: int, sample: np.ndarray, batches: Iterable[tuple[np.ndarray, np.ndarray]]) -> Vectors:
        """`batches` gives (ids, vectors), so that the set is never in memory uncompressed."""
        recipe = "IDMap,Flat" if size <= EXACT_UP_TO else f"IVF{_list_count(size)},SQ8"
        index = new_index(sample.shape[1], recipe)
        index.train(sample)
        for ids, vectors in batches:
            index.add_with_ids(vectors, ids)
        return cls(index)

    @classmethod
    def read(cls, stream: IO[bytes]) -> Vectors:
        return cls(faiss.read_index(faiss.PyCallbackIOReader(stream.read)))

    def write(self, file: Path) -> None:
        with file.open("wb") as stream:  # FAISS's own file handling mangles some names
            faiss.write_index(self._index, faiss.PyCallbackIOWriter(stream.write))

    def nearest(self, query: np.ndarray, k: int, among: np.ndarray | None = None) -> list[tuple[int, float]]:
        """(id, cosine), best first."""
        _limit_threads()
        selector = None if among is None else faiss.IDSelectorBatch(among)
        if isinstance(self._index, faiss.IndexIVF):
            # The fewer vectors a filter lets through, the further afield they must be looked for.
            widening = 1 if among is None else self._index.ntotal / max(1, len(among))
            probes = min(self._index.nlist, math.ceil(self._index.nlist * _PROBED_SHARE * widening))
            parameters = faiss.SearchParametersIVF(sel=selector, nprobe=probes)
        else:
            parameters = faiss.SearchParameters(sel=selector)
        scores, ids = self._index.search(query[None].astype(np.float32), min(k, self._index.ntotal), params=parameters)
        return [
            (id_, min(1.0, score)) for id_, score in zip(ids[0].tolist(), scores[0].tolist(), strict=True) if id_ >= 0
        ]
