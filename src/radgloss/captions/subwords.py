"""Lets the guide over whole words steer a language model that writes in subwords of words."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from radgloss.captions.decoding import END, Guide
from radgloss.storage.formats import Settings

Run = tuple[int, ...]


class Subwords(Settings):
    """captioner/pieces.json. A subword's number is its place in `vocabulary`."""

    vocabulary: list[int]  # the tokenizer's ids, with the one that ends a text first
    opening: list[int]  # the tokenizer's ids that come before a caption
    full_stop: int
    spellings: list[tuple[int, list[int]]]  # a lexicon word's number, and one way to write it


class SubwordTree:
    """The lexicon's words as a tree of subwords."""

    def __init__(self, subwords: Subwords) -> None:
        self.size = len(subwords.vocabulary)
        self.word_of = {tuple(run): word for word, run in subwords.spellings}
        below: defaultdict[Run, set[int]] = defaultdict(set)
        following: defaultdict[Run, set[int]] = defaultdict(set)
        for run, word in self.word_of.items():
            for at, subword in enumerate(run):
                below[run[: at + 1]].add(word)
                following[run[:at]].add(subword)
        self.words_from = {run: np.array(sorted(words)) for run, words in below.items()}
        self._branches = {}
        for run, own in following.items():
            groups = [self.words_from[*run, subword] for subword in own]
            self._branches[run] = np.array(list(own)), np.concatenate(groups), np.cumsum([0, *map(len, groups[:-1])])

    def parse(self, tokens: Sequence[int]) -> tuple[Run, Run]:
        """The words that are complete, and the subwords of the last one."""
        words: list[int] = []
        run: Run = ()
        for token in tokens:
            if (*run, token) not in self.words_from and run in self.word_of:
                words.append(self.word_of[run])
                run = ()
            run = (*run, token)
        return tuple(words), run

    def words(self, tokens: Sequence[int]) -> list[int]:
        words, run = self.parse(tokens)
        return [*words, self.word_of[run]] if run in self.word_of else list(words)

    def offer(self, row: np.ndarray, run: Run, word_bonus: np.ndarray, extra: float) -> None:
        """Gives each subword that can follow `run` the best bonus of the words that it leads to."""
        if run in self._branches:
            subwords, words, starts = self._branches[run]
            row[subwords] = np.maximum.reduceat(word_bonus[words], starts) + extra


class SubwordGuide:
    """A word's first subword earns the best bonus within reach, and later ones settle up, to the word's own in all."""

    def __init__(self, tree: SubwordTree, word_guide: Guide) -> None:
        self._tree, self._word_guide = tree, word_guide
        self._known: dict[tuple[int, Run], np.ndarray] = {}

    def _word_bonus(self, image: int, words: Run) -> np.ndarray:
        if (image, words) not in self._known:
            self._known[image, words] = self._word_guide(np.array([image]), np.array([words], np.int64))[0]
        return self._known[image, words]

    def __call__(self, images: np.ndarray, sequences: np.ndarray) -> np.ndarray:
        tree, bonus = self._tree, np.full((len(images), self._tree.size), -np.inf, np.float32)
        for row, image, tokens in zip(bonus, images.tolist(), sequences.tolist(), strict=True):
            words, run = tree.parse(tokens)
            if run and run not in tree.words_from:
                continue
            now = self._word_bonus(image, words)
            granted = now[tree.words_from[run]].max() if run else 0.0
            if np.isinf(granted):
                continue
            if (word := tree.word_of.get(run)) is not None and np.isfinite(now[word]):
                after = self._word_bonus(image, (*words, word))
                tree.offer(row, (), after, now[word] - granted)
                row[END] = after[END] + now[word] - granted
            tree.offer(row, run, now, -granted)
        return bonus
