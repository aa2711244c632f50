"""A report is a list of blocks, shown in the terminal or as one self-contained page."""

import base64
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from radgloss.errors import InputError, UsageError
from radgloss.storage.files import atomic_file


@dataclass(frozen=True)
class Grid:
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""

    def as_markdown(self) -> str:
        rows = "".join(f"| {' | '.join(row)} |\n" for row in (self.columns, ["---"] * len(self.columns), *self.rows))
        return "\n".join(filter(None, [self.title and f"### {self.title}\n", rows, self.note and f"{self.note}\n"]))


class Bar(NamedTuple):
    label: str
    value: float
    text: str
    interval: Sequence[float] | None = None


@dataclass(frozen=True)
class Chart:
    title: str
    bars: Sequence[Bar]
    note: str = ""

    @property
    def scale(self) -> float:
        return max((max(bar.value, *(bar.interval or (0,))) for bar in self.bars), default=0) or 1


@dataclass(frozen=True)
class Card:
    title: str
    image: Any = None  # anything that the image reader takes
    tags: Sequence[str] = ()
    lines: Sequence[tuple[str, str]] = field(default_factory=list)

    def thumbnail(self) -> str | None:
        from radgloss.cases.reader import read_image
        from radgloss.preprocessing.previews import to_jpeg

        try:
            return base64.b64encode(to_jpeg(read_image(self.image, 320).pixels, 320)).decode() if self.image else None
        except InputError:
            return None


@dataclass(frozen=True)
class Cards:
    title: str
    cards: Iterable[Card]
    note: str = ""


Block = Grid | Chart | Cards


def check_page_name(path: Path | None) -> None:
    if path and path.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"{path}: a report is an .html file")


def write_page(path: Path, title: str, blocks: Sequence[Block], has_images: bool = False) -> None:
    from jinja2 import Environment, PackageLoader

    environment = Environment(loader=PackageLoader("radgloss.reports"), autoescape=True, trim_blocks=True)
    parts = environment.get_template("page.html").generate(title=title, blocks=blocks, has_images=has_images)
    with atomic_file(path) as temporary, temporary.open("w", encoding="utf-8", errors="backslashreplace") as file:
        file.writelines(parts)
