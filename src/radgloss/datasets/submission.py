"""Turns a run into a file that the challenge's checker accepts, or says everything that stands in the way."""

import csv
import io
import re
import zipfile
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from radgloss.cases.archives import is_archive
from radgloss.cases.sources import find_images, without_image_extension
from radgloss.datasets.columns import Choice
from radgloss.datasets.runs import Task, align, concept_faults, covers
from radgloss.datasets.tables import Row, read_table, read_tables
from radgloss.errors import InputError, UsageError, counted
from radgloss.storage.files import atomic_file, refuse_replacing_inputs

YEARS = (2024, 2025, 2026)
_FAULTS_SHOWN = 50
_UNWRITABLE = re.compile(r"[\x00-\x1f\x7f\ufeff\ud800-\udfff]")


def official_csv(task: Task, rows: Iterable[tuple[str, str]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([("ID", "CUIs" if task == "concepts" else "Caption"), *rows])
    return text.getvalue()


def _value(row: Row, task: Task) -> str | None:
    """None where the run has no prediction. No concepts is a prediction, unless describe declined to give any."""
    if task == "captions":
        return " ".join((row.caption or "").split()) or None
    return None if row.error or (row.in_domain is False and not row.cuis) else ";".join(row.cuis or ())


def _row_faults(row: Row, task: Task, year: int) -> list[str]:
    if task == "concepts":
        return concept_faults(row)
    caption, faults = _value(row, task) or "", []
    if match := _UNWRITABLE.search(caption):
        faults.append(f"the caption holds the control character U+{ord(match[0]):04X}")
    if year == 2024 and "|" in caption:
        faults.append("the caption holds |, which separates the fields in 2024")
    return [f"line {row.line} ({row.id}): {fault}" for fault in faults]


def _write(text: str, out: Path) -> None:
    with atomic_file(out) as temporary:
        if out.suffix.lower() == ".zip":
            with zipfile.ZipFile(temporary, "w", zipfile.ZIP_DEFLATED) as archive:
                archive.writestr("submission.csv", text)
        else:
            temporary.write_bytes(text.encode())


def _test_ids(path: Path) -> list[str]:
    """A folder's are in the order of their numbers, as the organisers list them."""
    is_packed = is_archive(str(path)) and find_images(path).sources
    if not (path.is_dir() or is_packed):
        (table := read_table(path, False, Choice(only_ids=True))).refuse_repeated_ids()
        return [without_image_extension(row.id) for row in table.rows]
    if not (ids := [source.id for source in find_images(path).sources]):
        raise InputError(f"{path}: no images found")
    return sorted(ids, key=lambda id_: re.sub(r"\d+", lambda number: number[0].zfill(20), id_))


def write_submission(
    run_file: Path,
    task: Task,
    ids_file: Path,
    out: Path,
    year: int = 2026,
    fill: bool = False,
    allow_grounded: bool = False,
    columns: Sequence[str] = (),
) -> tuple[int, int]:
    """Returns how many rows it wrote, and how many of them it filled."""
    if year not in YEARS:
        raise UsageError(f"the year is one of {', '.join(map(str, YEARS))}, not {year}")
    if year > 2024 and out.suffix.lower() != ".zip":
        raise UsageError(f"{out}: from 2025 a submission is a .zip file")
    refuse_replacing_inputs(out, [run_file, ids_file])
    [run] = read_tables([run_file], Choice(columns, "--column", is_run=True), check_cuis=False)
    ids = _test_ids(ids_file)
    if not covers(run, task):
        raise InputError(f"{run_file}: has no {task}")
    if task == "captions" and not allow_grounded and any(row.grounded for row in run.rows):
        raise UsageError(
            f"{run_file}: its captions are grounded, and free ones score higher. "
            "Describe again with --captions free, or confirm with --allow-grounded"
        )
    aligned = align(run, ids)
    values = {id_: _value(row, task) for id_, row in aligned.rows.items()}
    empty = [f"{id_} on line {aligned.rows[id_].line}" for id_, value in values.items() if value is None]
    usual = Counter(filter(None, values.values())).most_common(1)

    faults = [*aligned.faults, *(fault for row in run.rows for fault in _row_faults(row, task, year))]
    if aligned.missing:
        faults.append(counted(aligned.missing, "missing id", 10))
    if empty and not (fill and usual):
        faults.append(f"no prediction in {counted(empty, 'row', 10)}; describe with --force, or pass --fill")
    if faults:
        more = [f"and {len(faults) - _FAULTS_SHOWN:,} more"] if len(faults) > _FAULTS_SHOWN else []
        raise InputError("\n  ".join([f"{run_file}: cannot be submitted:", *faults[:_FAULTS_SHOWN], *more]))
    rows = [(id_, usual[0][0] if value is None else value) for id_, value in values.items()]
    _write("".join(f"{id_}|{value}\n" for id_, value in rows) if year == 2024 else official_csv(task, rows), out)
    return len(rows), len(empty)
