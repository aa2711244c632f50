"""The images of a corpus that training can use, on either side of a split that leaks nothing."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from radgloss.cases.reader import read_image
from radgloss.cases.series import dicom_tags
from radgloss.cases.sources import Source
from radgloss.datasets.examples import Corpus, Example
from radgloss.errors import InputError, counted
from radgloss.progress import log, track
from radgloss.threads import ordered_map

_VALID_SHARE = 0.1
_MOST_TESTED = 2000


@dataclass(frozen=True)
class Splits:
    train: list[Example]
    valid: list[Example]
    tests: dict[str, list[Example]]  # by corpus, and a third of each corpus's other/
    skipped: int

    @property
    def held_out(self) -> list[Example]:
        return [*self.valid[:_MOST_TESTED], *(example for own in self.tests.values() for example in own)]

    def with_valid_trained_on(self) -> Splits:
        seen = set(content_hashes(self.valid))
        tests = {name: left for name, own in self.tests.items() if (left := unseen(own, seen))}
        return replace(self, train=self.train + self.valid, tests=tests)


def _fault(source: Source) -> str | None:
    try:
        read_image(source, least_side=32)
    except InputError as error:
        return str(error)
    return None


def usable(examples: Sequence[Example]) -> list[Example]:
    present = [example for example in examples if example.source and example.is_labelled]
    faults = list(track(ordered_map(_fault, [each.image for each in present]), "Checking images", len(present)))
    if named := [fault for fault in faults if fault]:
        log.warning("Skipping %s", counted(named, "unreadable image", shown=3))
    return [example for example, fault in zip(present, faults, strict=True) if not fault]


def content_hashes(examples: Sequence[Example]) -> list[int]:
    return list(ordered_map(Source.short_hash, [example.image for example in examples]))


def unseen(examples: Sequence[Example], fitted_on: Collection[int]) -> list[Example]:
    """Those whose bytes no model was fitted on."""
    pairs = list(zip(examples, content_hashes(examples), strict=True))
    if seen := [example.id for example, own in pairs if own in fitted_on]:
        log.warning("Not scoring %s, since training used the same bytes", counted(seen, "image", shown=3))
    return [example for example, own in pairs if own not in fitted_on]


def _ties(example: Example) -> list[str]:
    """Whatever two images must not share across a split: a patient, study or article, or their very bytes."""
    ties = [f"bytes:{example.image.digest()}", *([f"group:{example.group}"] if example.group else [])]
    tags = dicom_tags(example.image, keywords := ["PatientID", "StudyInstanceUID"]) or {}
    return ties + [f"{keyword}:{tags.get(keyword)}" for keyword in keywords if tags.get(keyword)]


def related_rows(examples: Sequence[Example]) -> list[list[int]]:
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    first_with: dict[str, int] = {}
    ties = enumerate(ordered_map(_ties, examples))
    links = np.array([(row, first_with.setdefault(tie, row)) for row, own in ties for tie in own])
    graph, groups = coo_array((np.ones(len(links)), links.T), (len(examples),) * 2), dict[int, list[int]]()
    for row, group in enumerate(connected_components(graph, directed=False)[1]):
        groups.setdefault(group, []).append(row)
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


def fold_numbers(examples: Sequence[Example], folds: int) -> np.ndarray:
    """Each example's. The same on every run, with each patient, study or article in one."""
    if len(groups := related_rows(examples)) < folds:
        raise InputError(f"{folds} folds need as many patients, studies or articles, and there are {len(groups)}")
    numbers, sizes = np.zeros(len(examples), int), np.zeros(folds, int)
    for at in sorted(np.random.default_rng(0).permutation(len(groups)).tolist(), key=lambda at: -len(groups[at])):
        numbers[groups[at]] = smallest = sizes.argmin()
        sizes[smallest] += len(groups[at])
    return numbers


def tests_of(corpora: Sequence[Corpus], fitted_on: Collection[int]) -> dict[str, list[Example]]:
    tests: dict[str, list[Example]] = {}
    for corpus in corpora:
        for part, listed in (("test", corpus.splits.get("test", [])), ("other", corpus.other[::3])):
            tests.setdefault(f"{corpus.root.name}/{part}", []).extend(unseen(usable(listed[:_MOST_TESTED]), fitted_on))
    return {name: examples for name, examples in tests.items() if examples}


def training_splits(corpora: Sequence[Corpus]) -> Splits:
    train, valid, skipped = list[Example](), list[Example](), 0
    for corpus in corpora:
        listed = [corpus.splits.get(split, []) for split in ("train", "valid")]
        own_train, own_valid = map(usable, listed)
        if len(own_train) < 4:
            raise InputError(
                f"{corpus.root}: has {len(own_train)} readable, labelled training images; at least 4 are needed"
            )
        skipped += sum(map(len, listed)) - len(own_train) - len(own_valid)
        if not own_valid:
            own_train, own_valid = hold_out(own_train)
            log.info("%s has no valid split: holding out %d of its training images", corpus.root.name, len(own_valid))
        train += own_train + usable([example for number, example in enumerate(corpus.other) if number % 3])
        valid += own_valid
    if not (valid := unseen(valid, fitted_on := set(content_hashes(train)))):
        raise InputError(f"{corpora[0].root}: every valid image is also a training image")
    return Splits(train, valid, tests_of(corpora, fitted_on), skipped)
