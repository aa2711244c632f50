"""Corrects indexed cases, and teaches labels by marking them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from radgloss.cases.sources import Source
from radgloss.datasets.corrections import Corrections
from radgloss.errors import InputError, UsageError
from radgloss.search.index import Index, as_list
from radgloss.search.labels import Label
from radgloss.search.overrides import Edit, Row
from radgloss.threads import ordered_map

MOST_EDITED = 5000


def apply_edit(corrections: Corrections, cases: Sequence[tuple[Source, str, Row]], edit: Edit) -> None:
    """Each case is its image, that one's digest, and its row as shown. All are checked before any is changed."""
    with corrections.lock:
        before = corrections.all()
        corrections.apply([(source, digest, edit.applied(row, before.get(digest))) for source, digest, row in cases])


def numbers_of(index: Index, ids: Sequence[str]) -> list[int]:
    numbers = []
    for id_ in ids:
        if not len(found := np.flatnonzero(index.catalogue.named(id_) == 1)):
            raise UsageError(f"{index.folder}: has no case with the id {id_!r}")
        numbers += [
            number for number in found.tolist() if len(found) == 1 or (index.item(number) or {}).get("id") == id_
        ]
    return numbers


def _edit(index: Index, numbers: Sequence[int], edit: Edit) -> None:
    def case(number: int) -> tuple[Source, str, Row]:
        row, source = index.item(number) or {}, index.source(number)
        if "error" in row or not source:
            raise InputError(row.get("error") or f"{row['path']}: has gone since it was indexed")
        return source, source.digest(), row

    if index.records.is_version_1:
        raise UsageError(f"{index.folder}: cannot take corrections yet; run radgloss index --out {index.folder}")
    if len(numbers) > MOST_EDITED:
        raise UsageError(f"{len(numbers):,} cases is over the limit of {MOST_EDITED:,} for one correction")
    apply_edit(index.corrections, list(ordered_map(case, numbers)), edit)


def correct(index: Index, ids: str | Sequence[str] = (), where: Sequence[str] = (), **changes: Any) -> int:
    """Corrects cases. That at once overrides the model, in this index and in any other that holds the same files.

    Args:
        index: The open index. `index.corrections.undo()` takes the last call back.
        ids: The cases, by id.
        where: Or else conditions that pick them, as in `Index.search`.
        changes: `values={"region": "knee"}`; `add` and `remove`, such as `{"organs": ["liver"]}`; `caption`;
            `accept=True`; `withdraw=True`, which deletes the correction.

    Returns:
        How many cases were changed.

    Raises:
        RadglossError: An id, an attribute or a value is unknown, or a file has changed or gone.
    """
    if bool(ids) == bool(where):
        raise UsageError("name the cases either by their ids or with --where")
    numbers = numbers_of(index, as_list(ids)) if ids else np.flatnonzero(index.select("", where).scores).tolist()
    _edit(index, numbers, Edit(**changes))
    return len(numbers)


def label(
    index: Index, name: str, yes: Sequence[str] = (), no: Sequence[str] = (), unmark: Sequence[str] = ()
) -> Label:
    """Marks cases for a label of your own, and fits it to all its marks so far.

    Args:
        index: The open index. The label becomes an attribute of its rows, with the values "yes" and "no".
        name: Such as "has a pacemaker".
        yes: The ids of cases that have it.
        no: Those of cases that do not.
        unmark: Those whose marks are to be taken back.

    Returns:
        The label. `summary()` gives its cross-validated precision and recall.

    Raises:
        RadglossError: An id is unknown, the name is a field's, or the label has no mark.
    """
    marked: Mapping[bool | None, list[int]] = {
        mark: numbers_of(index, as_list(ids)) for mark, ids in ((True, yes), (False, no), (None, unmark))
    }
    for mark, numbers in marked.items():
        if numbers:
            _edit(index, numbers, Edit(marks={name: mark}))
    if name not in (labels := index.catalogue.overlay.labels):
        raise UsageError(f"no case is marked for {name!r}; mark some yes, and some no")
    return labels[name]
