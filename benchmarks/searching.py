"""index and search, on real figures and on a million made-up vectors."""

import numpy as np

import radgloss
from benchmarks.timing import Result, call, command, python
from radgloss.neighbours.vectors import Vectors, training_size

MILLION, CHUNK, QUERIES = 1_000_000, 50_000, 50
_QUERY_ONCE = """
import sys, numpy
from radgloss.neighbours.vectors import Vectors
Vectors.read(open(sys.argv[1], "rb")).nearest(numpy.ones(int(sys.argv[2])), 10)
"""


def _like(real, count, seed):
    """Real embeddings, each blended with a second one and with noise."""
    random = np.random.default_rng(seed)
    first, second = real[random.integers(len(real), size=(2, count))]
    vectors = first + 0.5 * second + random.standard_normal(first.shape, np.float32) * np.float32(0.3 * real.std())
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def _million(workspace, real):
    queries, best = _like(real, QUERIES, 0), []

    def batches():
        for start in range(0, MILLION, CHUNK):
            vectors = _like(real, CHUNK, 1 + start)
            scores = queries @ vectors.T
            top = np.argpartition(-scores, 10)[:, :10]
            best.append((np.take_along_axis(scores, top, 1), start + top))
            yield np.arange(start, start + CHUNK), vectors

    index = Vectors.build(MILLION, _like(real, training_size(MILLION), MILLION), batches())
    scores, ids = map(np.hstack, zip(*best, strict=True))
    exact, found = np.take_along_axis(ids, np.argsort(-scores)[:, :10], 1), []
    timing = call(lambda: found.append(dict(index.nearest(queries[len(found)], 10))), QUERIES)
    recall = np.mean([id_ in own for own, true in zip(found, exact, strict=True) for id_ in true])
    index.write(file := workspace.scratch / "million.faiss")
    memory = python("-c", _QUERY_ONCE, file, real.shape[1]).megabytes
    return Result(f"A query of a million vectors, recall@10 {recall:.3f}", timing._replace(megabytes=memory))


def measure(workspace):
    train, out, query = workspace.data / "roco-mini/train", workspace.scratch / "index", workspace.originals[0]
    timing, index = command("index", train, "--out", out), radgloss.Index(out)
    yield Result(f"`index`, {len(index):,} small figures", timing, images=len(index))
    yield Result("`index` again, nothing changed", command("index", train, "--out", out))
    yield Result("`search` by image", command("search", out, query, repeats=3))
    yield Result("`search` by words", command("search", out, "chest x-ray", repeats=3))
    yield Result("Search by image in Python, once loaded", call(lambda: index.search(query), 9))
    yield _million(workspace, np.stack([each.embedding for each in index.model.describe(train, only="concepts")]))
