"""What the API answers, as its OpenAPI description shows it."""

from typing import Any, Union, get_args, get_origin

from pydantic import BaseModel, Field, create_model

from radgloss.schema import IDENTIFIERS, ROW_FIELDS, Description


class Named(BaseModel):
    cui: str
    name: str


def _api_type(kind: Any) -> Any:
    """A named tuple is an object in JSON."""
    if hasattr(kind, "_fields"):
        parts: dict[str, Any] = {
            name: (own, kind._field_defaults.get(name, ...)) for name, own in kind.__annotations__.items()
        }
        return create_model(kind.__name__, **parts)
    return get_origin(kind)[*map(_api_type, get_args(kind))] if get_origin(kind) in (list, dict, Union) else kind


_ROW: dict[str, Any] = {
    each.name: (_api_type(each.type), getattr(Description(""), each.name))
    for each in ROW_FIELDS
    if each.name not in ("path", "error", *IDENTIFIERS)
}
Result: Any = create_model(
    "Result",
    __doc__="A row of `radgloss describe`, with the key that the other calls take.",
    key=str,
    **_ROW,
    score=(float | None, Field(default=None, description="How well it matches the query")),
    reference_caption=(str | None, None),
    reference_cuis=(list[str] | None, None),
    corrected=(list[str] | None, Field(default=None, description="The parts that a user has given")),
    correction=(dict[str, Any] | None, None),
)


class Found(BaseModel):
    total: int
    hits: list[Result]
    facets: dict[str, dict[str, int]] = {}
    reading: str = Field(default="", description="How the query's words were read")
    unmatched: list[str] = Field(default=[], description="Its words that nothing has")
    labels: list[dict[str, Any]] = Field(default=[], description="The user's own, each with its precision and recall")


class Status(BaseModel):
    model: str
    indexed: int = Field(description="Images in the index; 0 without one")
    dropped: int
    corrections: int
    max_upload_bytes: int
