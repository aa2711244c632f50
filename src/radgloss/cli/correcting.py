"""correct and label."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from radgloss.cli.options import AsJson, CorrectionsFolder, Overwrite, Where
from radgloss.errors import UsageError
from radgloss.progress import log

app = Typer()
Ids = Annotated[list[str] | None, Option(metavar="ID", help="A case's id. Repeatable.")]
ListChanges = Annotated[list[str] | None, Option(metavar="NAME=VALUE", help="An organ, flag or concept. Repeatable.")]


def _pairs(assignments: list[str] | None) -> list[tuple[str, str]]:
    if wrong := [each for each in assignments or () if "=" not in each]:
        raise UsageError(f"write NAME=VALUE, not {wrong[0]!r}")
    return [(name.strip(), value) for name, _, value in (each.partition("=") for each in assignments or ())]


def _lists(assignments: list[str] | None) -> dict[str, list[str]]:
    lists: dict[str, list[str]] = {}
    for name, values in _pairs(assignments):
        lists.setdefault(name.removesuffix("s") + "s", []).extend(values.split(","))
    return lists


@app.command()
def correct(
    index: Path,
    ids: Annotated[list[str] | None, Argument(help="The cases, unless --where picks them.")] = None,
    where: Where = None,
    values: Annotated[list[str] | None, Option("--set", metavar="NAME=VALUE", help="An attribute. Repeatable.")] = None,
    add: ListChanges = None,
    remove: ListChanges = None,
    caption: Annotated[str | None, Option(help="In place of the model's.")] = None,
    delete: Annotated[bool, Option("--delete", help="Delete their corrections.")] = False,
    corrections: CorrectionsFolder = None,
) -> None:
    """Override the model for some cases, in every search, sort, audit and export."""
    from radgloss.curation.correcting import correct
    from radgloss.search.index import Index

    if delete == bool(values or add or remove or caption is not None):
        raise UsageError("give --set, --add, --remove or --caption, or else --delete")
    changes = {"values": dict(_pairs(values)), "add": _lists(add), "remove": _lists(remove), "caption": caption}
    count = correct(Index(index, corrections=corrections), ids or (), where or (), withdraw=delete, **changes)
    log.info("Changed %d %s", count, "case" if count == 1 else "cases")


@app.command()
def label(
    index: Path,
    name: Annotated[str, Argument(help='Your own label, such as "has a pacemaker".')],
    yes: Ids = None,
    no: Ids = None,
    unmark: Ids = None,
    k: Annotated[int, Option("-k", min=1, max=1000, help="How many cases to suggest.")] = 10,
    out: Annotated[Path | None, Option(help="Also write a model folder that gives the label.")] = None,
    overwrite: Overwrite = False,
    corrections: CorrectionsFolder = None,
    as_json: AsJson = False,
) -> None:
    """Teach a label by marking cases, and see which to mark next."""
    from radgloss.curation.correcting import label
    from radgloss.curation.teaching import save_label
    from radgloss.reports.blocks import Grid
    from radgloss.reports.terminal import show
    from radgloss.search.index import Index

    opened = Index(index, corrections=corrections)
    summary = (taught := label(opened, name, yes or (), no or (), unmark or ())).summary()
    hits = [hit for hit in opened.search("", k, order=f"useful:{name}") if hit["number"] not in taught.marks]
    if out:
        save_label(opened, taught, out, overwrite)
    if as_json:
        print(json.dumps(summary | {"next": [{key: hit[key] for key in ("id", "path")} for hit in hits]}, indent=1))
    else:
        show([Grid("Mark these next", ["id", "path"], [[hit["id"], hit["path"]] for hit in hits], summary["verdict"])])
