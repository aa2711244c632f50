"""stats, link and preprocess."""

import json
from pathlib import Path
from typing import Annotated, Any, get_args

from typer import Argument, Exit, Option, Typer

from radgloss.cli.options import AsJson, Overwrite
from radgloss.errors import InputError, UsageError
from radgloss.progress import log

app = Typer()


@app.command()
def stats(
    data: Annotated[Path, Argument(help="A corpus.")],
    against: Annotated[Path | None, Option(help="A second corpus, to find what the two share.")] = None,
    report: Annotated[Path | None, Option(help="Also write an .html page.")] = None,
    as_json: AsJson = False,
) -> None:
    """Analyse a corpus, and find images and articles that leak between splits."""
    from radgloss.curation.stats import corpus_stats, stats_blocks
    from radgloss.datasets.layouts import read_corpus
    from radgloss.reports.blocks import check_page_name, write_page
    from radgloss.reports.terminal import show

    check_page_name(report)
    found = corpus_stats(read_corpus(data), read_corpus(against) if against else None)
    if report:
        write_page(report, data.resolve().name, list(stats_blocks(found)))
    if as_json:
        print(json.dumps(found, indent=1))
    else:
        show(stats_blocks(found))
    raise Exit(int(bool(found["unreadable"])))


@app.command()
def link(
    captions: Annotated[Path, Argument(help="A table of ids and captions.")],
    out: Annotated[Path, Option(help="The CSV to write, with the header ID,CUIs.")],
) -> None:
    """Find the UMLS concepts of captions."""
    from radgloss.datasets.spreadsheet import guard
    from radgloss.datasets.submission import official_csv
    from radgloss.datasets.tables import read_table
    from radgloss.linking.linker import link
    from radgloss.storage.files import refuse_replacing_inputs, write_text

    refuse_replacing_inputs(out, [captions])
    table = read_table(captions)
    table.refuse_repeated_ids()
    if not table.has_captions:
        raise InputError(f"{captions}: has no column of captions")
    linked = link(row.caption or "" for row in table.rows)
    write_text(
        out,
        official_csv(
            "concepts", ((guard(row.id), ";".join(cuis)) for row, cuis in zip(table.rows, linked, strict=True))
        ),
    )
    log.info("Wrote %d rows to %s", len(linked), out)


@app.command()
def preprocess(
    paths: Annotated[list[Path], Argument(help="Image files, folders or archives.")],
    out: Annotated[Path, Option(help="The folder for the PNG files.")],
    steps: Annotated[
        str, Option(help="In order, from white-border, black-margin, stretch, denoise, enhance.")
    ] = "white-border,denoise,enhance",
    sheets: Annotated[bool, Option("--sheets", help="Also draw every step side by side, in OUT/sheets.")] = False,
    overwrite: Overwrite = False,
) -> None:
    """Apply the papers' preprocessing."""
    from radgloss.exports.pictures import preprocess
    from radgloss.preprocessing.steps import Step

    chosen: list[Any] = [step.strip() for step in steps.split(",") if step.strip()]
    if unknown := [step for step in chosen if step not in get_args(Step)]:
        raise UsageError(f"unknown step {unknown[0]!r}; choose from {', '.join(get_args(Step))}")
    errors = preprocess(paths, out, chosen, sheets, overwrite)
    for error in errors:
        log.warning("%s", error)
    raise Exit(int(bool(errors)))
