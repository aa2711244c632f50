"""What the heads learn to predict, kept sparse until a batch needs it."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from radgloss.corpus.examples import Example
from radgloss.corpus.words import FUNCTION_WORDS, numbered, tokens
from radgloss.runtime.evidence import MOST_USES


class Labels:
    """One set of labels an image; None where the image says nothing about them."""

    def __init__(self, names: Sequence[str], sets: Iterable[Iterable[str] | None]) -> None:
        column = {name: at for at, name in enumerate(names)}
        self.width = len(names)
        self.rows, sizes, known = [], [], []
        for labels in sets:
            listed = list(labels or ())
            self.rows.append(np.array([column[label] for label in listed if label in column], np.int32))
            sizes.append(len(listed))
            known.append(labels is not None)
        self.sizes = np.array(sizes)  # counts the labels outside `names` too
        self.known = np.array(known, bool)

    def dense(self, rows: Iterable[int]) -> np.ndarray:
        chosen = [self.rows[row] for row in rows]
        matrix = np.zeros((len(chosen), self.width), bool)
        for at, columns in enumerate(chosen):
            matrix[at, columns] = True
        return matrix

    def frequencies(self) -> np.ndarray:
        return np.bincount(np.concatenate(self.rows), minlength=self.width) / max(1, self.known.sum())


def caption_words(example: Example) -> list[str] | None:
    return numbered(tokens(example.caption)) if example.caption else None


def _frequent(counts: Counter[str], least: int, images: int) -> list[str]:
    least = min(least, 1 + images // 100)  # a small corpus cannot spare its rare labels
    return sorted(
        (label for label, count in counts.items() if count >= least), key=lambda label: (-counts[label], label)
    )


def concept_names(train: Sequence[Example], least: int) -> list[str]:
    return _frequent(Counter(cui for example in train for cui in example.cuis or ()), least, len(train))


def _can_be_written(label: str) -> bool:
    """Numbers are left out, since no image supports one; only function words may come twice."""
    word, _, use = label.partition("#")
    is_number = word[0].isdigit() and word not in ("2d", "3d", "18f-fdg")
    return not is_number and (not use or (word in FUNCTION_WORDS and int(use) <= MOST_USES))


def evidence_names(train: Sequence[Example], most: int) -> list[str]:
    counts = Counter(label for example in train for label in caption_words(example) or () if _can_be_written(label))
    return _frequent(counts, 6, len(train))[:most]


class Targets:
    """Rows are the examples, then the off-topic images."""

    def __init__(self, examples: Sequence[Example], off_topic: int, cuis: Sequence[str], words: Sequence[str]) -> None:
        self.examples = len(examples)
        nothing = [None] * off_topic
        self.labels = {"domain": Labels(["in"], [["in"]] * len(examples) + [[]] * off_topic)}
        if cuis:
            self.labels["concepts"] = Labels(cuis, [*(example.cuis for example in examples), *nothing])
        if words:
            self.labels["words"] = Labels(words, [*map(caption_words, examples), *nothing])
