"""Greedy, beam and consensus decoding, for any decoder.

A decoder's state has one row a hypothesis, and is reordered by indexing. An image's rows stay together, and every image
has equally many. Images never affect each other, and leave the batch when they are done.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from radgloss.models.config import Decoding

END = 0  # also the token that starts a caption
_HOPELESS = 5.0  # how far behind the best finished caption a beam may fall

Step = Callable[[Any, np.ndarray], tuple[np.ndarray, Any]]
"""(state, previous tokens) to (log-probabilities, next state)."""

Guide = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""(each row's image, each row's tokens so far) to a bonus for every next token; minus infinity forbids it."""


def _next_scores(scores: np.ndarray, guide: Guide | None, images: np.ndarray, sequences: np.ndarray) -> np.ndarray:
    """With the guide's bonus, and without repeated 3-grams."""
    if guide:
        scores += guide(images, sequences)
    rows, places = np.nonzero((sequences[:, :-2] == sequences[:, -2:-1]) & (sequences[:, 1:-1] == sequences[:, -1:]))
    scores[rows, sequences[rows, places + 2]] = -np.inf
    return scores


def _top(scores: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """A few passes of argmax are much faster than a partition. Overwrites `scores`."""
    rows, places, values = np.arange(len(scores)), [], []
    for _ in range(count):
        places.append(scores.argmax(1))
        values.append(scores[rows, places[-1]])
        scores[rows, places[-1]] = -np.inf
    return np.stack(places, 1), np.stack(values, 1)


def beam_search(
    step: Step, state: Any, guide: Guide | None, beams: int, steps: int, length_penalty: float | None = None
) -> list[list[int]]:
    """The best sequence for each image.

    With a `length_penalty` it is the search of transformers' `generate`: a hypothesis may end only where that is among
    the best continuations, and one that runs out of steps counts too. Without, any may end at any step, and must.
    """
    results: list[list[int]] = [[] for _ in range(len(state))]
    finished = np.full((len(state), beams), -np.inf)  # each image's best scores, in rising order
    images, width = np.arange(len(state)), 1
    sequences, totals = np.zeros((len(state), 0), np.int64), np.zeros(len(state), np.float32)
    previous = np.full(len(state), END, np.int64)

    def finish(endings: np.ndarray) -> None:
        for at in np.flatnonzero(endings.max(1) > finished[images, -1]):
            results[images[at]] = sequences[at * width + endings[at].argmax()].tolist()
        finished[images] = np.sort(np.hstack([finished[images], endings]))[:, -beams:]

    for length in range(1, steps + 1):
        scores, state = step(state, previous)
        scores = _next_scores(scores, guide, images.repeat(width), sequences)
        scores += totals[:, None]
        endings = scores[:, END].reshape(-1, width).copy()
        scores[:, END] = -np.inf
        places, values = _top(scores.reshape(len(images), -1), beams)
        if length_penalty is None:
            finish(endings)
            going = np.flatnonzero(values[:, 0] > finished[images, -1] - _HOPELESS)
        else:
            rank = (np.hstack([values, endings])[:, None] > endings[:, :, None]).sum(2)
            finish(np.where(rank < beams, endings, -np.inf) / length**length_penalty)
            going = np.flatnonzero(values[:, 0] / length**length_penalty > finished[images, 0])
        if not going.size:
            return results
        parents = (going[:, None] * width + places[going] // scores.shape[1]).ravel()
        previous, totals = (places[going] % scores.shape[1]).ravel(), values[going].ravel()
        sequences, state = np.column_stack([sequences[parents], previous]), state[parents]
        images, width = images[going], beams
    if length_penalty is not None:
        finish(totals.reshape(-1, width) / steps**length_penalty)
    return results


def sample(step: Step, state: Any, guide: Guide | None, draws: np.ndarray, temperature: float) -> list[list[list[int]]]:
    """`draws` is images x samples x steps, uniform in 0 to 1. A temperature of 0 is greedy."""
    count, width, steps = draws.shape
    images, written = np.arange(count), np.full(draws.shape, END, np.int64)
    state, previous = state[images.repeat(width)], np.full(count * width, END, np.int64)
    for at in range(steps):
        scores, state = step(state, previous)
        scores = _next_scores(scores, guide, images.repeat(width), written[images, :, :at].reshape(len(scores), at))
        stopped = np.isinf(scores.max(1)) | ((previous == END) & (at > 0))
        scores[stopped] = -np.inf
        scores[stopped, END] = 0
        if temperature:
            running = np.exp((scores - scores.max(1, keepdims=True)) / temperature).cumsum(1, np.float64)
            chosen = (running > draws[images, :, at].reshape(-1, 1) * running[:, -1:]).argmax(1)
        else:
            chosen = scores.argmax(1)
        written[images, :, at] = chosen.reshape(-1, width)
        going = (written[images, :, at] != END).any(1)
        if not going.any():
            break
        rows = np.flatnonzero(going.repeat(width))
        images, previous, state = images[going], chosen[rows], state[rows]
    return [[tokens[tokens != END].tolist() for tokens in own] for own in written]


def consensus(samples: Sequence[list[int]]) -> list[int]:
    """The sample whose tokens overlap most, by F1, with the others'."""
    bags = [Counter(tokens) for tokens in samples]
    overlaps = [sum((bag & other).total() / max(1, bag.total() + other.total()) for other in bags) for bag in bags]
    return samples[int(np.argmax(overlaps))]


def decode(
    step: Step, state: Any, guide: Guide | None, decoding: Decoding, steps: int, seeds: Sequence[int]
) -> list[list[int]]:
    """Each image has its own seed, so its caption does not depend on its batch."""
    if decoding.method == "beam":
        return beam_search(step, state, guide, decoding.beams, steps, None if guide else decoding.length_penalty)
    count, temperature = (1, 0.0) if decoding.method == "greedy" else (decoding.samples, decoding.temperature)
    draws = np.stack([np.random.default_rng(seed).random((count, steps)) for seed in seeds])
    return [consensus(samples) for samples in sample(step, state, guide, draws, temperature)]
