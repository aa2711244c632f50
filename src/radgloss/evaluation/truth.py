"""The reference side of an evaluation, and runs checked against it."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from radgloss.cases.sources import Source, find_images
from radgloss.datasets.columns import Choice
from radgloss.datasets.matching import Lookup
from radgloss.datasets.runs import align, concept_faults
from radgloss.datasets.tables import Row, Table, read_table, read_tables
from radgloss.errors import InputError, counted
from radgloss.evaluation.attributes import Labels
from radgloss.ontology.concepts import modality_of, named_modality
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
    attributes: list[Labels] | None = None

    @cached_property
    def modalities(self) -> list[str | None]:
        """From the concepts where there are some; otherwise what the reference caption names."""
        if concepts := self.manual or self.concepts:
            return [modality_of(cuis) for cuis in concepts]
        if self.captions:
            return list(map(named_modality, self.captions))
        return [None] * len(self.ids)

    def images_in(self, folder: Path | None) -> list[Source | None]:
        lookup = Lookup(
            (os.path.abspath(source.label), source) for source in (find_images(folder).sources if folder else ())
        )
        return [lookup.get(id_) for id_ in self.ids]


def read_truth(files: Sequence[Path], manual: Path | None, columns: Sequence[str] = ()) -> Truth:
    tables = read_tables(files, Choice(columns, "--truth-column"))
    tables[0].refuse_repeated_ids()
    truth = Truth([row.id for row in tables[0].rows])
    for table in tables:
        if not table.has_labels:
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
        if table.has_attributes:
            known = truth.attributes or [{}] * len(rows)
            truth.attributes = [{**labels, **row.attributes} for labels, row in zip(known, rows, strict=True)]
    if manual:
        if not (table := read_table(manual)).has_concepts:
            raise InputError(f"{manual}: has no column of concepts")
        truth.manual = [row.cuis or () for row in rows_for(table, truth.ids)]
    return truth
