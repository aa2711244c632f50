"""The terms that an image is found by, and that a query asks for. A term is a word stem or a CUI."""

import re
import unicodedata
from collections.abc import Iterable

from radgloss.linking.phrases import stems
from radgloss.ontology.attributes import value_of
from radgloss.ontology.concepts import REGIONS, modality_of, named_modality, without_modality
from radgloss.ontology.words import FUNCTION_WORDS
from radgloss.schema import LISTED_ATTRIBUTES, Description

_CUI = re.compile(r"\bC\d{4,}\b", re.IGNORECASE)
_SURE_ORGAN = 0.9
_FILLER = FUNCTION_WORDS | {
    "scan",
    "image",
    "imaging",
    "picture",
    "showing",
    "show",
    "view",
    "plane",
    "window",
    "or",
    "all",
    "case",
    "study",
}


def _words(text: str) -> list[str]:
    text = unicodedata.normalize("NFC", text)
    other_scripts = [word for word in re.findall(r"\w+", text.lower()) if not word.isascii()]
    return [stem for stem in stems(text) if stem not in _FILLER] + other_scripts


def _strongest(weighted: Iterable[tuple[str, float]]) -> dict[str, float]:
    return dict(sorted(weighted, key=lambda pair: pair[1]))


def predicted_terms(description: Description) -> dict[str, float]:
    weighted = [(word, _SURE_ORGAN) for word in _words(description.caption or "")]
    for cui, name, score in description.concepts:
        names = "" if modality_of([cui]) else f"{name} {REGIONS.get(cui, '')}"
        weighted += [(term, score) for term in (cui, *_words(names))]
    for name in (*description.attributes, *LISTED_ATTRIBUTES):
        score = description.attributes[name].score if name in description.attributes else _SURE_ORGAN
        for value in set(description.values_of(name)) - {"no", "yes"}:
            known = value_of(name, value)
            cuis = known.concepts if name == "modality" else [known.cui]
            weighted += [
                (term, score)
                for term in (*_words(f"{value} {known.wording} {known.within or ''}"), *(cuis or ()))
                if term
            ]
    return _strongest(weighted)


def reference_terms(caption: str | None, cuis: Iterable[str] | None) -> dict[str, float]:
    return dict.fromkeys([*_words(caption or ""), *(cuis or ())], 1.0)


def query_terms(query: str) -> list[str]:
    """A modality, under any of its names, becomes its CUI: "radiograph" finds what "x-ray" does."""
    cuis, text = [cui.upper() for cui in _CUI.findall(query)], _CUI.sub(" ", query)
    if modality := named_modality(text):
        cuis.append(modality)
        text = without_modality(text, modality)
    return list(dict.fromkeys([*cuis, *_words(text)]))
