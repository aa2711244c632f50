"""Makes an index, or brings one up to date. An image is read only if it, or the encoder, has changed."""

import os
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

from radgloss.cases.archives import is_archive
from radgloss.cases.series import CaseFiles, group_cases
from radgloss.cases.sources import distinct_ids, file_source, find_images
from radgloss.datasets.examples import Example
from radgloss.datasets.layouts import find_corpus
from radgloss.datasets.split_names import split_named
from radgloss.errors import InputError, UsageError
from radgloss.inference.model import Model
from radgloss.models.folder import STARTER
from radgloss.models.options import Options
from radgloss.neighbours.vectors import Vectors, training_size
from radgloss.progress import log, track
from radgloss.schema import Description
from radgloss.search.files import REFERENCES, reopen, same_picture, stamp, was_deleted
from radgloss.search.store import FILES, INDEX_FORMAT, MANIFEST, RECORDS, VECTORS, Item, Manifest, Records
from radgloss.search.terms import predicted_terms, reference_terms
from radgloss.storage.files import PathLike, replacing_folder, workspace
from radgloss.storage.remote import is_url
from radgloss.threads import batched

_OPTIONS = Options(searchable=True)


@dataclass
class Changes:
    """What an update did. `refreshed` rows were made again from stored features, and `absent` files keep theirs."""

    described: int = 0
    unchanged: int = 0
    dropped: int = 0
    errors: list[str] = field(default_factory=list)
    refreshed: int = 0
    absent: list[str] = field(default_factory=list)


def _labelled(path: Path) -> list[Example]:
    """The labelled images below a path: a corpus, or one split's folder or archive inside a corpus."""
    try:
        corpus = find_corpus(path, plain_text=False) if path.is_dir() or is_archive(str(path)) else None
        if not corpus and split_named(path.name) and any(path.parent.glob("*.csv")):
            corpus = find_corpus(path.parent, plain_text=False)
    except InputError as error:
        log.warning("Indexing without reference captions: %s", error)
        return []
    below = (each for each in corpus or () if each.source and Path(each.image.label).is_relative_to(path))
    return [each for each in below if each.caption is not None or each.cuis is not None]


def _references(row: dict[str, Any]) -> dict[str, Any]:
    return {name: row[name] for name in REFERENCES if name in row}


class _Update:
    def __init__(self, records: Records, model: Model, paths: Sequence[PathLike], series: bool) -> None:
        self._records, self._model, self._fingerprint, self.changes = records, model, model.fingerprint, Changes()
        self._places = [os.path.abspath(path) for path in paths if not is_url(path)]
        labelled = [example for place in self._places for example in _labelled(Path(place))]
        self._given = {
            each.image.label: dict(
                zip(REFERENCES, (each.caption, None if each.cuis is None else [*each.cuis]), strict=True)
            )
            for each in labelled
        }
        found = find_images([*self._places, *filter(is_url, paths)])
        sources = {each.image.label: each.image for each in labelled if each.image.content}
        sources |= {source.label: source for source in found.sources}
        self._cases = {case.source.label: case for case in group_cases(list(sources.values()), series)}
        self._in_series, self._passed_over = sources.keys() - self._cases.keys(), found.passed_over
        self._series_in = cache(lambda folder: group_cases(find_images(folder).sources, by_series=True))

    def _reopened(self, item: Item) -> CaseFiles | None:
        if not (source := reopen(item.path)):
            return None
        series = self._series_in(os.path.dirname(item.path)) if "slices" in item.row else ()
        return next((case for case in series if case.source.label == item.path), CaseFiles.single(source))

    def _write(self, description: Description, old: Item | None) -> None:
        path = str(description.path)
        references, case = self._given.get(path) or _references(old.row if old else {}), self._cases.get(path)
        row = replace(description, id="").as_row() | references
        item = Item(old.number if old else 0, path, stamp(case, row) if case else old.stamp if old else "", row)
        terms = predicted_terms(description) | reference_terms(row.get(REFERENCES[0]), row.get(REFERENCES[1]))
        self._records.put(item, description, self._fingerprint, terms)

    def _refresh(self, items: list[Item]) -> list[Item]:
        """From stored encodings. Returns the items that have none from this model's encoders."""
        needed, left = {branch.fingerprint for branch in self._model.interpreter.branches_for(_OPTIONS)}, []
        for batch in batched(track(items, "Refreshing", len(items)), 256):
            ready = []
            for item in batch:
                if (encoding := self._records.encoding(item.number)) and needed <= encoding.features.keys():
                    kept = {name: item.row[name] for name in ("frame", "frames", "slices") if name in item.row}
                    ready.append((Description("", item.path, encoding=encoding, **kept), item))
                else:
                    left.append(item)
            if ready:
                self._model.interpret([description for description, _ in ready], _OPTIONS)
            for description, item in ready:
                self._write(description, item)
        self.changes.refreshed = len(items) - len(left)
        return left

    def _describe(self, cases: list[CaseFiles], earlier: list[Item]) -> set[int]:
        """A picture keeps an earlier item's number and references, even if it has moved. Returns those numbers."""
        kept, by_name = set[int](), dict[str, list[Item]]()
        for item in earlier:
            by_name.setdefault(item.path if item.path in self._cases else os.path.basename(item.path), []).append(item)
        for description in track(
            self._model.describe_cases(cases, _OPTIONS, self._passed_over), "Indexing", len(cases)
        ):
            if not description.encoding or (signature := description.encoding.signature) is None:
                self.changes.errors.append(str(description.error))
                continue
            namesakes = by_name.get(path := str(description.path)) or by_name.get(os.path.basename(path), [])
            free = (each for each in namesakes if each.number not in kept)
            same = next((each for each in free if same_picture(self._records.signature(each.number), signature)), None)
            kept |= {same.number} if same else set()
            self._write(description, same)
            self.changes.described += 1
        return kept

    def run(self, prune: bool) -> Changes:
        models, items = dict(self._records.query("SELECT number, model FROM encodings")), self._records.items()
        outdated, changed, gone, absent = list[Item](), list[Item](), list[Item](), list[Item]()
        unread = self._cases.keys() - {item.path for item in items}
        for item in items:
            case = None if item.path in self._in_series else self._cases.get(item.path) or self._reopened(item)
            is_current = models.get(item.number) == self._fingerprint
            if case and stamp(case, item.row) == item.stamp:
                self._cases[item.path] = case
                if is_current and self._given.get(item.path) in (None, _references(item.row)):
                    self.changes.unchanged += 1
                else:
                    outdated.append(item)
            elif case and reopen(item.path):
                self._cases[item.path] = case
                changed.append(item)
            elif prune or item.path in self._in_series or was_deleted(item.path, self._places):
                gone.append(item)
            else:
                self._cases.pop(item.path, None)
                absent.append(item)
                outdated += [item] * (not is_current)
        again = [item for item in self._refresh(outdated) if item.path in self._cases]
        unread |= {item.path for item in (*changed, *again)}
        cases = [case for path, case in self._cases.items() if path in unread]
        kept = self._describe(cases, [*changed, *again, *gone, *absent])
        self._records.remove([item.number for item in (*changed, *gone) if item.number not in kept])
        self.changes.dropped = sum(item.number not in kept for item in gone)
        self.changes.absent = [item.path for item in absent if item.number not in kept]
        return self.changes


def _name_items(records: Records) -> int:
    """Gives ids over the whole index, since a new file can share its name with an old one."""
    items = records.query("SELECT number, path, json_extract(row, '$.id') FROM items")
    ids = distinct_ids([file_source(os.fsdecode(path)) for _, path, _ in items])
    for (number, _, old), id_ in zip(items, ids, strict=True):
        if (new := id_.encode(errors="backslashreplace").decode()) != old:
            records.query("UPDATE items SET row = json_set(row, '$.id', ?) WHERE number = ?", new, number)
    return len(items)


def write_vectors(records: Records, size: int, folder: Path) -> None:
    sampled = (
        "number IN (SELECT number FROM items WHERE vector NOT NULL ORDER BY number * 2654435761 % 4294967296 LIMIT ?)"
    )
    sample = records.matrix("vector", sampled, training_size(size))[1]
    Vectors.build(size, sample, records.vector_batches()).write(folder / VECTORS)


def build_index(
    paths: Sequence[PathLike], out: Path, model: Model, series: bool, overwrite: bool, prune: bool
) -> Changes:
    INDEX_FORMAT.check_destination(out, overwrite=True)
    if any(Path(path).resolve().is_relative_to(out.resolve()) for path in paths):
        raise UsageError(f"{out}: holds the images; choose another output")
    with workspace(out), replacing_folder(out, FILES) as folder:
        if old := INDEX_FORMAT.read(out) if (out / MANIFEST).exists() and not overwrite else None:
            (out / RECORDS).copy(folder / RECORDS)
        elif not paths:
            raise UsageError(f"{out}: there is no index to update; name the images to put in it")
        series, embeddings = series or bool(old and old.series), model.folder.embedding_fingerprint
        with closing(Records(folder, writable=True)) as records:
            changes = _Update(records, model, paths, series).run(prune)
            if old and old.model_fingerprint != embeddings:  # an absent file's vector cannot be compared with the rest
                current = "SELECT number FROM encodings WHERE model = ?"
                records.query(f"UPDATE items SET vector = NULL WHERE number NOT IN ({current})", model.fingerprint)
            size = _name_items(records)
            if not (vectors := records.query("SELECT count(vector) FROM items")[0][0]):
                raise InputError("\n".join([f"{out}: there is no readable image to index", *changes.errors[:5]]))
            if old and old.images == size == changes.unchanged:
                (out / VECTORS).copy(folder / VECTORS)
            else:
                write_vectors(records, vectors, folder)
            records.commit()
        location = None if model.folder.path == STARTER else os.path.abspath(model.folder.path)
        INDEX_FORMAT.write(folder, Manifest(model=location, model_fingerprint=embeddings, series=series, images=size))
    return changes
