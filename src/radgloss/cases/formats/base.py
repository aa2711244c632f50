"""What a file format provides."""

import re
from collections.abc import Callable
from typing import IO, NamedTuple

from radgloss.schema import Picture

HEAD_BYTES = 512


class Format(NamedTuple):
    extensions: tuple[str, ...]
    signature: re.Pattern[bytes]  # matches the first HEAD_BYTES
    # (file, the least side that the caller needs, whether a cut-off file will do) to the pictures to look at
    read: Callable[[IO[bytes], int | None, bool], list[Picture]]
