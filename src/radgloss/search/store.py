"""An index folder: index.json, the records in SQLite, and the vectors in FAISS."""

import errno
import json
import os
import sqlite3
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from safetensors.numpy import load, save

from radgloss.preprocessing.signature import WHOLE
from radgloss.schema import Description, Encoding, Header
from radgloss.storage.formats import Settings, StoredFormat


class Manifest(Settings):
    model: str | None  # a folder, or None for the starter
    model_fingerprint: str  # of its embeddings
    series: bool
    images: int
    panels: bool = False
    identifiers: bool = False


# Version 2 adds the tables of encodings, members, failures and the summary, which the first update fills.
INDEX_FORMAT = StoredFormat("index", "index.json", Manifest, [lambda values: values])
FILES = RECORDS, VECTORS, MANIFEST = "records.sqlite", "vectors.faiss", INDEX_FORMAT.file
_SCHEMA = """
CREATE TABLE IF NOT EXISTS items (
    number INTEGER PRIMARY KEY AUTOINCREMENT, path BLOB UNIQUE, stamp TEXT, row TEXT, signature BLOB, vector BLOB);
CREATE TABLE IF NOT EXISTS terms (term TEXT, number INTEGER, weight REAL, PRIMARY KEY (term, number)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS encodings (
    number INTEGER PRIMARY KEY, model TEXT, digest TEXT, header TEXT, features BLOB);
CREATE INDEX IF NOT EXISTS by_digest ON encodings (digest);
CREATE TABLE IF NOT EXISTS members (number INTEGER PRIMARY KEY, labels TEXT);
CREATE TABLE IF NOT EXISTS failures (path BLOB PRIMARY KEY, error TEXT);
CREATE TABLE IF NOT EXISTS summary (release TEXT, lists TEXT, arrays BLOB);
CREATE TEMP TABLE new_terms (term, number, weight);
"""
AMONG = "number IN (SELECT value FROM json_each(?))"


class Item(NamedTuple):
    number: int
    path: str
    stamp: str
    row: dict[str, Any]


def _failure(folder: Path, cause: object) -> Exception:
    if getattr(cause, "sqlite_errorcode", None) in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE):
        return OSError(errno.ENOSPC, str(cause))
    return INDEX_FORMAT.damaged(folder, f"{cause}; rebuild it with --overwrite")


def _header(stored: dict[str, Any]) -> Header:
    return Header(**stored)._replace(flags=tuple(stored["flags"]), hints=tuple(stored["hints"]))


def _halves(vector: np.ndarray | None) -> bytes | None:
    return None if vector is None else vector.astype(np.float16).tobytes()


class Records:
    def __init__(self, folder: Path, writable: bool = False) -> None:
        self._folder, self._lock, self._rewritten = folder, threading.Lock(), list[int]()
        if not (writable or (folder / RECORDS).is_file()):
            raise _failure(folder, f"{RECORDS} is missing")
        try:
            self._database = sqlite3.connect(folder / RECORDS, check_same_thread=False)
            # What is written is always a private copy, which is renamed into place when whole.
            writing = f"PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; {_SCHEMA}"
            self._database.executescript(writing if writable else "PRAGMA query_only = ON")
        except sqlite3.Error as error:
            raise _failure(folder, error) from None

    def query(self, sql: str, *values: object) -> list[Any]:
        try:
            with self._lock:
                return self._database.execute(sql, values).fetchall()
        except sqlite3.Error as error:
            raise _failure(self._folder, error) from None

    def items(self, condition: str = "1", *values: object) -> list[Item]:
        found = self.query(f"SELECT number, path, stamp, row FROM items WHERE {condition}", *values)
        return [Item(number, os.fsdecode(path), stamp, json.loads(row)) for number, path, stamp, row in found]

    def each_item(self, size: int = 5000) -> Iterator[Item]:
        last = 0
        while batch := self.items("number > ? ORDER BY number LIMIT ?", last, size):
            yield from batch
            last = batch[-1].number

    def put(self, item: Item, description: Description, model: str, terms: Mapping[str, float]) -> int:
        """An item numbered 0 is new. Returns its number."""
        encoding = description.encoding
        assert encoding
        values = item.number or None, os.fsencode(item.path), item.stamp, json.dumps(item.row)
        vectors = _halves(encoding.signature), _halves(description.embedding)
        self.query("REPLACE INTO items VALUES (?, ?, ?, ?, ?, ?)", *values, *vectors)
        number = item.number or self.query("SELECT last_insert_rowid()")[0][0]
        header = json.dumps([encoding.featureless, encoding.places, encoding.header._asdict()])
        self.query(
            "REPLACE INTO encodings VALUES (?, ?, ?, ?, ?)",
            number,
            model,
            encoding.digest,
            header,
            save(encoding.features),
        )
        self.query("INSERT INTO new_terms SELECT key, ?, value FROM json_each(?)", number, json.dumps(terms))
        self._rewritten += [number] * bool(item.number)
        return number

    def encoding(self, number: int) -> Encoding | None:
        for digest, header, features in self.query(
            "SELECT digest, header, features FROM encodings WHERE number = ?", number
        ):
            featureless, places, stated = json.loads(header)
            return Encoding(_header(stated), featureless, self.signature(number), load(features), places, digest)
        return None

    def numbers_of(self, digests: Iterable[str]) -> list[tuple[int, str]]:
        having = "SELECT number, digest FROM encodings WHERE digest IN (SELECT value FROM json_each(?))"
        return self.since_version_2(having, json.dumps(list(digests)))

    def headers(self, condition: str = "1", *values: object) -> dict[int, Header]:
        found = self.since_version_2(f"SELECT number, header FROM encodings WHERE {condition}", *values)
        return {number: _header(json.loads(header)[2]) for number, header in found}

    def members(self, number: int) -> list[str]:
        """The files of a series, in order."""
        found = self.since_version_2("SELECT labels FROM members WHERE number = ?", number)
        return json.loads(found[0][0]) if found else []

    def failures(self) -> dict[str, str]:
        found = self.since_version_2("SELECT path, error FROM failures ORDER BY path")
        return {os.fsdecode(path): json.loads(error) for path, error in found}

    @cached_property
    def is_version_1(self) -> bool:
        return not self.query("SELECT 1 FROM sqlite_master WHERE name = 'encodings'")

    def since_version_2(self, sql: str, *values: object) -> list[Any]:
        return [] if self.is_version_1 else self.query(sql, *values)

    def signature(self, number: int) -> np.ndarray:
        return self.matrix("signature", "number = ?", number)[1][0]

    def remove(
        self, numbers: Sequence[int], tables: Sequence[str] = ("items", "terms", "encodings", "members")
    ) -> None:
        for table in tables if numbers else ():
            self.query(f"DELETE FROM {table} WHERE {AMONG}", json.dumps(numbers))

    def matrix(
        self, column: str, condition: str = "1", *values: object, dtype: str = "float32"
    ) -> tuple[np.ndarray, np.ndarray]:
        """Item numbers, and their vectors or signatures."""
        found = self.query(f"SELECT number, {column} FROM items WHERE {column} NOT NULL AND {condition}", *values)
        least = 2 * WHOLE.stop * (column == "signature")  # version 1's have only their first part
        halves = np.frombuffer(b"".join(blob.ljust(least, b"\0") for _, blob in found), np.float16)
        numbers = np.array([number for number, _ in found], np.int64)
        return numbers, halves.reshape(len(found), -1 if found else 1).astype(dtype, copy=False)

    def vector_batches(self, size: int = 20_000) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        last = 0
        while len((batch := self.matrix("vector", "number > ? ORDER BY number LIMIT ?", last, size))[0]):
            yield batch
            last = int(batch[0][-1])

    def commit(self) -> None:
        self.remove(self._rewritten, ["terms"])
        self.query("INSERT INTO terms SELECT * FROM new_terms ORDER BY term, number")
        self.query("COMMIT")

    def close(self) -> None:
        self._database.close()
