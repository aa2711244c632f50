"""Builds a decoder's lexicon: its words, their capitals, and the runs of them that captions use."""

from collections import Counter
from collections.abc import Sequence

from radgloss.captions.evidence import SPECIAL_WORDS, Lexicon, WordTable
from radgloss.evaluation.claims import findings, is_circumstance
from radgloss.ontology.words import REPORTING_VERBS, opening_sentence, tokens, usual_spellings

_SETTING_SHARE = 0.3


def _setting_words(captions: Sequence[str]) -> set[str]:
    """Words that often come before "showing" and its like describe the image; the others say what was found."""
    before: Counter[str] = Counter()
    overall: Counter[str] = Counter()
    for words in (tokens(opening_sentence(caption)) for caption in captions):
        if (verb := next((at for at, word in enumerate(words) if word in REPORTING_VERBS), None)) is not None:
            before.update(words[:verb])
            overall.update(words)
    return {
        word
        for word, uses in before.items()
        if uses >= _SETTING_SHARE * overall[word] and not is_circumstance(word) and not findings(word)
    }


def build_lexicon(evidence: list[str], captions: Sequence[str]) -> Lexicon:
    words = list(dict.fromkeys(label.partition("#")[0] for label in evidence))
    spellings, settings = usual_spellings(captions), _setting_words(captions)
    lexicon = Lexicon(
        words=[*SPECIAL_WORDS, *(spellings.get(word, word) for word in words)],
        evidence=evidence,
        settings=[word for word in words if word in settings],
    )
    table = WordTable(lexicon)
    return lexicon.model_copy(update={"runs": table.phrasing.runs_in(map(table.numbers, captions))})
