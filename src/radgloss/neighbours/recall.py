"""The captions of the training images nearest to an image, for a captioner to read."""

from collections.abc import Sequence

import faiss
import numpy as np

_SAME_IMAGE = 0.98
_MOST_PASSED_OVER = 256


def _unit(vectors: np.ndarray) -> np.ndarray:
    vectors = vectors.astype(np.float32)
    return vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-12)


class Recall:
    """`groups` numbers each stored image's article, study or patient."""

    def __init__(self, embeddings: np.ndarray, captions: Sequence[str], groups: Sequence[int]) -> None:
        self._vectors, self._captions, self._groups = _unit(embeddings), captions, np.array(groups)
        self._spare = min(_MOST_PASSED_OVER, 2 * int(np.bincount(self._groups).max()))

    def captions_near(self, embeddings: np.ndarray, count: int) -> list[list[str]]:
        """An image that is among the stored ones gets neither its own caption nor any from its group."""
        reach = min(count + self._spare, len(self._vectors))
        found = faiss.knn(_unit(embeddings), self._vectors, reach, faiss.METRIC_INNER_PRODUCT)
        results = []
        for similarity, rows in zip(*found, strict=True):
            groups = self._groups[rows]
            others = rows[~np.isin(groups, groups[similarity >= _SAME_IMAGE])]
            results.append([self._captions[row] for row in others[:count]])
        return results
