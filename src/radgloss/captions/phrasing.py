"""Keeps a steered caption fluent, by holding it to runs of four words that training captions have.

All claims count as one word and all reporting verbs as another, so a run stands for a pattern, such as "of the X in".
"""

from collections.abc import Iterable, Sequence

import numpy as np

from radgloss.captions.decoding import END

_CONTEXT = 3


class Phrasing:
    """`kinds` maps each token to the one that stands for it. A run is stored as one number."""

    def __init__(self, kinds: np.ndarray, runs: Sequence[int] = ()) -> None:
        self._kinds, self._runs = kinds, np.array(runs, np.int64)
        self._place_values = len(kinds) ** np.arange(_CONTEXT, -1, -1, dtype=np.int64)

    def runs_in(self, sentences: Iterable[Sequence[int]]) -> list[int]:
        joined = [token for sentence in sentences for token in (*[END] * _CONTEXT, *sentence)]
        windows = np.lib.stride_tricks.sliding_window_view(self._kinds[[*joined, END]], _CONTEXT + 1)
        return np.unique(windows @ self._place_values).tolist()

    def attested(self, sequences: np.ndarray) -> np.ndarray:
        """For each row, the tokens that have followed its last three."""
        context = self._kinds[sequences[:, -_CONTEXT:]]
        start = context @ self._place_values[_CONTEXT - context.shape[1] : _CONTEXT]
        first, last = np.searchsorted(self._runs, [start, start + len(self._kinds)])
        rows = np.repeat(np.arange(len(start)), last - first)
        places = np.arange(len(rows)) + (last - np.cumsum(last - first))[rows]
        follows = np.zeros((len(start), len(self._kinds)), bool)
        follows[rows, self._runs[places] - start[rows]] = True
        return follows[:, self._kinds]
