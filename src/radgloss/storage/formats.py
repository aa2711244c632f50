"""The one place that reads a stored format's version, and migrates it."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from radgloss.errors import InputError, UsageError, list_faults
from radgloss.storage.files import write_text

Values = dict[str, Any]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


@dataclass(frozen=True)
class StoredFormat[T: BaseModel]:
    """A JSON file that says what it is. `migrations[n]` turns version n + 1 into the next, in memory."""

    kind: str
    file: str  # its name, in the folder that it stands for
    schema: type[T]
    migrations: Sequence[Callable[[Values], Values]] = ()

    @property
    def version(self) -> int:
        return len(self.migrations) + 1

    def damaged(self, path: Path, cause: object) -> InputError:
        return InputError(f"{path}: the {self.kind} is damaged ({cause})")

    def read(self, folder: Path, file: str | None = None) -> T:
        path = folder / (file or self.file)
        try:
            values = dict(json.loads(path.read_bytes()))
            if (
                values.pop("format", f"radgloss-{self.kind}") != f"radgloss-{self.kind}"
                or "format_version" not in values
            ):
                raise InputError(f"{folder}: not a radgloss {self.kind}")
            if (version := values.pop("format_version")) not in range(1, self.version + 1):
                raise InputError(f"{path}: has format version {version}, and this radgloss reads up to {self.version}")
            for migrate in self.migrations[version - 1 :]:
                values = migrate(values)
            return self.schema.model_validate(values)
        except FileNotFoundError, NotADirectoryError:
            raise InputError(f"{folder}: not a radgloss {self.kind}: it has no {path.name}") from None
        except (OSError, ValueError, TypeError, LookupError) as error:
            raise self.damaged(path, list_faults(error) if isinstance(error, ValidationError) else error) from None

    def write(self, folder: Path, content: T, file: str | None = None) -> None:
        values = {"format": f"radgloss-{self.kind}", "format_version": self.version, **content.model_dump(mode="json")}
        write_text(folder / (file or self.file), json.dumps(values, indent=1))

    def check_destination(self, out: Path, overwrite: bool) -> None:
        """Only a folder of the same format is ever replaced, and only on request."""
        if not out.exists() or (out.is_dir() and not any(out.iterdir())):
            return
        if not (out / self.file).is_file() or f"radgloss-{self.kind}".encode() not in (out / self.file).read_bytes():
            raise UsageError(f"{out}: exists and is not a radgloss {self.kind}; choose another output")
        if not overwrite:
            raise UsageError(f"{out}: a radgloss {self.kind} is already there; pass --overwrite to replace it")
