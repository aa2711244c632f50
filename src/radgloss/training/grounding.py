"""Fits what grounding needs: which words describe the image and which are claims, and the bars."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from radgloss.corpus.words import REPORTING_VERBS, opening_sentence, tokens, usual_spellings
from radgloss.runtime.aspects import Aspects
from radgloss.runtime.config import Grounding
from radgloss.runtime.evidence import SPECIAL_WORDS, Lexicon, WordTable
from radgloss.scoring.claims import findings, is_circumstance

_SETTING_SHARE = 0.3
_PRECISION = 0.8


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


def _claim_bar(chances: np.ndarray, right: np.ndarray) -> float:
    for bar in np.arange(50, 100, 5) / 100:
        stated = right[chances >= bar]
        if len(stated) >= 10 and stated.mean() >= _PRECISION:
            return float(bar)
    return 1.0


def _least_share(aspects: Aspects, name: str, chance: np.ndarray, written: np.ndarray) -> float:
    """Judged on the captions that state the aspect. One error is allowed for, so that a few captions forbid nothing."""
    words, total, share = aspects.winners(name, chance)
    judged = (total >= Grounding().setting_bar) & (written & aspects.values[name].any(0)).any(1)
    wrong = ~(written & words).any(1)
    for least in np.arange(0, 100, 5) / 100:
        if (errors := wrong[judged & (share >= least)]).sum() <= 1 + (1 - _PRECISION) * len(errors):
            return float(least)
    return 1.0


def fit_grounding(table: WordTable, evidence: np.ndarray, truth: np.ndarray) -> Grounding:
    """The lowest bars above which the valid captions agree four times in five. A stronger model says more."""
    claims = table.is_claim[table.evidence_word]
    chance, written = table.by_use(evidence)[:, 0], table.by_use(truth)[:, 0] > 0
    return Grounding(
        claim_bar=_claim_bar(evidence[:, claims].ravel(), truth[:, claims].ravel()),
        aspect_shares={name: _least_share(table.aspects, name, chance, written) for name in table.aspects.values},
    )
