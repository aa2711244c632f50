"""What a caption asserts beyond the kind of image: findings, measurements, sides and history."""

import re
from functools import lru_cache

_FINDINGS = {
    "mass": r"mass(?:es)?|tumou?rs?|tumoral|neoplas\w+|cancer|malignan\w+|metasta\w+"
    r"|(?!stoma)\w{3,}(?<!hemat)(?<!haemat)omas?",
    "lesion": r"lesions?",
    "nodule": r"nodul\w+",
    "cyst": r"(?:pseudo)?cysts?|cystic",
    "fracture": r"fractur\w+",
    "dislocation": r"dislocat\w+|subluxat\w+",
    "effusion": r"effusions?|ascites|fluid|collections?",
    "opacity": r"opacit\w+|opacification|consolidat\w+|infiltrat\w+|ground[- ]glass|pneumonia|atelectasis",
    "air": r"pneumothorax|pneumo(?:peritoneum|mediastinum)|emphysema\w*|free air|gas",
    "bleeding": r"ha?emorrhag\w+|ha?ematomas?|bleed\w*|extravasation",
    "infarct": r"infarct\w*|ischa?emi\w+|necro\w+",
    "clot": r"thromb\w+|embol\w+|filling defects?",
    "narrowing": r"steno\w+|narrow\w+|strictures?|occlu(?:sion|sions|ded)|obstruct\w+|compress\w+",
    "aneurysm": r"(?:pseudo)?aneurysm\w*|dissection",
    "dilation": r"dilat\w+|disten\w+|hydro(?:nephrosis|cephalus)",
    "enlargement": r"enlarge\w+|\w+megaly|hypertroph\w+|lymphadenopathy|swelling|widen\w+",
    "thickening": r"thicken\w+",
    "calcification": r"calcifi\w+|calcul(?:us|i)|stones?",
    "inflammation": r"abscess\w*|inflamm\w+|\w{3,}itis|o?edema\w*",
    "hernia": r"hernia\w*",
    "tear": r"tears?|ruptur\w+|perforat\w+|fistul\w+|defects?",
    "bone loss": r"lytic|osteoly\w+|erosions?|destruction|resorption|radiolucen\w+|sclero\w+",
    "signal": r"hyperintens\w+|hypointens\w+|hypodens\w+|hyperdens\w+|hypoechoic|hyperechoic",
    "atrophy": r"atroph\w+",
    "device": r"stents?|catheters?|prosthe\w+|implants?|screws?|pacemaker|foreign body",
}
_FINDING = re.compile(rf"\b(?=[a-z])(?:{'|'.join(f'({words})' for words in _FINDINGS.values())})\b")
_KINDS = list(_FINDINGS)
_NUMBER = r"(?:\d+(?:[.,]\d+)?|\b(?:one|two|three|four|five|six|seven|eight|nine|ten|twelve))"
_MEASUREMENT = re.compile(rf"{_NUMBER}[\s-]*(?:%|°|(?:[cm]m|ml|cc|percent|degrees?|(?:year|month|week|day|hour)s?)\b)")
_CIRCUMSTANCE = re.compile(
    r"left|right|bilateral|both|(?:pre|post|intra)-?(?:op\w*|surg\w+|treat\w+|proced\w+)|pre|post|after|before|during"
    r"|follow\S*|initial|repeat\w*|final|immediate\w*|admission|presentation|discharge|later|prior|first|second"
    r"|(?:year|month|week|day|hour)s?|old|male|female|man|woman|boy|girl|child|case|normal|taken|performed|obtained"
)


@lru_cache(maxsize=2**15)
def findings(caption: str) -> frozenset[str]:
    return frozenset(_KINDS[(match.lastindex or 1) - 1] for match in _FINDING.finditer(caption.lower()))


def _measurements(caption: str) -> frozenset[str]:
    return frozenset(_MEASUREMENT.findall(caption.lower()))


def invents(caption: str, reference: str) -> bool:
    """Names a kind of finding that the reference does not, or gives a size, percentage, age or interval of its own."""
    return any((stated := claims(caption)) and stated - claims(reference) for claims in (findings, _measurements))


def is_circumstance(word: str) -> bool:
    """A side, a time or a patient's history: a claim wherever in the sentence it stands."""
    return bool(_CIRCUMSTANCE.fullmatch(word))
