"""An index's duplicates. Neighbouring slices of one series are not among them."""

from collections.abc import Iterator

from radgloss.neighbours.duplicates import duplicate_pairs
from radgloss.schema import Header
from radgloss.search.store import Records

_SAME_SLICE = 0.998  # the frames of a cine loop share a position too


def duplicate_items(records: Records) -> Iterator[tuple[int, int, float]]:
    numbers, signatures = records.matrix("signature", dtype="float16")
    headers = records.headers()
    for first, second, score in duplicate_pairs(signatures):
        one, other = (headers.get(numbers[row], Header()) for row in (first, second))
        if not one.series or one.series != other.series or (score >= _SAME_SLICE and one.position == other.position):
            yield int(numbers[first]), int(numbers[second]), score


def duplicate_groups(records: Records) -> list[list[int]]:
    groups: dict[int, list[int]] = {}
    for first, second, _ in duplicate_items(records):
        smaller, larger = sorted((groups.setdefault(each, [each]) for each in (first, second)), key=len)
        if larger is not smaller:
            larger += smaller
            groups |= dict.fromkeys(smaller, larger)
    return sorted(map(sorted, {id(own): own for own in groups.values()}.values()))
