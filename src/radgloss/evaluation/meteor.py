"""METEOR, through NLTK."""

from collections.abc import Sequence
from functools import cache

from nltk.corpus import wordnet
from nltk.stem import PorterStemmer
from nltk.translate.meteor_score import single_meteor_score

from radgloss.errors import UsageError


class _Remembering:
    """Stands in for NLTK's stemmer and WordNet, which otherwise look every word up again for every caption."""

    def __init__(self) -> None:
        self.stem, self.synsets = cache(PorterStemmer().stem), cache(wordnet.synsets)


def meteor(predicted: Sequence[str], references: Sequence[str]) -> list[float]:
    try:
        words = _Remembering()
    except LookupError:
        raise UsageError("METEOR needs WordNet. Run: python -m nltk.downloader wordnet") from None
    return [
        single_meteor_score(theirs.split(), mine.split(), stemmer=words, wordnet=words)
        for mine, theirs in zip(predicted, references, strict=True)
    ]
