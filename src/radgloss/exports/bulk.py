"""Describes many images into a file, in a way that can be resumed."""

import base64
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from radgloss.cases.series import CaseFiles
from radgloss.cases.sources import Source
from radgloss.datasets.probabilities import Probabilities, write_probabilities
from radgloss.exports.journal import Journal
from radgloss.exports.rows import Extras, write_rows
from radgloss.inference.model import Model
from radgloss.models.options import Options
from radgloss.progress import log, track
from radgloss.schema import LISTED_ATTRIBUTES, Description
from radgloss.storage.files import text_digest, workspace
from radgloss.threads import ordered_map

_PACKED = "probabilities"  # in the journal


@dataclass
class Tally:
    rows: int = 0
    failed: int = 0
    outside: int = 0

    def count(self, row: dict[str, Any]) -> dict[str, Any]:
        self.rows += 1
        self.failed += "error" in row
        self.outside += row.get("in_domain") is False
        return row


def _packed(description: Description) -> dict[str, str]:
    own = description.probabilities
    return {} if own is None else {_PACKED: base64.b64encode(own.tobytes()).decode()}


def _unpacked(rows: Iterator[dict[str, Any]], model: Model, sources: Mapping[str, Source]) -> Probabilities:
    found = {row["id"]: base64.b64decode(row[_PACKED]) for row in rows if _PACKED in row}
    values, fitted_on = np.frombuffer(b"".join(found.values()), np.float32), model.folder.fitted_on()
    seen = [own in fitted_on for own in ordered_map(Source.short_hash, [sources[id_] for id_ in found])]
    return Probabilities(list(found), model.cuis, values.reshape(len(found), len(model.cuis)), np.array(seen, bool))


def describe_to_file(
    model: Model,
    cases: Sequence[CaseFiles],
    options: Options,
    out: Path,
    passed_over: int = 0,
    embeddings: bool = False,
    probabilities: Path | None = None,
) -> Tally:
    """`probabilities` is a second file to write, and goes with `options.probabilities`."""
    settings, tally = text_digest(model.fingerprint, options, embeddings), Tally()
    keys = {case.source.id: text_digest(settings, case.source.id, case.source.label, case.stamp()) for case in cases}
    model.check_options(options)
    names = [head.attribute for head in model.interpreter.attribute_heads(options)]
    extras = Extras(
        [name for name in (*names, *model.labels) if name not in LISTED_ATTRIBUTES],
        {case.source.id: case.source for case in cases},
        embeddings,
        options.identifiers,
        options.candidates > 0,
    )
    with workspace(out) as folder, closing(Journal(folder / "journal.jsonl")) as journal:
        pending = [case for case in cases if keys[case.source.id] not in journal]
        if len(pending) < len(cases):
            log.info("Resuming: %s of %s images are done", f"{len(cases) - len(pending):,}", f"{len(cases):,}")
        for description in track(model.describe_cases(pending, options, passed_over), "Describing", len(pending)):
            journal.add(keys[description.id], description.as_row(embeddings) | _packed(description))
            if description.error:
                log.warning("%s", description.error)
        if probabilities:
            write_probabilities(probabilities, _unpacked(journal.rows(keys.values()), model, extras.images))
        rows = ({name: row[name] for name in row if name != _PACKED} for row in journal.rows(keys.values()))
        write_rows(out, map(tally.count, rows), extras)
        journal.close()
        journal.path.unlink()
    return tally
