"""The captions of the training images nearest to an image, for a captioner to read."""

import numpy as np

from radgloss.storage.formats import Settings
from radgloss.threads import batched

_SAME_IMAGE = 0.98
_MOST_PASSED_OVER = 256


def _unit(vectors: np.ndarray) -> np.ndarray:
    vectors = vectors.astype(np.float32)
    return vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-12)


class StoredCaptions(Settings):
    captions: list[str]
    groups: list[int]  # each image's article, study or patient


class CaptionStore:
    def __init__(self, embeddings: np.ndarray, stored: StoredCaptions) -> None:
        self._vectors, self._captions, self._groups = _unit(embeddings), stored.captions, np.array(stored.groups)
        self._spare = min(_MOST_PASSED_OVER, 2 * int(np.bincount(self._groups).max()))

    def captions_near(self, embeddings: np.ndarray, count: int) -> list[list[str]]:
        """An image that is among the stored ones gets neither its own caption nor any from its group."""
        reach = min(count + self._spare, len(self._vectors))
        results = []
        for similarity in (row for part in batched(_unit(embeddings), 256) for row in np.stack(part) @ self._vectors.T):
            rows = np.argpartition(-similarity, reach - 1)[:reach]
            groups = self._groups[rows := rows[np.argsort(-similarity[rows])]]
            others = rows[~np.isin(groups, groups[similarity[rows] >= _SAME_IMAGE])]
            results.append([self._captions[row] for row in others[:count]])
        return results
