"""What filtering needs of every row. An index stores it, so that opening one does not read them all."""

import json
import os
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from safetensors.numpy import load, save

from radgloss import __version__
from radgloss.search.overrides import Row
from radgloss.search.store import Records
from radgloss.search.where import Postings, postings_of


class Summary(NamedTuple):
    postings: Postings
    sureness: np.ndarray  # by item number; NaN where there is no item
    names: list[tuple[int, str]]  # each item's id and path, less what all paths share


def sureness_of(row: Row) -> float:
    """That of its least sure attribute. One that the user has given is sure."""
    return min((each["score"] for each in row.get("attributes", {}).values()), default=1.0)


def _from_rows(records: Records) -> Summary:
    sureness, names = np.full(records.query("SELECT max(number) + 1 FROM items")[0][0], np.nan, np.float32), []

    def rows() -> Iterable[tuple[int, Row]]:
        for number, path, _, row in records.each_item():
            sureness[number] = sureness_of(row)
            names.append((number, row["id"], path))
            yield number, row

    postings = postings_of(rows())
    root = len(os.path.dirname(os.path.commonprefix([path for _, _, path in names])))  # noqa: RUF071
    return Summary(postings, sureness, [(number, f"{id_}\0{path[root:]}".lower()) for number, id_, path in names])


def store_summary(records: Records) -> None:
    postings, sureness, names = _from_rows(records)
    facets = [(name, value) for name, values in postings.items() for value in values]
    arrays = {str(at): postings[name][value] for at, (name, value) in enumerate(facets)} | {"sureness": sureness}
    records.query("DELETE FROM summary")
    records.query("INSERT INTO summary VALUES (?, ?, ?)", __version__, json.dumps([facets, names]), save(arrays))


def read_summary(records: Records) -> Summary:
    """Another release may find rows by other facets, so its summary is not used."""
    if not (found := records.since_version_2("SELECT lists, arrays FROM summary WHERE release = ?", __version__)):
        return _from_rows(records)
    (facets, names), arrays, postings = json.loads(found[0][0]), load(found[0][1]), Postings()
    for at, (name, value) in enumerate(facets):
        postings.setdefault(name, {})[value] = arrays[str(at)]
    return Summary(postings, arrays["sureness"], names)
