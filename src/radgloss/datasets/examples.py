"""A corpus: labelled images in named splits."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from radgloss.cases.sources import Source


@dataclass(frozen=True, slots=True)
class Example:
    id: str
    source: Source | None = None  # None when only the tables are there
    caption: str | None = None
    cuis: tuple[str, ...] | None = None
    group: str | None = None  # the patient, study or article
    prompt: str | None = None  # the instruction that the caption answers
    attributes: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # an unknown one is left out
    off_topic: bool = False

    @property
    def image(self) -> Source:
        assert self.source is not None
        return self.source

    @property
    def is_labelled(self) -> bool:
        return bool(self.caption) or self.cuis is not None or bool(self.attributes) or self.off_topic


@dataclass
class Corpus:
    root: Path
    splits: dict[str, list[Example]]  # of train, valid and test, those that it has
    names: dict[str, str] = field(default_factory=dict)
    other: list[Example] = field(default_factory=list)  # other/, off-topic unless a table gives its modality

    def __iter__(self) -> Iterator[Example]:
        for examples in self.splits.values():
            yield from examples
