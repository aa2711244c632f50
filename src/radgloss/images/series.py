"""Groups DICOM files by series, so that a 600-slice scan is one case."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from radgloss.files import text_digest
from radgloss.images.sources import HEAD_BYTES, Source, is_dicom, stored_in
from radgloss.progress import track
from radgloss.remote import RemoteFile

SLICES_PER_SERIES = 5


@dataclass(frozen=True, slots=True)
class Case:
    """One image, or a series and the slices sampled from it."""

    source: Source  # a series is named after its middle file, since its UID would identify the patient's study
    samples: tuple[Source, ...]
    members: tuple[Source, ...]

    @classmethod
    def single(cls, source: Source) -> Case:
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


def _series_and_position(source: Source) -> tuple[str, float] | None:
    if source.path is None:
        return None
    try:
        with source.open() as file:
            if not is_dicom(file.read(HEAD_BYTES)):
                return None
            from radgloss.images.dicom import read_header
            from radgloss.images.dicom_display import first_number

            file.seek(0)
            header = read_header(file, ["SeriesInstanceUID", "InstanceNumber", "Rows"])
            series = header.get("SeriesInstanceUID") if "Rows" in header else None
            return (str(series), first_number(header, "InstanceNumber") or 0) if series else None
    except Exception:  # left as a case of its own, which the reader then reports by name
        return None


def _series_case(slices: list[tuple[float, Source]]) -> Case:
    members = tuple(source for _, source in sorted(slices, key=lambda pair: pair[0]))
    places = {int((part + 0.5) / SLICES_PER_SERIES * len(members)) for part in range(SLICES_PER_SERIES)}
    return Case(members[len(members) // 2], tuple(members[place] for place in sorted(places)), members)


def group_cases(sources: Sequence[Source], by_series: bool) -> list[Case]:
    if not by_series:
        return [Case.single(source) for source in sources]
    groups: dict[object, list[tuple[float, Source]]] = {}
    for number, source in enumerate(track(sources, "Reading headers", len(sources))):
        series, position = _series_and_position(source) or (number, 0)
        groups.setdefault(series, []).append((position, source))
    return [_series_case(slices) for slices in groups.values()]
