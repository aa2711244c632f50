"""Label tables and run files become rows."""

import json
import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from radgloss.cases.sources import Source, file_source, files_below
from radgloss.datasets.cells import MAX_TABLE_BYTES, Line, read_text, split_cells
from radgloss.datasets.columns import (
    CUI,
    Choice,
    column_roles,
    holds_cuis,
    is_attribute_table,
    is_header,
    is_own_output,
    words_of_cuis,
)
from radgloss.datasets.spreadsheet import unguard
from radgloss.errors import InputError, counted, require_extra
from radgloss.ontology.attributes import spelled

_MOST_PARQUET_ROWS = 10_000_000  # repeated values take no room in the file
_SAMPLE_ROWS = 200
_NO_CHOICE = Choice()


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
    attributes: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    candidates: tuple[str, ...] = ()  # the best few captions

    @property
    def malformed_cuis(self) -> list[str]:
        return [repr(cui[:40]) for cui in self.cuis or () if not CUI.fullmatch(cui)]


@dataclass(frozen=True)
class Table:
    path: Path
    rows: list[Row]
    titles: Sequence[str] = ()

    @property
    def has_captions(self) -> bool:
        return any(row.caption is not None for row in self.rows)

    @property
    def has_concepts(self) -> bool:
        return any(row.cuis is not None for row in self.rows)

    @property
    def has_attributes(self) -> bool:
        return any(row.attributes for row in self.rows)

    @property
    def has_labels(self) -> bool:
        return self.has_captions or self.has_concepts or self.has_attributes

    @property
    def is_own_output(self) -> bool:
        return is_own_output(self.titles)

    def refuse_repeated_ids(self) -> None:
        if repeated := [id_ for id_, uses in Counter(row.id for row in self.rows).items() if uses > 1]:
            raise InputError(f"{self.path}: {counted(repeated, 'repeated id')}")


def _without_preamble(lines: list[Line]) -> list[Line]:
    """Drops a title, and a header whose names are unknown, from above the ids."""
    while len(lines) > 1 and " " in lines[0].cells[0].strip() and not "".join(lines[0].cells[1:]).strip():
        lines = lines[1:]
    if len(lines) < 2:
        return lines
    first, numbered = lines[0].cells, all(re.search(r"\d", line.cells[0]) for line in lines[1:50])
    is_unknown_header = not re.search(r"\d", "".join(first)) and all(len(cell.split()) <= 2 for cell in first)
    return lines[1:] if numbered and is_unknown_header else lines


def _guess_roles(lines: list[Line], path: Path) -> dict[str, int]:
    sample = [line.cells for line in lines[:_SAMPLE_ROWS]]
    counting = [cells[0].strip() for cells in sample] in ([str(n + k) for n in range(len(sample))] for k in (0, 1))
    seconds = [cells[1].strip() for cells in sample if len(cells) > 2 and not re.search(r"\s", cells[1].strip())]
    has_index = counting and len(set(seconds)) == len(sample) and not holds_cuis(seconds)
    first = int(has_index)
    values = [" ".join(cells[first + 1 :]) for cells in sample]
    if all(len(cells) <= first + 1 for cells in sample):
        return {"id": first}
    if not "".join(values).strip():
        return {"id": first, "caption" if "caption" in path.name.lower() else "cuis": first + 1}
    return {"id": first, "cuis" if holds_cuis(values) else "caption": first + 1}


def _fitted(line: Line, roles: Mapping[str, int], width: int, separator: str, path: Path) -> list[str]:
    cells = line.cells
    while len(cells) > width and not cells[-1].strip():
        cells = cells[:-1]
    if len(cells) <= width:
        return cells + [""] * (width - len(cells))
    if width - 1 not in (roles.get("caption"), roles.get("cuis")):
        raise InputError(f"{path}, line {line.number}: has {len(cells)} fields, but the header has {width}")
    return [*cells[: width - 1], separator.join(cells[width - 1 :])]  # the last column holds an unquoted separator


def _attribute_values(name: str, text: str) -> tuple[str, ...]:
    values = (value.strip() for value in text.split(";"))
    return tuple(spelled(name, value) for value in values if value and value.lower() != "none")


def _row(cells: Sequence[str | None], line: int, roles: Mapping[str, int], named: Mapping[str, int], path: Path) -> Row:
    text = {role: cell.strip() for role, at in roles.items() if (cell := cells[at]) is not None}
    if not (id_ := text.get("id") or text.get("file")):
        raise InputError(f"{path}, line {line}: has no id")
    return Row(
        id_,
        line,
        caption=text.get("caption"),
        cuis=tuple(words_of_cuis(text["cuis"])) if "cuis" in text else None,
        file=text.get("file") or None,
        group=text.get("group") or None,
        split=text.get("split") or None,
        grounded=text.get("grounded", "").lower() == "true",
        in_domain={"true": True, "false": False}.get(text.get("in_domain", "").lower()),
        error=text.get("error") or None,
        prompt=text.get("prompt") or None,
        attributes={
            name: _attribute_values(name, cell) for name, at in named.items() if (cell := cells[at] or "").strip()
        },
    )


def _text_table(text: str, path: Path, choice: Choice) -> Table:
    grid, named = split_cells(text, path, lambda cells: is_header(cells, path, choice)), dict[str, int]()
    if grid.header:
        lines, sample = grid.lines, [line.cells for line in grid.lines[:_SAMPLE_ROWS]]
        roles, named = column_roles(grid.header, lambda at: [own[at] for own in sample if at < len(own)], path, choice)
        width = max(position for position, title in enumerate(grid.header) if title.strip()) + 1
    elif is_attribute_table(path):
        raise InputError(f"{path}: needs a header that names the column of ids and each attribute")
    else:
        lines = _without_preamble(grid.lines)
        roles = _guess_roles(lines, path) if lines else {"id": 0}
        width = max(roles.values()) + 1
    guarded = range(width) if is_own_output(grid.header or ()) else [roles["id"]] if "id" in roles else []
    rows = []
    for line in lines:
        cells = _fitted(line, roles, width, grid.separator, path)
        for at in guarded:
            cells[at] = unguard(cells[at])
        rows.append(_row(cells, line.number, roles, named, path))
    return Table(path, rows, grid.header or ())


def _cell(value: Any) -> str | None:
    if isinstance(value, list):
        return ";".join(str(each.get("cui") if isinstance(each, dict) else each) for each in value)
    return None if value is None else str(value)


def _object_table(objects: Mapping[int, dict[str, Any]], path: Path, choice: Choice) -> Table:
    for values in objects.values():
        if isinstance(nested := values.pop("attributes", None), dict):  # as describe's JSONL has them
            for name, each in nested.items():
                values |= {name: each.get("value") if isinstance(each, dict) else each, f"{name}_score": None}
        values.pop("embedding", None)
    lists = (values.pop("candidates", None) for values in objects.values())
    candidates = [tuple(map(str, own)) if isinstance(own, list) else () for own in lists]
    titles = list(dict.fromkeys(title for values in objects.values() for title in values))
    lines = {number: [_cell(values.get(title)) for title in titles] for number, values in objects.items()}
    sample = list(lines.values())[:_SAMPLE_ROWS]
    roles, named = column_roles(titles, lambda at: [cells[at] or "" for cells in sample], path, choice)
    rows = (_row(cells, number, roles, named, path) for number, cells in lines.items())
    return Table(
        path, [replace(row, candidates=own) if own else row for row, own in zip(rows, candidates, strict=True)], titles
    )


def _jsonl_objects(text: str, path: Path) -> dict[int, dict[str, Any]]:
    objects: dict[int, dict[str, Any]] = {}
    for number, line in enumerate(text.split("\n"), 1):
        try:
            objects |= {number: {str(key): value for key, value in json.loads(line).items()}} if line.strip() else {}
        except ValueError, AttributeError, RecursionError:
            raise InputError(f"{path}, line {number}: is not a JSON object") from None
    return objects


def _parquet_objects(source: Source) -> dict[int, dict[str, Any]]:
    require_extra("parquet", f"{source.label}: Parquet", "pyarrow")
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with source.open() as stream:
            file = pq.ParquetFile(stream)
            fields = (
                each for each in file.schema_arrow if not (pa.types.is_struct(each.type) or each.type == pa.binary())
            )
            wanted = [each.name for each in fields if each.name != "embedding"]
            groups = (file.metadata.row_group(number) for number in range(file.num_row_groups))
            chunks = (group.column(number) for group in groups for number in range(group.num_columns))
            size = sum(each.total_uncompressed_size for each in chunks if each.path_in_schema.split(".")[0] in wanted)
            if size > MAX_TABLE_BYTES or file.metadata.num_rows > _MOST_PARQUET_ROWS:
                limit = f"{MAX_TABLE_BYTES // 1024**2} MB or {_MOST_PARQUET_ROWS:,} rows"
                raise InputError(f"{source.label}: is over the limit of {limit}")
            return dict(enumerate(file.read(columns=wanted).to_pylist(), 1))
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"{source.label}: not a readable Parquet file ({error})") from None


def _only_member(archive: str) -> Source:
    """The macOS Finder adds hidden files of its own."""
    members = [each for each in files_below(archive) if not os.path.basename(each.label).startswith(("._", ".DS_"))]
    if len(members) != 1:
        raise InputError(f"{archive}: a zipped table must be one file, and this holds {len(members):,}")
    return members[0]


def read_table(file: Path | Source, check_cuis: bool = True, choice: Choice = _NO_CHOICE) -> Table:
    """Reads CSV with any usual separator, .xlsx, JSONL, Parquet or a zipped submission."""
    source = file if isinstance(file, Source) else file_source(str(file))
    if (path := Path(source.label)).suffix.lower() == ".zip":
        source = _only_member(source.label)
    match Path(source.label).suffix.lower():
        case ".parquet":
            table = _object_table(_parquet_objects(source), path, choice)
        case ".jsonl":
            table = _object_table(_jsonl_objects(read_text(source), path), path, choice)
        case _:
            table = _text_table(read_text(source), path, choice)
    if not table.rows:
        raise InputError(f"{path}: has no rows")
    if check_cuis and (wrong := [f"line {row.line}: {cui}" for row in table.rows for cui in row.malformed_cuis]):
        raise InputError(f"{path}: a CUI is C followed by digits, but it has {counted(wrong, 'other value')}")
    return table


def read_tables(paths: Sequence[Path], choice: Choice, check_cuis: bool = True) -> list[Table]:
    """Each column that the user has named must be in one of them."""
    tables = [read_table(path, check_cuis, choice) for path in paths]
    if absent := set(choice.titles) - {title.strip() for table in tables for title in table.titles}:
        raise InputError(f"{paths[0]}: has no column {min(absent)!r}")
    return tables


def read_pairs(file: Path | Source, key: str, value: str) -> dict[str, str]:
    """Two columns of a side table, found by patterns for their names; else its first two."""

    def positions(cells: list[str]) -> list[int | None]:
        return [
            next((at for at, cell in enumerate(cells) if re.search(name, cell, re.I)), None) for name in (key, value)
        ]

    source = file if isinstance(file, Source) else file_source(str(file))
    grid = split_cells(read_text(source), Path(source.label), lambda cells: len(set(positions(cells)) - {None}) == 2)
    left, right = (at or 0 for at in positions(grid.header)) if grid.header else (0, 1)
    lines = (line.cells for line in grid.lines if len(line.cells) > max(left, right))
    return {cells[left].strip(): cells[right].strip() for cells in lines}
