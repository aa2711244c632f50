"""`radgloss export`: the cases that a filter picks, in another tool's format."""

from collections.abc import Sequence
from pathlib import Path

from radgloss.errors import InputError, UsageError
from radgloss.exports.targets import TARGETS
from radgloss.exports.targets.base import Export
from radgloss.exports.targets.fhir import UMLS_SYSTEM
from radgloss.progress import log
from radgloss.search.index import Index
from radgloss.storage.files import PathLike, atomic_file, replacing_folder, workspace


def export(
    index: Index | PathLike,
    out: PathLike,
    format: str,
    where: Sequence[str] = (),
    *,
    words: str = "",
    umls_system: str = UMLS_SYSTEM,
) -> Export:
    """Writes an index's cases for another tool.

    Args:
        index: An index, or its folder.
        out: A new folder, or a new file for "fhir".
        format: "corpus", "fiftyone", "dicom-sr" or "fhir".
        where: Conditions that pick the cases, as in `Index.search`.
        words: A query that they must match too.
        umls_system: The URI that a FHIR bundle names UMLS by.

    Returns:
        `written` counts the cases, and `errors` names those that could not be.

    Raises:
        RadglossError: Something is already at `out`, or no case can be written.
    """
    if not (target := TARGETS.get(format)):
        raise UsageError(f"the format is one of {', '.join(TARGETS)}, not {format!r}")
    opened, destination = index if isinstance(index, Index) else Index(index), Path(out)
    if destination.exists() and not (target.is_folder and destination.is_dir() and not any(destination.iterdir())):
        raise UsageError(f"{out}: is already there; choose a new {'folder' if target.is_folder else 'file'}")
    result = Export(opened.entries(where, words), Path(opened.manifest.model or "starter").name, umls_system)
    with (
        workspace(destination),
        replacing_folder(destination, ()) if target.is_folder else atomic_file(destination) as place,
    ):
        target.write(result, place)
        if not result.written:
            raise InputError("\n".join([f"{opened.folder}: no case can be written", *result.errors[:5]]))
    if target.caution:
        log.warning("%s", target.caution)
    return result
