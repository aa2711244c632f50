"""Files that were dropped on the page. They are kept on disk and indexed, so that they outlast a restart."""

import re
import shutil
import threading
from pathlib import Path

from radgloss.datasets.corrections import Corrections
from radgloss.errors import InputError, UsageError
from radgloss.exports.copies import numbered, safe_name
from radgloss.inference.model import Model
from radgloss.search.index import Index
from radgloss.search.store import MANIFEST
from radgloss.storage.files import atomic_file


class Dropped:
    def __init__(self, model: Model, corrections: Corrections) -> None:
        self._model, self._corrections, self._lock = model, corrections, threading.Lock()
        self.folder = corrections.folder / "dropped"
        self.index: Index | None = None
        if (self.folder / "index" / MANIFEST).is_file():
            self._update([], None)

    def _drop_folder(self, drop: str) -> Path:
        if not re.fullmatch(r"[0-9a-z]{1,16}", drop):
            raise UsageError("a drop is named by up to 16 lower-case letters and digits")
        return self.folder / "files" / drop

    def keep(self, drop: str, name: str, content: bytes) -> None:
        """`name` is its path inside the dropped folder."""
        *folders, own = map(safe_name, re.split(r"[/\\]", name)[-8:])
        for folder in (self._corrections.folder, self.folder):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        place = self._drop_folder(drop).joinpath(*folders)
        with (
            self._lock,
            atomic_file(next(place / each for each in numbered(own) if not (place / each).exists())) as file,
        ):
            file.write_bytes(content)

    def _update(self, paths: list[Path], panels: bool | None) -> list[str]:
        try:
            built = Index.build(paths, self.folder / "index", self._model, series=True, prune=True, panels=panels)
        except InputError as error:  # none can be read
            return str(error).splitlines()[1:] or ["none of those files is an image"]
        self.index = Index(built.folder, self._model, self._corrections)
        return built.changes.errors or ["none of those files is an image"] * (
            bool(paths) and not built.changes.described
        )

    def describe(self, drop: str, panels: bool) -> list[str]:
        """Returns the errors."""
        with self._lock:
            folder = self._drop_folder(drop)
            return [error.replace(f"{folder.absolute()}/", "") for error in self._update([folder], panels)]

    def clear(self) -> None:
        with self._lock:
            self.index = None
            for own in ("index", "files"):
                shutil.rmtree(self.folder / own, ignore_errors=True)
