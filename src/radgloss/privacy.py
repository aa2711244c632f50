"""Keeps dependencies from reporting on their use. Only this process is affected."""

import logging
import os
import sys
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

_OPT_OUTS = (
    "OPENVINO_TELEMETRY_OPTOUT",
    "ORT_DISABLE_TELEMETRY",
    "NNCF_CI",
    "HF_HUB_DISABLE_TELEMETRY",
    "DISABLE_SAFETENSORS_CONVERSION",
)


def disable_telemetry() -> None:
    os.environ.update(dict.fromkeys(_OPT_OUTS, "1"), RAY_USAGE_STATS_ENABLED="0", MLFLOW_DISABLE_TELEMETRY="true")


def import_without(module: str, *hidden: str) -> ModuleType:
    """Imports a module while the `hidden` ones seem not to be installed."""
    absent = [] if module in sys.modules else [name for name in hidden if name not in sys.modules]
    sys.modules.update(dict.fromkeys(absent))  # type: ignore[arg-type]
    try:
        return import_module(module)
    finally:
        for name in absent:
            sys.modules.pop(name, None)


def import_openvino() -> ModuleType:
    """OpenVINO without its model converter, which reports on import and, in some releases, ignores the opt-out."""
    return import_without("openvino", "openvino.tools.ovc")


def import_peft() -> ModuleType:
    """peft imports bitsandbytes, which asks the hub for a kernel if the `kernels` package is there."""
    if find_spec("bitsandbytes"):
        logging.getLogger("bitsandbytes.backends.cpu.ops").setLevel(logging.ERROR)
        import_without("bitsandbytes", "kernels")
    return import_module("peft")
