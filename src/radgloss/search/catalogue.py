"""An index's rows in memory, as corrections and labels have changed them, for filtering and counting."""

import json
import threading
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from radgloss.datasets.corrections import Correction, Corrections
from radgloss.heads.probes import Background
from radgloss.schema import Description, Header
from radgloss.search.labels import Label
from radgloss.search.overrides import Row, corrected
from radgloss.search.store import AMONG, Records
from radgloss.search.summary import Summary, read_summary, sureness_of
from radgloss.search.terms import predicted_terms, reference_terms
from radgloss.search.where import UNSURE, Postings, alternatives, postings_of

_LIKELY = 0.5  # a term with less weight is a weak guess


class _Overlay(NamedTuple):
    source: dict[str, Correction]
    corrections: dict[int, Correction]  # by item number
    rows: dict[int, Row]  # those that are overridden
    terms: dict[int, dict[str, float]]
    labels: dict[str, Label]


class Catalogue:
    def __init__(self, records: Records, corrections: Corrections) -> None:
        self._records, self._corrections, self._lock = records, corrections, threading.RLock()
        self._overlay = _Overlay({}, {}, {}, {}, {})
        self._postings: tuple[_Overlay, Postings] | None = None

    @cached_property
    def size(self) -> int:
        """Of an array by item number."""
        return self._records.query("SELECT max(number) + 1 FROM items")[0][0]

    @cached_property
    def embeddings(self) -> tuple[np.ndarray, np.ndarray, Background]:
        numbers, vectors = self._records.matrix("vector", "1 ORDER BY number")
        return numbers, vectors, Background(vectors)

    def label(self, name: str, marks: dict[int, bool]) -> Label:
        known = self._overlay.labels.get(name)
        marks = {number: mark for number, mark in marks.items() if number in self.embeddings[0]}
        return known if known and known.marks == marks else Label(name, marks, *self.embeddings)

    @property
    def overlay(self) -> _Overlay:
        with self._lock:
            if (source := self._corrections.all()) is not self._overlay.source:
                self._overlay = self._overlaid(source)
            return self._overlay

    def _overlaid(self, source: dict[str, Correction]) -> _Overlay:
        old, corrections = (
            self._overlay,
            {number: source[digest] for number, digest in self._records.numbers_of(source)},
        )
        same = [number for number in old.rows if old.corrections[number] is corrections.get(number)]
        rows, terms = {number: old.rows[number] for number in same}, {number: old.terms[number] for number in same}
        changed = json.dumps([number for number, each in corrections.items() if each.overrides and number not in rows])
        headers, marks = self._records.headers(AMONG, changed), dict[str, dict[int, bool]]()
        for number, _, _, stored in self._records.items(AMONG, changed):
            rows[number] = row = corrected(stored, corrections[number], headers.get(number, Header()))
            references = reference_terms(row.get("reference_caption"), row.get("reference_cuis"))
            terms[number] = predicted_terms(Description.from_row(row)) | references
        for number, correction in sorted(corrections.items()):
            for name, mark in correction.marks.items():
                marks.setdefault(name, {})[number] = mark
        return _Overlay(
            source, corrections, rows, terms, {name: self.label(name, marks[name]) for name in sorted(marks)}
        )

    def shown(self, number: int, stored: Row, overlay: _Overlay | None = None) -> Row:
        overlay = overlay or self.overlay
        row: Row = overlay.rows.get(number, stored) | {"number": number}
        if overlay.labels:
            own = {name: label.attribute(number) for name, label in overlay.labels.items()}
            row["attributes"] = row.get("attributes", {}) | own
        return row

    @cached_property
    def _stored(self) -> Summary:
        return read_summary(self._records)

    @property
    def postings(self) -> Postings:
        with self._lock:
            if not self._postings or self._postings[0] is not self.overlay:
                self._postings = self.overlay, self._merged(self.overlay)
            return self._postings[1]

    def _merged(self, overlay: _Overlay) -> Postings:
        stands = np.ones(self.size, bool)
        stands[list(overlay.rows)] = False
        merged = {
            name: {value: own[stands[own]] for value, own in values.items()}
            for name, values in self._stored.postings.items()
        }
        for name, values in postings_of(overlay.rows.items()).items():
            for value, numbers in values.items():
                merged.setdefault(name, {})[value] = np.append(merged.get(name, {}).get(value, numbers[:0]), numbers)
        for name, label in overlay.labels.items():
            is_known = np.isin(label.numbers, list(label.marks)) | label.is_stated
            sides = {"yes": is_known & (label.scores >= 0.5), "no": is_known & (label.scores < 0.5), UNSURE: ~is_known}
            merged[name] = {value: label.numbers[side] for value, side in sides.items()}
        return merged

    @property
    def sureness(self) -> np.ndarray:
        sureness, rows = self._stored.sureness.copy(), self.overlay.rows
        sureness[list(rows)] = list(map(sureness_of, rows.values()))
        return sureness

    def passing(self, where: Sequence[str]) -> np.ndarray:
        """A mask by item number."""
        chosen, postings = ~np.isnan(self._stored.sureness), self.postings
        for each in where:
            chosen &= np.logical_or.reduce([condition.mask(postings, self.size) for condition in alternatives(each)])
        return chosen

    def having(self, term: str) -> np.ndarray:
        """By item number, how surely each has a word's stem or a CUI."""
        weights, overlay = np.zeros(self.size, np.float32), self.overlay
        found = np.array(self._records.query("SELECT number, weight FROM terms WHERE term = ?", term)).reshape(-1, 2)
        weights[found[:, 0].astype(int)] = found[:, 1]
        weights[list(overlay.terms)] = [terms.get(term, 0) for terms in overlay.terms.values()]
        return weights * (weights >= _LIKELY)

    def named(self, text: str) -> np.ndarray:
        """By item number: 1 where its id is the text, and less where its id or path holds it."""
        weights, text = np.zeros(self.size, np.float32), text.lower()
        for number, name in (each for each in self._stored.names if text in each[1]):
            weights[number] = 1 if name.startswith(f"{text}\0") else _LIKELY
        return weights

    def counts(self, chosen: np.ndarray, names: Iterable[str]) -> dict[str, dict[str, int]]:
        """Commonest first."""
        postings = self.postings
        counted = {
            name: {value: int(np.count_nonzero(chosen[own])) for value, own in postings[name].items()} for name in names
        }
        return {
            name: dict(sorted(filter(lambda pair: pair[1], own.items()), key=lambda pair: -pair[1]))
            for name, own in counted.items()
        }
