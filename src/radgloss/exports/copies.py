"""Cases as files in a folder, where nothing that is already there is replaced."""

import filecmp
import io
import os
import re
from collections.abc import Iterator
from itertools import count
from pathlib import Path

from PIL import Image

from radgloss.cases.reader import read_image
from radgloss.cases.sources import Source, without_image_extension
from radgloss.datasets.reopening import reopen
from radgloss.errors import InputError
from radgloss.schema import Entry

_PLAIN_PICTURES = (".jpg", ".jpeg", ".png")


def safe_name(text: str) -> str:
    """As one part of a path, on any system."""
    return re.sub(r'[\x00-\x1f<>:"/\\|?*]|^\.|[. ]$', "_", text[-120:]) or "_"


def numbered(name: str) -> Iterator[str]:
    """scan.nii.gz, scan-2.nii.gz and so on."""
    stem = without_image_extension(name)
    return (f"{stem}-{number}{name[len(stem) :]}" if number > 1 else name for number in count(1))


def source_of(label: str) -> Source:
    if not (source := reopen(label)):
        raise InputError(f"{label}: has gone since it was indexed")
    return source


def png_of(source: Source) -> bytes:
    Image.fromarray(read_image(source, None).pixels).save(file := io.BytesIO(), "PNG", compress_level=1)
    return file.getvalue()


def holds(path: str, source: Source) -> bool:
    """Whether a file is a link to the source, or a copy of it."""
    if not os.path.isfile(path):
        return False
    if source.content is None:
        return os.path.samefile(path, source.label) or filecmp.cmp(path, source.label, shallow=False)
    with source.open() as file:
        return file.read() == Path(path).read_bytes()


def write_picture(entry: Entry, folder: Path, stem: str) -> str:
    """An ordinary figure is copied. Anything else becomes a PNG of its middle picture, which holds no tag."""
    source = source_of(entry.label)
    suffix = os.path.splitext(source.label)[1].lower()
    if source.panel or suffix not in _PLAIN_PICTURES or entry.header.modality:
        (folder / (name := f"{stem}.png")).write_bytes(png_of(source))
        return name
    with source.open() as file:
        (folder / (name := stem + suffix)).write_bytes(file.read())
    return name
