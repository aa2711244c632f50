"""Makes an index, or brings one up to date. An image is read only if it, or the encoder, has changed."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from radgloss.cases.archives import is_archive
from radgloss.cases.grouping import group_cases
from radgloss.cases.series import CaseFiles, group_series
from radgloss.cases.sources import Source, distinct_ids, file_source, find_images, split_label
from radgloss.datasets.layouts import find_corpus
from radgloss.datasets.reopening import reopen
from radgloss.datasets.split_names import split_named
from radgloss.errors import InputError, UsageError
from radgloss.inference.model import Model
from radgloss.models.folder import STARTER
from radgloss.models.options import Options
from radgloss.neighbours.vectors import Vectors, training_size
from radgloss.progress import log, track
from radgloss.schema import IDENTIFIERS, Description
from radgloss.search.files import REFERENCES, same_picture, stamp, was_deleted
from radgloss.search.store import FILES, INDEX_FORMAT, MANIFEST, RECORDS, VECTORS, Item, Manifest, Records
from radgloss.search.summary import store_summary
from radgloss.search.terms import predicted_terms, reference_terms
from radgloss.storage.files import PathLike, replacing_folder, text_digest, workspace
from radgloss.storage.remote import is_url
from radgloss.threads import batched

_READ_FROM_FILES = ("path", "frame", "frames", "slices", "page", "box", *IDENTIFIERS)


@dataclass
class Changes:
    """What an update did. `refreshed` rows were made again from stored features, and `absent` files keep theirs."""

    described: int = 0
    unchanged: int = 0
    dropped: int = 0
    errors: list[str] = field(default_factory=list)
    refreshed: int = 0
    absent: list[str] = field(default_factory=list)


def _given_references(path: Path) -> Iterator[tuple[Source, dict[str, Any]]]:
    """The labelled images below a path: a corpus, or one split's folder or archive inside a corpus."""
    try:
        corpus = find_corpus(path, plain_text=False) if path.is_dir() or is_archive(str(path)) else None
        if not corpus and split_named(path.name) and any(path.parent.glob("*.csv")):
            corpus = find_corpus(path.parent, plain_text=False)
    except InputError as error:
        log.warning("Indexing without reference captions: %s", error)
        return
    splits = corpus.splits if corpus else {}
    for split, each in ((split, each) for split, examples in splits.items() for each in examples):
        is_below = each.source and f"{each.image.label}{os.sep}".startswith(os.path.join(path, ""))
        if is_below and (each.caption is not None or each.cuis is not None):
            known = each.caption, None if each.cuis is None else [*each.cuis], *[split] * (len(splits) > 1)
            yield each.image, dict(zip(REFERENCES, known, strict=False))


def _rows_fingerprint(model: Model, settings: Manifest) -> str:
    return text_digest(model.fingerprint, settings.identifiers)


def _references(row: dict[str, Any]) -> dict[str, Any]:
    return {name: row[name] for name in REFERENCES if name in row}


class _Update:
    def __init__(self, records: Records, model: Model, paths: Sequence[PathLike], settings: Manifest) -> None:
        self._records, self._model, self.changes = records, model, Changes()
        self._options = Options(searchable=True, identifiers=settings.identifiers)
        self._fingerprint = _rows_fingerprint(model, settings)
        self._places = [os.path.abspath(path) for path in paths if not is_url(path)]
        labelled = [each for place in self._places for each in _given_references(Path(place))]
        self._given = {source.label: references for source, references in labelled}
        found = find_images([*self._places, *filter(is_url, paths)])
        sources = {source.label: source for source, _ in labelled if source.content}
        sources |= {source.label: source for source in found.sources}
        cases = group_cases(list(sources.values()), settings.series, settings.panels)
        self._cases = {case.source.label: case for case in cases}
        self._listed, self._passed_over = sources.keys(), found.passed_over

    def _is_regrouped(self, item: Item) -> bool:
        """Its file is there, but now as part of a series, or as other panels."""
        return item.path not in self._cases and split_label(item.path)[0] in self._listed

    def _reopened(self, item: Item) -> CaseFiles | None:
        """An item that was not listed this time."""
        if not (source := reopen(item.path)):
            return None
        labels = self._records.members(item.number) if "slices" in item.row else [item.path]
        if labels == [item.path]:
            return CaseFiles.single(source)
        members = list(filter(None, map(reopen, labels))) or find_images(os.path.dirname(item.path)).sources
        own = next(
            (case for case in group_series(members) if item.path in (each.label for each in case.members)),
            CaseFiles.single(source),
        )
        return replace(own, source=source)

    def _write(self, description: Description, label: str, old: Item | None) -> None:
        references, case = self._given.get(label) or _references(old.row if old else {}), self._cases.get(label)
        row = replace(description, id="").as_row() | references
        item = Item(old.number if old else 0, label, stamp(case, row) if case else old.stamp if old else "", row)
        terms = predicted_terms(description) | reference_terms(row.get(REFERENCES[0]), row.get(REFERENCES[1]))
        number = self._records.put(item, description, self._fingerprint, terms)
        if case and (description.slices > 1 or len(case.members) > 1):
            self._records.query(
                "REPLACE INTO members VALUES (?, ?)", number, json.dumps([each.label for each in case.members])
            )

    def _refresh(self, items: list[Item]) -> list[Item]:
        """From stored encodings. Returns the items that have none from this model's encoders."""
        needed, left = {branch.fingerprint for branch in self._model.interpreter.branches_for(self._options)}, []
        for batch in batched(track(items, "Refreshing", len(items)), 256):
            ready = []
            for item in batch:
                lacks_identifiers = (
                    self._options.identifiers and item.path in self._cases and "instance_uid" not in item.row
                )
                encoding = self._records.encoding(item.number)
                if (
                    encoding
                    and needed <= encoding.features.keys()
                    and not (lacks_identifiers and encoding.header.modality)
                ):
                    kept = {name: item.row[name] for name in _READ_FROM_FILES if name in item.row}
                    ready.append((Description("", encoding=encoding, **kept), item))
                else:
                    left.append(item)
            if ready:
                self._model.interpret([description for description, _ in ready], self._options)
            for description, item in ready:
                self._write(description, item.path, item)
        self.changes.refreshed = len(items) - len(left)
        return left

    def _describe(self, cases: list[CaseFiles], earlier: list[Item]) -> set[int]:
        """A picture keeps an earlier item's number and references, even if it has moved. Returns those numbers."""
        kept, by_name = set[int](), dict[str, list[Item]]()
        for item in earlier:
            by_name.setdefault(item.path if item.path in self._cases else os.path.basename(item.path), []).append(item)
        labelled = [replace(case, source=replace(case.source, id=case.source.label)) for case in cases]
        stream = self._model.describe_cases(labelled, self._options, self._passed_over)
        for description in track(stream, "Indexing", len(cases)):
            path = description.id
            if not description.encoding or (signature := description.encoding.signature) is None:
                self.changes.errors.append(str(description.error))
                self._records.query(
                    "REPLACE INTO failures VALUES (?, ?)", os.fsencode(path), json.dumps(description.error)
                )
                continue
            namesakes = by_name.get(path) or by_name.get(os.path.basename(path), [])
            free = (each for each in namesakes if each.number not in kept)
            same = next((each for each in free if same_picture(self._records.signature(each.number), signature)), None)
            kept |= {same.number} if same else set()
            self._write(description, path, same)
            self.changes.described += 1
        return kept

    def run(self, prune: bool) -> Changes:
        models, items = dict(self._records.query("SELECT number, model FROM encodings")), self._records.items()
        outdated, changed, gone, absent = list[Item](), list[Item](), list[Item](), list[Item]()
        unread = self._cases.keys() - {item.path for item in items}
        for item in items:
            case = (
                None
                if (is_regrouped := self._is_regrouped(item))
                else self._cases.get(item.path) or self._reopened(item)
            )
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
            elif prune or is_regrouped or was_deleted(split_label(item.path)[0], self._places):
                gone.append(item)
            else:
                self._cases.pop(item.path, None)
                absent.append(item)
                outdated += [item] * (not is_current)
        again = [item for item in self._refresh(outdated) if item.path in self._cases]
        unread |= {item.path for item in (*changed, *again)}
        cases = [case for path, case in self._cases.items() if path in unread]
        for path in self._records.failures():
            if path in self._listed or not reopen(path):
                self._records.query("DELETE FROM failures WHERE path = ?", os.fsencode(path))
        kept = self._describe(cases, [*changed, *again, *gone, *absent])
        self._records.remove([item.number for item in (*changed, *gone) if item.number not in kept])
        self.changes.dropped = sum(item.number not in kept for item in gone)
        self.changes.absent = [item.path for item in absent if item.number not in kept]
        return self.changes


def _name_items(records: Records) -> int:
    """Gives ids over the whole index, since a new file can share its name with an old one."""
    items = records.query("SELECT number, path, json_extract(row, '$.id') FROM items")
    places = (split_label(os.fsdecode(path)) for _, path, _ in items)
    ids = distinct_ids([file_source(path).as_panel(panel) for path, panel in places])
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
    paths: Sequence[PathLike], out: Path, model: Model, overwrite: bool, prune: bool, **asked: bool | None
) -> Changes:
    """`asked` has series, panels and identifiers. One that is None stays as it was."""
    INDEX_FORMAT.check_destination(out, overwrite=True)
    if any(Path(path).resolve().is_relative_to(out.resolve()) for path in paths):
        raise UsageError(f"{out}: holds the images; choose another output")
    with workspace(out), replacing_folder(out, FILES) as folder:
        if old := INDEX_FORMAT.read(out) if (out / MANIFEST).exists() and not overwrite else None:
            (out / RECORDS).copy(folder / RECORDS)
        elif not paths:
            raise UsageError(f"{out}: there is no index to update; name the images to put in it")
        settings = Manifest(
            model=None if model.folder.path == STARTER else os.path.abspath(model.folder.path),
            model_fingerprint=model.folder.embedding_fingerprint,
            images=0,
            **{name: bool(old and getattr(old, name)) if is_on is None else is_on for name, is_on in asked.items()},
        )
        with closing(Records(folder, writable=True)) as records:
            changes = _Update(records, model, paths, settings).run(prune)
            if old and old.model_fingerprint != settings.model_fingerprint:  # an absent file's vector is of no use
                stale = "number NOT IN (SELECT number FROM encodings WHERE model = ?)"
                records.query(f"UPDATE items SET vector = NULL WHERE {stale}", _rows_fingerprint(model, settings))
            size = _name_items(records)
            if not (vectors := records.query("SELECT count(vector) FROM items")[0][0]):
                raise InputError("\n".join([f"{out}: there is no readable image to index", *changes.errors[:5]]))
            if old and old.images == size == changes.unchanged:
                (out / VECTORS).copy(folder / VECTORS)
            else:
                write_vectors(records, vectors, folder)
                store_summary(records)
            records.commit()
        INDEX_FORMAT.write(folder, settings.model_copy(update={"images": size}))
    return changes
