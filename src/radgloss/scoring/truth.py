"""The reference side of an evaluation, and runs checked against it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from radgloss.corpus.matching import Lookup
from radgloss.corpus.runs import align, concept_faults
from radgloss.corpus.tables import Row, Table, read_table
from radgloss.corpus.vocabulary import modality_of, named_modality
from radgloss.errors import InputError, counted
from radgloss.images.sources import Source, find_images
from radgloss.progress import log


def rows_for(table: Table, ids: Sequence[str], check_concepts: bool = False) -> list[Row]:
    """One row an id, or an error that lists all that is wrong. A partial score would mislead."""
    aligned = align(table, ids)
    faults = [*([counted(aligned.missing, "missing id", 10)] if aligned.missing else []), *aligned.faults]
    if failed := [row.id for row in table.rows if row.error]:
        faults.append(f"describe failed on {counted(failed, 'image', 10)}")
    if check_concepts and (broken := [fault for row in table.rows for fault in concept_faults(row)]):
        faults.append(counted(broken, "broken rule"))
    if faults:
        raise InputError(f"{table.path}: does not match the reference: {'; '.join(faults)}")
    if declined := [row.id for row in table.rows if row.in_domain is False and not (row.cuis or row.caption)]:
        log.warning(
            "%s: scoring %s as empty; describe --force fills them", table.path, counted(declined, "out-of-domain row")
        )
    return list(aligned.rows.values())


@dataclass
class Truth:
    ids: list[str]
    concepts: list[tuple[str, ...]] | None = None
    manual: list[tuple[str, ...]] | None = None
    captions: list[str] | None = None

    @cached_property
    def modalities(self) -> list[str | None]:
        """From the concepts where there are some; otherwise what the reference caption names."""
        if concepts := self.manual or self.concepts:
            return [modality_of(cuis) for cuis in concepts]
        return [named_modality(caption) for caption in self.captions or ()]

    def images_in(self, folder: Path | None) -> list[Source | None]:
        lookup = Lookup((source.id, source) for source in (find_images(folder).sources if folder else ()))
        return [lookup.get(id_) if folder else None for id_ in self.ids]


def read_truth(files: Sequence[Path], manual: Path | None) -> Truth:
    tables = [read_table(file) for file in files]
    tables[0].refuse_repeated_ids()
    truth = Truth([row.id for row in tables[0].rows])
    for table in tables:
        if not table.has_concepts and not table.has_captions:
            raise InputError(f"{table.path}: has no column of captions or concepts")
        if (table.has_concepts and truth.concepts) or (table.has_captions and truth.captions):
            raise InputError(
                f"{table.path}: another reference file gives the same thing; manual concepts take --manual"
            )
        rows = rows_for(table, truth.ids)
        if table.has_concepts:
            truth.concepts = [row.cuis or () for row in rows]
        if table.has_captions:
            truth.captions = [row.caption or "" for row in rows]
    if manual:
        if not (table := read_table(manual)).has_concepts:
            raise InputError(f"{manual}: has no column of concepts")
        truth.manual = [row.cuis or () for row in rows_for(table, truth.ids)]
    return truth
