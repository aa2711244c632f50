"""Files become the cases to describe: series are joined, and figures split."""

from collections.abc import Sequence
from dataclasses import replace

from radgloss.cases.panels import find_panels
from radgloss.cases.reader import read_image
from radgloss.cases.series import CaseFiles, group_series
from radgloss.cases.sources import Source, distinct_ids
from radgloss.errors import InputError
from radgloss.progress import track
from radgloss.schema import Header
from radgloss.threads import ordered_map


def _panels(case: CaseFiles) -> list[CaseFiles]:
    """A scan with a header is one picture, whatever it looks like."""
    try:
        picture = read_image(case.source, None) if len(case.members) == 1 else None
    except InputError:  # describing it reports why
        return [case]
    is_figure = picture and picture.header == Header() and picture.frames == picture.slices == 1
    boxes = find_panels(picture.pixels) if picture and is_figure else []
    return [CaseFiles.single(case.source.as_panel(panel)) for panel in enumerate(boxes, 1)] or [case]


def group_cases(sources: Sequence[Source], series: bool = False, panels: bool = False) -> list[CaseFiles]:
    cases = group_series(sources) if series else list(map(CaseFiles.single, sources))
    if not panels:
        return cases
    cases = [each for own in track(ordered_map(_panels, cases), "Finding panels", len(cases)) for each in own]
    ids = distinct_ids([case.source for case in cases])
    return [replace(case, source=replace(case.source, id=id_)) for case, id_ in zip(cases, ids, strict=True)]
