"""Splits a text table into cells, however it was saved."""

import csv
import io
import re
import zipfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from charset_normalizer import from_bytes

from radgloss.cases.limits import check_expansion
from radgloss.cases.sources import Source
from radgloss.errors import InputError

MAX_TABLE_BYTES = 512 * 1024**2
_SEPARATORS = ",\t|;"
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_HEADER_WITHIN = 20
_UTF8_ACCENT = re.compile(rb"[\xc2-\xc5\xce][\x80-\xbf]|\xe2[\x80-\x89][\x80-\xbf]")
_FIRST_SEPARATOR = re.compile(r'^\s*(?:"[^"]*")?[^,\t|;]*([,\t|;])')


class Line(NamedTuple):
    number: int
    cells: list[str]


class Grid(NamedTuple):
    header: list[str] | None
    lines: list[Line]
    separator: str


def _decoded(data: bytes, path: Path) -> str:
    readings = from_bytes(data, cp_isolation=_ENCODINGS, threshold=100, preemptive_behaviour=False)
    text = min(readings, key=lambda each: _ENCODINGS.index(each.encoding), default=None)
    if text is None or "\0" in str(text):
        raise InputError(f"{path}: is not a text table; save it as CSV in UTF-8")
    if text.encoding == "cp1252" and _UTF8_ACCENT.search(data):
        line = data.decode(errors="replace").partition("\ufffd")[0].count("\n") + 1
        raise InputError(f"{path}, line {line}: is not UTF-8, though other accents are; retype that line")
    return str(text)


def _sheet_as_text(data: bytes, path: Path) -> str:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with zipfile.ZipFile(io.BytesIO(data)) as parts:
            check_expansion(len(data), sum(part.file_size for part in parts.infolist()), MAX_TABLE_BYTES)
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        named = (book.get_sheet_by_name(name, load_merged_cells=False) for name in book.sheet_names)
        sheets = {sheet.name: rows for sheet in named if (rows := sheet.to_python(False))}
    except (CalamineError, zipfile.BadZipFile, InputError) as error:
        raise InputError(f"{path}: not a readable workbook ({error})") from None
    if len(sheets) > 1:
        raise InputError(f"{path}: has several sheets ({', '.join(sheets)}); save the right one on its own")
    rows, text = next(iter(sheets.values()), []), io.StringIO()
    csv.writer(text).writerows([int(x) if isinstance(x, float) and x.is_integer() else x for x in row] for row in rows)
    return text.getvalue()


def read_text(file: Source) -> str:
    """A workbook's one sheet comes as CSV."""
    path = Path(file.label)
    try:
        with file.open() as stream:
            if stream.seek(0, io.SEEK_END) > MAX_TABLE_BYTES:
                raise InputError(f"is over the limit of {MAX_TABLE_BYTES // 1024**2} MB for a table")
            stream.seek(0)
            data = stream.read()
    except Exception as error:  # an archive's member can fail in many ways
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}") from None
    return (_sheet_as_text if path.suffix.lower() == ".xlsx" else _decoded)(data, path)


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
