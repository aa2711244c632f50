"""Images inside Parquet shards, read in place."""

import threading
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from radgloss.cases.limits import MAX_UNPACKED_BYTES
from radgloss.cases.sources import Source
from radgloss.datasets.tables import Table
from radgloss.errors import InputError

_READING = threading.Lock()


@lru_cache(maxsize=4)
def _image_column(path: Path, modified: int, group: int) -> pa.ChunkedArray:
    file = pq.ParquetFile(path)
    if file.metadata.row_group(group).total_byte_size > MAX_UNPACKED_BYTES:
        raise InputError(f"its row group unpacks to more than the limit of {MAX_UNPACKED_BYTES:,} bytes")
    return file.read_row_group(group, columns=["image"])["image"]


@dataclass(frozen=True, slots=True)
class ShardCell:
    path: Path
    group: int
    row: int

    def read_bytes(self) -> bytes:
        with _READING:
            cell = _image_column(self.path, self.path.stat().st_mtime_ns, self.group)[self.row].as_py()
        return (cell["bytes"] if isinstance(cell, dict) else cell) or b""


def shard_sources(table: Table) -> list[Source]:
    """One image for each row of a shard's table."""
    path, metadata = table.path, pq.read_metadata(table.path)
    if "image" not in pq.read_schema(path).names:
        raise InputError(f"{path}: has no image column")
    groups = range(metadata.num_row_groups)
    cells = (ShardCell(path, group, row) for group in groups for row in range(metadata.row_group(group).num_rows))
    return [Source(row.id, f"{path}/{row.id}", cell, named=True) for row, cell in zip(table.rows, cells, strict=True)]
