"""Where images come from: files, folders, archives, URLs and objects in memory."""

import errno
import hashlib
import io
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePath, PureWindowsPath
from typing import IO, Any, Protocol, runtime_checkable

from radgloss.cases.archives import Member, archive_members, is_archive
from radgloss.cases.formats import FORMATS, format_of
from radgloss.cases.formats.base import HEAD_BYTES
from radgloss.cases.pdf import LEAST_SIDE, figures_in
from radgloss.errors import InputError
from radgloss.preprocessing.borders import Box
from radgloss.storage.files import WORKSPACE_SUFFIX, text_digest
from radgloss.storage.remote import RemoteFile, is_url, remote_files, without_password

_PANEL_LABEL = re.compile(r"#panel(\d+)=(\d+),(\d+),(\d+),(\d+)$")
_EXTENSIONS = tuple(extension for each in FORMATS for extension in each.extensions)


def has_image_extension(name: str) -> bool:
    return name.lower().endswith(_EXTENSIONS)


def without_image_extension(name: str) -> str:
    if not has_image_extension(name):
        return name
    return name[: -max(len(each) for each in _EXTENSIONS if name.lower().endswith(each))] or name


@runtime_checkable
class Packed(Protocol):
    """A file stored inside another file, or at a URL."""

    def read_bytes(self) -> bytes: ...


@dataclass(frozen=True)
class _Unreadable:
    cause: str

    def read_bytes(self) -> bytes:
        raise InputError(self.cause)


@dataclass(frozen=True, slots=True)
class Source:
    id: str
    path: str | None = None
    content: Any = None  # None for a plain file; otherwise bytes, something packed, or an image object
    named: bool = True  # False for a file that was only found in a folder, and need not be an image
    panel: tuple[int, Box] | None = None  # its number in the figure, and where it lies

    @property
    def label(self) -> str:
        """Tells it from every other, and `split_label` reads it back."""
        part = f"#panel{self.panel[0]}={','.join(map(str, self.panel[1]))}" if self.panel else ""
        return (self.path or self.id) + part

    def as_panel(self, panel: tuple[int, Box] | None) -> Source:
        return replace(self, id=f"{self.id}-panel{panel[0]}", panel=panel) if panel else self

    def open_beside(self, name: str) -> IO[bytes]:
        """A file can name only those in its own folder."""
        if (name := name.removeprefix("./")) != PureWindowsPath(name).name:
            raise InputError(f"names the file {name[:100]!r}, which is not in its own folder")
        if isinstance(self.content, Member | RemoteFile):
            return io.BytesIO(self.content.beside(name).read_bytes())
        if self.content is None and os.path.isfile(path := os.path.join(os.path.dirname(self.path or ""), name)):
            return open(path, "rb")
        raise FileNotFoundError(errno.ENOENT, f"its file {name[:100]} is missing")

    def open(self) -> IO[bytes]:
        if self.content is None:
            return open(self.path or self.id, "rb")
        return io.BytesIO(self.content.read_bytes() if isinstance(self.content, Packed) else self.content)

    def digest(self) -> str:
        """Changes whenever the file's bytes do."""
        with self.open() as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()[:32]  # type: ignore[call-overload]
        return text_digest(digest, tuple(self.panel[1])) if self.panel else digest

    def short_hash(self) -> int:
        """What a model remembers of each image that it was fitted on."""
        return int(self.digest()[:16], 16)


def split_label(label: str) -> tuple[str, tuple[int, Box] | None]:
    """The path, and the panel."""
    if not (found := _PANEL_LABEL.search(label)):
        return label, None
    number, *corners = map(int, found.groups())
    return label[: found.start()], (number, Box(*corners))


@dataclass
class Found:
    sources: list[Source] = field(default_factory=list)
    passed_over: int = 0


def file_source(path: str, content: Packed | None = None, named: bool = False) -> Source:
    return Source(without_image_extension(os.path.basename(path)), path, content, named)


def _walk(folder: str, visited: set[str]) -> Iterator[str]:
    """Every file below a folder, in order. What cannot be listed or followed is yielded too, to fail by name."""
    if (real := os.path.realpath(folder)) in visited or real.endswith(WORKSPACE_SUFFIX):
        return
    visited.add(real)
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError:
        yield folder
        return
    for entry in entries:
        if os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():
            yield from _walk(entry.path, visited)
        elif entry.is_file(follow_symlinks=False) or os.path.isfile(entry) or not os.path.exists(entry):
            yield entry.path


def _with_figures(files: Iterable[Source]) -> Iterator[Source]:
    """A PDF gives way to its figures, as an archive does to its members."""
    for file in files:
        name = os.path.basename(file.label)
        if not name.lower().endswith(".pdf") or name.startswith("._"):
            yield file
            continue
        try:
            figures = figures_in(file.open, os.stat(file.label).st_mtime_ns if file.content is None else None)
        except Exception as error:  # PDFium and each store have their own kinds
            yield replace(file, content=_Unreadable(getattr(error, "strerror", None) or str(error)), named=True)
            continue
        yield from (file_source(f"{file.label}/{name[:-4]}-p{each.page}-{each.number}.png", each) for each in figures)
        if not figures:
            yield (
                replace(file, content=_Unreadable(f"holds no picture of {LEAST_SIDE} pixels a side"))
                if file.named
                else file
            )


def files_below(path: str, figures: bool = True) -> Iterator[Source]:
    """The file at a path, or all the files in a folder or an archive."""
    return _with_figures(_files_below(path)) if figures else _files_below(path)


def _files_below(path: str) -> Iterator[Source]:
    is_folder = os.path.isdir(path)
    for file in _walk(path, set()) if is_folder else [path]:
        if not is_archive(file) or os.path.basename(file).startswith("._"):
            yield file_source(file, named=not is_folder)
            continue
        try:
            for name, member in archive_members(file):
                nested = _Unreadable("an archive inside an archive is not read; unpack the outer one")
                yield file_source(f"{file}/{name}", nested if is_archive(name) else member)
        except InputError as error:
            misnamed = claims_to_be_image(source := file_source(file, named=True))
            yield source if misnamed else replace(source, content=_Unreadable(str(error)))


def stored_in(path: str) -> Path:
    """The file on disk that holds an image: its own, or the archive that its path passes through."""
    return Path(path if os.path.isfile(path) else next(filter(os.path.isfile, Path(path).parents), path))


def claims_to_be_image(source: Source) -> bool:
    name = os.path.basename(source.label)
    if name.startswith("._"):  # macOS metadata, named after the file beside it
        return False
    if has_image_extension(name):
        return True
    try:
        with source.open() as file:
            return format_of(file.read(HEAD_BYTES)) is not None
    except Exception:  # the reader reports why
        return True


def _expand(item: Any, position: int) -> Iterable[Source]:
    if isinstance(item, Source):
        return [item]
    if not isinstance(item, str | os.PathLike):
        return [Source(f"image-{position}", None, item.read() if hasattr(item, "read") else item)]
    if not is_url(path := os.fspath(item)):
        return files_below(path)
    if not (files := remote_files(path)):
        raise InputError(f"{without_password(path)}: nothing is there")
    return _with_figures(file_source(without_password(file.url), file, file.url == path) for file in files)


def distinct_ids(sources: list[Source]) -> list[str]:
    """A name that collides gives way to the relative path, and a path that still does is numbered."""
    ids = [source.id for source in sources]
    if len(set(ids)) == len(ids):
        return ids
    paths = [source.path and os.path.abspath(source.path) for source in sources]
    try:
        root = os.path.commonpath([os.path.dirname(path) for path in paths if path])
    except ValueError:  # no files, or files on two drives
        root = ""
    longer = [PurePath(path.removeprefix(root).lstrip(os.sep)).as_posix() if path else None for path in paths]
    while True:
        uses, before = Counter(ids), ids
        ids = [long if long and uses[id_] > 1 else id_ for id_, long in zip(ids, longer, strict=True)]
        if ids == before:
            break
    seen: set[str] = set()
    for row, id_ in enumerate(ids):
        while ids[row] in seen or (ids[row] != id_ and ids[row] in uses):
            ids[row] += f"#{row}"
        seen.add(ids[row])
    return ids


def _is_single_input(inputs: Any) -> bool:
    kinds = (str, bytes, bytearray, Path, Source, io.IOBase)
    is_image_object = hasattr(inputs, "shape") or hasattr(inputs, "group_dataset")
    return isinstance(inputs, kinds) or is_image_object or not isinstance(inputs, Iterable)


def find_images(inputs: Any) -> Found:
    """Lists the images in one input or several, each file once and with an id of its own, without decoding any."""
    files: dict[object, Source] = {}
    for position, item in enumerate([inputs] if _is_single_input(inputs) else inputs):
        for source in _expand(item, position):
            place = os.path.abspath(source.path) if source.path and source is not item else position
            if place not in files or source.named:
                files[place] = source
    sources = [source for source in files.values() if source.named or claims_to_be_image(source)]
    pairs = zip(sources, distinct_ids(sources), strict=True)
    return Found([each if each.id == id_ else replace(each, id=id_) for each, id_ in pairs], len(files) - len(sources))
