"""Pairs ids that may be written as file names or paths."""

import unicodedata
from collections.abc import Iterable

from radgloss.cases.sources import without_image_extension


def as_path(name: str) -> str:
    """macOS decomposes the accents in file names, and Windows has its own separator."""
    return unicodedata.normalize("NFC", name).replace("\\", "/").removeprefix("./")


def _tails(name: str) -> list[str]:
    """Longest first: 'a/b.jpg', 'b.jpg'."""
    parts = as_path(name).split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


def _spellings(tails: list[str]) -> list[str]:
    return list(dict.fromkeys(spelling for tail in tails for spelling in (tail, without_image_extension(tail))))


class Lookup[T]:
    """Two paths match if one is the whole end of the other, so p2/scan.png never matches p1/scan.png."""

    def __init__(self, entries: Iterable[tuple[str, T]]) -> None:
        self._exact: dict[str, list[T]] = {}
        self._by_whole: dict[str, list[T]] = {}
        self._by_end: dict[str, list[T]] = {}
        for name, value in entries:
            tails = _tails(name)
            for table, keys in ((self._exact, tails[:1]), (self._by_whole, _spellings(tails[:1]))):
                for key in keys:
                    table.setdefault(key, []).append(value)
            for key in _spellings(tails):
                self._by_end.setdefault(key, []).append(value)

    def candidates(self, name: str) -> list[T]:
        """More than one means that the name is ambiguous."""
        whole, *ends = _tails(name)
        tries = [(self._exact, whole), *((self._by_end, key) for key in _spellings([whole]))]
        tries += [(self._by_whole, key) for key in _spellings(ends)]
        return next((table[key] for table, key in tries if key in table), [])

    def get(self, name: str) -> T | None:
        found = self.candidates(name)
        return found[0] if len(found) == 1 else None
