"""Greedy, beam and consensus decoding, for any decoder.

A decoder's state has one row a hypothesis, and is reordered by indexing. An image's rows stay together, and every image
has equally many. Images never affect each other, and leave the batch when they are done.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from radgloss.f1 import f1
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
    step: Step,
    state: Any,
    guide: Guide | None,
    beams: int,
    steps: int,
    length_penalty: float | None = None,
    keep_all: bool = False,
) -> list[list[list[int]]]:
    """For each image, finished sequences, best first. Without `keep_all`, only the first counts.

    With a `length_penalty` it is the search of transformers' `generate`: a hypothesis may end only where that is among
    the best continuations, and one that runs out of steps counts too. Without, any may end at any step, and must.
    """
    results: list[list[tuple[float, list[int]]]] = [[] for _ in range(len(state))]
    finished = np.full((len(state), beams), -np.inf)  # each image's best scores, in rising order
    images, width = np.arange(len(state)), 1
    sequences, totals = np.zeros((len(state), 0), np.int64), np.zeros(len(state), np.float32)
    previous = np.full(len(state), END, np.int64)

    def finish(endings: np.ndarray) -> None:
        least = -np.inf if keep_all else finished[images, -1:]
        for at, beam in zip(*np.nonzero(endings > least), strict=True):
            results[images[at]].append((endings[at, beam], sequences[at * width + beam].tolist()))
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
            break
        parents = (going[:, None] * width + places[going] // scores.shape[1]).ravel()
        previous, totals = (places[going] % scores.shape[1]).ravel(), values[going].ravel()
        sequences, state = np.column_stack([sequences[parents], previous]), state[parents]
        images, width = images[going], beams
    else:
        if length_penalty is not None:
            finish(totals.reshape(-1, width) / steps**length_penalty)
    return [[tokens for _, tokens in sorted(own, key=lambda each: -each[0])] or [[]] for own in results]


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


def by_consensus(samples: Sequence[Sequence[Hashable]], weights: Sequence[float] | None = None) -> list[int]:
    """The samples' numbers, by how much their tokens overlap, by F1, with all the others'."""
    columns: dict[tuple[Hashable, int], int] = {}
    uses = [[(token, use) for token, count in Counter(own).items() for use in range(count)] for own in samples]
    listed = [[columns.setdefault(each, len(columns)) for each in own] for own in uses]
    bags = np.zeros((len(samples), len(columns)))
    for bag, own in zip(bags, listed, strict=True):
        bag[own] = 1
    overlaps = f1(bags @ bags.T, (sizes := bags.sum(1))[:, None], sizes, 0)
    return np.argsort(-np.average(overlaps, 1, weights).round(9), stable=True).tolist()


def decode(
    step: Step, state: Any, guide: Guide | None, decoding: Decoding, steps: int, seeds: Sequence[int], count: int = 1
) -> list[list[list[int]]]:
    """For each image, up to `count` sequences, best first. Each has its own seed, so its batch does not matter."""
    if decoding.method == "beam":
        beams, penalty = (decoding.beams, None) if guide else (max(decoding.beams, count), decoding.length_penalty)
        found = beam_search(step, state, guide, beams, steps, penalty, count > 1)
    else:
        width, temperature = (1, 0.0) if decoding.method == "greedy" else (decoding.samples, decoding.temperature)
        draws = np.stack([np.random.default_rng(seed).random((width, steps)) for seed in seeds])
        found = [[own[at] for at in by_consensus(own)] for own in sample(step, state, guide, draws, temperature)]
    return [list(map(list, dict.fromkeys(map(tuple, own))))[:count] for own in found]
