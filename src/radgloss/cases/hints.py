"""What descriptive tags suggest, in DICOM or in a BIDS sidecar. They are often copied from a protocol."""

import math
from collections.abc import Callable, Iterator

from radgloss.ontology.synonyms import plain_words, values_named

Text = Callable[[str], str]  # a tag's, by its DICOM keyword; empty where it is absent
_NO_AGENT = ("", "none", "no", "n", "na", "0")


def _sequence_from_timings(text: Text, to_ms: float) -> str | None:
    def time(keyword: str) -> float:
        try:
            return float(text(keyword)) * to_ms or math.nan
        except ValueError:
            return math.nan

    repetition, echo, inversion = map(time, ("RepetitionTime", "EchoTime", "InversionTime"))
    kinds = plain_words(f"{text('ScanningSequence')} {text('ScanOptions')}").split()
    is_spin_echo = "se" in kinds and "ep" not in kinds
    rules = (
        ("FLAIR", inversion > 1500 and echo > 70),
        ("T2-FS", is_spin_echo and 100 < inversion < 260),
        ("T1", 600 < inversion < 1400 and echo < 30 and repetition > 1400),
        ("T1", is_spin_echo and repetition < 900 and echo < 30),
        ("T2-FS" if "fs" in kinds else "T2", is_spin_echo and repetition > 900 and echo > 70),
        ("PD", is_spin_echo and repetition > 1500 and echo < 50 and not inversion > 0),
        ("GRE", "se" not in kinds and not {"gr", "ep"}.isdisjoint(kinds) and 14 < echo < 50),
    )
    return next((sequence for sequence, fits in rules if fits), None)


def _named(attribute: str, text: str) -> list[str]:
    return [f"{attribute}={value}" for value in values_named(attribute, plain_words(text))[0]]


def header_hints(text: Text, to_ms: float = 1) -> Iterator[str]:
    description = text("SeriesDescription")[:200]
    yield from _named("region", text("BodyPartExamined")[:200]) or _named("region", description)
    has_agent = plain_words(text("ContrastBolusAgent") or text("ContrastBolusIngredient")) not in _NO_AGENT
    yield from _named("contrast", description)[:1] or ["contrast=yes"] * has_agent
    if text("Modality").upper() == "MR":
        derived = [each for each in _named("sequence", text("ImageType")) if each.endswith(("ADC", "DWI"))]
        named = (derived or _named("sequence", description))[:1]
        timed = _sequence_from_timings(text, to_ms)
        yield from named or [f"sequence={timed}"] * bool(timed)
