"""Images inside Parquet shards, read in place."""

import threading
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from radgloss.errors import InputError
from radgloss.images.limits import MAX_UNPACKED_BYTES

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


def shard_cells(path: Path) -> list[ShardCell]:
    metadata = pq.read_metadata(path)
    groups = range(metadata.num_row_groups)
    return [ShardCell(path, group, row) for group in groups for row in range(metadata.row_group(group).num_rows)]
