"""sort, audit and export."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, Typer

from radgloss.cli.options import AsJson, ModelName, Where
from radgloss.progress import log

app = Typer()
_ROWS_IN_TERMINAL = 10


def _end(errors: list[str]) -> None:
    for error in errors:
        log.warning("%s", error)
    raise Exit(int(bool(errors)))


@app.command()
def sort(
    paths: Annotated[list[Path], Argument(help="An index, or image files, folders and archives.")],
    by: Annotated[str, Option(help="Attributes, one for each level, such as modality,region.")],
    out: Annotated[Path, Option(help="The folder for the tree.")],
    where: Where = None,
    copy: Annotated[bool, Option("--copy", help="Make copies in place of symbolic links.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Only show the counts.")] = False,
    model: ModelName = None,
    as_json: AsJson = False,
) -> None:
    """Sort cases into a tree such as CT/abdomen/. No original is moved or changed."""
    from radgloss.curation.sorting import sort
    from radgloss.inference.model import load
    from radgloss.reports.blocks import Grid
    from radgloss.reports.terminal import show

    result = sort(paths, by, out, where or (), copy=copy, dry_run=dry_run, model=load(model) if model else None)
    if as_json:
        print(json.dumps(result.counts, indent=1))
    else:
        rows = [[folder, f"{count:,}"] for folder, count in result.counts.items()]
        show([Grid("", ["folder", "cases"], rows, "A dry run: nothing was written." * dry_run)])
    _end(result.errors)


@app.command()
def audit(
    index: Path,
    as_json: AsJson = False,
    report: Annotated[Path | None, Option(help="Also write an .html page.")] = None,
) -> None:
    """Show what an archive holds, with its failures, duplicates, leaks, header conflicts and burned-in text."""
    from radgloss.curation.audit import audit, audit_blocks, write_audit
    from radgloss.reports.blocks import check_page_name
    from radgloss.reports.terminal import show

    check_page_name(report)
    found = audit(index)
    if report:
        write_audit(found, report, index.resolve().name)
    if as_json:
        print(json.dumps(found, indent=1))
    else:
        show(audit_blocks(found, _ROWS_IN_TERMINAL))


@app.command()
def export(
    index: Path,
    format: Annotated[str, Option(help="corpus, fiftyone, dicom-sr or fhir.")],
    out: Annotated[Path, Option(help="A new folder, or a new .json file for fhir.")],
    where: Where = None,
    umls_system: Annotated[str | None, Option(metavar="URI", help="How a FHIR bundle names UMLS.")] = None,
) -> None:
    """Write the cases that a filter picks, for training or for another tool."""
    from radgloss.curation.exporting import UMLS_SYSTEM, export

    result = export(index, out, format, where or (), umls_system=umls_system or UMLS_SYSTEM)
    log.info("%s", f"Wrote {result.written:,} of {len(result.entries):,} cases to {out}")
    _end(result.errors)
