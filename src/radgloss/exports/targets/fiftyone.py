"""A folder that FiftyOne opens as `fiftyone.types.FiftyOneDataset`."""

import json
from pathlib import Path
from typing import Any

from radgloss.exports.copies import write_picture
from radgloss.exports.targets.base import PICTURES_CAUTION, Export, Target
from radgloss.schema import LISTED_ATTRIBUTES, Entry

_TEXTS = {
    "case_id": "id",
    "source_path": "path",
    "caption": "caption",
    "reference_caption": "reference_caption",
    "note": "note",
}
_TAKEN = ("id", "filepath", "tags", "metadata", *_TEXTS)


def _field(name: str, kind: str, label: str | None = None) -> dict[str, Any]:
    embedded = label and f"fiftyone.core.labels.{label}"
    return {
        "name": name,
        "ftype": f"fiftyone.core.fields.{kind}",
        "embedded_doc_type": embedded,
        "subfield": None,
        "fields": [],
        "db_field": name,
    }


def _label(label: str, confidence: float | None = None, **more: Any) -> dict[str, Any]:
    return {"_cls": "Classification", "label": label, "confidence": confidence, **more}


def _sample(entry: Entry, file: str) -> dict[str, Any]:
    row, sample = entry.row, dict[str, Any]()
    for name, each in row["attributes"].items():
        own = f"own_{name}" if name in _TAKEN or name.startswith("_") else name
        sample |= (
            {own.replace(".", "_"): _label(each["value"], each["score"], source=each["source"])}
            if each["value"]
            else {}
        )
    lists = {name: list(map(_label, row[name])) for name in LISTED_ATTRIBUTES}
    lists["concepts"] = [_label(each["name"], each["score"], cui=each["cui"]) for each in row["concepts"]]
    sample |= {name: {"_cls": "Classifications", "classifications": own} for name, own in lists.items()}
    sample |= {name: row[key] for name, key in _TEXTS.items() if row.get(key)}
    return sample | {
        "filepath": f"data/{file}",
        "tags": [row["split"]] if "split" in row else [],
        "_media_type": "image",
    }


def _write(export: Export, folder: Path) -> None:
    (folder / "data").mkdir()
    samples = [_sample(*each) for each in export.each(lambda entry, name: write_picture(entry, folder / "data", name))]
    labels = {name: value["_cls"] for sample in samples for name, value in sample.items() if isinstance(value, dict)}
    fields = [
        _field("id", "ObjectIdField") | {"db_field": "_id"},
        *(_field(name, "StringField") for name in ("filepath", "_media_type", *_TEXTS)),
    ]
    fields += [_field("tags", "ListField") | {"subfield": "fiftyone.core.fields.StringField"}]
    fields += [_field(name, "EmbeddedDocumentField", label) for name, label in labels.items()]
    metadata = {
        "name": "radgloss",
        "version": "1.22.0",
        "media_type": "image",
        "sample_fields": fields,
        "info": {"model": export.model},
    }
    (folder / "metadata.json").write_text(json.dumps(metadata), encoding="utf-8")
    (folder / "samples.json").write_text(json.dumps({"samples": samples}), encoding="utf-8")


TARGET = Target(_write, caution=PICTURES_CAUTION)
