"""Label tables and run files become rows."""

import json
import re
import zipfile
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from radgloss.corpus.cells import MAX_TABLE_BYTES, Grid, Line, decode, read_text, split_cells
from radgloss.corpus.spreadsheet import unguard
from radgloss.errors import InputError, counted
from radgloss.images.limits import check_expansion

# What a column holds, by its name in lower case with only the letters kept.
_COLUMN_NAMES = {
    "group": r"(patient|subject|study|article|case|pmc)(id|uid)?|studyinstanceuid|group",
    "file": r"(image|img|picture|figure)?(file|filename|filepath|name|path)|images?|img|picture|figure",
    "id": r"(image|img|file|figure|roco|imageclef\w*)?(id|ids|identifier)",
    "caption": r"(predicted|reference|generated|image)?(captions?|text|description)|report|legend",
    "cuis": r"(predicted|umls|manual)?(cuis?|concepts?|conceptids|labels?|tags)",
    "prompt": r"prompts?|instructions?",
    "split": r"split|subset|partition",
    "grounded": r"grounded",
    "in_domain": r"indomain",
    "error": r"error",
}
_MOST_PARQUET_ROWS = 10_000_000  # repeated values take no room in the file
_CUI = re.compile(r"C\d+")
_CUI_BREAK = re.compile(r"""[\s;,|\[\]'"]+""")


@dataclass(frozen=True, slots=True)
class Row:
    id: str
    line: int
    caption: str | None = None
    cuis: tuple[str, ...] | None = None
    file: str | None = None
    group: str | None = None
    split: str | None = None
    grounded: bool = False
    in_domain: bool | None = None  # only describe's files say
    error: str | None = None
    prompt: str | None = None

    @property
    def malformed_cuis(self) -> list[str]:
        return [repr(cui[:40]) for cui in self.cuis or () if not _CUI.fullmatch(cui)]


@dataclass(frozen=True)
class Table:
    path: Path
    rows: list[Row]

    @property
    def has_captions(self) -> bool:
        return any(row.caption is not None for row in self.rows)

    @property
    def has_concepts(self) -> bool:
        return any(row.cuis is not None for row in self.rows)

    def refuse_repeated_ids(self) -> None:
        if repeated := [id_ for id_, uses in Counter(row.id for row in self.rows).items() if uses > 1]:
            raise InputError(f"{self.path}: {counted(repeated, 'repeated id')}")


def _words_of_cuis(text: str) -> list[str]:
    return [word for word in _CUI_BREAK.split(text.upper()) if word and word != "NAN"]


def column_roles(header: Sequence[str]) -> dict[str, int]:
    roles: dict[str, int] = {}
    for position, title in enumerate(header):
        name = re.sub(r"[^a-z]", "", title.lower()) if len(title) < 60 else ""
        if role := next((role for role, pattern in _COLUMN_NAMES.items() if re.fullmatch(pattern, name)), None):
            roles.setdefault(role, position)
    return roles


def _is_header(cells: list[str]) -> bool:
    roles = column_roles(cells)
    # "image1,Caption 1" is data, though its letters spell column names.
    if any(re.search(r"\d\s*$", cells[position]) for position in roles.values()):
        return False
    return bool(roles.keys() & {"id", "file"} and roles.keys() & {"caption", "cuis"})


def _holds_cuis(cells: Sequence[str]) -> bool:
    """Mostly CUIs. A few other words are then faults to report, not captions."""
    words = [word for cell in cells for word in _words_of_cuis(cell)]
    return sum(bool(_CUI.fullmatch(word)) for word in words) > len(words) / 2


def _without_preamble(lines: list[Line]) -> list[Line]:
    """Drops a title, and a header whose names are unknown, from above the ids."""
    while len(lines) > 1 and " " in lines[0].cells[0].strip() and not "".join(lines[0].cells[1:]).strip():
        lines = lines[1:]
    if len(lines) < 2:
        return lines
    first, numbered = lines[0].cells, all(re.search(r"\d", line.cells[0]) for line in lines[1:50])
    is_unknown_header = not re.search(r"\d", "".join(first)) and all(len(cell.split()) <= 2 for cell in first)
    return lines[1:] if _is_header(first) or (numbered and is_unknown_header) else lines


def _guess_roles(lines: list[Line], path: Path) -> dict[str, int]:
    sample = [line.cells for line in lines[:200]]
    counting = [cells[0].strip() for cells in sample] in ([str(n + k) for n in range(len(sample))] for k in (0, 1))
    seconds = [cells[1].strip() for cells in sample if len(cells) > 2 and not re.search(r"\s", cells[1].strip())]
    has_index = counting and len(set(seconds)) == len(sample) and not _holds_cuis(seconds)
    first = int(has_index)
    values = [" ".join(cells[first + 1 :]) for cells in sample]
    if all(len(cells) <= first + 1 for cells in sample):
        return {"id": first}
    if not "".join(values).strip():
        return {"id": first, "caption" if "caption" in path.name.lower() else "cuis": first + 1}
    return {"id": first, "cuis" if _holds_cuis(values) else "caption": first + 1}


def _record(line: Line, roles: Mapping[str, int], width: int, grid: Grid, path: Path) -> dict[str, str]:
    cells = line.cells
    while len(cells) > width and not cells[-1].strip():
        cells = cells[:-1]
    if len(cells) > width:  # the last column holds an unquoted separator
        if width - 1 not in (roles.get("caption"), roles.get("cuis")):
            raise InputError(f"{path}, line {line.number}: has {len(cells)} fields, but the header has {width}")
        cells = [*cells[: width - 1], grid.separator.join(cells[width - 1 :])]
    return {role: cells[position] if position < len(cells) else "" for role, position in roles.items()}


def _row_from_record(record: Mapping[str, Any], line: int, path: Path) -> Row:
    text = {role: str(value).strip() for role, value in record.items() if value is not None}
    if not (id_ := text.get("id") or text.get("file")):
        raise InputError(f"{path}, line {line}: has no id")
    return Row(
        id_,
        line,
        caption=text.get("caption"),
        cuis=tuple(_words_of_cuis(text["cuis"])) if "cuis" in text else None,
        file=text.get("file") or None,
        group=text.get("group") or None,
        split=text.get("split") or None,
        grounded=text.get("grounded", "").lower() == "true",
        in_domain={"true": True, "false": False}.get(text.get("in_domain", "").lower()),
        error=text.get("error") or None,
        prompt=text.get("prompt") or None,
    )


def _text_rows(text: str, path: Path) -> list[Row]:
    grid = split_cells(text, path, _is_header)
    if grid.header:
        roles, lines = column_roles(grid.header), grid.lines
        width = max(position for position, title in enumerate(grid.header) if title.strip()) + 1
    else:
        lines = _without_preamble(grid.lines)
        roles = _guess_roles(lines, path) if lines else {"id": 0}
        width = max(roles.values()) + 1
    records = ((line.number, _record(line, roles, width, grid, path)) for line in lines)
    if grid.header and "in_domain" in grid.header:  # written by describe
        records = ((number, {role: unguard(cell) for role, cell in record.items()}) for number, record in records)
    return [_row_from_record(record, number, path) for number, record in records]


def _row_from_object(values: Mapping[str, Any], line: int, path: Path) -> Row:
    names = list(values)
    record = {role: values[names[position]] for role, position in column_roles(names).items()}
    if isinstance(concepts := record.get("cuis"), list):
        record["cuis"] = ";".join(str(each.get("cui") if isinstance(each, dict) else each) for each in concepts)
    return _row_from_record(record, line, path)


def _jsonl_rows(text: str, path: Path) -> list[Row]:
    rows = []
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            try:
                values = dict(json.loads(line))
            except ValueError, TypeError, RecursionError:
                raise InputError(f"{path}, line {number}: is not a JSON object") from None
            rows.append(_row_from_object(values, number, path))
    return rows


def _parquet_rows(path: Path) -> list[Row]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        file = pq.ParquetFile(path)
        fields = [field.name for field in file.schema_arrow if not pa.types.is_struct(field.type)]
        wanted = [fields[position] for position in column_roles(fields).values()]
        groups = (file.metadata.row_group(number) for number in range(file.num_row_groups))
        chunks = (group.column(number) for group in groups for number in range(group.num_columns))
        size = sum(each.total_uncompressed_size for each in chunks if each.path_in_schema.split(".")[0] in wanted)
        if size > MAX_TABLE_BYTES or file.metadata.num_rows > _MOST_PARQUET_ROWS:
            raise InputError(
                f"{path}: is over the limit of {MAX_TABLE_BYTES // 1024**2} MB or {_MOST_PARQUET_ROWS:,} rows"
            )
        records = file.read(columns=wanted).to_pylist()
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"{path}: not a readable Parquet file ({error})") from None
    return [_row_from_object(record, number, path) for number, record in enumerate(records, 1)]


def _zipped_text(path: Path) -> str:
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
            if len(members) != 1 or members[0].file_size > MAX_TABLE_BYTES:
                raise InputError(f"a zipped table must be one file of at most {MAX_TABLE_BYTES // 1024**2} MB")
            check_expansion(members[0].compress_size, members[0].file_size)
            data = archive.read(members[0])
    except Exception as error:  # zipfile raises many kinds
        raise InputError(f"{path}: {error}") from None
    return decode(data, path)


def read_table(path: Path, check_cuis: bool = True) -> Table:
    """Reads CSV with any usual separator, JSONL, Parquet or a zipped submission."""
    suffix = path.suffix.lower()
    if suffix == ".parquet":
        rows = _parquet_rows(path)
    else:
        text = _zipped_text(path) if suffix == ".zip" else read_text(path)
        rows = _jsonl_rows(text, path) if suffix == ".jsonl" else _text_rows(text, path)
    if not rows:
        raise InputError(f"{path}: has no rows")
    if check_cuis and (wrong := [f"line {row.line}: {cui}" for row in rows for cui in row.malformed_cuis]):
        raise InputError(f"{path}: a CUI is C followed by digits, but it has {counted(wrong, 'other value')}")
    return Table(path, rows)


def read_pairs(path: Path, key: str, value: str) -> dict[str, str]:
    """Two columns of a side table, found by patterns for their names; else its first two."""

    def positions(cells: list[str]) -> list[int | None]:
        return [
            next((at for at, cell in enumerate(cells) if re.search(name, cell, re.I)), None) for name in (key, value)
        ]

    grid = split_cells(read_text(path), path, lambda cells: len(set(positions(cells)) - {None}) == 2)
    left, right = (at or 0 for at in positions(grid.header)) if grid.header else (0, 1)
    lines = (line.cells for line in grid.lines if len(line.cells) > max(left, right))
    return {cells[left].strip(): cells[right].strip() for cells in lines}
