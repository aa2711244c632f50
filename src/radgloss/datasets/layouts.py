"""Recognises the ROCO and ImageCLEF layouts, and a plain folder with one table.

They differ only in where the split is written: in a table's name, a folder's name, a column or the id.
"""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from radgloss.cases.archives import is_archive
from radgloss.cases.sources import Source, claims_to_be_image, files_below
from radgloss.datasets.examples import Corpus, Example
from radgloss.datasets.joining import Joiner, split_of
from radgloss.datasets.split_names import SPLITS, split_named
from radgloss.datasets.tables import Table, read_pairs, read_table
from radgloss.errors import InputError
from radgloss.progress import log
from radgloss.storage.files import PathLike

_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl", ".xlsx", ".parquet")
_LABEL_TABLE = re.compile(r"caption|concept|cuis|attributes|label|annotation|data$")
_SIDE_TABLE = re.compile(r"manual|mapping|cui_names|licen[cs]e|keywords|semtypes|dlinks|readme|^sources$|^\.|^~\$")


def _stem(file: Source) -> str:
    return Path(file.label).stem.lower()


def _is_table(file: Source) -> bool:
    return file.label.lower().endswith(_TABLE_SUFFIXES)


def _users_tables(files: Iterable[Source]) -> Iterator[Table]:
    for table in map(read_table, files):
        if table.is_own_output:
            log.warning("%s: is radgloss's own output, so it is not taken for labels", table.path)
        else:
            yield table


def _label_tables(files: list[Source], plain_text: bool) -> list[Table]:
    """Those whose names say so; failing that, any."""
    tables = [file for file in files if _is_table(file) and not _SIDE_TABLE.search(_stem(file))]
    unnamed = [file for file in tables if not _LABEL_TABLE.search(_stem(file))]
    texts = [file for file in unnamed if file.label.lower().endswith(".txt")]
    others = [file for file in unnamed if file not in texts]
    named = list(_users_tables(file for file in tables if _LABEL_TABLE.search(_stem(file))))
    if not any(table.has_labels for table in named):
        return list(_users_tables(others or (texts if plain_text else []))) or named
    for file in others:
        with suppress(InputError):
            if (table := read_table(file)).titles and table.has_labels and not table.is_own_output:
                log.warning("%s: is left out, as its name lacks captions, concepts, attributes or labels", file.label)
    for table in named:
        if not table.has_labels:
            log.warning("%s: is left out, as it has no column of captions or concepts", table.path)
    return [table for table in named if table.has_labels]


def _read_shards(root: Path, shards: list[Table]) -> Corpus:
    from radgloss.datasets.shards import shard_sources

    splits: dict[str, list[Example]] = {}
    for table in shards:
        table.refuse_repeated_ids()
        for row, source in zip(table.rows, shard_sources(table), strict=True):
            split = split_of(row, table) or split_named(str(table.path.relative_to(root))) or "train"
            splits.setdefault(split, []).append(Example(row.id, source, row.caption, row.cuis, row.group, row.prompt))
    log.warning("%s: ROCOv2's Parquet copy holds only the manual concepts, so it cannot give the primary score", root)
    return Corpus(root, {split: splits[split] for split in SPLITS if split in splits})


def _add_side_tables(corpus: Corpus, files: list[Source]) -> None:
    for file in filter(_is_table, files):
        groups = {}
        if _stem(file) in ("cui_mapping", "cui_names"):
            corpus.names |= {cui.upper(): name for cui, name in read_pairs(file, "cui", "name").items()}
        elif _stem(file) == "license_information":
            groups = read_pairs(file, r"^\s*id\s*$", "pmcid")
        elif _stem(file) == "sources":  # an id starts with the data set that it came from
            sources = read_pairs(file, "source", "split")
            groups = {each.id: source for each in corpus if (source := each.id.rpartition("-")[0]) in sources}
        for examples in corpus.splits.values() if groups else ():
            examples[:] = [replace(each, group=each.group or groups.get(each.id)) for each in examples]


def find_corpus(data: PathLike, plain_text: bool = True) -> Corpus | None:
    """None where there is no table. Without `plain_text`, a .txt file counts only if its name says so."""
    path = Path(os.path.abspath(data))
    if not path.exists():
        raise InputError(f"{data}: no such folder")
    root = path if path.is_dir() or is_archive(str(path)) else path.parent
    files = [
        file for file in files_below(str(root), figures=False) if "non-radiology" not in file.label[len(str(root)) :]
    ]
    if not (tables := _label_tables(files, plain_text) if root == path else [read_table(path)]):
        return None
    images = [file for file in files if not _is_table(file) and claims_to_be_image(file)]
    if not images and all(table.path.suffix.lower() == ".parquet" for table in tables):
        corpus = _read_shards(root, tables)
    else:
        corpus = Joiner(root, images).join(tables)
    _add_side_tables(corpus, files)
    return corpus


def read_corpus(data: PathLike) -> Corpus:
    """`data` is a folder, an archive, or one table whose images lie below its own folder."""
    if (corpus := find_corpus(data)) is None:
        raise InputError(f"{data}: has no table of captions, concepts or attributes")
    return corpus
