"""The concepts that the challenge treats specially, and how captions and DICOM headers name them."""

import re
from collections.abc import Iterable

from radgloss.ontology.attributes import ONTOLOGY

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
    code: cui for value in ONTOLOGY["modality"].values.values() for code in value.dicom for cui in value.concepts or ()
} | dict.fromkeys(("OCT", "OPT", "IVOCT"), OCT)

# Earlier entries win: a "CT angiogram" is CT, and "PET/CT" is PET.
_MODALITY_WORDS = {
    PET: r"pet|positron|fdg",
    OCT: r"oct(?!\.? \d{1,4}\b)|optical coherence",
    MRI: r"mri?|mra|mrcp|magnetic|resonance|t[12]wi?|flair|dwi|stir|gadolinium"
    r"|(?:diffusion-)?weighted|(?:spin|gradient)[- ]echo",
    CT: r"(?:ce|hr|md|cb|nc)?ct|cta|computed|computeri[sz]ed|tomograph(?:y|ic)",
    ULTRASOUND: r"ultraso\w+|sonogra\w+|echocardio\w+|echo|doppler|usg|tte|tee|eus|transo?esophageal|transthoracic",
    ANGIOGRAM: r"angiogra\w+|arteriogra\w+|aortogra\w+|venogra\w+|dsa",
    XRAY: r"x[- ]?rays?|radiogra\w+|roentgeno\w+|cxr|mammogra\w+|fluoroscop\w+|orthopantomo\w+|panoramic|opg",
}
_MODALITY_PATTERNS = {cui: re.compile(rf"\b(?:{words})\b", re.IGNORECASE) for cui, words in _MODALITY_WORDS.items()}


# A bare T1 or T2 is also a vertebra and a tumour stage, so it counts only where nothing else speaks.
_BARE_WEIGHTING = re.compile(
    r"(?<!level of )(?<!stage )(?<!c7[-/])(?<!c7 to )\bt[12]\b(?![-/ ](?:to |and )?(?:[tlc](?![12]\b)\d|n\d|\d))"
    r"(?!(?:[-/]t[12])? (?:vertebra|level|body|spinous|pedicle|nerve|root|rib|fracture|dis[ck]|stage|tumou?r))",
    re.IGNORECASE,
)


def levels_as_t3(text: str) -> str:
    """Each T1 or T2 that is a vertebra or a stage becomes one that cannot be taken for a weighting."""
    return re.sub(r"\b[tT][12]\b", lambda found: found[0] if _BARE_WEIGHTING.match(text, found.start()) else "T3", text)


def named_modality(text: str) -> str | None:
    named = (cui for cui, pattern in _MODALITY_PATTERNS.items() if pattern.search(text))
    return next(named, None) or (MRI if _BARE_WEIGHTING.search(text) else None)


def without_modality(text: str, cui: str) -> str:
    return _MODALITY_PATTERNS[cui].sub(" ", text)


def modality_of(cuis: Iterable[str]) -> str | None:
    return next((cui for cui in cuis if cui in MODALITIES), None)
