"""Closes a grounded caption with the organs and bones that are in view.

Authors name these only as the site of a finding, so no decoder learns to name them alone.
"""

from collections.abc import Sequence

import numpy as np

from radgloss.corpus.words import REPORTING_VERBS, tokens

# The first word is the name, and all count as evidence.
_LISTED = (
    "lungs lung pleural, heart cardiac pericardial, mediastinum mediastinal, trachea tracheal, aorta aortic, "
    "diaphragm hemidiaphragm, ventricle ventricles ventricular, atrium atrial, liver hepatic, gallbladder, "
    "spleen splenic, pancreas pancreatic, kidney kidneys renal, stomach gastric, bowel colon, bladder, "
    "uterus uterine, prostate, thyroid, cerebellum cerebellar, brainstem pons, mandible mandibular, "
    "maxilla maxillary, teeth tooth molar, vertebrae vertebra vertebral, femur femoral, tibia tibial, humerus humeral"
)
_STRUCTURES = [each.split() for each in _LISTED.split(",")]
_MOST_NAMED = 2


class Structures:
    def __init__(self, words: Sequence[str]) -> None:
        self._words = np.array([np.isin(words, own) for own in _STRUCTURES])

    def added_to(self, caption: str, chance: np.ndarray, bar: float, favoured: Sequence[int] = ()) -> str:
        """`chance` has each word's probability. A caption that already reports something is left as it is."""
        said, totals = set(tokens(caption)), self._words @ chance
        order = np.lexsort([-totals, ~self._words[:, list(favoured)].any(1)])
        names = [_STRUCTURES[at][0] for at in order if totals[at] >= bar and said.isdisjoint(_STRUCTURES[at])]
        if not names or not said or said & REPORTING_VERBS:
            return caption
        return f"{caption.removesuffix('.')}, showing the {' and the '.join(names[:_MOST_NAMED])}."
