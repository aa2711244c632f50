"""Finds pictures that are the same but for size, compression, border or brightness."""

import math

import numpy as np

from radgloss.neighbours.vectors import new_index
from radgloss.preprocessing.signature import CROPPED, WHOLE
from radgloss.threads import batched

_SAME_CROP, _SAME_WHOLE = 0.95, 0.995
_SAME_FRAMING = 0.8
_NEIGHBOURS = 8
_EXACT_UP_TO = 10_000


def likeness(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Of signatures, row by row: 0 unless they are one picture. Neighbouring slices share only a framing."""
    cropped, whole = ((first[:, part].astype(np.float32) * second[:, part]).sum(1) for part in (CROPPED, WHOLE))
    is_same = np.where(whole >= _SAME_FRAMING, np.maximum(whole, cropped - 0.003) >= _SAME_WHOLE, cropped >= _SAME_CROP)
    return np.maximum(whole, cropped).clip(max=1) * is_same


def _candidates(vectors: np.ndarray) -> np.ndarray:
    vectors, is_exact = np.ascontiguousarray(vectors, np.float32), len(vectors) <= _EXACT_UP_TO
    index = new_index(vectors.shape[1], "Flat" if is_exact else f"IVF{2 * math.isqrt(len(vectors))},Flat")
    if not is_exact:
        index.nprobe, index.cp.niter, index.cp.min_points_per_centroid = 2, 5, 1
        index.train(vectors[:: len(vectors) // _EXACT_UP_TO])
    index.add(vectors)
    similarity, nearest = index.search(vectors, min(_NEIGHBOURS, len(vectors)))
    rows, ranks = np.nonzero((similarity >= _SAME_CROP) & (nearest != np.arange(len(vectors))[:, None]))
    return np.sort(np.column_stack([rows, nearest[rows, ranks]]), 1)


def duplicate_pairs(signatures: np.ndarray) -> list[tuple[int, int, float]]:
    """(earlier row, later row, similarity), most alike first."""
    if len(signatures) < 2:
        return []
    candidates, pairs = (
        np.unique(np.vstack([_candidates(signatures[:, part]) for part in (CROPPED, WHOLE)]), axis=0),
        [],
    )
    for own in map(np.array, batched(candidates, 10_000)):
        scores = likeness(signatures[own[:, 0]], signatures[own[:, 1]]).tolist()
        pairs += [
            (first, second, round(score, 4))
            for (first, second), score in zip(own.tolist(), scores, strict=True)
            if score
        ]
    return sorted(pairs, key=lambda pair: (-pair[2], pair[:2]))
