"""The images of a corpus that training can use, on either side of a split that leaks nothing."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from radgloss.corpus.examples import Corpus, Example
from radgloss.errors import InputError, counted
from radgloss.images.reader import read_image
from radgloss.images.sources import HEAD_BYTES, Source, is_dicom
from radgloss.progress import log, track
from radgloss.threads import ordered_map

_VALID_SHARE = 0.1


@dataclass(frozen=True)
class Splits:
    train: list[Example]
    valid: list[Example]
    skipped: int


def _fault(source: Source) -> str | None:
    try:
        read_image(source, least_side=32)
    except InputError as error:
        return str(error)
    return None


def readable(sources: Sequence[Source]) -> list[bool]:
    faults = list(track(ordered_map(_fault, sources), "Checking images", len(sources)))
    if named := [fault for fault in faults if fault]:
        log.warning("Skipping %s", counted(named, "unreadable image", shown=3))
    return [fault is None for fault in faults]


def usable(examples: Sequence[Example]) -> list[Example]:
    present = [example for example in examples if example.source and example.is_labelled]
    return [each for each, good in zip(present, readable([each.image for each in present]), strict=True) if good]


def _ties(example: Example) -> list[str]:
    """Whatever two images must not share across a split: a patient, study or article, or their very bytes."""
    ties = [f"bytes:{example.image.digest()}", *([f"group:{example.group}"] if example.group else [])]
    with example.image.open() as file:
        if is_dicom(file.read(HEAD_BYTES)):
            from radgloss.images.dicom import read_header

            file.seek(0)
            tags = ["PatientID", "StudyInstanceUID"]
            header = read_header(file, tags)
            ties += [f"{tag}:{header.get(tag)}" for tag in tags if header.get(tag)]
    return ties


def related_rows(examples: Sequence[Example]) -> list[list[int]]:
    leader = list(range(len(examples)))

    def find(row: int) -> int:
        while leader[row] != row:
            leader[row] = leader[leader[row]]
            row = leader[row]
        return row

    first_with: dict[str, int] = {}
    for row, ties in enumerate(ordered_map(_ties, examples)):
        for tie in ties:
            leader[find(row)] = find(first_with.setdefault(tie, row))
    groups: dict[int, list[int]] = {}
    for row in range(len(examples)):
        groups.setdefault(find(row), []).append(row)
    return list(groups.values())


def hold_out(examples: Sequence[Example]) -> tuple[list[Example], list[Example]]:
    """The same split on every run, so that models trained apart can be ensembled on it."""
    groups = related_rows(examples)
    if len(groups) < 2:
        raise InputError("every image is of one patient, study or article, so none can be held out; add a valid split")
    groups.sort(key=len)
    held: set[int] = set()
    for number in np.random.default_rng(0).permutation(len(groups) - 1):  # the largest group stays in train
        if len(held) < _VALID_SHARE * len(examples):
            held.update(groups[number])
    return [each for row, each in enumerate(examples) if row not in held], [examples[row] for row in sorted(held)]


def training_splits(corpus: Corpus) -> Splits:
    listed = [corpus.splits.get(split, []) for split in ("train", "valid")]
    train, valid = map(usable, listed)
    if len(train) < 4:
        raise InputError(f"{corpus.root}: has {len(train)} readable, labelled training images; at least 4 are needed")
    skipped = sum(map(len, listed)) - len(train) - len(valid)
    if not valid:
        train, valid = hold_out(train)
        log.info("No valid split: holding out %d of the training images", len(valid))
    return Splits(train, valid, skipped)
