"""Finds an image again by its label."""

import os
from functools import lru_cache
from pathlib import Path

from radgloss.cases.sources import Source, file_source, files_below, split_label, stored_in
from radgloss.datasets.tables import read_table
from radgloss.storage.remote import is_url, remote_files


@lru_cache(maxsize=8)
def _packed_sources(container: Path, modified: int) -> dict[str, Source]:
    if container.suffix.lower() != ".parquet":
        return {source.label: source for source in files_below(str(container))}
    table = read_table(container)
    from radgloss.datasets.shards import shard_sources

    return {source.label: source for source in shard_sources(table)}


def _at(path: str) -> Source | None:
    if is_url(path):
        return next((file_source(path, file) for file in remote_files(path) if file.url == path), None)
    if os.path.isfile(path):
        return file_source(path)
    if not (container := stored_in(path)).is_file():
        return None
    return _packed_sources(container, container.stat().st_mtime_ns).get(path)


def reopen(label: str) -> Source | None:
    """Its path may pass through an archive or a PDF. None if it is gone."""
    path, panel = split_label(label)
    return source.as_panel(panel) if (source := _at(path)) else None
