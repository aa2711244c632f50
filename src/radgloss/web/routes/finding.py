"""Searches, and what they pick as a download."""

from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from fastapi import APIRouter, Query, Response

from radgloss.curation.audit import audit, write_audit
from radgloss.curation.exporting import export
from radgloss.curation.sorting import sort
from radgloss.datasets.reopening import reopen
from radgloss.errors import UsageError
from radgloss.exports.rows import Extras, check_format, write_rows
from radgloss.ontology.attributes import attribute_order
from radgloss.search.finding import facet_counts, ordered
from radgloss.web.library import Collection, Library
from radgloss.web.routes.shared import Count, Offset, Where, download
from radgloss.web.schemas import Found, Result

_CONCEPTS_COUNTED = 12


def finding(library: Library) -> APIRouter:
    router = APIRouter()

    @router.get("/search", response_model=list[Result])
    def search(
        where: Where,
        concept: Annotated[list[str], Query(default_factory=list)],
        q: str = "",
        k: Count = 24,
        offset: Offset = 0,
    ) -> Any:
        """Search the index by words, ids, CUIs and filters. With none, list it."""
        index = library.collection("index")
        return library.keyed(index, index.by_words(q, k, concept, offset, where))

    @router.get("/cases", response_model=Found)
    def cases(
        where: Where, of: Collection = "index", q: str = "", order: str = "match", k: Count = 48, offset: Offset = 0
    ) -> Any:
        """As /search, with the total, how the words were read, and the count of each value among the matches."""
        index = library.collection(of)
        selection, catalogue = index.select(q), index.catalogue
        facets = facet_counts(catalogue, selection.scores > 0, where)
        selection.scores = selection.scores * catalogue.passing(where)
        numbers = ordered(catalogue, selection, order)
        page = np.array(numbers[offset : offset + k])
        return {
            "total": len(numbers),
            "hits": library.keyed(index, index.hits(zip(page.tolist(), selection.scores[page].tolist(), strict=True))),
            "facets": facets | {"concept": dict([*facets.get("concept", {}).items()][:_CONCEPTS_COUNTED])},
            "reading": selection.reading,
            "unmatched": selection.unmatched,
            "labels": [label.summary() for label in catalogue.overlay.labels.values()],
        }

    @router.get("/images/{key}/similar", response_model=list[Result])
    def similar(key: str, where: Where, k: Count = 6) -> Any:
        """The nearest images in the index."""
        return library.similar(key, k, where)

    @router.get("/rows.{kind}")
    def rows(
        kind: Literal["csv", "jsonl", "parquet", "html"], where: Where, of: Collection = "index", q: str = ""
    ) -> Response:
        """The matches, as `radgloss describe` writes them."""
        entries = library.collection(of).entries(where, q)
        names = sorted({name for entry in entries for name in entry.row["attributes"]}, key=attribute_order)
        images = {entry.row["id"]: reopen(entry.label) for entry in entries if kind == "html"}
        check_format(Path(name := f"radgloss.{kind}"), len(entries), False)
        return download(name, lambda file: write_rows(file, (entry.row for entry in entries), Extras(names, images)))

    @router.get("/export")
    def exported(format: str, where: Where, of: Collection = "index", q: str = "") -> Response:
        """The matches, as `radgloss export` writes them. A folder comes as a zip."""
        name = "radgloss.json" if format == "fhir" else "radgloss"
        return download(name, lambda out: export(library.collection(of), out, format, where, words=q))

    @router.get("/sorted")
    def tree(by: str, where: Where, of: Collection = "index", q: str = "") -> Response:
        """Copies of the matches, as `radgloss sort` arranges them, in a zip."""

        def write(out: Path) -> None:
            if not sort(library.collection(of), by, out, where, words=q, copy=True).counts:
                raise UsageError("there is nothing to sort")

        return download("sorted", write)

    @router.get("/audit.{kind}")
    def audited(kind: Literal["json", "html"], of: Collection = "index") -> Any:
        """What `radgloss audit` finds."""
        found = audit(library.collection(of))
        return found if kind == "json" else download("audit.html", lambda file: write_audit(found, file, of))

    return router
