"""Scores of attributes, and of the statements that grounded captions make about them."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from radgloss.datasets.tables import Row
from radgloss.evaluation.concepts import counts_summary
from radgloss.evaluation.statistics import Score
from radgloss.ontology.attributes import OFF_TOPIC, ONTOLOGY, family_of, kind_of

Labels = Mapping[str, Sequence[str]]  # one image's, by attribute; an unknown one is left out
UNSURE = "(unsure)"
_SCORED_ON = {"contrast": {"CT", "MR"}}  # on a radiograph it is nearly always "no"
_SUBJECT = ("view", "contrast", "sequence", "modality")


def has_several(attribute: str, labels: Sequence[Labels]) -> bool:
    """A user's own attribute takes several values if any image has none of them, or two."""
    if attribute in ONTOLOGY:
        return kind_of(attribute).several
    return any(len(each[attribute]) != 1 for each in labels if attribute in each)


def _agrees(attribute: str, value: str, truth: Sequence[str]) -> bool:
    return family_of(attribute, value) in {family_of(attribute, each) for each in truth}


def _is_scored(attribute: str, truth: Labels) -> bool:
    modalities = set(truth.get("modality", ()))
    fits = attribute not in _SCORED_ON or not modalities or modalities & _SCORED_ON[attribute]
    return bool(attribute in truth and OFF_TOPIC not in modalities and fits)


class AttributeComparison:
    def __init__(self, attribute: str, predicted: Sequence[Sequence[str]], truth: Sequence[Labels]) -> None:
        self.attribute, self.several = attribute, has_several(attribute, truth)
        self._rows = [row for row, labels in enumerate(truth) if _is_scored(attribute, labels)]
        self._pairs, self._images = [(predicted[row], truth[row][attribute]) for row in self._rows], len(truth)

    def _by_image(self, values: Sequence[float]) -> np.ndarray:
        spread = np.full(self._images, np.nan)
        spread[self._rows] = values
        return spread

    def scores(self) -> dict[str, Score]:
        """Right and wrong are shares of the labelled images, so the rest are unsure."""
        name = self.attribute
        hits = self._by_image([sum(_agrees(name, each, true) for each in said) for said, true in self._pairs])
        stated, true = (self._by_image([len(pair[side]) for pair in self._pairs]) for side in (0, 1))
        if self.several:
            return {f"{name}.precision": Score.pooled(hits, stated), f"{name}.recall": Score.pooled(hits, true)}
        return {
            f"{name}.right": Score.mean_of(hits.clip(max=1)),
            f"{name}.wrong": Score.mean_of(np.sign(stated - hits)),
        }

    @cached_property
    def by_value(self) -> dict[str, dict[str, Any]]:
        """Stricter than the scores: a narrower value, such as face, must be the very one."""
        hits, predicted, true = Counter[str](), Counter[str](), Counter[str]()
        for pair in self._pairs:
            said, known = ({*own, *(family_of(self.attribute, each) for each in own)} for own in pair)
            hits.update(said & known)
            predicted.update(said)
            true.update(known)
        values = sorted({*true, *predicted}, key=lambda value: (-true[value], value))
        return {value: counts_summary(hits[value], predicted[value], true[value]) for value in values}

    @property
    def confusion(self) -> dict[str, dict[str, int]]:
        """By true value, then by stated value."""
        table: dict[str, Counter[str]] = {}
        for said, true in () if self.several else self._pairs:
            answer = next(iter(said), UNSURE)
            table.setdefault(answer if answer in true else next(iter(true), "none"), Counter())[answer] += 1
        return {value: dict(table[value].most_common()) for value in sorted(table)}


def caption_statements(caption: str) -> list[tuple[str, str]]:
    """The attributes and organs that a grounded caption's own words state."""
    title, _, organs = caption.lower().partition(", showing ")
    subject, _, region = title.partition(" of the ")
    found = []
    for attribute, text in (*((name, subject) for name in _SUBJECT), ("region", region), ("organs", organs)):
        for name, value in sorted(ONTOLOGY[attribute].values.items(), key=lambda pair: -len(pair[1].wording)):
            text, uses = re.subn(rf"\b{re.escape(value.wording.lower())}\b(?! window)", "", text)
            found += [(attribute, name)] * bool(uses)
    return found


def case_scores(rows: Sequence[Row], truth: Sequence[Labels]) -> dict[str, Score]:
    """The domain check, and how much of each grounded caption the attribute labels bear out."""
    off_topic = np.array([OFF_TOPIC in labels.get("modality", ()) for labels in truth])
    refused, scores = np.array([row.in_domain is False for row in rows], float), {}
    if any(row.in_domain is not None for row in rows):
        scores["real_turned_away"] = Score.mean_of(np.where(off_topic, np.nan, refused))
        if off_topic.any():
            scores["off_topic_caught"] = Score.mean_of(np.where(off_topic, refused, np.nan))
    if any(row.grounded for row in rows):
        stated = {caption: caption_statements(caption) for caption in {row.caption or "" for row in rows}}
        verdicts = [
            [_agrees(name, value, labels[name]) for name, value in stated[row.caption or ""] if name in labels]
            for row, labels in zip(rows, truth, strict=True)
        ]
        true, judged = (np.where(off_topic, np.nan, list(map(count, verdicts))) for count in (sum, len))
        scores |= {"true_statements": Score.mean_of(true), "borne_out": Score.pooled(true, judged)}
    return scores
