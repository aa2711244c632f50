"""Users' corrections, kept on disk beside a copy of each picture, and exported as a corpus."""

import csv
import io
import json
import os
import re
import threading
import zipfile
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import IO, Annotated

from PIL import Image
from pydantic import BaseModel, Field, StringConstraints

from radgloss.cases.reader import read_image
from radgloss.cases.sources import Source
from radgloss.datasets.runs import MOST_CONCEPTS
from radgloss.datasets.spreadsheet import guard
from radgloss.errors import InputError, UsageError
from radgloss.ontology.attributes import attribute_order
from radgloss.progress import log
from radgloss.schema import LISTED_ATTRIBUTES
from radgloss.storage.files import atomic_file
from radgloss.storage.formats import StoredFormat

_RECORD = re.compile(r"[0-9a-f]{32}\.json")
_MOST_UNDONE = 100


class Correction(BaseModel):
    """What a user has said of one image. What they have left alone is None, or absent."""

    cuis: list[Annotated[str, StringConstraints(pattern=r"^C[0-9]{1,12}$")]] | None = Field(
        default=None, max_length=MOST_CONCEPTS
    )
    caption: str | None = Field(default=None, max_length=10_000)
    attributes: dict[str, list[str]] = {}  # organs and flags too. An empty one has no value
    marks: dict[str, bool] = {}  # for the user's own labels
    name: str | None = None  # the case's id, for listing

    @property
    def overrides(self) -> bool:
        return self.cuis is not None or self.caption is not None or bool(self.attributes)


# Version 2 adds attributes, marks and the name, and lets the concepts and the caption be left alone.
_FORMAT = StoredFormat("correction", "", Correction, [lambda values: values])
Change = tuple[Source, str, Correction | None]  # an image, its digest, and what is to be kept under that


def default_folder() -> Path:
    from platformdirs import user_data_path

    return Path(os.environ.get("RADGLOSS_CORRECTIONS") or user_data_path("radgloss") / "corrections")


class Corrections:
    """Two files an image, named by its bytes. The picture is a PNG, so it holds no DICOM tag."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.lock = folder, threading.RLock()
        self._read: dict[str, tuple[object, Correction]] = {}
        self._all: tuple[object, dict[str, Correction]] = (None, {})
        self._history: deque[list[tuple[str, Correction | None, bytes | None]]] = deque(maxlen=_MOST_UNDONE)

    def picture(self, digest: str) -> Path:
        return self.folder / f"{digest}.png"

    def _record(self, entry: os.DirEntry[str]) -> Correction | None:
        stamp, known = (entry.inode(), entry.stat().st_mtime_ns), self._read.get(entry.name)
        try:
            self._read[entry.name] = (
                known if known and known[0] == stamp else (stamp, _FORMAT.read(self.folder, entry.name))
            )
        except InputError as error:
            log.warning("%s", error)
            return None
        return self._read[entry.name][1]

    def all(self) -> dict[str, Correction]:
        """By digest. It is the same object until something changes, in this process or another."""
        with self.lock:
            stamp = self.folder.stat().st_mtime_ns if self.folder.is_dir() else 0
            if stamp != self._all[0]:
                entries = sorted(os.scandir(self.folder), key=lambda each: each.name) if stamp else []
                found = {each.name[:-5]: self._record(each) for each in entries if _RECORD.fullmatch(each.name)}
                self._all = stamp, {digest: each for digest, each in found.items() if each}
            return self._all[1]

    def get(self, source: Source) -> Correction | None:
        return self.all().get(source.digest())

    def _store(self, digest: str, correction: Correction | None, save_picture: Callable[[Path], object]) -> None:
        self._all = None, {}
        if correction is None or not (correction.overrides or correction.marks):
            for file in (self.folder / f"{digest}.json", self.picture(digest)):
                file.unlink(missing_ok=True)
            return
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not self.picture(digest).exists():
            with atomic_file(self.picture(digest)) as temporary:
                save_picture(temporary)
        _FORMAT.write(self.folder, correction, f"{digest}.json")

    def apply(self, changes: Sequence[Change]) -> None:
        """As one step, which `undo` takes back. None deletes."""
        with self.lock:
            before = self.all()
            self._history.append(step := [])
            for source, digest, correction in changes:
                is_deleted = not (correction and (correction.overrides or correction.marks))
                picture = self.picture(digest).read_bytes() if is_deleted and self.picture(digest).exists() else None
                step.append((digest, before.get(digest), picture))
                self._store(digest, correction, partial(_save_png, source))

    def undo(self) -> int:
        """Takes back this object's last step. Returns how many images that changed."""
        with self.lock:
            if not self._history:
                raise UsageError("there is nothing to undo")
            for digest, correction, picture in reversed(step := self._history.pop()):
                self._store(digest, correction, partial(Path.write_bytes, data=picture or b""))
            return len(step)

    def export(self, file: IO[bytes]) -> None:
        """One whose picture has been lost is left out, and named in the zip's README."""
        kept = {digest: each for digest, each in self.all().items() if self.picture(digest).is_file()}
        lost = [each.name or digest for digest, each in self.all().items() if digest not in kept]
        labels = [{"id": digest, "cuis": each.cuis, "caption": each.caption} for digest, each in kept.items()]
        labels = [row for row in labels if row["cuis"] is not None or row["caption"] is not None]
        with zipfile.ZipFile(file, "w") as archive:
            for digest in kept:
                archive.write(self.picture(digest), f"images/{digest}.png")
            if labels:
                archive.writestr("labels.jsonl", "".join(json.dumps(row) + "\n" for row in labels))
            if any(each.attributes or each.marks for each in kept.values()):
                archive.writestr("attributes.csv", _attribute_table(kept))
            if lost:
                archive.writestr("README.md", "Left out, since their pictures are missing:\n" + "\n".join(lost))


def _save_png(source: Source, file: Path) -> None:
    Image.fromarray(read_image(source, None).pixels).save(file, "PNG", compress_level=1)


def _attribute_table(corrections: dict[str, Correction]) -> str:
    rows = {
        digest: {name: ";".join(own) or "none" * (name in LISTED_ATTRIBUTES) for name, own in each.attributes.items()}
        | {name: "yes" if mark else "no" for name, mark in each.marks.items()}
        for digest, each in corrections.items()
    }
    names, text = sorted({name for row in rows.values() for name in row}, key=attribute_order), io.StringIO()
    lines = [["ID", *names], *([digest, *(row.get(name, "") for name in names)] for digest, row in rows.items() if row)]
    csv.writer(text).writerows(map(guard, line) for line in lines)
    return text.getvalue()
