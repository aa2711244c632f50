"""What has become of an indexed file: whether it is still there, and still the same."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from radgloss.cases.reader import read_image
from radgloss.cases.series import CaseFiles
from radgloss.datasets.reopening import reopen
from radgloss.errors import InputError
from radgloss.preprocessing.signature import CROPPED, signature
from radgloss.search.store import Item, Records
from radgloss.storage.files import text_digest
from radgloss.storage.remote import is_url

REFERENCES = ("reference_caption", "reference_cuis", "split")


def stamp(case: CaseFiles, row: Mapping[str, Any]) -> str:
    """Changes with the files, and with the references in the row."""
    caption, cuis, _ = map(row.get, REFERENCES)
    return text_digest(case.stamp(), (caption, None if cuis is None else tuple(cuis)) if REFERENCES[0] in row else None)


def same_picture(first: np.ndarray, second: np.ndarray) -> bool:
    return bool(np.square((first - second)[CROPPED]).sum() < 1e-3)


def was_deleted(path: str, listed: Sequence[str]) -> bool:
    """Of a file that is gone. A folder that is empty, or gone from a place not `listed`, may only be unplugged."""
    if is_url(path):
        return True
    nearest = next(filter(os.path.lexists, Path(path).parents), Path())
    if nearest.is_file():  # an archive
        return True
    in_reach = nearest == Path(path).parent or any(nearest.is_relative_to(each) for each in listed)
    return in_reach and nearest.is_dir() and any(nearest.iterdir())


def was_replaced(item: Item, records: Records) -> bool:
    """A file that was only touched or copied still shows the same picture."""
    if is_url(item.path) or not (source := reopen(item.path)):
        return False
    members = filter(None, map(reopen, records.members(item.number))) if "slices" in item.row else ()
    if stamp(CaseFiles(source, tuple(members) or (source,)), item.row) == item.stamp:
        return False
    try:
        return not same_picture(signature(read_image(source).pixels), records.signature(item.number))
    except InputError:
        return True
