"""Radiology images in; UMLS concepts, a draft caption, similar cases and a heat map out."""

from importlib import import_module
from typing import Any

from radgloss.errors import RadglossError
from radgloss.privacy import disable_telemetry

disable_telemetry()

__version__ = "0.1.0"

# Loaded on first use, so that importing radgloss costs nothing.
_HOMES = {
    "load": "radgloss.runtime.model",
    "Model": "radgloss.runtime.model",
    "Description": "radgloss.runtime.description",
    "Index": "radgloss.search.index",
    "heat_map": "radgloss.explain.maps",
    "train": "radgloss.training.pipeline",
    "ensemble": "radgloss.training.ensembles",
    "ablate": "radgloss.training.ablation",
    "evaluate": "radgloss.scoring.evaluation",
    "link": "radgloss.linking.linker",
}
__all__ = ["RadglossError", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'radgloss' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
