"""Streaming work on threads. Decoders and graph runtimes release the GIL."""

import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

CORES = max(1, int(os.environ.get("RADGLOSS_THREADS") or os.process_cpu_count() or 1))
WORKERS = min(CORES, 8)


def batched[T](items: Iterable[T], size: int) -> Iterator[list[T]]:
    """As lists, which NumPy takes for rows where it would take a tuple for axes."""
    return map(list, itertools.batched(items, size, strict=False))


def ordered_map[T, R](function: Callable[[T], R], items: Iterable[T], workers: int = WORKERS) -> Iterator[R]:
    """Like `map`, on threads, and never more than two items a worker ahead of the reader."""
    pool = ThreadPoolExecutor(workers)
    try:
        yield from pool.map(function, items, buffersize=2 * workers)
    finally:
        pool.shutdown(cancel_futures=True)
