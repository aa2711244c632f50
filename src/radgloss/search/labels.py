"""A user's own label, fitted to their marks on an index's embeddings."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from radgloss.heads.probes import LEAST_TO_MEASURE, LEAST_TO_STATE, Background, Probe


@dataclass(frozen=True)
class Label:
    """A label as its marks now teach it.

    Attributes:
        name: What it is filtered and sorted by.
        marks: Yes or no, by item number.
    """

    name: str
    marks: dict[int, bool]
    numbers: np.ndarray  # of the items that have vectors, in order
    vectors: np.ndarray
    background: Background

    def count(self, mark: bool) -> int:
        return sum(each is mark for each in self.marks.values())

    @property
    def is_stated(self) -> bool:
        """With fewer marks it only ranks."""
        return min(self.count(True), self.count(False)) >= LEAST_TO_STATE

    @cached_property
    def marked(self) -> tuple[np.ndarray, np.ndarray]:
        """Their rows in `vectors`, and their marks."""
        return self.numbers.searchsorted(list(self.marks)), np.array(list(self.marks.values()), bool)

    @cached_property
    def probe(self) -> Probe:
        return self.background.fit(self.vectors[self.marked[0]], self.marked[1])

    @cached_property
    def scores(self) -> np.ndarray:
        """For each of `numbers`, its probability of yes."""
        scores = self.probe.probabilities(self.vectors).clip(1e-4, 1 - 1e-4)
        scores[self.marked[0]] = self.marked[1]
        return scores

    @cached_property
    def usefulness(self) -> np.ndarray:
        """How much marking each would teach. While yeses are the fewer, the likeliest come first."""
        needs_yes = self.count(True) <= self.count(False) or not self.marks
        useful = self.scores.copy() if needs_yes else 1 - 2 * np.abs(self.scores - 0.5)
        useful[self.marked[0]] = -1
        return useful

    def attribute(self, number: int) -> dict[str, Any]:
        if number in self.marks:
            return {"value": "yes" if self.marks[number] else "no", "score": 1.0, "source": "user"}
        row = int(self.numbers.searchsorted(number))
        score = float(self.scores[row]) if row < len(self.numbers) and self.numbers[row] == number else None
        value = None if score is None or not self.is_stated else "yes" if score >= 0.5 else "no"
        return {"value": value, "score": 0.0 if score is None else round(max(score, 1 - score), 4), "source": "image"}

    def summary(self) -> dict[str, Any]:
        """`precision` and `recall` are over the marks, each left out in turn. They are None with too few."""
        yes, no, said = self.count(True), self.count(False), self.probe.held_out >= 0
        hits, is_measured = int((said & self.marked[1]).sum()), min(yes, no) >= LEAST_TO_MEASURE
        precision, recall = (
            round(hits / max(1, total), 4) if is_measured else None for total in (int(said.sum()), yes)
        )
        found = int((self.scores >= 0.5).sum()) if self.is_stated else None
        verdict = f"{yes} marked yes and {no} no. " + f"It says yes of {found or 0:,} cases. " * self.is_stated
        if is_measured:
            verdict += f"On the marks, each left out in turn: precision {precision:.0%}, recall {recall:.0%}."
        else:
            verdict += f"Too few examples to measure: that takes {LEAST_TO_MEASURE} of each."
        return {
            "name": self.name,
            "yes": yes,
            "no": no,
            "found": found,
            "precision": precision,
            "recall": recall,
            "verdict": verdict,
        }
