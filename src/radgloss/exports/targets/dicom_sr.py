"""A DICOM structured report (TID 1500) for each case that came from DICOM."""

from pathlib import Path
from typing import Any

from radgloss import __version__
from radgloss.cases.series import dicom_tags
from radgloss.errors import InputError, require_extra
from radgloss.exports.copies import source_of
from radgloss.exports.targets.base import Export, Target
from radgloss.schema import LISTED_ATTRIBUTES, Entry

_OWN_SCHEME = "99RADGLOSS"
_LONGEST_MEANING = 64
_NEEDED = ("SOPClassUID", "SOPInstanceUID", "StudyInstanceUID", "SeriesInstanceUID")
_MAY_BE_EMPTY = (
    "PatientID",
    "PatientName",
    "PatientBirthDate",
    "PatientSex",
    "StudyID",
    "StudyDate",
    "StudyTime",
    "AccessionNumber",
)


def _image_tags(entry: Entry) -> Any:
    if not (tags := dicom_tags(source_of(entry.label))):
        raise InputError(f"{entry.label}: is not DICOM, so a report cannot refer to it")
    if missing := [keyword for keyword in _NEEDED if not tags.get(keyword)]:
        raise InputError(f"{entry.label}: has no {missing[0]}, so a report cannot refer to it")
    for keyword in _MAY_BE_EMPTY:
        tags.setdefault(keyword, None)
    return tags


def _groups(row: dict[str, Any], image: Any) -> list[Any]:
    from highdicom import UID, sr
    from pydicom.sr.codedict import codes

    def code(text: str, cui: str | None = None) -> Any:
        return sr.CodedConcept(
            cui or text[:_LONGEST_MEANING], "UMLS" if cui else _OWN_SCHEME, text[:_LONGEST_MEANING].replace("\\", "/")
        )

    def group(name: str, value: Any, score: float | None = None) -> Any:
        probability = [] if score is None else [sr.Measurement(code("probability"), score, codes.UCUM.NoUnits)]
        return sr.MeasurementsAndQualitativeEvaluations(
            sr.TrackingIdentifier(UID(), f"{name}: {value.meaning}"),
            measurements=probability or None,
            qualitative_evaluations=[
                sr.QualitativeEvaluation(codes.DCM.Finding if name == "concept" else code(name), value)
            ],
            source_images=[sr.SourceImageForMeasurementGroup(image.SOPClassUID, image.SOPInstanceUID)],
        )

    groups = [group("concept", code(each["name"], each["cui"]), each["score"]) for each in row["concepts"]]
    stated = ((name, each) for name, each in row["attributes"].items() if each["value"])
    groups += [group(name, code(each["value"], each.get("cui")), each["score"]) for name, each in stated]
    groups += [group(name, code(value)) for name in LISTED_ATTRIBUTES for value in row[name]]
    if groups and row["caption"]:
        caption = sr.TextContentItem(codes.DCM.Comment, row["caption"], sr.RelationshipTypeValues.CONTAINS)
        groups[0][0].ContentSequence.append(caption)
    return groups


def _report(entry: Entry, model: str) -> Any:
    from highdicom import UID, sr
    from pydicom.sr.codedict import codes

    if not (groups := _groups(entry.row, image := _image_tags(entry))):
        raise InputError(f"{entry.label}: is outside the model's domain, so there is nothing to report")
    device = sr.DeviceObserverIdentifyingAttributes(UID(), "radgloss", model_name=model)
    context = sr.ObservationContext(observer_device_context=sr.ObserverContext(codes.DCM.Device, device))
    procedure = sr.CodedConcept("18748-4", "LN", "Diagnostic imaging study")
    return sr.ComprehensiveSR(
        [image],
        sr.MeasurementReport(context, procedure, groups, title=codes.DCM.ImagingMeasurementReport),
        UID(),
        series_number=9000,
        sop_instance_uid=UID(),
        instance_number=1,
        manufacturer="radgloss",
        software_versions=__version__,
        series_description="Model output, not for diagnosis",
        specific_character_set="ISO_IR 192",
    )


def _write(export: Export, folder: Path) -> None:
    require_extra("dicom-sr", "DICOM SR", "highdicom")

    def write(entry: Entry, name: str) -> None:
        try:
            report = _report(entry, export.model)
        except (ValueError, TypeError, AttributeError) as error:  # highdicom is strict about the tags that it copies
            raise InputError(f"{entry.label}: its tags do not suit a report ({type(error).__name__})") from error
        report.save_as(folder / f"{name}.sr.dcm", enforce_file_format=True)

    list(export.each(write))


TARGET = Target(_write, caution="Each report copies its patient's name and id")
