"""Rows kept as they are made, so that a long run can resume after a kill."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any


class Journal:
    """One line a row. A row's key covers its file and all settings, so a stale row is never found again."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._offsets: dict[str, int] = {}
        self._file = self.path.open("r+b" if self.path.exists() else "w+b")
        end = 0
        with suppress(ValueError):  # the line that was being written when the run died
            for line in self._file:
                if not line.endswith(b"\n"):
                    break
                key, row = json.loads(line)
                if "error" not in row:  # the cause may have passed
                    self._offsets[key] = end
                end += len(line)
        self._file.seek(end)
        self._file.truncate()

    def __contains__(self, key: str) -> bool:
        return key in self._offsets

    def add(self, key: str, row: Mapping[str, Any]) -> None:
        self._offsets[key] = self._file.tell()
        self._file.write(json.dumps([key, row]).encode() + b"\n")

    def rows(self, keys: Iterable[str]) -> Iterator[dict[str, Any]]:
        for key in filter(self.__contains__, keys):
            self._file.seek(self._offsets[key])
            yield json.loads(self._file.readline())[1]

    def close(self) -> None:
        self._file.close()
