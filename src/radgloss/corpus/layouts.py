"""Recognises the ROCO and ImageCLEF layouts, and a plain folder with one table.

They differ only in where the split is written: in a table's name, a folder's name, a column or the id.
"""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from radgloss.corpus.examples import Corpus, Example
from radgloss.corpus.matching import Lookup
from radgloss.corpus.tables import Row, Table, read_pairs, read_table
from radgloss.errors import InputError, counted
from radgloss.files import PathLike
from radgloss.images.sources import Source, claims_to_be_image, file_source, walk, without_image_extension, zip_sources
from radgloss.progress import log

SPLITS = ("train", "valid", "test")
_SPLIT_WORD = re.compile(r"(?:^|[^a-z]|radiology)(train|val|test)(?:ing|id|idation)?(?:$|[^a-z]|data)")
_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl")
_LABEL_TABLE = re.compile(r"captions?|concepts?|cuis|data$")
_SIDE_TABLE = re.compile(r"manual|mapping|cui_names|licen[cs]e|keywords|semtypes|dlinks|readme|^\.")


def split_named(text: str) -> str | None:
    words = _SPLIT_WORD.findall(text.lower())
    return words[-1].replace("val", "valid") if words else None


def _label_tables(files: list[Path]) -> list[Path]:
    tables = [file for file in files if file.suffix.lower() in _TABLE_SUFFIXES]
    tables = [table for table in tables if not _SIDE_TABLE.search(table.stem.lower())]
    named = [table for table in tables if _LABEL_TABLE.search(table.stem.lower())]
    return named or [table for table in tables if table.suffix.lower() != ".txt"] or tables


def _images(files: list[Path]) -> Iterator[Source]:
    for file in files:
        if file.suffix.lower() == ".zip":
            yield from filter(claims_to_be_image, zip_sources(str(file)))
        elif file.suffix.lower() not in _TABLE_SUFFIXES and claims_to_be_image(source := file_source(str(file))):
            yield source


class _Builder:
    """Joins the tables' rows with each other and with the images."""

    def __init__(self, root: Path, images: Iterable[Source]) -> None:
        self.root = root
        self.images = {self._relative(source.label): source for source in images}
        self.lookup = Lookup((name, name) for name in self.images)
        self.splits: dict[str, dict[str, Example]] = {split: {} for split in SPLITS}
        self.used: set[str] = set()

    def _relative(self, path: PathLike) -> str:
        return os.fspath(path).removeprefix(str(self.root) + os.sep).replace(os.sep, "/")

    def _image_for(self, row: Row, table: Table, split: str | None) -> str | None:
        found = self.lookup.candidates(row.file or row.id) or self.lookup.candidates(row.id)
        beside = self._relative(table.path).rpartition("/")[0] + "/"
        if len(found) > 1:
            found = [name for name in found if split_named(os.path.dirname(name)) == split] or found
            found = [name for name in found if name.startswith(beside)] or found
        if len(found) > 1:
            raise InputError(f"{table.path}, line {row.line}: {row.id} could be {counted(found, 'file')}")
        return found[0] if found else None

    def add(self, table: Table) -> None:
        if not table.has_captions and not table.has_concepts:
            raise InputError(f"{table.path}: has no column of captions or concepts")
        table.refuse_repeated_ids()
        table_split, missing = split_named(self._relative(table.path)), []
        for row in table.rows:
            split = split_named(row.split or "") or table_split
            name = self._image_for(row, table, split)
            split = split or split_named(os.path.dirname(name or "")) or _split_in_id(row.id) or "train"
            if name:
                self.used.add(name)
            else:
                missing.append(row.id)
            self._merge(split, row, self.images[name] if name else None)
        if missing and self.images:
            log.warning("%s: no image for %s", table.path, counted(missing, "id"))

    def _merge(self, split: str, row: Row, source: Source | None) -> None:
        id_ = row.id if "/" in row.id else without_image_extension(row.id)
        if (other := self.splits[split].get(id_)) and other.source and source and other.source.id != source.id:
            id_ = row.id
        known = self.splits[split].get(id_, Example(id_))
        self.splits[split][id_] = Example(
            id_,
            known.source or source,
            known.caption if row.caption is None else row.caption,
            known.cuis if row.cuis is None else tuple(dict.fromkeys(row.cuis)),
            row.group or known.group,
            row.prompt or known.prompt,
        )

    def finish(self) -> Corpus:
        off_topic, unknown = [], []
        for name, source in self.images.items():
            if name in self.used:
                continue
            if name.startswith("other/"):
                off_topic.append(source)
            elif split_named(os.path.dirname(name)) == "test":
                self.splits["test"].setdefault(source.id, Example(source.id, source))
            elif not any(source.id in examples for examples in self.splits.values()):
                unknown.append(name)
        if unknown:
            log.warning("%s: no table lists %s", self.root, counted(unknown, "image"))
        splits = {split: list(examples.values()) for split, examples in self.splits.items() if examples}
        return Corpus(self.root, splits, off_topic=off_topic)


def _split_in_id(id_: str) -> str | None:
    return split_named(id_) if re.search(r"_(train|valid|test)_\d+", id_) else None


def _read_shards(root: Path, shards: list[Path]) -> Corpus:
    from radgloss.corpus.shards import shard_sources

    splits: dict[str, list[Example]] = {}
    for shard in shards:
        table = read_table(shard)
        table.refuse_repeated_ids()
        splits.setdefault(split_named(str(shard.relative_to(root))) or "train", []).extend(
            Example(row.id, source, row.caption, row.cuis, row.group, row.prompt)
            for row, source in zip(table.rows, shard_sources(table), strict=True)
        )
    log.warning("%s: ROCOv2's Parquet copy holds only the manual concepts, so it cannot give the primary score", root)
    return Corpus(root, {split: splits[split] for split in SPLITS if split in splits})


def _add_side_tables(corpus: Corpus, files: list[Path]) -> None:
    for file in files:
        if file.name.lower() in ("cui_mapping.csv", "cui_names.csv"):
            corpus.names |= {cui.upper(): name for cui, name in read_pairs(file, "cui", "name").items()}
        elif file.name.lower() == "license_information.csv":
            articles = read_pairs(file, r"^\s*id\s*$", "pmcid")
            for examples in corpus.splits.values():
                examples[:] = [replace(each, group=each.group or articles.get(each.id)) for each in examples]


def has_label_tables(folder: Path) -> bool:
    files = [Path(file) for file in walk(str(folder)) if file.lower().endswith((*_TABLE_SUFFIXES, ".parquet"))]
    tables = _label_tables(files) or [file for file in files if file.suffix == ".parquet"]
    return any(table.suffix != ".txt" or _LABEL_TABLE.search(table.stem.lower()) for table in tables)


def read_corpus(data: PathLike) -> Corpus:
    """`data` is a folder, or one table whose images lie below its own folder."""
    path = Path(os.path.abspath(data))
    if not path.exists():
        raise InputError(f"{data}: no such folder")
    root = path if path.is_dir() else path.parent
    files = [Path(file) for file in walk(str(root)) if "non-radiology" not in file[len(str(root)) :]]
    tables = _label_tables(files) if path.is_dir() else [path]
    shards = [file for file in files if file.suffix.lower() == ".parquet"]
    if tables and not (shards and not any(_images(files))):
        builder = _Builder(root, _images(files))
        for table in tables:
            builder.add(read_table(table))
        corpus = builder.finish()
    elif shards:
        corpus = _read_shards(root, shards)
    else:
        raise InputError(f"{data}: has no table of captions or concepts")
    _add_side_tables(corpus, files)
    return corpus
