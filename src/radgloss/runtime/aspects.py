"""What an image has only one of, such as a plane. A grounded caption states each once, and only a clear winner."""

from collections.abc import Mapping, Sequence

import numpy as np

# Commas separate an aspect's values, and spaces a value's words.
_VALUES = {
    "region": "brain skull cranial, sinuses, neck, chest thorax, cardiac, breast, abdomen abdominal, spine, "
    "pelvis pelvic hip, shoulder, elbow, forearm wrist hand, thigh, knee, leg, ankle foot",
    "plane": "axial transverse, sagittal, coronal",
    "projection": "anteroposterior ap posteroanterior pa frontal, lateral, oblique",
    "weighting": "t1-weighted t1 t1w, t2-weighted t2 t2w, flair",
    "approach": "transthoracic, transesophageal, transvaginal",
}
_AMBIGUOUS = ["head"]  # bones and the pancreas have one too
_NONE, _REGION = 0, 1


class Aspects:
    def __init__(self, words: Sequence[str]) -> None:
        self.values = {  # values x words
            name: np.array([np.isin(words, value.split()) for value in listed.split(",")])
            for name, listed in _VALUES.items()
        }
        self._number = np.sum([at * own.any(0) for at, own in enumerate(self.values.values(), _REGION)], 0)
        self._is_free = (self._number == _NONE) & ~np.isin(words, _AMBIGUOUS)
        self.is_technique = self._number > _REGION

    def winners(self, name: str, chance: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each image's likeliest value: its words, their summed probability, and that as a share of all values'."""
        totals = chance @ self.values[name].T
        return self.values[name][totals.argmax(1)], totals.max(1), totals.max(1) / (totals.sum(1) + 1e-9)

    def settle(self, chance: np.ndarray, least_shares: Mapping[str, float]) -> np.ndarray:
        """Synonyms split a value's probability, so the winner's best word is raised to their sum. Rivals get 0."""
        settled = chance * self._is_free
        for name in self.values:
            words, total, share = self.winners(name, chance)
            own = chance * words
            scale = total / (own.max(1) + 1e-9) * (share >= least_shares.get(name, 0))
            settled += own * scale[:, None]
        return settled

    def already_stated(self, sequences: np.ndarray) -> np.ndarray:
        """For each row, all the words of the aspects that it has stated."""
        stated = np.zeros((len(sequences), len(self.values) + 1), bool)
        np.put_along_axis(stated, self._number[sequences], True, 1)
        stated[:, _NONE] = False
        return stated[:, self._number]
