"""Splits a text table into cells, however it was saved."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from bs4 import UnicodeDammit

from radgloss.errors import InputError

MAX_TABLE_BYTES = 512 * 1024**2
_SEPARATORS = ",\t|;"
_HEADER_WITHIN = 20
_FIRST_SEPARATOR = re.compile(r'^\s*(?:"[^"]*")?[^,\t|;]*([,\t|;])')


class Line(NamedTuple):
    number: int
    cells: list[str]


class Grid(NamedTuple):
    header: list[str] | None
    lines: list[Line]
    separator: str


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_TABLE_BYTES:
            raise InputError(f"{path}: is over the limit of {MAX_TABLE_BYTES // 1024**2} MB for a table")
        return decode(path.read_bytes(), path)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None


def decode(data: bytes, path: Path) -> str:
    text = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"]).unicode_markup if data else ""
    if text is None or "\0" in text:
        raise InputError(f"{path}: is not a text table; save it as CSV in UTF-8")
    return text


def _lines(text: str, separator: str, quoted: bool = True, strict: bool = False) -> Iterator[Line]:
    reader = csv.reader(
        io.StringIO(text, newline=""),
        delimiter=separator,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=False,
        strict=strict,
    )
    number = 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                yield Line(number, cells)
            number = reader.line_num + 1
    except csv.Error as error:
        raise csv.Error(f"line {number}: broken quoting ({error})") from None


def _all_lines(text: str, separator: str) -> list[Line]:
    if separator in ",;":  # people type a space between a separator and a quoted cell
        edge = rf"[^{separator}\r\n]"
        text = re.sub(rf'(?<!{edge}) *+("(?:[^"]++|"")*+") *+(?!{edge})', r"\1", text) if '"' in text else text
        return list(_lines(text, separator, strict=True))
    try:
        return list(_lines(text, separator, strict=True))
    except csv.Error:  # the tab and pipe formats have no quoting, so a caption may start with a quote mark
        return list(_lines(text, separator, quoted=False))


def _separator_after_ids(rows: Iterable[str]) -> str:
    firsts = Counter(match[1] for row in rows if (match := _FIRST_SEPARATOR.match(row)))
    return firsts.most_common(1)[0][0] if firsts else ","


def split_cells(text: str, path: Path, is_header: Callable[[list[str]], bool]) -> Grid:
    """Anything above a recognised header is a title, and is dropped."""
    start = text[:65536]
    try:
        for separator in _SEPARATORS:
            for line in islice(_lines(start, separator), _HEADER_WITHIN):
                if is_header(line.cells):
                    below = "".join(islice(io.StringIO(text, newline=""), line.number, None))
                    return Grid(line.cells, _all_lines("\n" * line.number + below, separator), separator)
        separator = _separator_after_ids(start.split("\n")[:200])
        return Grid(None, _all_lines(text, separator), separator)
    except csv.Error as error:
        raise InputError(f"{path}: {error}") from None
