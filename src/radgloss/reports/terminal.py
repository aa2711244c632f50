"""Reports in the terminal. Users' text is never read as markup or as control codes."""

import shutil
import sys
import textwrap
from collections.abc import Iterable, Mapping
from itertools import zip_longest
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from radgloss.reports.blocks import Block, Chart, Grid
from radgloss.reports.text import attribute_labels, concept_labels, printable, remarks

_BAR_WIDTH = 30
_PIPED_WIDTH = 400
_CONCEPTS_WIDTH = 42


def _as_grid(chart: Chart) -> Grid:
    rows = [(bar.label, bar.text, "#" * round(_BAR_WIDTH * bar.value / chart.scale)) for bar in chart.bars]
    return Grid(chart.title, (), rows, chart.note)


def show(blocks: Iterable[Block]) -> None:
    console = Console(highlight=False, width=None if sys.stdout.isatty() else _PIPED_WIDTH)
    grids = (
        _as_grid(block) if isinstance(block, Chart) else block for block in blocks if isinstance(block, Grid | Chart)
    )
    for number, grid in enumerate(grids):
        if grid.title:
            console.print(Text("\n" * bool(number) + printable(grid.title), "bold"))
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, show_header=bool(grid.columns))
        for column in grid.columns:
            table.add_column(Text(printable(column)), overflow="fold")
        for row in grid.rows:
            table.add_row(*(Text(printable(cell)) for cell in row))
        console.print(table)
        if grid.note:
            console.print(Text(printable(grid.note), "dim"))


def show_descriptions(rows: Iterable[Mapping[str, Any]], longest_id: int) -> None:
    """A table that is printed row by row, so a long run shows results at once and holds none of them."""
    first = max(2, min(longest_id, 40))
    wraps = sys.stdout.isatty()
    last = max(24, shutil.get_terminal_size().columns - first - _CONCEPTS_WIDTH - 4) if wraps else sys.maxsize
    print(f"{'ID':<{first}}  {'CONCEPTS':<{_CONCEPTS_WIDTH}}  CAPTION AND ATTRIBUTES")
    for row in rows:
        labels = [
            f"{concept['cui']} {label}"
            for concept, label in zip(row.get("concepts", ()), concept_labels(row), strict=True)
        ]
        texts = [row.get("caption") or "", *attribute_labels(row), f"[{note}]" if (note := remarks(row)) else ""]
        columns = (
            textwrap.wrap(printable(row["id"]), first if wraps else sys.maxsize),
            [
                line
                for label in labels
                for line in textwrap.wrap(printable(label), _CONCEPTS_WIDTH, subsequent_indent=" " * 9)
            ],
            [line for text in texts for line in textwrap.wrap(printable(text), last)],
        )
        for id_, concept, text in zip_longest(*columns, fillvalue=""):
            print(f"{id_:<{first}}  {concept:<{_CONCEPTS_WIDTH}}  {text}".rstrip())
