"""Words and filters pick items, and put them in order."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from radgloss.errors import UsageError
from radgloss.ontology.attributes import ONTOLOGY
from radgloss.search.catalogue import Catalogue
from radgloss.search.query import read_query
from radgloss.search.terms import query_terms
from radgloss.search.where import alternatives

ORDERS = ("match", "least-sure", "likeliest:LABEL", "useful:LABEL")
_LONGEST_QUERY = 2000
_MOST_CONDITIONS = 100
_LIKE_AN_ID = re.compile(r"\S*[_/\\#.]\S+|(?=\S*\d)(?!c\d+$)\S{4,}", re.IGNORECASE)


@dataclass
class Selection:
    """The items that a query picks, and how it was read.

    Attributes:
        where: The filters that its words stood for.
        words: Those that were looked for in captions, concepts, ids and paths.
        unmatched: Those of them that no item has.
    """

    scores: np.ndarray = field(repr=False)  # by item number; 0 for one that is not picked
    where: list[str] = field(default_factory=list)
    words: list[str] = field(default_factory=list)
    unmatched: list[str] = field(default_factory=list)

    @property
    def reading(self) -> str:
        parts = [*self.where, *(f'the word "{word}"' for word in self.words)]
        return f"Read as {', '.join(parts)}." * bool(parts) + "".join(
            f' Nothing has "{word}".' for word in self.unmatched
        )


def _word_weights(catalogue: Catalogue, term: str) -> np.ndarray:
    return np.maximum(catalogue.having(term), catalogue.named(term) * (len(term) > 2))


def _narrow(selection: Selection, word: str, weights: np.ndarray) -> None:
    selection.scores *= weights
    selection.words.append(word)
    selection.unmatched += [word] * (not weights.any())


def _as_typed(term: str, text: str) -> str:
    return next((word for word in text.split() if query_terms(word) == [term]), term)


def select(catalogue: Catalogue, query: str, where: Sequence[str], concepts: Sequence[str] = ()) -> Selection:
    """Every word and every condition must hold."""
    if len(query) > _LONGEST_QUERY or len(where) > _MOST_CONDITIONS:
        raise UsageError(f"a query is at most {_LONGEST_QUERY:,} characters and {_MOST_CONDITIONS} conditions")
    selection = Selection(catalogue.passing(where).astype(np.float32))
    for term in {term for concept in concepts for term in query_terms(concept)}:
        selection.scores *= catalogue.having(term) > 0
    attributes, rest = ONTOLOGY.keys() if "modality" in catalogue.postings else (), []
    for word in query.split():
        is_known = not query_terms(read_query(word, ONTOLOGY).words)
        if not is_known and _LIKE_AN_ID.fullmatch(word) and (weights := catalogue.named(word)).any():
            _narrow(selection, word, weights)
        else:
            rest.append(word)
    reading = read_query(" ".join(rest), attributes)
    selection.where, selection.scores = reading.where, selection.scores * catalogue.passing(reading.where)
    for term in query_terms(reading.words)[:_MOST_CONDITIONS]:
        _narrow(selection, _as_typed(term, reading.words), _word_weights(catalogue, term))
    for term in query_terms(reading.unwanted)[:_MOST_CONDITIONS]:
        _narrow(selection, f"not {_as_typed(term, reading.unwanted)}", catalogue.having(term) == 0)
    if query.strip() and not (selection.where or selection.words):
        _narrow(selection, query.strip(), catalogue.named(query.strip()))
    return selection


def ordered(catalogue: Catalogue, selection: Selection, order: str) -> np.ndarray:
    """The numbers of the items. Of equal matches, those that the model is surest of come first."""
    kind, _, name = order.partition(":")
    keys, numbers = np.zeros(catalogue.size, np.float32), np.flatnonzero(selection.scores)
    if kind in ("likeliest", "useful") and (label := catalogue.overlay.labels.get(name)):
        keys[label.numbers] = label.scores if kind == "likeliest" else label.usefulness
    elif order == "least-sure":
        keys = -catalogue.sureness
    elif order == "match":
        keys = selection.scores + 0.01 * catalogue.sureness * bool(selection.where)
    elif kind not in ("likeliest", "useful"):
        raise UsageError(f"the order is one of {', '.join(ORDERS)}, not {order[:100]!r}")
    return numbers[np.argsort(-keys[numbers], kind="stable")]


def facet_counts(catalogue: Catalogue, matching: np.ndarray, where: Sequence[str]) -> dict[str, dict[str, int]]:
    """An attribute that takes one value is counted without its own filter, so that its other values stay on offer."""
    masks = [(alternatives(each), catalogue.passing([each])) for each in where]
    counts: dict[str, dict[str, int]] = {}
    for name in catalogue.postings:
        is_list = name == "concept" or (name in ONTOLOGY and ONTOLOGY[name].several)
        others = [mask for own, mask in masks if is_list or any(each.name != name for each in own)]
        counts |= catalogue.counts(np.logical_and.reduce([matching, *others]), [name])
    return {name: own for name, own in counts.items() if own}
