"""Descriptions, as JSONL rows, written in each format. A new format is added to _WRITERS."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, get_args, get_origin

from radgloss.datasets.spreadsheet import write_csv
from radgloss.errors import UsageError, require_extra
from radgloss.reports.blocks import Card, Cards, write_page
from radgloss.reports.text import attribute_labels, concept_labels, remarks
from radgloss.schema import IDENTIFIERS, ROW_FIELDS, Concept
from radgloss.storage.files import atomic_file
from radgloss.threads import batched

Row = Mapping[str, Any]
MOST_GALLERY_IMAGES = 5000


class Extras(NamedTuple):
    """What a writer needs besides the rows."""

    attributes: Sequence[str] = ()  # each gets two columns
    images: Mapping[str, Any] = {}  # by id
    embeddings: bool = False
    identifiers: bool = False
    candidates: bool = False

    @property
    def columns(self) -> dict[str, Any]:
        """A table's columns and their types."""
        left_out = ("attributes", *(() if self.identifiers else IDENTIFIERS), *["candidates"] * (not self.candidates))
        own = {each.name: each.type for each in ROW_FIELDS if each.name not in left_out}
        pairs = (pair for name in self.attributes for pair in ((name, str), (f"{name}_score", float)))
        return own | dict(pairs) | ({"embedding": list[float]} if self.embeddings else {})


def _flat(row: Row) -> dict[str, Any]:
    cells = dict(row)
    for name, attribute in cells.pop("attributes", {}).items():
        cells[name], cells[f"{name}_score"] = attribute["value"], attribute["score"]
    return cells


def _write_jsonl(out: Path, rows: Iterable[Row], _: Extras) -> None:
    with atomic_file(out) as temporary, temporary.open("w", encoding="utf-8", newline="") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)


def _cell(value: Any) -> object:
    match value:
        case list():
            return ";".join(str(_cell(each)) for each in value)
        case dict():
            return ":".join(map(str, value.values()))
    return str(value).lower() if isinstance(value, bool) else value


def _write_csv(out: Path, rows: Iterable[Row], extras: Extras) -> None:
    header = [
        each for name in extras.columns for each in (["cuis", "names", "scores"] if name == "concepts" else [name])
    ]

    def cells(row: Row) -> list[object]:
        flat = _flat(row) | {f"{key}s": [each[key] for each in row.get("concepts", ())] for key in Concept._fields}
        return [_cell(flat.get(column)) for column in header]

    write_csv(out, header, map(cells, rows))


def _encodable(value: Any) -> Any:
    if isinstance(value, list) and value and isinstance(value[0], str):
        return list(map(_encodable, value))
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value


def _write_parquet(out: Path, rows: Iterable[Row], extras: Extras) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    def arrow_type(kind: Any) -> Any:
        if hasattr(kind, "_fields"):
            return pa.struct({name: arrow_type(own) for name, own in kind.__annotations__.items()})
        if get_origin(kind) is list:
            return pa.list_(pa.float32() if kind == list[float] else arrow_type(get_args(kind)[0]))
        plain = {str: pa.string(), bool: pa.bool_(), int: pa.int32(), float: pa.float64()}
        return plain[kind] if kind in plain else arrow_type(get_args(kind)[0])  # optional

    schema = pa.schema({name: arrow_type(kind) for name, kind in extras.columns.items()})
    with atomic_file(out) as temporary, pq.ParquetWriter(temporary, schema) as writer:
        for batch in batched(({key: _encodable(value) for key, value in _flat(row).items()} for row in rows), 2048):
            writer.write_table(pa.Table.from_pylist(batch, schema))


def _write_html(out: Path, rows: Iterable[Row], extras: Extras) -> None:
    def card(row: Row) -> Card:
        lines = {
            "Draft caption": row.get("caption"),
            "Attributes": "; ".join(attribute_labels(row)),
            "Note": remarks(row),
        }
        image = None if "error" in row else extras.images.get(row["id"])
        return Card(row["id"], image, concept_labels(row), [(label, text) for label, text in lines.items() if text])

    write_page(out, "Descriptions", [Cards("Images", map(card, rows))], has_images=True)


_WRITERS: dict[str, Callable[[Path, Iterable[Row], Extras], None]] = {
    ".jsonl": _write_jsonl,
    ".csv": _write_csv,
    ".parquet": _write_parquet,
    ".html": _write_html,
}


def check_format(out: Path, images: int, with_lists: bool) -> None:
    if (suffix := out.suffix.lower()) not in _WRITERS:
        raise UsageError(f"{out}: the extension picks the format, and is one of {', '.join(_WRITERS)}")
    if with_lists and suffix not in (".jsonl", ".parquet"):
        raise UsageError(f"{out}: embeddings and candidates go to .parquet or .jsonl")
    if suffix == ".html" and images > MOST_GALLERY_IMAGES:
        raise UsageError(f"{out}: a page holds at most {MOST_GALLERY_IMAGES:,} images; index and serve larger sets")
    if suffix == ".parquet":
        require_extra("parquet", f"{out}: Parquet", "pyarrow")


def write_rows(out: Path, rows: Iterable[Row], extras: Extras | None = None) -> None:
    _WRITERS[out.suffix.lower()](out, rows, extras or Extras())
