"""Describes many images into a file, in a way that can be resumed."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from radgloss.cases.series import CaseFiles
from radgloss.exports.journal import Journal
from radgloss.exports.rows import Extras, write_rows
from radgloss.inference.model import Model
from radgloss.models.options import Options
from radgloss.progress import log, track
from radgloss.schema import LISTED_ATTRIBUTES
from radgloss.storage.files import text_digest, workspace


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


def describe_to_file(
    model: Model,
    cases: Sequence[CaseFiles],
    options: Options,
    out: Path,
    passed_over: int = 0,
    embeddings: bool = False,
) -> Tally:
    settings, tally = text_digest(model.fingerprint, options, embeddings), Tally()
    keys = {case.source.id: text_digest(settings, case.source.id, case.source.label, case.stamp()) for case in cases}
    model.check_options(options)
    names = [head.attribute for head in model.interpreter.attribute_heads(options)]
    extras = Extras(
        [name for name in (*names, *model.labels) if name not in LISTED_ATTRIBUTES],
        {case.source.id: case.source for case in cases},
        embeddings,
        options.identifiers,
    )
    with workspace(out) as folder, closing(Journal(folder / "journal.jsonl")) as journal:
        pending = [case for case in cases if keys[case.source.id] not in journal]
        if len(pending) < len(cases):
            log.info("Resuming: %s of %s images are done", f"{len(cases) - len(pending):,}", f"{len(cases):,}")
        for description in track(model.describe_cases(pending, options, passed_over), "Describing", len(pending)):
            journal.add(keys[description.id], description.as_row(embeddings))
            if description.error:
                log.warning("%s", description.error)
        rows: Iterator[dict[str, Any]] = map(tally.count, journal.rows(keys.values()))
        write_rows(out, rows, extras)
        journal.close()
        journal.path.unlink()
    return tally
