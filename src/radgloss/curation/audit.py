"""`radgloss audit`: what an archive holds, and what needs a look."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from radgloss.cases.series import dicom_tags
from radgloss.datasets.reopening import reopen
from radgloss.datasets.split_names import split_named
from radgloss.reports.blocks import Bar, Block, Card, Cards, Chart, Grid, write_page
from radgloss.schema import Entry
from radgloss.search.duplicates import duplicate_groups
from radgloss.search.index import Index
from radgloss.search.where import UNSURE
from radgloss.storage.files import PathLike
from radgloss.threads import ordered_map

CHARTED = ("modality", "region", "view", "sequence")
CAUTION = (
    "The model misses some burned-in text, and headers hold names. No image here is known to be free of identifiers."
)
_MOST_ROWS, _MOST_PICTURES = 200, 48


def _named(entry: Entry) -> dict[str, Any]:
    return {"id": entry.row["id"], "path": entry.label}


def _splits(entries: Sequence[Entry]) -> dict[str, str | None]:
    """By label: from a corpus's tables, or else from a folder's name."""
    root = len(os.path.dirname(os.path.commonprefix([entry.label for entry in entries])))  # noqa: RUF071
    folders = {folder: split_named(folder[root:]) for folder in {os.path.dirname(entry.label) for entry in entries}}
    return {entry.label: entry.row.get("split") or folders[os.path.dirname(entry.label)] for entry in entries}


def _patient(entry: Entry) -> object:
    """Read from the file, since an index keeps no identifier."""
    source = reopen(entry.label) if entry.header.modality else None
    tags = source and dicom_tags(source, keywords := ["PatientID", "StudyInstanceUID"])
    if not tags:
        return None
    patient = str(tags.get(keywords[0]) or "")
    return patient if any(map(str.isdigit, patient.strip("0"))) else tags.get(keywords[1])  # not "anonymous"


def _in_two_splits(entries: Sequence[Entry], duplicates: Sequence[Sequence[Entry]]) -> list[dict[str, Any]]:
    splits = _splits(entries)
    if len(set(splits.values()) - {None}) < 2:
        return []
    patients: dict[object, list[Entry]] = {}
    with_headers = [entry for entry in entries if entry.header.modality]
    for entry, patient in zip(with_headers, ordered_map(_patient, with_headers), strict=True):
        patients.setdefault(patient or entry.label, []).append(entry)
    groups = [*(("picture", own) for own in duplicates), *(("patient or study", own) for own in patients.values())]
    return [
        {"shared": shared, "cases": [_named(entry) | {"split": splits[entry.label]} for entry in own]}
        for shared, own in groups
        if len({splits[entry.label] for entry in own} - {None}) > 1
    ]


def audit(index: Index | PathLike) -> dict[str, Any]:
    """Checks an indexed archive.

    Args:
        index: An index, or its folder.

    Returns:
        What `radgloss audit --json` prints.

    Raises:
        RadglossError: The folder is not an index, or needs updating first.
    """
    opened = index if isinstance(index, Index) else Index(index)
    alike, entries = duplicate_groups(opened.records), opened.entries()  # in this order, to keep memory low
    by_number = {entry.row["number"]: entry for entry in entries}
    groups = ([by_number[number] for number in own if number in by_number] for own in alike)
    duplicates, counts = [own for own in groups if len(own) > 1], {}
    for name in CHARTED:
        attributes = (entry.row["attributes"].get(name) for entry in entries)
        counts[name] = dict(Counter(each["value"] or UNSURE for each in attributes if each).most_common())
    return {
        "cases": len(entries),
        "files": len({label for entry in entries for label in entry.files}),
        "counts": counts,
        "failed": [{"path": path, "error": error} for path, error in opened.records.failures().items()],
        "outside_domain": [
            _named(each) | {"note": each.row.get("note")} for each in entries if not each.row["in_domain"]
        ],
        "duplicates": [list(map(_named, own)) for own in duplicates],
        "in_two_splits": _in_two_splits(entries, duplicates),
        "header_conflicts": [_named(entry) | each for entry in entries for each in entry.row.get("conflicts", ())],
        "burned_in_text": [_named(entry) for entry in entries if {"text", "screen"} & set(entry.row["flags"])],
        "caution": CAUTION,
    }


def _ids(cases: Iterable[dict[str, Any]], form: str = "{id}") -> str:
    names = [form.format(**each) for each in cases]
    return ", ".join(names[:8]) + f" and {len(names) - 8:,} more" * (len(names) > 8)


def audit_blocks(found: dict[str, Any], most: int = _MOST_ROWS) -> Iterator[Block]:
    def listing(title: str, key: str, columns: Sequence[str], cells: Any, note: str = "") -> Grid:
        rest = f" The first {most} are shown; the JSON has all." * (len(found[key]) > most)
        rows = list(map(cells, found[key][:most]))
        return Grid(f"{title}: {len(found[key]):,}", columns if rows else [], rows, (note + rest).strip())

    yield Grid("", ["cases", "files"], [[f"{found['cases']:,}", f"{found['files']:,}"]])
    for name, counts in found["counts"].items():
        if counts:
            yield Chart(name.capitalize(), [Bar(value, count, f"{count:,}") for value, count in counts.items()])
    yield listing("Failed", "failed", ["error"], lambda each: [each["error"]])
    yield listing(
        "Outside the model's domain",
        "outside_domain",
        ["case", "why"],
        lambda each: [each["id"], each["note"] or "it does not look like a radiology image"],
    )
    yield listing("Groups of duplicates", "duplicates", ["cases"], lambda own: [_ids(own)])
    yield listing(
        "In two splits",
        "in_two_splits",
        ["shared", "cases"],
        lambda each: [each["shared"], _ids(each["cases"], "{id} ({split})")],
    )
    columns = ["id", "attribute", "header", "image"]
    yield listing("Header conflicts", "header_conflicts", columns, lambda each: [each[name] for name in columns])
    yield listing(
        "Burned-in text, to look at before sharing", "burned_in_text", ["case"], lambda each: [each["id"]], CAUTION
    )


def write_audit(found: dict[str, Any], out: Path, name: str) -> None:
    """It shows the pictures of conflicts, but not those with burned-in text, which would be carried into the page."""
    has_text = {each["path"] for each in found["burned_in_text"]}
    cards = [
        Card(each["id"], reopen(each["path"]), [], [("Header", each["header"]), ("Image", each["image"])])
        for each in found["header_conflicts"][:_MOST_PICTURES]
        if each["path"] not in has_text
    ]
    pictures = [Cards("Header conflicts, in pictures", cards)] if cards else []
    write_page(out, f"Audit: {name}", [*audit_blocks(found), *pictures], bool(cards))
