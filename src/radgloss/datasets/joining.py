"""Joins the rows of a corpus's tables with each other and with its images."""

import os
import posixpath
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from radgloss.cases.sources import Source, without_image_extension
from radgloss.datasets.examples import Corpus, Example
from radgloss.datasets.matching import Lookup, as_path
from radgloss.datasets.split_names import SPLITS, split_in_cell, split_in_id, split_named
from radgloss.datasets.tables import Row, Table
from radgloss.errors import InputError, counted
from radgloss.ontology.attributes import OFF_TOPIC
from radgloss.progress import log

_OTHER = "other"


@dataclass(slots=True)
class _Claim:
    """A row, and the image that it seems to mean."""

    table: Table
    row: Row
    split: str | None
    image: str | None
    is_exact: bool


def split_of(row: Row, table: Table) -> str | None:
    if row.split and not split_in_cell(row.split):
        raise InputError(f"{table.path}, line {row.line}: the split {row.split!r} is not train, valid or test")
    return split_in_cell(row.split or "")


def _folder_split(image: str | None) -> str | None:
    return split_named(posixpath.dirname(image or ""))


class Joiner:
    def __init__(self, root: Path, images: Sequence[Source]) -> None:
        self._root = root
        self._images = {self._relative(source.label): source for source in images}
        self._lookup = Lookup((name, name) for name in self._images)
        # An archive often holds its corpus in one folder.
        top = posixpath.commonpath(map(posixpath.dirname, self._images)) if images and root.is_file() else ""
        self._other = posixpath.join(top, _OTHER, "")
        self._spelled: dict[tuple[Path, str | None, str], str] = {}
        self._splits: dict[str, dict[str, Example]] = {split: {} for split in (*SPLITS, _OTHER)}

    def _relative(self, path: str | Path) -> str:
        return as_path(os.fspath(path).removeprefix(str(self._root) + os.sep))

    def _claim(self, row: Row, table: Table, place: str, split: str | None) -> _Claim:
        given, beside = self._relative(row.file or row.id), place.rpartition("/")[0]
        split = split_of(row, table) or split
        if (exact := posixpath.normpath(posixpath.join(beside, given))) in self._images:
            return _Claim(table, row, split, exact, True)
        found = self._lookup.candidates(given) or ([] if "/" in given else self._lookup.candidates(row.id))
        if "/" in given and posixpath.basename(posixpath.dirname(given)) != self._root.name:
            found = [name for name in found if "/" in name]  # a path never falls back to a bare name
        found = [name for name in found if len(found) > 1 and _folder_split(name) == split] or found
        found = [name for name in found if name.startswith(beside + "/")] or found
        if len(found) > 1:
            raise InputError(f"{table.path}, line {row.line}: {row.id} could be {counted(found, 'file')}")
        image = found[0] if found else None
        return _Claim(table, row, split, image, bool(image and f"/{image}".endswith(f"/{given}") and "/" in given))

    def _claims(self, tables: Sequence[Table]) -> list[_Claim]:
        """A row whose own image is missing must not take one that another row names more closely."""
        claims = []
        for table in tables:
            if not table.has_labels:
                raise InputError(f"{table.path}: has no column of captions or concepts")
            table.refuse_repeated_ids()
            split = split_named(place := self._relative(table.path))
            claims += [self._claim(row, table, place, split) for row in table.rows]
        exact = {(claim.table.path, claim.image) for claim in claims if claim.is_exact}
        at_home = {claim.image for claim in claims if claim.split and claim.split == _folder_split(claim.image)}
        for claim in claims:
            elsewhere = claim.image in at_home and claim.split not in (None, _folder_split(claim.image))
            if not claim.is_exact and (elsewhere or (claim.table.path, claim.image) in exact):
                claim.image = None
        return claims

    def _add(self, claim: _Claim) -> None:
        row, source = claim.row, self._images.get(claim.image or "")
        in_other = _OTHER if (claim.image or "").startswith(self._other) else None
        examples = self._splits[claim.split or _folder_split(claim.image) or in_other or split_in_id(row.id) or "train"]
        id_ = row.id if "/" in row.id else without_image_extension(row.id)
        if self._spelled.setdefault((claim.table.path, claim.split, id_), row.id) != row.id:  # scan.jpg and scan.png
            id_ = row.id
        known, cuis = examples.get(id_, Example(id_)), row.cuis and tuple(dict.fromkeys(row.cuis))
        if (known.caption and row.caption and known.caption != row.caption) or (
            known.cuis and cuis and set(known.cuis) != set(cuis)
        ):
            raise InputError(
                f"{claim.table.path}, line {row.line}: another table gives {row.id} other labels; keep one"
            )
        off_topic = known.off_topic or row.attributes.get("modality") == (OFF_TOPIC,)
        examples[id_] = Example(
            id_,
            known.source or source,
            row.caption or (row.caption if known.caption is None else known.caption),
            cuis or (cuis if known.cuis is None else known.cuis),
            row.group or known.group,
            row.prompt or known.prompt,
            {} if off_topic else {**known.attributes, **row.attributes},
            off_topic,
        )

    def join(self, tables: Sequence[Table]) -> Corpus:
        claims, unknown = self._claims(tables), []
        for claim in claims:
            self._add(claim)
        for table in tables if self._images else ():
            if missing := [claim.row.id for claim in claims if claim.table is table and not claim.image]:
                log.warning("%s: no image for %s", table.path, counted(missing, "id"))
        for name in sorted(self._images.keys() - {claim.image for claim in claims}):
            source = self._images[name]
            if name.startswith(self._other):
                self._splits[_OTHER][name] = Example(source.id, source, off_topic=True)
            elif _folder_split(name) == "test":
                self._splits["test"].setdefault(source.id, Example(source.id, source))
            elif not any(source.id in examples for examples in self._splits.values()):
                unknown.append(name)
        if unknown:
            log.warning("%s: no table lists %s", self._root, counted(unknown, "image"))
        other = sorted(self._splits.pop(_OTHER).values(), key=lambda example: example.id)
        return Corpus(
            self._root, {split: list(own.values()) for split, own in self._splits.items() if own}, other=other
        )
