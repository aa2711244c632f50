"""What goes into a model, and what comes out. Files, the index, the API and the page all derive from these."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Literal, NamedTuple

import numpy as np


class Header(NamedTuple):
    """What a file states about its pictures."""

    modality: str | None = None  # the DICOM code, such as "CT"
    flags: tuple[str, ...] = ()
    is_scan: bool | None = None  # False for a page of text or a mask; None where it may be anything
    view: str | None = None
    projection: str | None = None  # "PA" or "AP"
    hints: tuple[str, ...] = ()  # such as "region=head", from tags that are often wrong
    series: str | None = None  # a digest that the slices of one series share
    position: float | None = None  # in mm, along the series


@dataclass(frozen=True)
class Picture:
    pixels: np.ndarray  # uint8, height x width for grey or height x width x 3
    header: Header = field(default_factory=Header)
    frame: int = 1  # counted from 1, as DICOM does
    frames: int = 1
    stored_size: tuple[int, int] | None = None  # width and height, where it may have been decoded smaller
    slice: int = 1  # counted from the head, the front or the right
    slices: int = 1
    identifiers: dict[str, Any] = field(default_factory=dict, repr=False)


@dataclass(frozen=True)
class Case:
    """What a person would call one thing: a figure, a panel, a series, a volume or a clip."""

    id: str
    path: str | None
    pictures: list[Picture]
    error: str | None = None
    page: int | None = None
    box: list[int] | None = None
    files: list[str] | None = None


@dataclass
class Encoding:
    """All that the heads need of a case, so that new heads never mean reading it again."""

    header: Header
    featureless: bool  # blank, or noise
    signature: np.ndarray | None = None  # for finding duplicates
    features: dict[str, np.ndarray] = field(default_factory=dict)  # by the encoder's fingerprint, one row a picture
    places: list[int] = field(default_factory=list)  # each picture's slice
    digest: str | None = None  # of its bytes, which its corrections are kept under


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


class Span(NamedTuple):
    """A region, and about which slices show it."""

    region: str
    first: int
    last: int


class Conflict(NamedTuple):
    """An attribute, what the header says of it, and what the pixels alone suggest."""

    attribute: str
    header: str
    image: str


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
        slices: How many slices a series or a volume has.
        note: What else a reader should know, such as a header that disagrees with the pixels.
        error: Why it could not be read. Only `id` and `path` are then set.
        organs: Those that are surely in view.
        flags: Marks, devices and kinds of picture, such as "arrows" and "localiser".
        attributes: By name. One that does not apply, such as a CT's sequence, is left out.
        regions: Each region of a series or a volume, with its slices, counted from the head.
        conflicts: Where the header and the pixels disagree.
        page: Of the PDF that holds the figure.
        box: A panel's left, top, right and bottom in its figure, in pixels.
        study_uid, series_uid, instance_uid, patient_id, files: Set only on request, for DICOM.
        candidates: Set only on request: the best few free captions, best first.
        embedding: A unit vector, near to those of similar images.
        probabilities: Set only on request: one for each of the model's `cuis`.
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
    regions: list[Span] | None = None
    conflicts: list[Conflict] | None = None
    page: int | None = None
    box: list[int] | None = None
    study_uid: str | None = None
    series_uid: str | None = None
    instance_uid: str | None = None
    patient_id: str | None = None
    files: list[str] | None = None
    candidates: list[str] | None = None
    embedding: np.ndarray | None = field(default=None, repr=False, compare=False)
    probabilities: np.ndarray | None = field(default=None, repr=False, compare=False)
    encoding: Encoding | None = field(default=None, repr=False, compare=False)

    @classmethod
    def from_row(cls, row: Mapping[str, Any]) -> Description:
        """Undoes `as_row`."""
        values: dict[str, Any] = {each.name: row[each.name] for each in ROW_FIELDS if each.name in row}
        for name, kind in (("concepts", Concept), ("regions", Span), ("conflicts", Conflict)):
            values |= {name: [kind(**each) for each in row[name]]} if name in row else {}
        values["attributes"] = {name: Attribute(**each) for name, each in row.get("attributes", {}).items()}
        return cls(**values)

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


class Entry(NamedTuple):
    """A described case, as sorting, auditing and exporting need it."""

    row: dict[str, Any]
    label: str  # of its image
    files: list[str]  # the labels of a series' files, or else its own
    header: Header


def _plain(value: Any) -> Any:
    match value:
        case Concept() | Attribute() | Span() | Conflict():
            return {key: each for key, each in value._asdict().items() if each is not None or key != "cui"}
        case dict():
            return {key: _plain(each) for key, each in value.items()}
        case list():
            return list(map(_plain, value))
    return value


ROW_FIELDS = [each for each in fields(Description) if each.compare]
IDENTIFIERS = ("study_uid", "series_uid", "instance_uid", "patient_id", "files")
LISTED_ATTRIBUTES = ("organs", "flags")  # fields of their own
_IN_EVERY_ROW = ("path", "caption", "in_domain")
