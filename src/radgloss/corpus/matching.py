"""Pairs ids that may be written as file names or paths."""

from collections.abc import Iterable

from radgloss.images.sources import without_image_extension


def _spellings(name: str) -> list[str]:
    """Most specific first: 'a/b.jpg', 'a/b', 'b.jpg', 'b'."""
    parts = name.replace("\\", "/").split("/")
    tails = ("/".join(parts[start:]) for start in range(len(parts)))
    return list(dict.fromkeys(spelling for tail in tails for spelling in (tail, without_image_extension(tail))))


class Lookup[T]:
    def __init__(self, entries: Iterable[tuple[str, T]]) -> None:
        self._exact: dict[str, T] = {}
        self._loose: dict[str, list[T]] = {}
        for name, value in entries:
            self._exact[name] = value
            for spelling in _spellings(name):
                self._loose.setdefault(spelling, []).append(value)

    def candidates(self, name: str) -> list[T]:
        """More than one means that the name is ambiguous."""
        if name in self._exact:
            return [self._exact[name]]
        return next((self._loose[spelling] for spelling in _spellings(name) if spelling in self._loose), [])

    def get(self, name: str) -> T | None:
        found = self.candidates(name)
        return found[0] if len(found) == 1 else None
