"""Shared and object storage, through fsspec. Used only for a URL that the user gives."""

import re
import shutil
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from radgloss.errors import InputError, UsageError, counted
from radgloss.storage.cache import cache_folder
from radgloss.storage.files import text_digest, workspace

_URL = re.compile(r"[a-z][a-z0-9]+://")
_VERSION_FIELDS = ("size", "mtime", "ETag", "etag", "generation", "LastModified")


def is_url(path: object) -> bool:
    return isinstance(path, str) and bool(_URL.match(path))


def _locate(url: str) -> tuple[Any, str]:
    from fsspec.core import url_to_fs

    try:
        return url_to_fs(url)
    except (ImportError, ValueError) as error:  # fsspec names the package to install
        raise UsageError(f"{without_password(url)}: {error}") from None


@contextmanager
def _reaching(url: str) -> Iterator[tuple[Any, str]]:
    place = _locate(url)
    try:
        yield place
    except InputError, UsageError:
        raise
    except Exception as error:  # each store's client has its own kinds
        raise InputError(f"{without_password(url)}: {type(error).__name__}: {error}") from error


@dataclass(frozen=True, slots=True)
class RemoteFile:
    url: str
    version: str = ""

    def read_bytes(self) -> bytes:
        store, path = _locate(self.url)
        return store.cat_file(path)

    def beside(self, name: str) -> RemoteFile:
        return RemoteFile(f"{self.url.rpartition('/')[0]}/{name}")


def remote_files(url: str) -> list[RemoteFile]:
    """The file at a URL, or all below it, in order of name."""
    with _reaching(url) as (store, path):
        found = store.find(path, detail=True)
    # A store's own names lack the host, the port and the user.
    urls = {name: url.rstrip("/") + name.lstrip("/").removeprefix(path.strip("/")) for name in sorted(found)}
    return [RemoteFile(urls[name], text_digest(*map(found[name].get, _VERSION_FIELDS))) for name in urls]


def without_password(url: str) -> str:
    return re.sub(r"(?<=://)([^/:@]*):[^/]*@", r"\1@", url)


def _stage(url: str) -> Path:
    """The same for every run to one URL, so that an interrupted one can resume."""
    return cache_folder() / "staged" / text_digest(url) / PurePosixPath(url).name


def _check_bucket(url: str, store: Any, path: str) -> None:
    """Making a file's folders would also make its bucket."""
    if not store.exists(top := re.sub(r"(?<=.)/.*", "", path)):
        raise UsageError(f"{without_password(url)}: there is no bucket or folder {top}; create it first")


def _upload(store: Any, file: Path, path: str) -> None:
    parent = path.rpartition("/")[0]
    store.makedirs(parent, exist_ok=True)
    store.put_file(str(file), temporary := f"{parent}/.{uuid.uuid4().hex[:12]}.tmp")
    store.mv(temporary, path)


@contextmanager
def staged_file(out: str) -> Iterator[Path]:
    """A local path to write. Where `out` is a URL, the finished file is then moved there."""
    if not is_url(out):
        yield Path(out)
        return
    with _reaching(out) as (store, path):
        _check_bucket(out, store, path)
        if store.isdir(path):
            raise UsageError(f"{out}: is a folder; name a file to write")
    yield (file := _stage(out))
    with _reaching(out):
        _upload(store, file, path)
    shutil.rmtree(file.parent)


@contextmanager
def staged_folder(out: str, names: Sequence[str]) -> Iterator[Path]:
    """As `staged_file`, for a folder of these files. The last vouches for the rest, so it is written last."""
    if not is_url(out):
        yield Path(out)
        return
    with workspace((folder := _stage(out)).parent):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        with _reaching(out) as (store, path):
            _check_bucket(out, store, path)
            present = {name.rpartition("/")[2] for name in (store.ls(path, detail=False) if store.exists(path) else ())}
            if foreign := {name for name in present if not name.startswith(".")} - set(names):
                raise UsageError(f"{out}: holds {counted(foreign, 'other file')}; choose another output")
            for name in present.intersection(names) if names[-1] in present else ():
                store.get_file(f"{path}/{name}", str(folder / name))
        yield folder
        with _reaching(out):
            if names[-1] in present:
                store.rm_file(f"{path}/{names[-1]}")
            for name in names:
                _upload(store, folder / name, f"{path}/{name}")
        shutil.rmtree(folder.parent)
