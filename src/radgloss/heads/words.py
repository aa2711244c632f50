"""How likely each word is to be in an image's caption. Free captions read this."""

from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, ClassVar, Literal, Self

from radgloss.datasets.examples import Example
from radgloss.heads.base import Head, HeadRecipe, Loss, frequent_labels
from radgloss.ontology.words import FUNCTION_WORDS, numbered, tokens

if TYPE_CHECKING:
    from torch import Tensor

MOST_USES = 4
_LEAST_CAPTIONS = 6


def _can_be_written(label: str) -> bool:
    """Numbers are left out, since no image supports one; only function words may come twice."""
    word, _, use = label.partition("#")
    is_number = word[0].isdigit() and word not in ("2d", "3d", "18f-fdg")
    return not is_number and (not use or (word in FUNCTION_WORDS and int(use) <= MOST_USES))


@lru_cache(maxsize=2**17)
def _words(caption: str | None) -> list[str] | None:
    return list(filter(_can_be_written, numbered(tokens(caption)))) if caption else None


class WordHead(Head):
    """The label the#2 stands for a second use of the word."""

    tunes_encoder: ClassVar[bool] = False

    kind: Literal["words"] = "words"
    name: str = "words"

    @classmethod
    def for_corpus(cls, train: Sequence[Example], held_out: Sequence[Example], recipe: HeadRecipe) -> list[Self]:
        sets = (_words(example.caption) for example in train if recipe.most_words)
        return [cls(labels=labels)] if (labels := frequent_labels(sets, _LEAST_CAPTIONS)[: recipe.most_words]) else []

    def labels_of(self, example: Example) -> Collection[str] | None:
        return _words(example.caption)

    def loss(self, logits: Tensor, truth: Tensor, settings: Loss) -> Tensor:
        return settings.word_weight * super().loss(logits, truth, settings)
