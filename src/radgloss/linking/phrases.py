"""Finds the phrases that stand for concepts, and describes each find to the scorer that judges it."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

WORD = re.compile(r"(?:[a-z0-9](?![\u0300-\u036f]))+")  # a letter with a combining accent reads as its composed form
LONGEST_PHRASE = 5


class Trigger(NamedTuple):
    concept: int
    hits: int  # training captions with the phrase and the concept
    uses: int  # training captions with the phrase
    is_name: bool

    @property
    def precision(self) -> float:
        return (self.hits + (0.8 if self.is_name else 0.15)) / (self.uses + 1)


class Mention(NamedTuple):
    start: int  # in words
    end: int
    trigger: Trigger


@lru_cache(maxsize=100_000)
def _singular(word: str) -> str:
    word = word.replace("ae", "e").replace("oe", "e").replace("our", "or") if len(word) > 5 else word
    if len(word) < 4 or word.endswith(("ss", "us", "is")):
        return word
    return word[:-3] + "y" if word.endswith("ies") else word[:-2] if word.endswith("sses") else word.removesuffix("s")


def stems(text: str) -> list[str]:
    return [_singular(word) for word in WORD.findall(text.lower())]


def ngrams(words: Sequence[str], longest: int) -> Iterator[str]:
    for length in range(1, longest + 1):
        for start in range(len(words) - length + 1):
            yield " ".join(words[start : start + length])


class PhraseBook:
    def __init__(self, triggers: Mapping[str, Sequence[Trigger]]) -> None:
        self.triggers = triggers
        self._prefixes = {phrase[: match.start()] for phrase in triggers for match in re.finditer(" ", phrase)}

    def mentions(self, words: Sequence[str]) -> list[Mention]:
        found = []
        for start, phrase in enumerate(words):
            end = start + 1
            while True:
                if phrase in self.triggers:
                    found += [Mention(start, end, trigger) for trigger in self.triggers[phrase]]
                if end == len(words) or phrase not in self._prefixes:
                    break
                phrase, end = f"{phrase} {words[end]}", end + 1
        return found


def mention_features(mentions: Sequence[Mention]) -> list[list[float]]:
    """The labels give each stretch of text to one concept, mostly the longest match. So rivals matter most."""
    precisions = [mention.trigger.precision for mention in mentions]
    rows = []
    for own, (start, end, trigger) in zip(precisions, mentions, strict=True):
        around = same = inside = across = elsewhere = 0.0
        for precision, (other_start, other_end, other) in zip(precisions, mentions, strict=True):
            if other.concept == trigger.concept:
                elsewhere = max(elsewhere, precision) if other is not trigger else elsewhere
            elif other_start < end and start < other_end:
                if (other_start, other_end) == (start, end):
                    same = max(same, precision)
                elif other_start <= start and end <= other_end:
                    around = max(around, precision)
                elif start <= other_start and other_end <= end:
                    inside = max(inside, precision)
                else:
                    across = max(across, precision)
        counts = [math.log1p(trigger.hits), math.log1p(trigger.uses), trigger.is_name, end - start]
        rows.append([own, *counts, around, same, inside, across, elsewhere])
    return rows
