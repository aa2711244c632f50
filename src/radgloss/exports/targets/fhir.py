"""A FHIR R4 bundle: a preliminary report for each case, an observation for each statement, and one device."""

import json
import uuid
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any

from radgloss import __version__
from radgloss.exports.targets.base import Export, Target
from radgloss.schema import LISTED_ATTRIBUTES

UMLS_SYSTEM = "http://terminology.hl7.org/CodeSystem/umls"
_BY_MACHINE = {"security": [{"system": "http://terminology.hl7.org/CodeSystem/v3-ObservationValue", "code": "AIAST"}]}
_IMAGING_STUDY = {"coding": [{"system": "http://loinc.org", "code": "18748-4", "display": "Diagnostic imaging study"}]}


def _statements(row: dict[str, Any], system: str) -> Iterator[dict[str, Any]]:
    def coded(text: str, cui: str | None = None) -> dict[str, Any]:
        return {"text": text} | ({"coding": [{"system": system, "code": cui}]} if cui else {})

    def scored(score: float) -> dict[str, Any]:
        return {"component": [{"code": {"text": "probability"}, "valueQuantity": {"value": score}}]}

    for concept in row["concepts"]:
        yield {"code": coded(concept["name"], concept["cui"]), "valueBoolean": True} | scored(concept["score"])
    for name, each in row["attributes"].items():
        if each["value"]:
            yield {"code": coded(name), "valueCodeableConcept": coded(each["value"], each.get("cui"))} | scored(
                each["score"]
            )
    yield from ({"code": coded(name), "valueString": ", ".join(row[name])} for name in LISTED_ATTRIBUTES if row[name])


def _entries(export: Export) -> Iterator[dict[str, Any]]:
    urls = (f"{prefix}{number:012x}" for prefix in [uuid.uuid4().urn[:-12]] for number in count())
    model = {
        "deviceName": [{"name": f"radgloss {export.model}", "type": "model-name"}],
        "version": [{"value": __version__}],
    }
    yield {"fullUrl": (device := next(urls)), "resource": {"resourceType": "Device", **model}}
    for row in (entry.row for entry in export.entries):
        shared, results = {"meta": _BY_MACHINE, "status": "preliminary"}, []
        if row.get("patient_id"):
            shared["subject"] = {"type": "Patient", "identifier": {"value": row["patient_id"]}}
        for statement in _statements(row, export.umls_system):
            results.append({"reference": (url := next(urls))})
            yield {
                "fullUrl": url,
                "resource": {"resourceType": "Observation", **shared, "device": {"reference": device}, **statement},
            }
        uids = [
            {"system": "urn:dicom:uid", "value": f"urn:oid:{row[name]}"}
            for name in ("study_uid", "series_uid")
            if row.get(name)
        ]
        report = {
            "identifier": [{"value": row["id"]}, *uids],
            "code": _IMAGING_STUDY,
            "result": results,
            "conclusion": row["caption"],
        }
        filled = {name: value for name, value in report.items() if value}
        yield {"fullUrl": next(urls), "resource": {"resourceType": "DiagnosticReport", **shared, **filled}}


def _write(export: Export, file: Path) -> None:
    with file.open("w", encoding="utf-8") as stream:
        stream.write('{"resourceType": "Bundle", "type": "collection", "entry": [')
        stream.writelines(
            ("," if number else "") + f"\n{json.dumps(each)}" for number, each in enumerate(_entries(export))
        )
        stream.write("\n]}\n")


TARGET = Target(_write, is_folder=False)
