"""Groups DICOM files by series, so that a 600-slice scan is one case."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from radgloss.cases.formats import dicom
from radgloss.cases.formats.base import HEAD_BYTES
from radgloss.cases.sources import Source, stored_in
from radgloss.progress import track
from radgloss.storage.files import text_digest
from radgloss.storage.remote import RemoteFile

SLICES_PER_SERIES = 5


@dataclass(frozen=True, slots=True)
class CaseFiles:
    """One image, or a series and the slices sampled from it."""

    source: Source  # a series is named after its middle file, since its UID would identify the patient's study
    samples: tuple[Source, ...]
    members: tuple[Source, ...]

    @classmethod
    def single(cls, source: Source) -> CaseFiles:
        return cls(source, alone := (source,), alone)

    def stamp(self) -> str:
        """Changes when any of its files does, without reading them."""
        return text_digest(*(_file_stamp(source) for source in self.members))


def _file_stamp(source: Source) -> object:
    if isinstance(source.content, RemoteFile):
        return source.content
    path = source.label
    try:
        status = stored_in(path).stat()
    except OSError:
        return path
    return os.path.abspath(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns


def dicom_tags(source: Source, keywords: list[str]) -> Any:
    """Those tags of a DICOM file, as a data set. None for another file, or one that the reader will report."""
    try:
        with source.open() as file:
            if not dicom.FORMAT.signature.match(file.read(HEAD_BYTES)):
                return None
            from radgloss.cases.dicom.pixels import read_tags

            file.seek(0)
            return read_tags(file, keywords)
    except Exception:
        return None


class _Slice(NamedTuple):
    source: Source
    series: object  # what the slices of one case share
    position: float = 0
    geometry: object = None


def _slice(source: Source, number: int) -> _Slice:
    keywords = ["SeriesInstanceUID", "InstanceNumber", "ImageType", "Rows", "Columns", "ImageOrientationPatient"]
    if not (source.path and (tags := dicom_tags(source, keywords))):
        return _Slice(source, number)
    from radgloss.cases.dicom.header import first_number, numbers, stated_flags

    if "Rows" not in tags or not tags.get("SeriesInstanceUID") or {"localiser", "screen"} & set(stated_flags(tags)):
        return _Slice(source, number)
    geometry = *numbers(tags, "Rows"), *(round(each) for each in numbers(tags, "ImageOrientationPatient"))
    return _Slice(source, str(tags.SeriesInstanceUID), first_number(tags, "InstanceNumber") or 0, geometry)


def _series_cases(slices: list[_Slice]) -> list[CaseFiles]:
    """A slice that lies across the others is an unmarked localiser, and stands alone."""
    usual, count = Counter(each.geometry for each in slices).most_common(1)[0]
    apart = [each.source for each in slices if each.geometry != usual] if count > 0.6 * len(slices) else []
    ordered = sorted(slices, key=lambda each: each.position)
    members = tuple(each.source for each in ordered if not apart or each.geometry == usual)
    places = {int((part + 0.5) / SLICES_PER_SERIES * len(members)) for part in range(SLICES_PER_SERIES)}
    samples = tuple(members[place] for place in sorted(places))
    return [CaseFiles(members[len(members) // 2], samples, members), *map(CaseFiles.single, apart)]


def group_cases(sources: Sequence[Source], by_series: bool) -> list[CaseFiles]:
    if not by_series:
        return [CaseFiles.single(source) for source in sources]
    groups: dict[object, list[_Slice]] = {}
    for number, source in enumerate(track(sources, "Reading headers", len(sources))):
        groups.setdefault((each := _slice(source, number)).series, []).append(each)
    return [case for slices in groups.values() for case in _series_cases(slices)]
