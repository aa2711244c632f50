"""Descriptions, as JSONL rows, written in each format."""

import csv
import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from radgloss.corpus.spreadsheet import guard
from radgloss.errors import UsageError
from radgloss.files import atomic_file
from radgloss.outputs.report import Card, Cards, write_page
from radgloss.threads import batched

Row = Mapping[str, Any]

FORMATS = (".jsonl", ".csv", ".parquet", ".html")
MOST_GALLERY_IMAGES = 5000
_CSV_COLUMNS = (
    "id",
    "path",
    "cuis",
    "names",
    "scores",
    "caption",
    "in_domain",
    "grounded",
    "frame",
    "slices",
    "note",
    "error",
)


def check_format(out: Path, images: int, with_embeddings: bool) -> None:
    suffix = out.suffix.lower()
    if suffix not in FORMATS:
        raise UsageError(f"{out}: the extension picks the format, and is one of {', '.join(FORMATS)}")
    if with_embeddings and suffix not in (".jsonl", ".parquet"):
        raise UsageError(f"{out}: embeddings go to .parquet or .jsonl")
    if suffix == ".html" and images > MOST_GALLERY_IMAGES:
        raise UsageError(f"{out}: a page holds at most {MOST_GALLERY_IMAGES:,} images; index and serve larger sets")


def write_csv(out: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A table for people: text cannot run as a formula."""
    with (
        atomic_file(out) as temporary,
        temporary.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(map(guard, header))
        writer.writerows([guard(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)


def _csv_cells(row: Row) -> list[object]:
    concepts = row.get("concepts", ())
    cells = {f"{key}s": ";".join(str(concept[key]) for concept in concepts) for key in ("cui", "name", "score")}
    values = (cells.get(column, row.get(column)) for column in _CSV_COLUMNS)
    return [str(value).lower() if isinstance(value, bool) else value for value in values]


def _write_jsonl(out: Path, rows: Iterable[Row]) -> None:
    with atomic_file(out) as temporary, temporary.open("w", encoding="utf-8", newline="") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)


def _encodable(value: Any) -> Any:
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value


def _write_parquet(out: Path, rows: Iterable[Row], with_embeddings: bool) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    concept = pa.struct({"cui": pa.string(), "name": pa.string(), "score": pa.float64()})
    columns = {"id": pa.string(), "path": pa.string(), "concepts": pa.list_(concept), "caption": pa.string()}
    columns |= dict.fromkeys(("in_domain", "grounded"), pa.bool_()) | dict.fromkeys(
        ("frame", "frames", "slices"), pa.int32()
    )
    columns |= dict.fromkeys(("note", "error"), pa.string()) | (
        {"embedding": pa.list_(pa.float32())} if with_embeddings else {}
    )
    schema = pa.schema(columns)
    with atomic_file(out) as temporary, pq.ParquetWriter(temporary, schema) as writer:
        for batch in batched(({key: _encodable(value) for key, value in row.items()} for row in rows), 2048):
            writer.write_table(pa.Table.from_pylist(batch, schema))


def remarks(row: Row) -> str:
    """All that a reader should know about a row besides its concepts and caption."""
    parts = [
        row.get("error"),
        "outside the model's domain" if row.get("in_domain") is False else None,
        f"frame {row['frame']} of {row['frames']}" if "frame" in row else None,
        f"series of {row['slices']} files" if "slices" in row else None,
        row.get("note"),
    ]
    return "; ".join(filter(None, parts))


def concept_labels(row: Row) -> list[str]:
    return [f"{concept['name']} ({concept['score']:.2f})" for concept in row.get("concepts", ())]


def _card(row: Row, images: Mapping[str, Any]) -> Card:
    lines = [(label, text) for label, text in (("Draft caption", row.get("caption")), ("Note", remarks(row))) if text]
    return Card(row["id"], None if "error" in row else images.get(row["id"]), concept_labels(row), lines)


def write_rows(out: Path, rows: Iterable[Row], images: Mapping[str, Any], with_embeddings: bool = False) -> None:
    suffix = out.suffix.lower()
    if suffix == ".jsonl":
        _write_jsonl(out, rows)
    elif suffix == ".csv":
        write_csv(out, _CSV_COLUMNS, map(_csv_cells, rows))
    elif suffix == ".parquet":
        _write_parquet(out, rows, with_embeddings)
    else:
        write_page(out, "Descriptions", [Cards("Images", (_card(row, images) for row in rows))], has_images=True)
