"""`radgloss sort`: a tree such as CT/abdomen/, of links or copies. No original is moved or changed."""

import os
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from radgloss.cases.sources import Source, without_image_extension
from radgloss.errors import InputError, UsageError
from radgloss.exports.copies import holds, numbered, png_of, safe_name, source_of
from radgloss.inference.model import Model
from radgloss.ontology.attributes import ONTOLOGY
from radgloss.progress import track
from radgloss.schema import LISTED_ATTRIBUTES, Entry
from radgloss.search.index import Index, as_list
from radgloss.search.store import MANIFEST
from radgloss.search.where import UNSURE
from radgloss.storage.files import PathLike, as_paths, atomic_file, workspace

OFF_TOPIC_FOLDER = "off-topic"
# What must stay beside a volume, under the same name.
_COMPANIONS = {
    (".nii", ".nii.gz"): (".json", ".bval", ".bvec"),
    (".mhd", ".nhdr"): (".raw", ".zraw", ".raw.gz"),
}


@dataclass
class Sorted:
    """`counts` has the number of cases in each folder, and `errors` a line for each that could not be placed."""

    counts: dict[str, int] = field(default_factory=dict)
    errors: list[str] = field(default_factory=list)


def _folder(entry: Entry, by: Sequence[str]) -> str:
    """An attribute that does not apply adds no level."""
    if not entry.row["in_domain"]:
        return OFF_TOPIC_FOLDER
    values = [entry.row["attributes"][name]["value"] for name in by if name in entry.row["attributes"]]
    known = [safe_name(value) for value in values if value]
    is_unsure = None in values or (entry.row["attributes"].get("modality", {}).get("value", "") is None and not known)
    return "/".join([UNSURE] * is_unsure + known) or "not-applicable"


def _units(entries: Sequence[Entry]) -> Iterator[list[Entry]]:
    """The slices of a series stay together, even in an index that has a row for each."""
    units: dict[object, list[Entry]] = {}
    for entry in entries:
        is_slice = entry.header.series and "slices" not in entry.row
        units.setdefault((entry.header.series, os.path.dirname(entry.label)) if is_slice else entry.label, []).append(
            entry
        )
    return iter(units.values())


def _files(unit: Sequence[Entry]) -> dict[str, Source]:
    """By the name that each is to have."""
    files: dict[str, Source] = {}
    for source in (source_of(label) for entry in unit for label in entry.files):
        name = f"{safe_name(source.id)}.png" if source.panel else os.path.basename(source.label)
        free = next(each for each in numbered(name) if each not in files)
        files[free] = replace(source, content=png_of(source), panel=None) if source.panel else source
        for suffix in (each for kinds, own in _COMPANIONS.items() if name.lower().endswith(kinds) for each in own):
            try:
                files[without_image_extension(name) + suffix] = source_of(
                    without_image_extension(source.label) + suffix
                )
            except InputError:
                continue
    return files


class _Tree:
    def __init__(self, out: Path, copy: bool) -> None:
        self._out, self._copy = str(out), copy
        self._make_folder = cache(lambda folder: os.makedirs(folder, exist_ok=True))
        self._names: dict[tuple[str, str], Iterator[str]] = {}  # so that 100,000 files of one name take no longer

    def _put(self, source: Source, path: str) -> None:
        self._make_folder(os.path.dirname(path))
        if source.content is None and not self._copy:
            os.symlink(os.path.abspath(source.label), path)
            return
        with source.open() as original, atomic_file(Path(path)) as temporary, temporary.open("wb") as file:
            shutil.copyfileobj(original, file)

    def place(self, unit: Sequence[Entry], folder: str) -> None:
        """Several files get a folder of their own. What an earlier run placed is left as it is."""
        files = _files(unit)
        name = next(iter(files)) if len(files) == 1 else safe_name(without_image_extension(unit[0].row["id"]))
        if len(files) > 1 and unit[0].header.series:
            name = safe_name(os.path.basename(os.path.dirname(unit[0].label)))
        for free in self._names.setdefault((folder, name), numbered(name)):
            place = os.path.join(self._out, folder, free)
            paths = {os.path.join(place, own) if len(files) > 1 else place: source for own, source in files.items()}
            there = [path for path in paths if os.path.lexists(path)]
            if (there or not os.path.lexists(place)) and all(holds(path, paths[path]) for path in there):
                for path in paths.keys() - there:
                    self._put(paths[path], path)
                return


def _check_names(by: Sequence[str], entries: Sequence[Entry]) -> None:
    names = {*ONTOLOGY, *(name for entry in entries for name in entry.row["attributes"])} - {*LISTED_ATTRIBUTES}
    if not by or not names.issuperset(by):
        raise UsageError(f"--by takes some of {', '.join(sorted(names))}, not {','.join(by)!r}")


def sort(
    cases: Index | PathLike | Sequence[PathLike],
    by: str | Sequence[str],
    out: PathLike,
    where: Sequence[str] = (),
    *,
    words: str = "",
    copy: bool = False,
    dry_run: bool = False,
    model: Model | None = None,
) -> Sorted:
    """Sorts cases into folders by their attributes.

    Args:
        cases: An index, its folder, or files, folders and archives to describe first.
        by: Attributes, one for each level of the tree.
        out: The tree's folder. Nothing in it is replaced.
        where: Conditions that pick the cases, as in `Index.search`.
        words: A query that they must match too.
        copy: Makes copies in place of symbolic links. What is inside an archive or a PDF is always copied.
        dry_run: Only counts.
        model: For cases that are not in an index. By default, the starter.

    Returns:
        The counts by folder, and the errors.

    Raises:
        RadglossError: An attribute is unknown, no image can be read, or `out` is inside an input.
    """
    levels = [name.strip() for each in as_list(by) for name in each.split(",") if name.strip()]
    if not isinstance(cases, Index) and not (len(paths := as_paths(cases)) == 1 and (paths[0] / MANIFEST).is_file()):
        if any(Path(out).resolve().is_relative_to(path.resolve()) for path in paths):
            raise UsageError(f"{out}: is inside an input, where its links would be read as images; choose another")
        with tempfile.TemporaryDirectory() as place:
            index = Index.build(paths, Path(place, "index"), model, series=True)
            result = sort(index, levels, out, where, words=words, copy=copy, dry_run=dry_run)
            return Sorted(result.counts, index.changes.errors + result.errors)
    entries = (cases if isinstance(cases, Index) else Index(as_paths(cases)[0])).entries(where, words)
    _check_names(levels, entries)
    units, errors = list(_units(entries)), []
    folders = [Counter(_folder(entry, levels) for entry in unit).most_common(1)[0][0] for unit in units]
    counts = Counter(folders)
    if not dry_run:
        with workspace(Path(out)):
            tree = _Tree(Path(out), copy)
            for unit, folder in zip(track(units, "Sorting", len(units)), folders, strict=True):
                try:
                    tree.place(unit, folder)
                except InputError as error:
                    counts[folder] -= 1
                    errors.append(str(error))
    return Sorted(dict(sorted((+counts).items())), errors)
