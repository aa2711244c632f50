"""A corpus that `radgloss train` reads. A correction comes before a reference, and that before the model's word."""

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path

from radgloss.datasets.spreadsheet import guard
from radgloss.exports.copies import write_picture
from radgloss.exports.targets.base import PICTURES_CAUTION, Export, Target
from radgloss.ontology.attributes import OFF_TOPIC, attribute_order
from radgloss.schema import LISTED_ATTRIBUTES, Entry


def _write_table(file: Path, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    with file.open("w", encoding="utf-8", errors="backslashreplace", newline="") as stream:
        csv.writer(stream).writerows([header, *([guard(cell) for cell in row] for row in rows)])


def _attributes(entry: Entry) -> dict[str, str]:
    """What the model is unsure of, and a list that it left empty, are unknown."""
    row = entry.row
    if not row["in_domain"]:
        return {} if entry.header.is_scan else {"modality": OFF_TOPIC}
    values = {name: each["value"] or "" for name, each in row["attributes"].items()}
    if "slices" in row:  # these are of the whole series, and the picture is one slice
        middle = row["slices"] // 2 + 1
        spans = [span["region"] for span in row.get("regions", ()) if span["first"] <= middle <= span["last"]]
        return values | ({"region": spans[0]} if len(row.get("regions", ())) > 1 else {})
    return values | {name: ";".join(row[name]) for name in LISTED_ATTRIBUTES}


def _labels(entry: Entry) -> tuple[str, str]:
    row = entry.row
    said, cuis = row.get("corrected", ()), row.get("reference_cuis")
    cuis = [each["cui"] for each in row["concepts"]] if cuis is None or "concepts" in said else cuis
    return (None if "caption" in said else row.get("reference_caption")) or row["caption"] or "", ";".join(cuis)


def _write(export: Export, folder: Path) -> None:
    (folder / "images").mkdir()
    written = list(export.each(lambda entry, name: f"images/{write_picture(entry, folder / 'images', name)}"))
    keys = [
        (file, entry.header.series or entry.row["path"].rpartition(".pdf/")[0], entry.row.get("split", ""))
        for entry, file in written
    ]
    groups = {group: str(number) for number, group in enumerate(dict.fromkeys(group for _, group, _ in keys))} | {
        "": ""
    }
    keys, values = (
        [(file, groups[group], split) for file, group, split in keys],
        [_attributes(each) for each, _ in written],
    )
    names = sorted({name for own in values for name in own}, key=attribute_order)
    labelled = [(*key, *_labels(entry)) for key, (entry, _) in zip(keys, written, strict=True) if any(_labels(entry))]
    if labelled:
        _write_table(folder / "labels.csv", ["File", "group", "split", "Caption", "CUIs"], labelled)
    if names:
        rows = ((*key, *(own.get(name, "") for name in names)) for key, own in zip(keys, values, strict=True))
        _write_table(folder / "attributes.csv", ["File", "group", "split", *names], rows)
    (folder / "README.md").write_text(
        f"Model-labelled by radgloss ({export.model}), but for corrections and references.\n"
    )


TARGET = Target(_write, caution=PICTURES_CAUTION)
