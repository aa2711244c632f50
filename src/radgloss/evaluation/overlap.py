"""Caption metrics that count shared words: ROUGE-1, BLEU-1 and CIDEr, for all captions at once."""

import re
import string
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, count
from typing import NamedTuple

import numpy as np

_DIGITS = re.compile(r"\d+")
_PUNCTUATION = string.punctuation.encode()
_ROUGE_WORDS = bytes(code if chr(code) in string.ascii_lowercase + string.digits else 32 for code in range(256))
_CIDER_SIGMA = 6


def clean(caption: str) -> str:
    """The challenge's clean-up: lower case, `number` for digits, and no ASCII punctuation."""
    text = _DIGITS.sub("number", caption.lower()).encode(errors="replace")
    return text.translate(None, _PUNCTUATION).decode()


class _Counts(NamedTuple):
    """Each distinct n-gram of each caption, and how often it occurs there."""

    caption: np.ndarray
    gram: np.ndarray
    uses: np.ndarray


class _Pairs:
    """Predictions and references as one array of word numbers."""

    def __init__(
        self, predicted: Sequence[str], references: Sequence[str], split: Callable[[str], Sequence[object]] = str.split
    ) -> None:
        numbers: defaultdict[object, int] = defaultdict(count().__next__)
        number_of, words, ends = numbers.__getitem__, array("q"), [0]
        for text in chain(predicted, references):  # no caption's words are kept, which spares the garbage collector
            words.extend(map(number_of, split(text)))
            ends.append(len(words))
        self.size, self._words, lengths = len(predicted), np.frombuffer(words, np.int64), np.diff(ends)
        self.predicted_length, self.reference_length = lengths[: self.size], lengths[self.size :]
        self._captions = np.repeat(np.arange(2 * self.size), lengths)
        self._base = len(self._words) + 1

    def ngram_counts(self, longest: int) -> Iterator[tuple[_Counts, _Counts]]:
        grams = self._words
        for shift in range(longest):
            if shift:
                grams = np.unique(grams[:-1] * self._base + self._words[shift:], return_inverse=True)[1]
            captions = self._captions[shift:]
            within = captions == self._captions[: len(captions)]
            keys, uses = np.unique((captions * self._base + grams)[within], return_counts=True)
            caption, gram = np.divmod(keys, self._base)
            cut = np.searchsorted(caption, self.size)
            yield (
                _Counts(caption[:cut], gram[:cut], uses[:cut]),
                _Counts(caption[cut:] - self.size, gram[cut:], uses[cut:]),
            )

    def shared(self, mine: _Counts, theirs: _Counts) -> tuple[np.ndarray, np.ndarray]:
        my_keys, their_keys = (side.caption * self._base + side.gram for side in (mine, theirs))  # both sorted
        places = np.searchsorted(their_keys, my_keys)
        found = np.flatnonzero(np.append(their_keys, -1)[places] == my_keys)
        return found, places[found]

    def summed(self, captions: np.ndarray, values: np.ndarray) -> np.ndarray:
        return np.bincount(captions, values, self.size)

    def shared_words(self) -> np.ndarray:
        mine, theirs = next(self.ngram_counts(1))
        left, right = self.shared(mine, theirs)
        return self.summed(mine.caption[left], np.minimum(mine.uses[left], theirs.uses[right]))


def both_empty(predicted: Sequence[str], references: Sequence[str]) -> np.ndarray:
    return np.array([not (mine.strip() or theirs.strip()) for mine, theirs in zip(predicted, references, strict=True)])


def rouge1(predicted: Sequence[str], references: Sequence[str]) -> np.ndarray:
    """F-measure as `rouge-score` computes it, without stemming. All metrics here take cleaned text."""
    pairs = _Pairs(predicted, references, lambda text: text.encode().translate(_ROUGE_WORDS).split())
    scores = 2 * pairs.shared_words() / (pairs.predicted_length + pairs.reference_length).clip(1)
    return np.where(both_empty(predicted, references), 1.0, scores)


def bleu1(predicted: Sequence[str], references: Sequence[str]) -> np.ndarray:
    """NLTK's sentence BLEU on single words, without smoothing."""
    pairs = _Pairs(predicted, references)
    length = pairs.predicted_length.clip(1)
    return pairs.shared_words() / length * np.exp(np.minimum(0, 1 - pairs.reference_length / length))


def cider(predicted: Sequence[str], references: Sequence[str]) -> np.ndarray:
    """CIDEr-D as `pycocoevalcap` computes it, with document frequencies from the references."""
    pairs = _Pairs(predicted, references)
    total = np.zeros(pairs.size)
    for mine, theirs in pairs.ngram_counts(4):
        documents = np.bincount(theirs.gram, minlength=mine.gram.max(initial=0) + 1)
        idf = np.log(pairs.size) - np.log(documents.clip(1))
        my_weight, their_weight = mine.uses * idf[mine.gram], theirs.uses * idf[theirs.gram]
        norms = np.sqrt(pairs.summed(mine.caption, my_weight**2) * pairs.summed(theirs.caption, their_weight**2))
        left, right = pairs.shared(mine, theirs)
        clipped = np.minimum(my_weight[left], their_weight[right]) * their_weight[right]
        total += pairs.summed(mine.caption[left], clipped) / np.where(norms > 0, norms, 1)
    difference = (pairs.predicted_length - 1).clip(0) - (pairs.reference_length - 1).clip(0)  # it counts word pairs
    return 10 * total / 4 * np.exp(-(difference**2) / (2 * _CIDER_SIGMA**2))
