"""Radiology images in; what each one is, its UMLS concepts, a caption, similar cases and a heat map out."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from radgloss.errors import RadglossError
from radgloss.hub import bound_timeouts
from radgloss.privacy import disable_telemetry

if TYPE_CHECKING:
    from radgloss.captions.reranking import rerank
    from radgloss.curation.audit import audit
    from radgloss.curation.correcting import correct, label
    from radgloss.curation.exporting import export
    from radgloss.curation.sorting import sort
    from radgloss.curation.teaching import save_label
    from radgloss.evaluation.runs import evaluate
    from radgloss.explain.maps import heat_map
    from radgloss.inference.model import Model, load
    from radgloss.linking.linker import link
    from radgloss.schema import Description
    from radgloss.search.index import Index
    from radgloss.training.ablation import ablate
    from radgloss.training.ensembles.blending import ensemble, thresholds
    from radgloss.training.pipeline import train

disable_telemetry()
bound_timeouts()

__version__ = "0.1.0"
__all__ = [
    "Description",
    "Index",
    "Model",
    "RadglossError",
    "ablate",
    "audit",
    "correct",
    "ensemble",
    "evaluate",
    "export",
    "heat_map",
    "label",
    "link",
    "load",
    "rerank",
    "save_label",
    "sort",
    "thresholds",
    "train",
]


# Loaded on first use, so that importing radgloss costs nothing.
_HOMES = {
    "load": "radgloss.inference.model",
    "Model": "radgloss.inference.model",
    "Description": "radgloss.schema",
    "Index": "radgloss.search.index",
    "heat_map": "radgloss.explain.maps",
    "train": "radgloss.training.pipeline",
    "ensemble": "radgloss.training.ensembles.blending",
    "thresholds": "radgloss.training.ensembles.blending",
    "rerank": "radgloss.captions.reranking",
    "ablate": "radgloss.training.ablation",
    "evaluate": "radgloss.evaluation.runs",
    "correct": "radgloss.curation.correcting",
    "label": "radgloss.curation.correcting",
    "save_label": "radgloss.curation.teaching",
    "sort": "radgloss.curation.sorting",
    "audit": "radgloss.curation.audit",
    "export": "radgloss.curation.exporting",
    "link": "radgloss.linking.linker",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'radgloss' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
