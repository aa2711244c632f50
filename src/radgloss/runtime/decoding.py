"""Beam search, for any decoder whose state is one row a hypothesis."""

from collections.abc import Callable

import numpy as np

END = 0  # also the token that starts a caption
_HOPELESS = 5.0  # how far behind the best finished caption a beam may fall

Step = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
"""(state, previous tokens) to (log-probabilities, next state)."""

Guide = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""(each row's image, each row's tokens so far) to a bonus for every next token; minus infinity forbids it."""


def _forbid_repeated_trigrams(scores: np.ndarray, sequences: np.ndarray) -> None:
    rows, places = np.nonzero((sequences[:, :-2] == sequences[:, -2:-1]) & (sequences[:, 1:-1] == sequences[:, -1:]))
    scores[rows, sequences[rows, places + 2]] = -np.inf


def _top(scores: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """A few passes of argmax are much faster than a partition. Overwrites `scores`."""
    rows, places, values = np.arange(len(scores)), [], []
    for _ in range(count):
        places.append(scores.argmax(1))
        values.append(scores[rows, places[-1]])
        scores[rows, places[-1]] = -np.inf
    return np.stack(places, 1), np.stack(values, 1)


def beam_search(step: Step, state: np.ndarray, guide: Guide, beams: int, max_tokens: int) -> list[list[int]]:
    """The best finished sequence for each image. Images never affect each other, and leave the batch when done."""
    results: list[list[int]] = [[] for _ in state]
    best = np.full(len(state), -np.inf)
    images, width = np.arange(len(state)), 1
    sequences, totals = np.zeros((len(state), 0), np.int64), np.zeros(len(state), np.float32)
    previous = np.full(len(state), END, np.int64)
    for _ in range(max_tokens + 1):
        log_probabilities, state = step(state, previous)
        scores = guide(images.repeat(width), sequences)
        scores += log_probabilities
        scores += totals[:, None]
        _forbid_repeated_trigrams(scores, sequences)

        endings = scores[:, END].reshape(-1, width)
        for at in np.flatnonzero(endings.max(1) > best[images]):
            best[images[at]] = endings[at].max()
            results[images[at]] = sequences[at * width + endings[at].argmax()].tolist()
        scores[:, END] = -np.inf

        places, values = _top(scores.reshape(len(images), -1), beams)
        going = np.flatnonzero(values[:, 0] > best[images] - _HOPELESS)
        if not going.size:
            break
        parents = (going[:, None] * width + places[going] // scores.shape[1]).ravel()
        previous, totals = (places[going] % scores.shape[1]).ravel(), values[going].ravel()
        sequences, state = np.column_stack([sequences[parents], previous]), state[parents]
        images, width = images[going], beams
    return results
