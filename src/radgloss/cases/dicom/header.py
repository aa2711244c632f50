"""What a DICOM header states, and what it suggests."""

from pydicom import Dataset, uid

from radgloss.cases.dicom.placing import placing_of
from radgloss.cases.dicom.tags import TEXT_PAGES, frame_settings, image_type, numbers, stated_flags, text_of
from radgloss.cases.hints import header_hints
from radgloss.cases.planes import plane_of, position_along
from radgloss.ontology.attributes import MODALITY_OF_CODE, can_go_together
from radgloss.ontology.synonyms import plain_words, values_named
from radgloss.schema import IDENTIFIERS, Header
from radgloss.storage.files import text_digest

_UNSTATED_MODALITIES = {"", "OT", "SC", "DOC", "HC", "UN", "UNKNOWN"}
_SCOUT_VIEWS = {"coronal": "frontal", "sagittal": "lateral"}  # a CT's localiser is a projection
# Where an enhanced file keeps what others have at the top.
_IN_GROUPS = {
    "RepetitionTime": ("MRTimingAndRelatedParametersSequence", "RepetitionTime"),
    "EchoTime": ("MREchoSequence", "EffectiveEchoTime"),
    "InversionTime": ("MRModifierSequence", "InversionTimes"),
}


def frame_orientation(dataset: Dataset, frame: int) -> list[float]:
    return numbers(frame_settings(dataset, frame, "PlaneOrientationSequence"), "ImageOrientationPatient")


def frame_position(dataset: Dataset, frame: int) -> float | None:
    corner = numbers(frame_settings(dataset, frame, "PlanePositionSequence"), "ImagePositionPatient")
    return position_along(frame_orientation(dataset, frame), corner)


def _projected_view(dataset: Dataset, modality: str) -> tuple[str | None, str | None]:
    coded = [text_of(item, "CodeMeaning") for item in dataset.get("ViewCodeSequence") or ()]
    for words in map(plain_words, (text_of(dataset, "ViewPosition"), *coded)):
        views = values_named("view", words)[0]
        if len(views) == 1 and can_go_together("modality", modality, "view", views[0]):
            return views[0], {"p": "PA", "a": "AP"}.get(words[0]) if views == ["frontal"] else None
    return None, None


def _view(dataset: Dataset, frame: int, code: str, flags: tuple[str, ...]) -> tuple[str | None, str | None]:
    if (modality := MODALITY_OF_CODE.get(code)) in ("XR", "MG"):
        return _projected_view(dataset, modality)
    plane = plane_of(frame_orientation(dataset, frame)) if modality in ("CT", "MR", "PET") else None
    if modality == "CT" and "localiser" in flags:
        return _SCOUT_VIEWS.get(plane or ""), None
    return plane, None


def read_header(dataset: Dataset, frame: int) -> Header:
    def text(keyword: str) -> str:
        group, own = _IN_GROUPS.get(keyword, (None, None))
        return text_of(dataset, keyword) or (
            text_of(frame_settings(dataset, frame, group), own) if group and own else ""
        )

    code, flags = text("Modality").upper(), stated_flags(dataset)
    if code == "SEG":
        return Header(flags=("mask",), is_scan=False)
    is_capture = "screen" in flags or "Secondary Capture" in uid.UID(text("SOPClassUID")).name
    is_scan = False if TEXT_PAGES & image_type(dataset) else None if is_capture else True
    has_stale_geometry = is_capture and code in ("CT", "MR", "PT") and "localiser" not in flags
    view, projection = (None, None) if has_stale_geometry else _view(dataset, frame, code, flags)
    place = placing_of(dataset)
    return Header(
        None if code in _UNSTATED_MODALITIES else code,
        flags,
        is_scan,
        view,
        projection,
        tuple(header_hints(text)),
        text_digest(place.stack or place.uid, place.acquisition) if place and (place.stack or place.uid) else None,
        frame_position(dataset, frame),
    )


def read_identifiers(dataset: Dataset) -> dict[str, str | None]:
    keywords = ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID", "PatientID")
    return {name: text_of(dataset, keyword) or None for name, keyword in zip(IDENTIFIERS, keywords, strict=False)}
