"""Notices and progress bars, on standard error."""

import logging
import sys
import time
from collections.abc import Iterable, Iterator
from datetime import timedelta

log = logging.getLogger("radgloss")
_SECONDS_BETWEEN_LINES = 30


def track[T](items: Iterable[T], label: str, total: int) -> Iterator[T]:
    """A bar with the time left on a terminal, and an occasional line elsewhere."""
    if sys.stderr.isatty() and log.isEnabledFor(logging.INFO):
        from rich.console import Console
        from rich.progress import Progress

        with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
            yield from bar.track(items, total=total, description=label)
        return
    started = reported = time.monotonic()
    for done, item in enumerate(items, 1):
        yield item
        if (now := time.monotonic()) - reported > _SECONDS_BETWEEN_LINES:
            left = timedelta(seconds=round((now - started) / done * (total - done)))
            log.info("%s: %d of %d, %s left", label, done, total, left)
            reported = now
