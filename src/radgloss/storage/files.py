"""Writing that leaves either the whole result or what was there before."""

import errno
import hashlib
import os
import shutil
import uuid
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from radgloss.errors import RadglossError, UsageError

PathLike = str | os.PathLike[str]
WORKSPACE_SUFFIX = ".radgloss-partial"
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_NEARLY_FULL_BYTES = 1024**2


def as_paths(given: PathLike | Iterable[PathLike]) -> list[Path]:
    return [Path(given)] if isinstance(given, str | os.PathLike) else [Path(path) for path in given]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def text_digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    """Each library reports a full disk in its own way."""
    try:
        yield
    except RadglossError:
        raise
    except Exception as error:
        codes = {getattr(each, "errno", None) for each in (error, error.__context__)}
        if codes.intersection(_NO_ROOM) or shutil.disk_usage(path.parent).free < _NEARLY_FULL_BYTES:
            raise RadglossError(f"{path}: No space left to write it; what was there is unchanged") from error
        raise


def _flush_to_disk(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def _keep_mode(old: Path, new: Path) -> None:
    with suppress(FileNotFoundError):
        shutil.copymode(old, new)


@contextmanager
def atomic_file(path: Path) -> Iterator[Path]:
    """Yields a temporary path, which becomes `path` once the block succeeds."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex[:12]}.tmp")
    try:
        with _writing(path):
            temporary.touch(0o600 if path.exists() else 0o666)
            yield temporary
            _flush_to_disk(temporary)
            _keep_mode(path, temporary)
            temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic_file(path) as temporary:
        temporary.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")


def workspace_of(out: Path) -> Path:
    return (out := out.resolve()).with_name(out.name + WORKSPACE_SUFFIX)


@contextmanager
def workspace(out: Path) -> Iterator[Path]:
    """Claims `out` for this run, and yields a folder beside it. What is left in that is for the next run to resume."""
    from filelock import FileLock, Timeout

    folder = workspace_of(out)
    folder.mkdir(0o700, parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / "lock", blocking=False).acquire()
    except Timeout:
        raise RadglossError(f"{out}: another radgloss run is writing it; wait, or choose another output") from None
    with lock, _writing(folder.parent / out.name):
        try:
            if (folder / "old").exists() and not out.exists():  # a run died between its two renames
                (folder / "old").rename(out.resolve())
            for unfinished in folder.glob(".*.tmp"):
                unfinished.unlink()
            yield folder
        finally:
            with suppress(OSError):
                (folder / "lock").unlink()
                folder.rmdir()


def _move_other_files(old: Path, new: Path, own_files: Collection[str]) -> None:
    for parent, folders, files in old.walk():
        place = parent.relative_to(old)
        if not (files or folders):
            (new / place).mkdir(parents=True, exist_ok=True)
        for name in files:
            target = new / place / name
            if (place / name).as_posix() in own_files:
                _keep_mode(parent / name, target)
            else:
                target.parent.mkdir(parents=True, exist_ok=True)
                (parent / name).rename(target.with_name(f"{name}.old") if target.exists() else target)
        _keep_mode(parent, new / place)
    shutil.rmtree(old, ignore_errors=True)


@contextmanager
def replacing_folder(out: Path, own_files: Collection[str]) -> Iterator[Path]:
    """Inside `workspace(out)`, yields an empty folder that takes the place of `out` once the block succeeds.

    `own_files` are those that radgloss wrote there before. Every other file is kept.
    """
    out, new, old = out.resolve(), workspace_of(out) / "new", workspace_of(out) / "old"
    if old.exists():
        _move_other_files(old, out, own_files)
    shutil.rmtree(new, ignore_errors=True)
    new.mkdir()
    try:
        with _writing(out):
            yield new
            for file in filter(Path.is_file, new.rglob("*")):
                _flush_to_disk(file)
        if out.exists():
            _keep_mode(out, new)
            out.rename(old)
        new.rename(out)
        _move_other_files(old, out, own_files)
    finally:
        shutil.rmtree(new, ignore_errors=True)


def refuse_replacing_inputs(out: Path, inputs: Iterable[PathLike]) -> None:
    if out.is_dir():
        raise UsageError(f"{out}: is a folder; name a file to write")
    if out.exists() and any(os.path.exists(path) and out.samefile(path) for path in inputs):
        raise UsageError(f"{out}: is also an input; choose another output")
