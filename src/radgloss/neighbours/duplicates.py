"""Finds pictures that are the same but for size, compression or brightness."""

import numpy as np

from radgloss.neighbours.vectors import EXACT_UP_TO, new_index

SAME_PICTURE = 0.95
_NEIGHBOURS = 8


def duplicate_pairs(signatures: np.ndarray) -> list[tuple[int, int, float]]:
    """(earlier row, later row, similarity), most alike first."""
    if len(signatures) < 2:
        return []
    signatures = np.ascontiguousarray(signatures, np.float32)
    index = new_index(signatures.shape[1], "Flat" if len(signatures) <= EXACT_UP_TO else "HNSW16")
    index.add(signatures)
    similarity, nearest = index.search(signatures, min(_NEIGHBOURS, len(signatures)))
    pairs = {
        (min(row, other), max(row, other)): round(min(1.0, float(similarity[row, rank])), 4)
        for row, rank in np.argwhere(similarity >= SAME_PICTURE).tolist()
        if (other := int(nearest[row, rank])) != row
    }
    return sorted(((*rows, score) for rows, score in pairs.items()), key=lambda pair: (-pair[2], pair[:2]))
