"""What a file format provides."""

from collections.abc import Callable
from typing import IO, NamedTuple

from radgloss.cases.planes import sample_places
from radgloss.schema import Picture

HEAD_BYTES = 512


class Request(NamedTuple):
    name: str  # the file's
    open_beside: Callable[[str], IO[bytes]]  # another file in its folder, by name
    least_side: int | None  # that the caller needs
    allow_truncated: bool
    only_middle: bool  # of several frames

    def places(self, count: int, length_mm: float = 0) -> list[int]:
        return [count // 2] if self.only_middle else sample_places(count, length_mm)


class Format(NamedTuple):
    extensions: tuple[str, ...]
    recognises: Callable[[bytes], object]  # from the first HEAD_BYTES
    read: Callable[[IO[bytes], Request], list[Picture]]  # the pictures to look at
