"""What goes into a model, and what comes out. Files, the index, the API and the page all derive from these."""

from dataclasses import dataclass, field, fields
from typing import Any, Literal, NamedTuple

import numpy as np


class Header(NamedTuple):
    """What a file states about its pictures."""

    modality: str | None = None  # the DICOM code, such as "CT"
    flags: tuple[str, ...] = ()
    is_scan: bool | None = None  # False for a page of text; None where it may be anything


@dataclass(frozen=True)
class Picture:
    pixels: np.ndarray  # uint8, height x width for grey or height x width x 3
    header: Header = field(default_factory=Header)
    frame: int = 1  # counted from 1, as DICOM does
    frames: int = 1
    stored_size: tuple[int, int] | None = None  # width and height, where it may have been decoded smaller


@dataclass(frozen=True)
class Case:
    """What a person would call one thing: a figure, or a series and the slices to look at."""

    id: str
    path: str | None
    pictures: list[Picture]
    slices: int = 1
    error: str | None = None


@dataclass
class Encoding:
    """All that the heads need of a case, so that new heads never mean reading it again."""

    header: Header
    featureless: bool  # blank, or noise
    signature: np.ndarray | None = None  # for finding duplicates
    features: dict[str, np.ndarray] = field(default_factory=dict)  # by the encoder's fingerprint, one row a picture


class Concept(NamedTuple):
    """A UMLS concept: its identifier, its name, and the probability that the image has it."""

    cui: str
    name: str
    score: float


class Attribute(NamedTuple):
    """`value` is None where the model is unsure; `score` is then the probability of its best guess."""

    value: str | None
    score: float
    source: Literal["image", "header", "user"] = "image"
    cui: str | None = None


@dataclass
class Description:
    """What a model says about one case.

    Attributes:
        id: The file's name without its extension, or its relative path where names collide.
        path: Where it was read from; None for an image in memory.
        concepts: Its UMLS concepts, likeliest first.
        caption: None outside the model's domain, and from a model that writes none.
        in_domain: False for what is not a radiology image. Such a case is described only with `force`.
        grounded: Whether the caption was written from the attributes, and not decoded freely.
        frame: Which of the file's `frames` was read, from 1.
        slices: How many files of a series it stands for.
        note: What else a reader should know, such as a header that disagrees with the pixels.
        error: Why it could not be read. Only `id` and `path` are then set.
        organs: Those that are surely in view.
        flags: Marks, devices and kinds of picture, such as "arrows" and "localiser".
        attributes: By name. One that does not apply, such as a CT's sequence, is left out.
        embedding: A unit vector, near to those of similar images.
    """

    id: str
    path: str | None = None
    concepts: list[Concept] = field(default_factory=list)
    caption: str | None = None
    in_domain: bool = False
    grounded: bool = False
    frame: int = 1
    slices: int = 1
    note: str | None = None
    error: str | None = None
    frames: int = 1
    organs: list[str] = field(default_factory=list)
    flags: list[str] = field(default_factory=list)
    attributes: dict[str, Attribute] = field(default_factory=dict)
    embedding: np.ndarray | None = field(default=None, repr=False, compare=False)
    encoding: Encoding | None = field(default=None, repr=False, compare=False)
    words: dict[str, float] = field(
        default_factory=dict, repr=False, compare=False
    )  # likely in its caption; for search

    def add_note(self, note: str) -> None:
        self.note = f"{self.note}; {note}" if self.note else note

    def values_of(self, attribute: str) -> list[str]:
        """The stated values of an attribute, or of "organs" or "flags"."""
        if attribute in LISTED_ATTRIBUTES:
            return getattr(self, attribute)
        value = self.attributes[attribute].value if attribute in self.attributes else None
        return value.split(";") if value else []

    def as_row(self, with_embedding: bool = False) -> dict[str, Any]:
        """The JSONL row."""
        if self.error:
            return {"id": self.id, "path": self.path, "error": self.error}
        row = {
            each.name: _plain(value)
            for each in ROW_FIELDS
            if (value := getattr(self, each.name)) != each.default or each.name in _IN_EVERY_ROW
        }
        return row | ({"embedding": self.embedding.tolist()} if with_embedding and self.embedding is not None else {})


def _plain(value: Any) -> Any:
    match value:
        case Concept() | Attribute():
            return {key: each for key, each in value._asdict().items() if each is not None or key != "cui"}
        case dict():
            return {key: _plain(each) for key, each in value.items()}
        case list():
            return list(map(_plain, value))
    return value


ROW_FIELDS = [each for each in fields(Description) if each.compare]
LISTED_ATTRIBUTES = ("organs", "flags")  # fields of their own
_IN_EVERY_ROW = ("path", "caption", "in_domain")
