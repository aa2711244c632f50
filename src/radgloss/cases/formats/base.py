"""What a file format provides."""

from collections.abc import Callable
from typing import IO, Literal, NamedTuple

from radgloss.cases.planes import sample_places
from radgloss.schema import Picture

HEAD_BYTES = 512


class Request(NamedTuple):
    name: str  # the file's
    open_beside: Callable[[str], IO[bytes]]  # another file in its folder, by name
    least_side: int | None  # that the caller needs
    allow_truncated: bool
    only: int | Literal["middle"] | None  # one frame or slice, from 0, in place of a sample

    def places(self, count: int, length_mm: float = 0) -> list[int]:
        if self.only is None:
            return sample_places(count, length_mm)
        return [count // 2 if self.only == "middle" else min(self.only, count - 1)]


class Format(NamedTuple):
    extensions: tuple[str, ...]
    recognises: Callable[[bytes], object]  # from the first HEAD_BYTES
    read: Callable[[IO[bytes], Request], list[Picture]]  # the pictures to look at
