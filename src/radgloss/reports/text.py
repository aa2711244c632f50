"""A row's parts in words, and users' text made safe for a terminal."""

import re
from collections.abc import Mapping
from typing import Any

from radgloss.schema import LISTED_ATTRIBUTES

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def printable(text: str) -> str:
    return _CONTROL.sub("\ufffd", text)


def remarks(row: Mapping[str, Any]) -> str:
    """All that a reader should know about a row besides what the model says of it."""
    parts = [
        row.get("error"),
        "outside the model's domain" if row.get("in_domain") is False else None,
        f"frame {row.get('frame', 1)} of {row['frames']}" if "frames" in row and "slices" not in row else None,
        f"{row['slices']} slices" if "slices" in row else None,
        f"page {row['page']}" if "page" in row else None,
        row.get("note"),
    ]
    return "; ".join(filter(None, parts))


def concept_labels(row: Mapping[str, Any]) -> list[str]:
    return [f"{concept['name']} ({concept['score']:.2f})" for concept in row.get("concepts", ())]


def attribute_labels(row: Mapping[str, Any]) -> list[str]:
    def said(attribute: Mapping[str, Any]) -> str:
        basis = f"{attribute['score']:.2f}" if attribute["source"] == "image" else attribute["source"]
        return f"{attribute['value']} ({basis})" if attribute["value"] else "unsure"

    single = [f"{name}: {said(attribute)}" for name, attribute in row.get("attributes", {}).items()]
    if len(spans := row.get("regions", ())) > 1:
        single.append("slices: " + ", ".join("{region} {first} to {last}".format(**span) for span in spans))
    return single + [f"{name}: {', '.join(row[name])}" for name in LISTED_ATTRIBUTES if row.get(name)]


def shown_caption(row: Mapping[str, Any]) -> str:
    """The reference, unless the user has corrected the case."""
    return (None if row.get("corrected") else row.get("reference_caption")) or row.get("caption") or ""
