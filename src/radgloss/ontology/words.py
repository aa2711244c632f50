"""Captions as sequences of words, for the compact decoder and the evidence behind it."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

# English closed-class words and punctuation. They assert nothing about an image.
FUNCTION_WORDS = frozenset({"a", "an", "the", "of", "in", "on", "at", "and", "with", "through", ",", "(", ")"})
# True of any radiology image, so they need no evidence.
NEUTRAL_WORDS = frozenset({"image", "imaging", "scan", "view", "patient", "examination"})
# These divide a caption: what the image is comes before them, and what was found comes after.
REPORTING_VERBS = frozenset(
    stem + ending
    for stem in ("show", "reveal", "depict", "display", "demonstrat", "illustrat", "indicat")
    for ending in (("es", "ed", "ing") if stem.endswith("at") else ("s", "ed", "ing"))
)

_TOKEN = re.compile(r"[^\W_]+(?:[-/'.][^\W_]+)*|[(),]")
_SENTENCE_END = re.compile(r"(?<=[\w)]{2})\.\s+(?=[A-Z])")
_CLAUSE_END = re.compile(r"[,;:]\s")
_DANGLING = (
    FUNCTION_WORDS | REPORTING_VERBS | {"to", "from", "by", "for", "or", "is", "are", "was", "which", "that", "as"}
)
_LEAST_WORDS_IN_SENTENCE = 6


def cased_tokens(text: str) -> list[str]:
    return _TOKEN.findall(unicodedata.normalize("NFC", text))


def tokens(text: str) -> list[str]:
    return cased_tokens(text.lower())


def opening_sentence(caption: str) -> str:
    """The first sentence, or the longest of the first two where the first is only a title."""
    sentences = _SENTENCE_END.split(caption.strip(), maxsplit=2)[:2]
    return sentences[0] if len(sentences[0].split()) >= _LEAST_WORDS_IN_SENTENCE else max(sentences, key=len)


def numbered(words: Iterable[str]) -> list[str]:
    """Tells repeats apart: the, of, the becomes the, of, the#2."""
    seen: Counter[str] = Counter()
    result = []
    for word in words:
        seen[word] += 1
        result.append(word if seen[word] == 1 else f"{word}#{seen[word]}")
    return result


def usual_spellings(captions: Iterable[str]) -> dict[str, str]:
    """How each word is capitalised inside a sentence, such as CT and T2-weighted."""
    uses = Counter(token for caption in captions for token in cased_tokens(opening_sentence(caption))[1:])
    return {token.lower(): token for token, _ in reversed(uses.most_common())}


def sentence(words: Sequence[str]) -> str:
    text = re.sub(r" (?=[,)])|(?<=\() ", "", " ".join(words))
    return f"{text[:1].upper()}{text[1:]}." if text else ""


def whole_sentences(text: str, cut_short: bool, capitals: Mapping[str, str] | None = None) -> str:
    """A decoder's text, ending where a sentence can. One that was `cut_short` goes back to a clause's end."""
    text = " ".join(text.replace("\ufffd", "").split())
    if cut_short and not text.endswith("."):
        ends = [found.start() for pattern in (_CLAUSE_END, _SENTENCE_END) for found in pattern.finditer(text)]
        ends = [end for end in ends if len(text[:end].split()) >= _LEAST_WORDS_IN_SENTENCE]
        phrases = [found.start() for found in re.finditer(r" (\w+)(?= )", text) if found[1] in _DANGLING]
        text = text[: max(ends or phrases or [len(text)])]
    words = re.sub(r"\([^)]*$", "", text).rstrip(" .,;:-").split()
    while len(words) > 1 and words[-1] in _DANGLING:
        words = " ".join(words[:-1]).rstrip(" .,;:-").split()
    text = _TOKEN.sub(lambda word: (capitals or {}).get(word[0], word[0]), " ".join(words))
    return sentence([text]).replace("?.", "?")
