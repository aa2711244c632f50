"""What the API answers, as its OpenAPI description shows it."""

from pydantic import BaseModel, Field

from radgloss.web.corrections import Correction


class Named(BaseModel):
    cui: str
    name: str


class Scored(Named):
    score: float


class Result(BaseModel):
    """A row of `radgloss describe`, with the key that the other calls take."""

    key: str
    id: str
    concepts: list[Scored]
    caption: str | None
    in_domain: bool
    grounded: bool = False
    frame: int = 1
    frames: int = 1
    slices: int = 1
    note: str | None = None
    score: float | None = Field(default=None, description="How well it matches the query")
    reference_caption: str | None = None
    reference_cuis: list[str] | None = None
    correction: Correction | None = None


class Status(BaseModel):
    model: str
    indexed: int = Field(description="Images in the index; 0 without one")
    corrections: int
    max_upload_bytes: int
