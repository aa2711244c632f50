"""Users' corrections, kept on disk beside a copy of each picture, and exported as a corpus."""

import json
import re
import zipfile
from pathlib import Path
from typing import IO, Annotated

from PIL import Image
from pydantic import BaseModel, Field, StringConstraints

from radgloss.cases.reader import read_image
from radgloss.cases.sources import Source
from radgloss.datasets.runs import MOST_CONCEPTS
from radgloss.storage.files import atomic_file
from radgloss.storage.formats import StoredFormat


class Correction(BaseModel):
    cuis: list[Annotated[str, StringConstraints(pattern=r"^C[0-9]{1,12}$")]] = Field(max_length=MOST_CONCEPTS)
    caption: str = Field(max_length=10_000)


_FORMAT = StoredFormat("correction", "", Correction)


def _read(record: Path) -> Correction:
    return _FORMAT.read(record.parent, record.name)


class Corrections:
    """Two files an image, named by its bytes. The picture is a PNG, so it holds no DICOM tag."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def _record(self, source: Source) -> Path:
        return self.folder / f"{source.digest()}.json"

    def records(self) -> list[Path]:
        return sorted(file for file in self.folder.glob("*.json") if re.fullmatch(r"[0-9a-f]{32}", file.stem))

    def get(self, source: Source) -> Correction | None:
        return _read(record) if (record := self._record(source)).exists() else None

    def put(self, source: Source, correction: Correction) -> None:
        record = self._record(source)
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with atomic_file(record.with_suffix(".png")) as temporary:
            Image.fromarray(read_image(source, None).pixels).save(temporary, "PNG", compress_level=1)
        _FORMAT.write(self.folder, correction, record.name)

    def remove(self, source: Source) -> None:
        record = self._record(source)
        for file in (record, record.with_suffix(".png")):
            file.unlink(missing_ok=True)

    def export(self, file: IO[bytes]) -> None:
        with zipfile.ZipFile(file, "w") as archive:
            rows = []
            for record in self.records():
                archive.write(record.with_suffix(".png"), f"images/{record.stem}.png")
                rows.append(json.dumps({"id": record.stem, **_read(record).model_dump()}) + "\n")
            archive.writestr("labels.jsonl", "".join(rows))
