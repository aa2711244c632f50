"""Corrections, and the marks that teach a label."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
from fastapi import APIRouter, Body, HTTPException, Response

from radgloss.curation.correcting import MOST_EDITED, apply_edit, label
from radgloss.curation.teaching import save_label
from radgloss.datasets.corrections import Correction
from radgloss.errors import UsageError
from radgloss.linking.linker import concept_names
from radgloss.ontology.attributes import ONTOLOGY
from radgloss.search.overrides import Edit
from radgloss.web.library import Collection, Library
from radgloss.web.routes.shared import Count, Offset, Where, download
from radgloss.web.schemas import Found, Named, Result


def correcting(library: Library) -> APIRouter:
    router, corrections = APIRouter(), library.corrections

    @router.get("/concepts", response_model=list[Named])
    def concepts() -> Any:
        """Every concept that a correction can name: the model's, and ROCOv2's."""
        names = concept_names() | {cui: library.model.name_of(cui) for cui in library.model.cuis}
        return [{"cui": cui, "name": name or cui} for cui, name in names.items()]

    @router.get("/attributes")
    def attributes() -> dict[str, list[str]]:
        """Every value that a correction can give."""
        return {name: list(kind.values) for name, kind in ONTOLOGY.items()}

    @router.get("/images/{key}", response_model=Result)
    def image(key: str) -> Any:
        """One case, as any correction has changed it, and that correction."""
        correction = corrections.all().get(shown.digest) if (shown := library.get(key)).source else None
        return shown.row | {"correction": correction and correction.model_dump(exclude_defaults=True)}

    @router.put("/images/{key}/correction", status_code=204)
    def correct(key: str, correction: Correction) -> None:
        """Keep these concepts and this caption, with a copy of the picture. What is not given stays."""
        shown = library.get(key)
        given = correction.model_dump(exclude_unset=True, include={"cuis", "caption"})
        with corrections.lock:
            before = corrections.all().get(digest := shown.digest) or Correction()
            corrections.apply([(shown.image, digest, before.model_copy(update=given))])

    @router.delete("/images/{key}/correction", status_code=204)
    def withdraw(key: str) -> None:
        """Delete the correction, its marks and its copy of the picture."""
        corrections.apply([((shown := library.get(key)).image, shown.digest, None)])

    @router.post("/edits")
    def edit(edit: Edit, keys: Annotated[list[str], Body(max_length=MOST_EDITED)]) -> int:
        """Change some cases, as one step. Returns how many."""
        with corrections.lock:
            apply_edit(corrections, [(each.image, each.digest, each.row) for each in map(library.get, keys)], edit)
        return len(keys)

    @router.get("/keys")
    def keys(where: Where, of: Collection = "index", q: str = "") -> list[str]:
        """Those of all the matches, for an edit."""
        numbers = np.flatnonzero((index := library.collection(of)).select(q, where).scores).tolist()
        if len(numbers) > MOST_EDITED:
            raise UsageError(f"{len(numbers):,} cases is over the limit of {MOST_EDITED:,} for one correction")
        return [hit["key"] for hit in library.keyed(index, [{"number": number} for number in numbers])]

    @router.post("/undo")
    def undo() -> int:
        """Take back the last change since the server started. Returns how many cases it had."""
        return corrections.undo()

    @router.get("/corrections", response_model=Found)
    def listed(q: str = "", k: Count = 48, offset: Offset = 0) -> Any:
        """Those that hold all of the words, in their ids, captions, values or labels."""
        texts = {
            digest: each.model_dump_json(exclude_defaults=True).lower() for digest, each in corrections.all().items()
        }
        found = [digest for digest, text in texts.items() if all(word in text for word in q.lower().split())]
        return {
            "total": len(found),
            "hits": [library.get(library.key_of(digest)).row for digest in found[offset : offset + k]],
        }

    @router.get("/corrections.zip")
    def export() -> Response:
        """All corrections. They are a corpus for `radgloss train`."""
        if not corrections.all():
            raise HTTPException(404, "there are no corrections yet")

        def write(path: Path) -> None:
            with path.open("wb") as file:
                corrections.export(file)

        return download("corrections.zip", write)

    @router.get("/model.zip")
    def model(name: str, of: Collection = "index") -> Response:
        """A model folder that also gives the label of this name."""
        return download("model", lambda out: save_label(index := library.collection(of), label(index, name), out))

    return router
