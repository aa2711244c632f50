"""How to describe."""

from dataclasses import dataclass
from typing import Literal, get_args

from radgloss.errors import UsageError

Only = Literal["concepts", "caption"]
Captions = Literal["grounded", "free"]
Method = Literal["beam", "greedy", "consensus"]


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

    @property
    def caption_kind(self) -> Captions | None:
        return None if self.only == "concepts" else self.captions

    def __post_init__(self) -> None:
        for name, kind, optional in (("only", Only, True), ("captions", Captions, False), ("decoding", Method, True)):
            if (value := getattr(self, name)) not in get_args(kind) and not (optional and value is None):
                raise UsageError(f"{name} is {' or '.join(map(repr, get_args(kind)))}, not {value!r}")
        if self.focus:
            object.__setattr__(self, "focus", self.focus.strip().upper())
