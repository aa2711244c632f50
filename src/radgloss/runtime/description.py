"""What a model says about one image."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np


class Concept(NamedTuple):
    cui: str
    name: str
    score: float


@dataclass
class Description:
    id: str
    path: str | None = None
    concepts: list[Concept] = field(default_factory=list)
    caption: str | None = None
    in_domain: bool = False
    error: str | None = None
    grounded: bool = False
    frame: int = 1
    frames: int = 1
    slices: int = 1  # files in the series that this stands for
    note: str | None = None
    embedding: np.ndarray | None = field(default=None, repr=False, compare=False)
    # For search, and only with Options.searchable.
    words: dict[str, float] = field(default_factory=dict, repr=False, compare=False)
    signature: np.ndarray | None = field(default=None, repr=False, compare=False)

    def as_row(self, with_embedding: bool = False) -> dict[str, Any]:
        """The JSONL row. Keys after `in_domain` appear only where they apply."""
        row: dict[str, Any] = {"id": self.id, "path": self.path}
        if self.error:
            return row | {"error": self.error}
        row["concepts"] = [concept._asdict() for concept in self.concepts]
        row |= {"caption": self.caption, "in_domain": self.in_domain}
        if self.grounded:
            row["grounded"] = True
        if self.frames > 1:
            row |= {"frame": self.frame, "frames": self.frames}
        if self.slices > 1:
            row["slices"] = self.slices
        if self.note:
            row["note"] = self.note
        if with_embedding and self.embedding is not None:
            row["embedding"] = self.embedding.tolist()
        return row
