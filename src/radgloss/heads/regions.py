"""Which slices of a series or a volume show which region."""

from collections.abc import Sequence
from itertools import groupby, pairwise

from radgloss.schema import Span


def region_spans(regions: Sequence[str | None], places: Sequence[int], slices: int) -> list[Span]:
    """A border lies halfway between two slices that were looked at. An unsure one is passed over."""
    sure = [(region, place) for region, place in zip(regions, places, strict=True) if region]
    # One slice that differs from both of its neighbours, where those agree, is a slip.
    slips = {at for at in range(1, len(sure) - 1) if sure[at - 1][0] == sure[at + 1][0] != sure[at][0]}
    kept = (each for at, each in enumerate(sure) if at not in slips)
    runs = [(region, [place for _, place in own]) for region, own in groupby(kept, key=lambda each: each[0])]
    borders = [0, *((above[-1] + below[0]) // 2 for (_, above), (_, below) in pairwise(runs)), slices]
    return [Span(region, start + 1, end) for (region, _), (start, end) in zip(runs, pairwise(borders), strict=False)]
