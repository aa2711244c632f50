"""Keeps text from running as a spreadsheet formula, reversibly."""

import csv
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from radgloss.storage.files import atomic_file

_NEEDS_GUARD = re.compile(r"'*(\s*[=+\-@]|[\t\r])")


def guard(text: str) -> str:
    return f"'{text}" if _NEEDS_GUARD.match(text) else text


def unguard(text: str) -> str:
    return text[1:] if text.startswith("'") and _NEEDS_GUARD.match(text) else text


def write_csv(out: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A table for people: text cannot run as a formula."""
    with (
        atomic_file(out) as temporary,
        temporary.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(map(guard, header))
        writer.writerows([guard(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
