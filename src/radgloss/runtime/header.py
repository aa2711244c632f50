"""What a DICOM header states overrules what the pixels suggest."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from radgloss.corpus.vocabulary import DICOM_MODALITIES, DICOM_UNSTATED, MODALITIES
from radgloss.runtime.choice import modality_columns


class Verdict(NamedTuple):
    in_domain: bool | None = None  # None leaves it to the pixels
    note: str | None = None


def header_modality(code: str | None) -> str | None:
    """Its CUI; the code itself for a modality that has none here; None if the header does not say."""
    return None if code is None or code in DICOM_UNSTATED else DICOM_MODALITIES.get(code, code)


def obey_header(code: str | None, cuis: Sequence[str], scores: np.ndarray, chosen: np.ndarray) -> Verdict:
    """Corrects one image's `scores` and `chosen` in place."""
    if (stated := header_modality(code)) is None or not (columns := modality_columns(cuis)):
        return Verdict()
    suggested = cuis[columns[int(scores[columns].argmax())]]
    chosen[columns] = False
    if stated not in cuis:
        shown = code if code and code.isalnum() and len(code) <= 16 else "another"
        return Verdict(False, f"the header states modality {shown}, which the model does not know")
    chosen[cuis.index(stated)], scores[cuis.index(stated)] = True, 1.0
    if stated == suggested:
        return Verdict(True)
    return Verdict(True, f"the header states {MODALITIES[stated]}; the pixels suggested {MODALITIES[suggested]}")
