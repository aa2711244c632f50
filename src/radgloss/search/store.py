"""An index folder: index.json, the records in SQLite, and the vectors in FAISS."""

import json
import sqlite3
import threading
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError

from radgloss.errors import InputError, list_faults
from radgloss.networks.specs import Settings

FORMAT = "radgloss-index"
FORMAT_VERSION = 1
MANIFEST, RECORDS, VECTORS = "index.json", "records.sqlite", "vectors.faiss"

_SCHEMA = """
CREATE TABLE IF NOT EXISTS items (
    number INTEGER PRIMARY KEY AUTOINCREMENT, path BLOB UNIQUE, stamp TEXT, row TEXT, signature BLOB, vector BLOB);
CREATE TABLE IF NOT EXISTS terms (term TEXT, number INTEGER, weight REAL, PRIMARY KEY (term, number)) WITHOUT ROWID;
"""


class Manifest(Settings):
    format: str = FORMAT
    format_version: int = FORMAT_VERSION
    model: str | None  # a folder, or None for the starter
    model_fingerprint: str
    series: bool
    images: int


def read_manifest(folder: Path) -> Manifest:
    try:
        values = dict(json.loads((folder / MANIFEST).read_bytes()))
        if (version := values.get("format_version")) != FORMAT_VERSION:
            raise InputError(
                f"{folder}: has index format {version}, and this radgloss reads {FORMAT_VERSION}; upgrade it"
            )
        return Manifest.model_validate(values)
    except FileNotFoundError, NotADirectoryError:
        raise InputError(f"{folder}: not an index; make one with radgloss index") from None
    except (OSError, ValueError, TypeError) as error:
        raise damaged(folder, list_faults(error) if isinstance(error, ValidationError) else error) from None


def damaged(folder: Path, cause: object) -> InputError:
    return InputError(f"{folder}: the index is damaged ({cause}); rebuild it with --overwrite")


def _matrix(blobs: Sequence[bytes]) -> np.ndarray:
    if not blobs:
        return np.zeros((0, 1), np.float32)
    return np.frombuffer(b"".join(blobs), np.float16).reshape(len(blobs), -1).astype(np.float32)


class Records:
    def __init__(self, folder: Path, writable: bool = False) -> None:
        self._folder, self._lock = folder, threading.Lock()
        try:
            address = f"{(folder / RECORDS).resolve().as_uri()}?mode={'rwc' if writable else 'ro'}"
            self._database = sqlite3.connect(address, uri=True, check_same_thread=False)
            if writable:  # always a private copy, which is renamed into place when whole
                self._database.executescript(f"PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; {_SCHEMA}")
        except sqlite3.Error as error:
            raise damaged(folder, error) from None

    def query(self, sql: str, *values: object) -> list[Any]:
        try:
            with self._lock:
                return self._database.execute(sql, values).fetchall()
        except sqlite3.Error as error:
            raise damaged(self._folder, error) from None

    def add(self, path: bytes, stamp: str, row: Mapping[str, Any], terms: Mapping[str, float], *vectors: Any) -> None:
        blobs = [vector.astype(np.float16).tobytes() for vector in vectors]
        insert = "INSERT INTO items (path, stamp, row, signature, vector) VALUES (?, ?, ?, ?, ?)"
        number = self._database.execute(insert, (path, stamp, json.dumps(row), *blobs)).lastrowid
        self._database.executemany(
            "INSERT INTO terms VALUES (?, ?, ?)", [(term, number, weight) for term, weight in terms.items()]
        )

    def remove(self, numbers: Sequence[int]) -> None:
        for table in ("items", "terms") if numbers else ():
            self.query(f"DELETE FROM {table} WHERE number IN (SELECT value FROM json_each(?))", json.dumps(numbers))

    def row(self, number: int) -> dict[str, Any] | None:
        found = self.query("SELECT row FROM items WHERE number = ?", number)
        return json.loads(found[0][0]) if found else None

    def matrix(self, column: str, condition: str = "1", *values: object) -> tuple[np.ndarray, np.ndarray]:
        """Item numbers, and their vectors or signatures."""
        found = self.query(f"SELECT number, {column} FROM items WHERE {condition}", *values)
        return np.array([number for number, _ in found], np.int64), _matrix([blob for _, blob in found])

    def vector_batches(self, size: int = 20_000) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        last = 0
        while len((batch := self.matrix("vector", "number > ? ORDER BY number LIMIT ?", last, size))[0]):
            yield batch
            last = int(batch[0][-1])

    def close(self) -> None:
        self._database.commit()
        self._database.close()
