"""Where images come from: files, folders, zip archives, URLs and objects in memory."""

import hashlib
import io
import os
import re
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path, PurePath
from typing import IO, Any, Protocol, runtime_checkable

from radgloss.errors import InputError
from radgloss.images.limits import check_expansion
from radgloss.remote import is_url, remote_files

_IMAGE_EXTENSION = re.compile(r"\.(jpe?g|jpe|jfif|png|tiff?|webp|bmp|gif|jp2|j2k|dcm|dicom|ima)$", re.IGNORECASE)
_RASTER_START = re.compile(
    rb"\xff\xd8\xff|\x89PNG|II[*+]\0|MM\0[*+]|RIFF....WEBP|BM....\0\0\0\0|GIF8|\0\0\0\x0cjP", re.S
)
_BARE_DICOM_START = re.compile(rb"[\x02\x08]\0[\0-\x20]\0([A-Z]{2}|.\0\0\0)|\0\x08\0[\0-\x20][A-Z]{2}", re.S)
HEAD_BYTES = 132


def has_image_extension(name: str) -> bool:
    return bool(_IMAGE_EXTENSION.search(name))


def without_image_extension(name: str) -> str:
    return _IMAGE_EXTENSION.sub("", name) or name


def is_dicom(head: bytes) -> bool:
    return head[128:132] == b"DICM" or bool(_BARE_DICOM_START.match(head))


@runtime_checkable
class Packed(Protocol):
    """An image file stored inside another file, or at a URL."""

    def read_bytes(self) -> bytes: ...


@dataclass(frozen=True)
class ZipMember:
    archive: zipfile.ZipFile
    info: zipfile.ZipInfo

    def read_bytes(self) -> bytes:
        check_expansion(self.info.compress_size, self.info.file_size)
        with self.archive.open(self.info) as member:
            return member.read(self.info.file_size)

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen_member, (self.archive.filename, self.info)


_shared_archive = lru_cache(maxsize=8)(zipfile.ZipFile)


def _reopen_member(archive: str, info: zipfile.ZipInfo) -> ZipMember:
    return ZipMember(_shared_archive(archive), info)


@dataclass(frozen=True, slots=True)
class Source:
    id: str
    path: str | None = None
    content: Any = None  # None for a plain file; otherwise bytes, something packed, or an image object

    @property
    def label(self) -> str:
        return self.path or self.id

    def open(self) -> IO[bytes]:
        if self.content is None:
            return open(self.label, "rb")
        return io.BytesIO(self.content.read_bytes() if isinstance(self.content, Packed) else self.content)

    def digest(self) -> str:
        """Changes whenever the file's bytes do."""
        with self.open() as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:32]  # type: ignore[call-overload]


@dataclass
class Found:
    sources: list[Source] = field(default_factory=list)
    passed_over: int = 0


def walk(folder: str, visited: set[str] | None = None) -> Iterator[str]:
    """Every file below a folder, in order. A folder that cannot be listed is yielded itself, to fail by name."""
    visited = set() if visited is None else visited
    if (real := os.path.realpath(folder)) in visited:
        return
    visited.add(real)
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError:
        yield folder
        return
    for entry in entries:
        if entry.is_dir():
            yield from walk(entry.path, visited)
        elif entry.is_file() or not os.path.exists(entry.path):
            yield entry.path


def zip_sources(path: str) -> Iterator[Source]:
    try:
        archive = zipfile.ZipFile(path)
    except (OSError, zipfile.BadZipFile) as error:
        raise InputError(f"{path}: not a readable zip archive ({error})") from None
    for info in sorted(archive.infolist(), key=lambda info: info.filename):
        if not info.is_dir():
            yield file_source(f"{path}/{info.filename}", ZipMember(archive, info))


def stored_in(path: str) -> Path:
    """The file on disk that holds an image: its own, or the archive that its path passes through."""
    if os.path.isfile(path):
        return Path(path)
    return next((parent for parent in Path(path).parents if parent.is_file()), Path(path))


def file_source(path: str, content: Packed | None = None) -> Source:
    return Source(without_image_extension(os.path.basename(path)), path, content)


def claims_to_be_image(source: Source) -> bool:
    name = os.path.basename(source.label)
    if name.startswith("._"):  # macOS metadata, named after the file beside it
        return False
    if has_image_extension(name):
        return True
    try:
        with source.open() as file:
            head = file.read(HEAD_BYTES)
    except Exception:  # the reader reports why
        return True
    return is_dicom(head) or bool(_RASTER_START.match(head))


def _expand(item: Any, position: int) -> Iterable[Source]:
    if isinstance(item, Source):
        return [item]
    if not isinstance(item, str | os.PathLike):
        return [Source(f"image-{position}", None, item.read() if hasattr(item, "read") else item)]
    path = os.fspath(item)
    if is_url(path):
        if not (files := remote_files(path)):
            raise InputError(f"{path}: nothing is there")
        return [file_source(file.url, file) for file in files]
    if os.path.isdir(path):
        return map(file_source, walk(path))
    return zip_sources(path) if path.lower().endswith(".zip") and zipfile.is_zipfile(path) else [file_source(path)]


def with_distinct_ids(sources: list[Source]) -> list[Source]:
    uses = Counter(source.id for source in sources)
    if len(uses) == len(sources):
        return sources
    folders = [os.path.dirname(os.path.abspath(source.path)) for source in sources if source.path]
    root = os.path.commonpath(folders) if folders else ""
    return [
        replace(source, id=PurePath(os.path.relpath(source.path, root)).as_posix())
        if source.path and uses[source.id] > 1
        else source
        for source in sources
    ]


def is_single_input(inputs: Any) -> bool:
    kinds = (str, bytes, bytearray, Path, Source, io.IOBase)
    is_image_object = hasattr(inputs, "shape") or hasattr(inputs, "group_dataset")
    return isinstance(inputs, kinds) or is_image_object or not isinstance(inputs, Iterable)


def find_images(inputs: Any) -> Found:
    """Lists the images in one input or several, each file once, without decoding any."""
    found, seen = Found(), set()
    for position, item in enumerate([inputs] if is_single_input(inputs) else inputs):
        for source in _expand(item, position):
            if source.path and source is not item:
                if (place := os.path.abspath(source.path)) in seen:
                    continue
                seen.add(place)
                if not claims_to_be_image(source):
                    found.passed_over += 1
                    continue
            found.sources.append(source)
    found.sources = with_distinct_ids(found.sources)
    return found
