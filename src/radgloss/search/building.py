"""Makes an index, or brings one up to date by describing only what is new or changed."""

import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path

from radgloss.corpus.examples import Example
from radgloss.corpus.layouts import has_label_tables, read_corpus, split_named
from radgloss.corpus.tables import read_table
from radgloss.errors import InputError, UsageError, counted
from radgloss.files import PathLike, atomic_folder, text_digest
from radgloss.images.series import Case, group_cases
from radgloss.images.sources import Source, file_source, find_images, stored_in, with_distinct_ids, zip_sources
from radgloss.neighbours.vectors import Vectors, training_size
from radgloss.progress import log, track
from radgloss.remote import is_url, remote_files
from radgloss.runtime.folder import STARTER, check_destination
from radgloss.runtime.model import Model
from radgloss.runtime.options import Options
from radgloss.search.store import FORMAT, MANIFEST, RECORDS, VECTORS, Manifest, Records, read_manifest
from radgloss.search.terms import predicted_terms, reference_terms


@dataclass
class Changes:
    described: int = 0
    unchanged: int = 0
    dropped: int = 0
    errors: list[str] = field(default_factory=list)


@lru_cache(maxsize=8)
def _packed_sources(container: Path, modified: int) -> dict[str, Source]:
    if container.suffix.lower() != ".parquet":
        return {source.label: source for source in zip_sources(str(container))}
    from radgloss.corpus.shards import shard_sources

    return {source.label: source for source in shard_sources(read_table(container))}


def reopen(path: str) -> Source | None:
    """An indexed image by its path, which may pass through an archive. None if it is gone."""
    if is_url(path):
        return next((file_source(path, file) for file in remote_files(path) if file.url == path), None)
    if not (container := stored_in(path)).is_file():
        return None
    return (
        file_source(path)
        if container == Path(path)
        else _packed_sources(container, container.stat().st_mtime_ns).get(path)
    )


def _references(path: Path) -> dict[str, Example]:
    """The labelled images below a path: a corpus, or one split's folder or zip inside a corpus."""
    root = path if path.is_dir() and has_label_tables(path) else path.parent if split_named(path.name) else None
    if root is None or not (root == path or any(root.glob("*.csv"))):
        return {}
    try:
        examples = {example.image.label: example for example in read_corpus(root) if example.source}
    except InputError as error:
        log.warning("Indexing without reference captions: %s", error)
        return {}
    return {label: example for label, example in examples.items() if label.startswith(f"{path}{os.sep}")}


def _wanted(paths: Sequence[PathLike], series: bool) -> tuple[list[Case], dict[str, Example], int]:
    places = [Path(os.path.abspath(path)) for path in paths if not is_url(path)]
    references = {label: example for place in places for label, example in _references(place).items()}
    found = find_images([*places, *filter(is_url, paths)])
    sources = {example.image.label: example.image for example in references.values() if example.image.content}
    sources |= {source.label: source for source in found.sources}
    return group_cases(list(sources.values()), series), references, found.passed_over


def _name_items(records: Records) -> int:
    """Gives ids over the whole index, since a new file can share its name with an old one."""
    items = records.query("SELECT number, path, row ->> 'id' FROM items")
    sources = with_distinct_ids([file_source(os.fsdecode(path)) for _, path, _ in items])
    for (number, _, old), source in zip(items, sources, strict=True):
        if (new := source.id.encode(errors="backslashreplace").decode()) != old:
            records.query("UPDATE items SET row = json_set(row, '$.id', ?) WHERE number = ?", new, number)
    return len(items)


def _update(records: Records, paths: Sequence[PathLike], model: Model, series: bool) -> Changes:
    cases, references, passed_over = _wanted(paths, series)
    labels = {label: (example.caption, example.cuis) for label, example in references.items()}
    stamps = {case.source.label: text_digest(case.stamp(), labels.get(case.source.label)) for case in cases}
    covered = {source.label for case in cases for source in case.members}
    changes, stale, current = Changes(), [], set()
    for number, stored, stamp in records.query("SELECT number, path, stamp FROM items"):
        path = os.fsdecode(stored)
        if stamps.get(path) == stamp or (path not in covered and reopen(path)):
            current.add(path)
        else:
            stale.append(number)
            changes.dropped += path not in stamps
    records.remove(stale)
    changes.unchanged = len(current)

    cases = [case for case in cases if case.source.label not in current]
    descriptions = model.describe_cases(cases, Options(searchable=True), passed_over)
    for description in track(descriptions, "Indexing", len(cases)):
        if description.error:
            changes.errors.append(description.error)
            continue
        path = str(description.path)
        row, (caption, cuis) = replace(description, id="").as_row(), labels.get(path, (None, None))
        if path in labels:
            row |= {"reference_caption": caption, "reference_cuis": cuis}
        terms = predicted_terms(description) | reference_terms(caption, cuis or ())
        records.add(os.fsencode(path), stamps[path], row, terms, description.signature, description.embedding)
        changes.described += 1
    return changes


def write_vectors(records: Records, size: int, folder: Path) -> None:
    sampled = "number IN (SELECT number FROM items ORDER BY number * 2654435761 % 4294967296 LIMIT ?)"
    sample = records.matrix("vector", sampled, training_size(size))[1]
    Vectors.build(size, sample, records.vector_batches()).write(folder / VECTORS)


def check_same_model(folder: Path, manifest: Manifest, model: Model) -> None:
    if manifest.model_fingerprint != model.folder.embedding_fingerprint:
        raise UsageError(
            f"{folder}: holds the vectors of another model ({manifest.model or 'the starter'}, as it then was). "
            "Pass that model with --model, or rebuild the index with --overwrite"
        )


def build_index(paths: Sequence[PathLike], out: Path, model: Model, series: bool, overwrite: bool) -> Changes:
    check_destination(out, overwrite=True, marker=MANIFEST, format_name=FORMAT)
    if any(Path(path).resolve().is_relative_to(out.resolve()) for path in paths):
        raise UsageError(f"{out}: holds the images; choose another output")
    if foreign := {file.name for file in out.glob("[!.]*")} - {MANIFEST, RECORDS, VECTORS}:
        raise UsageError(f"{out}: is about to be rewritten, so move out {counted(foreign, 'other file')}")
    updating = (out / MANIFEST).exists() and not overwrite
    if updating:
        check_same_model(out, manifest := read_manifest(out), model)
        series = series or manifest.series
    with atomic_folder(out) as folder:
        if updating:
            shutil.copyfile(out / RECORDS, folder / RECORDS)
        records = Records(folder, writable=True)
        changes = _update(records, paths, model, series)
        if not (size := _name_items(records)):
            raise InputError("\n".join([f"{out}: there is no readable image to index", *changes.errors[:5]]))
        if updating and not (changes.described or changes.dropped or changes.errors):
            shutil.copyfile(out / VECTORS, folder / VECTORS)
        else:
            write_vectors(records, size, folder)
        records.close()
        location = None if model.folder.path == STARTER else os.path.abspath(model.folder.path)
        manifest = Manifest(
            model=location, model_fingerprint=model.folder.embedding_fingerprint, series=series, images=size
        )
        (folder / MANIFEST).write_text(manifest.model_dump_json(indent=1), encoding="utf-8")
    return changes
