"""Every concept's probability for every image, as a file. Another tool's can be read too."""

import csv
import io
import zipfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from radgloss.datasets.columns import CUI
from radgloss.datasets.matching import Lookup
from radgloss.datasets.spreadsheet import unguard, write_csv
from radgloss.errors import InputError, UsageError, counted
from radgloss.storage.files import atomic_file

SUFFIXES = (".npz", ".csv")
_VERSION = 1
_MOST_BYTES = 4 * 1024**3


@dataclass(frozen=True)
class Probabilities:
    ids: list[str]
    cuis: list[str]
    values: np.ndarray  # images x concepts
    seen: np.ndarray | None = None  # True for an image that the model was trained on

    def rows_of(self, ids: Sequence[str]) -> np.ndarray:
        """-1 for an id that it lacks."""
        lookup = Lookup((id_, row) for row, id_ in enumerate(self.ids))
        return np.array([-1 if (row := lookup.get(id_)) is None else row for id_ in ids], int)


def check_name(out: Path) -> None:
    if out.suffix.lower() not in SUFFIXES:
        raise UsageError(f"{out}: probabilities go to {' or '.join(SUFFIXES)}")


def write_probabilities(out: Path, table: Probabilities) -> None:
    if out.suffix.lower() == ".csv":
        rows = ([id_, *own.astype(float).round(6).tolist()] for id_, own in zip(table.ids, table.values, strict=True))
        write_csv(out, ["ID", *table.cuis], rows)
        return
    seen = np.zeros(len(table.ids), bool) if table.seen is None else table.seen
    with atomic_file(out) as temporary, temporary.open("wb") as file:
        np.savez(file, format_version=_VERSION, ids=table.ids, cuis=table.cuis, probabilities=table.values, seen=seen)


def _from_arrays(path: Path) -> Probabilities:
    with zipfile.ZipFile(path) as archive:
        if sum(each.file_size for each in archive.infolist()) > _MOST_BYTES:
            raise InputError(f"{path}: is over the limit of {_MOST_BYTES // 1024**3} GB")
    with np.load(path, allow_pickle=False) as arrays:
        if missing := {"ids", "cuis", "probabilities"} - set(arrays):
            raise InputError(f"{path}: needs the arrays ids, cuis and probabilities, and lacks {min(missing)}")
        if (version := int(arrays.get("format_version", _VERSION))) > _VERSION:
            raise InputError(f"{path}: has format version {version}, and this radgloss reads up to {_VERSION}")
        ids, cuis = (arrays[name].astype(str).tolist() for name in ("ids", "cuis"))
        return Probabilities(ids, cuis, arrays["probabilities"].astype(np.float32, copy=False), arrays.get("seen"))


def _from_table(path: Path) -> Probabilities:
    """The ids are in the column before the first concept's. Semicolons go with decimal commas."""
    if path.stat().st_size > _MOST_BYTES:
        raise InputError(f"{path}: is over the limit of {_MOST_BYTES // 1024**3} GB")
    with path.open(encoding="utf-8-sig", newline="") as file:
        separator = max(",;\t", key=(first := file.readline()).count)
        titles = [title.strip().upper() for title in next(csv.reader(io.StringIO(first), delimiter=separator), [])]
        if not (columns := [at for at, title in enumerate(titles) if CUI.fullmatch(title)]) or columns[0] == 0:
            raise InputError(f"{path}: needs a header with a column of ids, and then one column for each CUI")
        ids, rows, lines = [], [], csv.reader(file, delimiter=separator)
        for cells in filter(any, lines):
            try:
                rows.append(np.array([float(cells[at].replace(",", ".")) for at in columns], np.float32))
            except ValueError, IndexError:
                raise InputError(f"{path}, line {lines.line_num + 1}: a probability is missing or no number") from None
            ids.append(unguard(cells[columns[0] - 1].strip()))
    return Probabilities(ids, [titles[at] for at in columns], np.array(rows))


def _read(path: Path) -> Probabilities:
    check_name(path)
    try:
        table = _from_arrays(path) if path.suffix.lower() == ".npz" else _from_table(path)
    except (ValueError, TypeError, EOFError, csv.Error, zipfile.BadZipFile) as error:
        raise InputError(f"{path}: not a readable file of probabilities ({error})") from None
    if table.values.shape != (len(table.ids), len(table.cuis)) or not table.values.size:
        raise InputError(f"{path}: needs one row for each id, and one column for each CUI")
    if not 0 <= table.values.min() <= table.values.max() <= 1:
        raise InputError(f"{path}: has values that are not from 0 to 1; logits need a sigmoid first")
    if wrong := [cui for cui, uses in Counter(table.cuis).items() if uses > 1 or not CUI.fullmatch(cui)]:
        raise InputError(f"{path}: has {counted(wrong, 'repeated or malformed CUI')}")
    return table


def read_probabilities(paths: Sequence[Path]) -> Probabilities:
    """The rows of one model's files together, such as those for valid and for test."""
    first, *others = tables = list(map(_read, paths))
    ids = [id_ for table in tables for id_ in table.ids]
    if repeated := [id_ for id_, uses in Counter(ids).items() if uses > 1]:
        raise InputError(f"{paths[-1]}: {counted(repeated, 'repeated id')}")
    if not others:
        return first
    cuis = list(dict.fromkeys(cui for table in tables for cui in table.cuis))
    column, values, start = {cui: at for at, cui in enumerate(cuis)}, np.zeros((len(ids), len(cuis)), np.float32), 0
    for table in tables:
        values[start : (start := start + len(table.ids)), [column[cui] for cui in table.cuis]] = table.values
    seen = [np.zeros(len(table.ids), bool) if table.seen is None else table.seen for table in tables]
    return Probabilities(ids, cuis, values, np.concatenate(seen))
