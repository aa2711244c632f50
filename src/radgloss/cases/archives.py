"""Files inside zip and tar archives, read in place."""

import errno
import gzip
import math
import os
import posixpath
import tarfile
import tempfile
import threading
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import IO

from radgloss.cases.limits import check_expansion
from radgloss.errors import InputError

_READING_TAR = threading.Lock()
Members = list[tuple[str, Callable[[], bytes]]]


def is_archive(path: str) -> bool:
    return path.lower().endswith((".zip", ".tar", ".tar.gz", ".tgz"))


def _zip_members(path: str) -> Members:
    archive = zipfile.ZipFile(path)

    def read(info: zipfile.ZipInfo) -> bytes:
        check_expansion(info.compress_size, info.file_size)
        with archive.open(info) as member:
            return member.read(info.file_size)

    return [(info.filename, partial(read, info)) for info in archive.infolist() if not info.is_dir()]


def _unpacked(path: str) -> IO[bytes]:
    """gzip cannot seek, so it is unpacked once, into a file that has no name and goes with the process."""
    plain, packed_size = tempfile.TemporaryFile(), os.path.getsize(path)  # noqa: SIM115
    with gzip.open(path) as packed:
        while plain.write(packed.read(16 * 1024**2)):
            check_expansion(packed_size, plain.tell(), most=math.inf)
    plain.seek(0)
    return plain


def _tar_members(path: str) -> Members:
    archive = tarfile.TarFile(fileobj=_unpacked(path)) if path.lower().endswith("gz") else tarfile.TarFile(path)

    def read(info: tarfile.TarInfo) -> bytes:
        check_expansion(os.path.getsize(path), info.size)
        with _READING_TAR:
            return member.read() if (member := archive.extractfile(info)) else b""

    return [(info.name.removeprefix("./"), partial(read, info)) for info in archive if not info.isdir()]


@lru_cache(maxsize=64)
def _members(path: str, _modified: int) -> Members:
    members = _zip_members(path) if path.lower().endswith(".zip") else _tar_members(path)
    return sorted(members, key=lambda member: member[0])


@dataclass(frozen=True, slots=True)
class Member:
    archive: str
    modified: int
    number: int

    def read_bytes(self) -> bytes:
        return _members(self.archive, self.modified)[self.number][1]()

    def beside(self, name: str) -> Member:
        names = [own for own, _ in _members(self.archive, self.modified)]
        if (wanted := posixpath.join(posixpath.dirname(names[self.number]), name)) not in names:
            raise FileNotFoundError(errno.ENOENT, f"its file {name[:100]} is missing")
        return Member(self.archive, self.modified, names.index(wanted))


def archive_members(path: str) -> Iterator[tuple[str, Member]]:
    """In order of name. A repeated name is numbered: x.png, x (2).png."""
    try:
        place, modified = os.path.abspath(path), os.stat(path).st_mtime_ns
        names = [name for name, _ in _members(place, modified)]
    except Exception as error:  # zipfile, tarfile and gzip each have their own kinds
        raise InputError(f"not a readable archive ({getattr(error, 'strerror', None) or error})") from None
    taken, copies = set(names), dict.fromkeys(names, 0)
    for number, name in enumerate(names):
        unique, (stem, extension) = name, os.path.splitext(name)
        copies[name] += 1
        while copies[name] > 1 and (unique := f"{stem} ({copies[name]}){extension}") in taken:
            copies[name] += 1
        taken.add(unique)
        yield unique, Member(place, modified, number)
