"""What the API answers, as its OpenAPI description shows it."""

from typing import Any, Union, get_args, get_origin

from pydantic import BaseModel, Field, create_model

from radgloss.curation.corrections import Correction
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
    correction=(Correction | None, None),
)


class Status(BaseModel):
    model: str
    indexed: int = Field(description="Images in the index; 0 without one")
    corrections: int
    max_upload_bytes: int
