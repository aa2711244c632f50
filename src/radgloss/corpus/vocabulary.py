"""The concepts that the challenge treats specially, and how captions and DICOM headers name them."""

import re
from collections.abc import Iterable

ANGIOGRAM, CT, MRI, PET = "C0002978", "C0040405", "C0024485", "C0032743"
ULTRASOUND, XRAY, OCT = "C0041618", "C1306645", "C0920367"

MODALITIES = {
    ANGIOGRAM: "Angiogram",
    CT: "CT",
    MRI: "MRI",
    PET: "PET",
    ULTRASOUND: "Ultrasound",
    XRAY: "X-ray",
    OCT: "OCT",
}
REGIONS = {
    "C1140618": "upper limb",
    "C0037949": "spine",
    "C0030797": "pelvis",
    "C0023216": "lower limb",
    "C0037303": "skull",
    "C0817096": "chest",
    "C0006141": "breast",
    "C0000726": "abdomen",
}

DICOM_MODALITIES = {
    "CT": CT,
    "MR": MRI,
    "PT": PET,
    "XA": ANGIOGRAM,
    **dict.fromkeys(("US", "IVUS"), ULTRASOUND),
    **dict.fromkeys(("CR", "DX", "MG", "PX", "IO", "RG", "RF"), XRAY),
    **dict.fromkeys(("OCT", "OPT", "IVOCT"), OCT),
}
# Codes that say nothing about how the picture was made.
DICOM_UNSTATED = frozenset({"OT", "SC", "DOC", "HC", "UN", "UNKNOWN"})

# Earlier entries win: a "CT angiogram" is CT, and "PET/CT" is PET.
_MODALITY_WORDS = {
    PET: r"pet|positron|fdg",
    OCT: r"oct|optical coherence",
    MRI: r"mri?|mra|mrcp|magnetic|resonance|t[12]w?i?|flair|dwi|stir|gadolinium|(?:diffusion-)?weighted",
    CT: r"(?:ce|hr|md|cb|nc)?ct|cta|computed|computeri[sz]ed|tomograph(?:y|ic)",
    ULTRASOUND: r"ultraso\w+|sonogra\w+|echocardio\w+|echo|doppler|usg|tte|tee|eus|transo?esophageal|transthoracic",
    ANGIOGRAM: r"angiogra\w+|arteriogra\w+|aortogra\w+|venogra\w+|dsa",
    XRAY: r"x[- ]?rays?|radiogra\w+|roentgeno\w+|cxr|mammogra\w+|fluoroscop\w+|orthopantomo\w+|panoramic|opg",
}
_MODALITY_PATTERNS = {cui: re.compile(rf"\b(?:{words})\b", re.IGNORECASE) for cui, words in _MODALITY_WORDS.items()}


def named_modality(text: str) -> str | None:
    return next((cui for cui, pattern in _MODALITY_PATTERNS.items() if pattern.search(text)), None)


def without_modality(text: str, cui: str) -> str:
    return _MODALITY_PATTERNS[cui].sub(" ", text)


def modality_of(cuis: Iterable[str]) -> str | None:
    return next((cui for cui in cuis if cui in MODALITIES), None)
