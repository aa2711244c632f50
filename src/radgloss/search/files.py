"""What has become of an indexed file: whether it is still there, and still the same."""

import os
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from radgloss.cases.reader import read_image
from radgloss.cases.series import CaseFiles
from radgloss.cases.sources import Source, file_source, files_below, stored_in
from radgloss.datasets.tables import read_table
from radgloss.errors import InputError
from radgloss.preprocessing.signature import signature
from radgloss.search.store import Item, Records
from radgloss.storage.files import text_digest
from radgloss.storage.remote import is_url, remote_files

REFERENCES = ("reference_caption", "reference_cuis")


def stamp(case: CaseFiles, row: Mapping[str, Any]) -> str:
    """Changes with the files, and with the references in the row."""
    caption, cuis = map(row.get, REFERENCES)
    return text_digest(case.stamp(), (caption, None if cuis is None else tuple(cuis)) if REFERENCES[0] in row else None)


def same_picture(first: np.ndarray, second: np.ndarray) -> bool:
    return bool(np.square(first - second).sum() < 1e-3)


@lru_cache(maxsize=8)
def _packed_sources(container: Path, modified: int) -> dict[str, Source]:
    if container.suffix.lower() != ".parquet":
        return {source.label: source for source in files_below(str(container))}
    table = read_table(container)
    from radgloss.datasets.shards import shard_sources

    return {source.label: source for source in shard_sources(table)}


def reopen(path: str) -> Source | None:
    """An indexed image by its path, which may pass through an archive. None if it is gone."""
    if is_url(path):
        return next((file_source(path, file) for file in remote_files(path) if file.url == path), None)
    if not (container := stored_in(path)).is_file():
        return None
    if container == Path(path):
        return file_source(path)
    return _packed_sources(container, container.stat().st_mtime_ns).get(path)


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
    if (
        is_url(item.path)
        or not (source := reopen(item.path))
        or stamp(CaseFiles.single(source), item.row) == item.stamp
    ):
        return False
    try:
        return not same_picture(signature(read_image(source).pixels), records.signature(item.number))
    except InputError:
        return True
