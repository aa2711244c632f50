"""How to describe."""

from dataclasses import dataclass
from typing import Literal, get_args

from radgloss.errors import UsageError

Only = Literal["concepts", "caption"]
Captions = Literal["grounded", "free"]
Method = Literal["beam", "greedy", "consensus"]
MOST_CANDIDATES = 64


@dataclass(frozen=True)
class Options:
    only: Only | None = None
    captions: Captions = "grounded"
    force: bool = False
    allow_truncated: bool = False
    searchable: bool = False
    focus: str | None = None  # a CUI to steer the caption toward
    decoding: Method | None = None  # for free captions, in place of the model's own
    prompt: str | None = None
    objects: tuple[str, ...] = ()  # VinVL's files
    identifiers: bool = False
    probabilities: bool = False
    tta: bool = False  # test-time augmentation
    candidates: int = 0

    @property
    def caption_kind(self) -> Captions | None:
        return None if self.only == "concepts" else self.captions

    def __post_init__(self) -> None:
        for name, kind, optional in (("only", Only, True), ("captions", Captions, False), ("decoding", Method, True)):
            if (value := getattr(self, name)) not in get_args(kind) and not (optional and value is None):
                raise UsageError(f"{name} is {' or '.join(map(repr, get_args(kind)))}, not {value!r}")
        if self.candidates and self.caption_kind != "free":
            raise UsageError("only free captions have candidates; add --captions free")
        if not 0 <= self.candidates <= MOST_CANDIDATES:
            raise UsageError(f"candidates is from 1 to {MOST_CANDIDATES}, not {self.candidates}")
        if self.focus:
            object.__setattr__(self, "focus", self.focus.strip().upper())
