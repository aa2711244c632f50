"""What an export format provides."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from radgloss.errors import InputError
from radgloss.exports.copies import numbered, safe_name
from radgloss.progress import track
from radgloss.schema import Entry
from radgloss.threads import ordered_map


@dataclass
class Export:
    """One export. `errors` has a line for each case that could not be written."""

    entries: Sequence[Entry] = field(repr=False)
    model: str
    umls_system: str
    errors: list[str] = field(default_factory=list)

    @property
    def written(self) -> int:
        return len(self.entries) - len(self.errors)

    def _with_names(self) -> Iterator[tuple[Entry, str]]:
        taken = set[str]()
        for entry in self.entries:
            name = next(each for each in numbered(safe_name(entry.row["id"])) if each.lower() not in taken)
            taken.add(name.lower())
            yield entry, name

    def each[T](self, write: Callable[[Entry, str], T]) -> Iterable[tuple[Entry, T]]:
        """Calls `write` with each case and a file name of its own."""

        def attempt(named: tuple[Entry, str]) -> tuple[Entry, T | InputError]:
            try:
                return named[0], write(*named)
            except InputError as error:
                return named[0], error

        for entry, result in track(ordered_map(attempt, self._with_names()), "Exporting", len(self.entries)):
            if isinstance(result, InputError):
                self.errors.append(str(result))
            else:
                yield entry, result


class Target(NamedTuple):
    write: Callable[[Export, Path], None]
    is_folder: bool = True
    caution: str = ""  # what the user should know before passing it on


PICTURES_CAUTION = "Text that is burned into a picture stays in it"
