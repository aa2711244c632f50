"""Lines a run file up with the ids that it must cover."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from radgloss.datasets.matching import Lookup
from radgloss.datasets.tables import Row, Table
from radgloss.errors import counted

Task = Literal["concepts", "captions"]
MOST_CONCEPTS = 100  # for one image, by the challenge's rules


@dataclass(frozen=True)
class Alignment:
    rows: dict[str, Row]  # by reference id, in the reference's order
    missing: list[str]
    faults: list[str]  # unknown and repeated ids


def align(run: Table, ids: Sequence[str]) -> Alignment:
    wanted = set(ids)
    lookup = None if all(row.id in wanted for row in run.rows) else Lookup((id_, id_) for id_ in ids)
    found: dict[str, Row] = {}
    unknown, repeated = [], []
    for row in run.rows:
        if (id_ := lookup.get(row.id) if lookup else row.id) is None:
            unknown.append(f"{row.id} on line {row.line}")
        elif found.setdefault(id_, row) is not row:
            repeated.append(f"{row.id} on line {row.line}")
    faults = [
        counted(listed, noun, 10) for listed, noun in ((unknown, "unknown id"), (repeated, "repeated id")) if listed
    ]
    return Alignment({id_: found[id_] for id_ in ids if id_ in found}, [id_ for id_ in ids if id_ not in found], faults)


def covers(run: Table, task: Task) -> bool:
    """describe's files have both columns even where the model, or --only, filled one."""
    concepts, captions = any(row.cuis for row in run.rows), any(row.caption for row in run.rows)
    if task == "concepts":
        return run.has_concepts and (concepts or not captions)
    return captions or (run.has_captions and not concepts)


def concept_faults(row: Row) -> list[str]:
    cuis, faults = row.cuis or (), [f"{cui} is not a CUI" for cui in row.malformed_cuis]
    if len(cuis) > MOST_CONCEPTS:
        faults.append(f"has {len(cuis)} concepts, over the limit of {MOST_CONCEPTS}")
    elif len(set(cuis)) < len(cuis):
        faults.append(f"repeats {next(cui for cui in cuis if cuis.count(cui) > 1)}")
    return [f"line {row.line} ({row.id}): {fault}" for fault in faults]
