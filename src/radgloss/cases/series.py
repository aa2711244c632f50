"""Groups DICOM files by series, so that a 600-slice scan is one case."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from radgloss.cases.formats import dicom
from radgloss.cases.formats.base import HEAD_BYTES
from radgloss.cases.planes import sample_places
from radgloss.cases.sources import Source, stored_in
from radgloss.progress import track
from radgloss.storage.files import text_digest
from radgloss.storage.remote import RemoteFile

if TYPE_CHECKING:
    from radgloss.cases.dicom.placing import Placing


@dataclass(frozen=True, slots=True)
class CaseFiles:
    """One file, or a series."""

    source: Source  # a series is named after its middle file, since its UID would identify the patient's study
    members: tuple[Source, ...]  # in order of position
    samples: tuple[int, ...] = ()  # which of them to look at, unless `source` holds all that is needed

    @classmethod
    def single(cls, source: Source) -> CaseFiles:
        return cls(source, (source,))

    def stamp(self) -> str:
        """Changes when any of its files does, without reading them."""
        return text_digest(*(_file_stamp(source) for source in self.members))


def _file_stamp(source: Source) -> object:
    if isinstance(source.content, RemoteFile):
        return source.content
    path = source.path or source.id
    try:
        status = os.stat(path if source.content is None else stored_in(path))
    except OSError:
        return path
    return os.path.abspath(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns


def dicom_tags(source: Source, keywords: Sequence[str] = ()) -> Any:
    """A data set, or only some values by keyword. None for another file, or one that the reader will report."""
    try:
        with source.open() as file:
            if not dicom.FORMAT.recognises(file.read(HEAD_BYTES)):
                return None
            from radgloss.cases.dicom.reading import read_header_tags, read_values

            file.seek(0)
            return read_values(file, keywords) if keywords else read_header_tags(file)
    except Exception:
        return None


def _placing(source: Source) -> Placing | None:
    from radgloss.cases.dicom.placing import KEYWORDS, placing_of

    tags = source.path and dicom_tags(source, KEYWORDS)
    return placing_of(tags) if tags else None


def _series_cases(slices: list[tuple[Source, Placing]]) -> list[CaseFiles]:
    """A slice that lies across the others is an unmarked localiser, and stands alone."""
    usual, count = Counter(place.lie for _, place in slices).most_common(1)[0]
    apart = [source for source, place in slices if place.lie != usual] if count > 0.6 * len(slices) else []
    ordered = sorted((each for each in slices if not apart or each[1].lie == usual), key=lambda each: each[1].order)
    members, first, last = tuple(source for source, _ in ordered), ordered[0][1], ordered[-1][1]
    is_whole = first.is_volume or len(members) == 1  # each file of a 4-D series may be a volume
    samples = () if is_whole else tuple(sample_places(len(members), last.order[0] - first.order[0]))
    return [CaseFiles(members[len(members) // 2], members, samples), *map(CaseFiles.single, apart)]


def _copies(slices: list[tuple[Source, Placing]]) -> list[list[tuple[Source, Placing]]]:
    """A series may be spread over folders. Where two folders hold the same slice, each has a copy of its own."""
    by_folder: dict[str, list[tuple[Source, Placing]]] = {}
    for source, place in slices:
        by_folder.setdefault(os.path.dirname(source.label), []).append((source, place))
    in_each = sum(len({place.order for _, place in own}) for own in by_folder.values())
    return [slices] if in_each == len({place.order for _, place in slices}) else list(by_folder.values())


def group_series(sources: Sequence[Source]) -> list[CaseFiles]:
    """Where an anonymiser blanked the series' UID, or gave each file its own, the folder and the geometry decide."""
    places = list(map(_placing, track(sources, "Reading headers", len(sources))))
    sharing, groups = Counter((place.uid, place.acquisition) for place in places if place), dict[object, list[Any]]()
    for number, (source, place) in enumerate(zip(sources, places, strict=True)):
        key: object = number
        if place and place.uid and sharing[place.uid, place.acquisition] > 1:
            key = place.uid, place.acquisition
        elif place and place.stack:
            key = os.path.dirname(source.label), place.stack, place.acquisition
        groups.setdefault(key, []).append((source, place))
    cases = []
    for own in groups.values():
        cases += (
            [case for copy in _copies(own) for case in _series_cases(copy)]
            if own[0][1]
            else [CaseFiles.single(own[0][0])]
        )
    return cases
