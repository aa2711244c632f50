"""index, search and serve."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, Typer

from radgloss.cli.options import (
    AsJson,
    CorrectionsFolder,
    Device,
    Identifiers,
    ModelName,
    Overwrite,
    Panels,
    Ray,
    Series,
    Where,
)
from radgloss.errors import UsageError, counted
from radgloss.progress import log

app = Typer()


@app.command()
def index(
    out: Annotated[str, Option(help="The index folder. One that exists is updated.")],
    paths: Annotated[list[str] | None, Argument(help="Images, folders, archives, URLs or corpora to add.")] = None,
    model: ModelName = None,
    series: Series = False,
    panels: Panels = False,
    identifiers: Identifiers = False,
    device: Device = "cpu",
    ray: Ray = None,
    overwrite: Overwrite = False,
    prune: Annotated[bool, Option("--prune", help="Also drop the files of folders that are not there.")] = False,
) -> None:
    """Make images searchable. Only new and changed files are described, and deleted ones are dropped."""
    from radgloss.inference.model import load
    from radgloss.search.index import Index, model_of
    from radgloss.search.store import FILES
    from radgloss.storage.remote import staged_folder

    with staged_folder(out, FILES) as folder:
        loaded = load(model or (None if overwrite else model_of(folder)), device, ray=ray)
        built = Index.build(
            paths or (),
            folder,
            loaded,
            series=series,
            overwrite=overwrite,
            prune=prune,
            panels=panels or None,
            identifiers=identifiers,
        )
    changes = built.changes
    for error in changes.errors:
        log.warning("%s", error)
    if changes.absent:
        log.warning("Kept %s, whose folders are not there; --prune drops them", counted(changes.absent, "image", 2))
    refreshed = f"{changes.refreshed:,} refreshed, " * bool(changes.refreshed)
    counts = f"{changes.described:,} described, {refreshed}{changes.unchanged:,} unchanged, {changes.dropped:,} dropped"
    log.info("%s", f"{out} holds {len(built):,} images: {counts}, {len(changes.errors):,} failed")
    raise Exit(int(bool(changes.errors)))


@app.command()
def search(
    index: Path,
    query: Annotated[str | None, Argument(help='An image, or words and CUIs such as "MRI knee".')] = None,
    k: Annotated[int, Option("-k", min=1, max=1_000_000, help="How many results.")] = 10,
    concept: Annotated[list[str] | None, Option(help="Only images with this CUI or modality. Repeatable.")] = None,
    where: Where = None,
    order: Annotated[str, Option(help="match, least-sure, likeliest:LABEL or useful:LABEL.")] = "match",
    duplicates: Annotated[bool, Option("--duplicates", help="List near-duplicate pairs instead.")] = False,
    model: Annotated[str | None, Option(help="Where the index's model is, if it has moved.")] = None,
    as_json: AsJson = False,
) -> None:
    """Find similar cases, by image, by words or by concept."""
    from radgloss.inference.model import load
    from radgloss.reports.blocks import Grid
    from radgloss.search.index import Index

    if duplicates == (query is not None or bool(where) or order != "match"):
        raise UsageError("give a query, --where or both, or else --duplicates")
    opened = Index(index, load(model) if model else None)
    hits = opened.duplicates() if duplicates else opened.search(query or "", k, concept or (), where or (), order)
    if as_json:
        print(json.dumps(hits, indent=1))
    elif hits:
        from radgloss.reports.terminal import show
        from radgloss.reports.text import shown_caption

        texts = (hit.get("same_as") or shown_caption(hit) for hit in hits)
        rows = [[f"{hit['score']:.3f}", hit["id"], text[:200]] for hit, text in zip(hits, texts, strict=True)]
        show([Grid("", ["score", "id", "same as" if duplicates else "caption"], rows)])
    else:
        log.info("Nothing found")


@app.command()
def serve(
    index: Annotated[Path | None, Option(help="An index, for the gallery and similar cases.")] = None,
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any free port.")] = 8765,
    host: Annotated[str, Option(help="Any address but loopback needs a token, which is printed.")] = "127.0.0.1",
    model: ModelName = None,
    corrections: CorrectionsFolder = None,
) -> None:
    """Serve the local web page and its JSON API."""
    from radgloss.web.server import serve

    serve(model, index, host, port, corrections)
