"""Captions in, CUIs out, in ROCOv2's conventions. As there, a negated concept still counts.

Most concepts are found by their phrases. Modality, region and view are often only implied, so the commonest concepts
are predicted from all of the caption's words as well.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from safetensors.numpy import load_file

from radgloss.linking.phrases import WORD, Mention, PhraseBook, Trigger, mention_features, ngrams, stems
from radgloss.ontology.concepts import MODALITIES, levels_as_t3
from radgloss.threads import batched

FOLDER = Path(__file__).parent / "model"
_MOST_WORDS = 2000


class Entity(NamedTuple):
    start: int  # in characters
    end: int
    cui: str


def run_network(weights: Mapping[str, np.ndarray], name: str, inputs: np.ndarray) -> np.ndarray:
    """One hidden layer, to probabilities."""
    hidden = np.maximum(inputs @ weights[f"{name}.0.weight"] + weights[f"{name}.0.bias"], 0)
    return 1 / (1 + np.exp(-(hidden @ weights[f"{name}.1.weight"] + weights[f"{name}.1.bias"]).clip(-30, 30)))


def term_weights(words: Sequence[str], terms: Mapping[str, int], idf: np.ndarray) -> tuple[list[int], np.ndarray]:
    columns = [terms[term] for term in dict.fromkeys(ngrams(words, 2)) if term in terms]
    values = idf[columns]
    return columns, values / (np.sqrt(values @ values) + 1e-9)


def best_by_concept(
    mentions: Sequence[Sequence[Mention]], probabilities: Sequence[np.ndarray], concepts: int
) -> np.ndarray:
    best = np.zeros((len(mentions), concepts), np.float32)
    for row, found in enumerate(mentions):
        np.maximum.at(best[row], [mention.trigger.concept for mention in found], probabilities[row])
    return best


def judge(weights: Mapping[str, np.ndarray], mentions: Sequence[Sequence[Mention]]) -> list[np.ndarray]:
    """The probability of each caption's each mention."""
    features = np.array([row for found in mentions for row in mention_features(found)], np.float32)
    probabilities = run_network(weights, "mention", features)[:, 0] if len(features) else features
    return np.split(probabilities, np.cumsum([len(found) for found in mentions], dtype=int))[:-1]


class Linker:
    def __init__(self, settings: Mapping[str, Any], weights: Mapping[str, np.ndarray]) -> None:
        self.cuis: list[str] = settings["cuis"]  # commonest first
        self._threshold: float = settings["threshold"]
        self._book = PhraseBook(
            {phrase: [Trigger(*each) for each in listed] for phrase, listed in settings["phrases"].items()}
        )
        self._terms = {term: column for column, term in enumerate(settings["terms"])}
        self._weights = {name: value.astype(np.float32) for name, value in weights.items()}
        self._modalities = [column for column, cui in enumerate(self.cuis) if cui in MODALITIES]

    def _scores(self, captions: Sequence[str]) -> np.ndarray:
        words = [stems(levels_as_t3(caption))[:_MOST_WORDS] for caption in captions]
        mentions = [self._book.mentions(each) for each in words]
        scores = best_by_concept(mentions, judge(self._weights, mentions), len(self.cuis))
        weighted = (term_weights(each, self._terms, self._weights["idf"]) for each in words)
        logits = (
            np.array([values @ self._weights["terms"][columns] for columns, values in weighted]) + self._weights["bias"]
        )
        common = logits.shape[1]
        scores[:, :common] = run_network(self._weights, "common", np.hstack([logits / 4, scores[:, :common]]))
        return scores

    def link(self, captions: Iterable[str]) -> list[list[str]]:
        results = []
        for batch in batched(captions, 1024):
            scores = self._scores(batch)
            chosen = scores >= self._threshold
            chosen[np.arange(len(batch)), np.take(self._modalities, scores[:, self._modalities].argmax(1))] = True
            for caption, row in zip(batch, chosen, strict=True):
                results.append(
                    [self.cuis[column] for column in np.flatnonzero(row)] if WORD.search(caption.lower()) else []
                )
        return results

    def entities(self, captions: Sequence[str]) -> list[list[Entity]]:
        """Only what the text itself names, with its place."""
        mentions = [self._book.mentions(stems(levels_as_t3(caption))[:_MOST_WORDS]) for caption in captions]
        results = []
        for caption, found, probabilities in zip(captions, mentions, judge(self._weights, mentions), strict=True):
            spans = [match.span() for match in WORD.finditer(caption.lower())]
            likely = (mention for mention, probability in zip(found, probabilities, strict=True) if probability >= 0.5)
            results.append(
                [Entity(spans[start][0], spans[end - 1][1], self.cuis[why.concept]) for start, end, why in likely]
            )
        return results


@cache
def _settings() -> dict[str, Any]:
    return json.loads((FOLDER / "linker.json").read_bytes())


@cache
def builtin_linker() -> Linker:
    return Linker(_settings(), load_file(FOLDER / "weights.safetensors"))


def concept_names() -> dict[str, str]:
    """For corpora that come without a table of names."""
    return dict(zip(_settings()["cuis"], _settings()["names"], strict=True))


def link(captions: str | Iterable[str]) -> list[list[str]]:
    """The CUIs of each caption."""
    return builtin_linker().link([captions] if isinstance(captions, str) else captions)
