"""Keeps dependencies from reporting on their use. Only this process is affected."""

import os
import sys
from importlib import import_module
from types import ModuleType

_OPT_OUTS = ("OPENVINO_TELEMETRY_OPTOUT", "ORT_DISABLE_TELEMETRY", "NNCF_CI", "HF_HUB_DISABLE_TELEMETRY")


def disable_telemetry() -> None:
    os.environ.update(dict.fromkeys(_OPT_OUTS, "1"), RAY_USAGE_STATS_ENABLED="0")


def import_openvino() -> ModuleType:
    """OpenVINO without its model converter, which reports on import and, in some releases, ignores the opt-out."""
    if "openvino" not in sys.modules:
        sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
        try:
            import_module("openvino")
        finally:
            del sys.modules["openvino.tools.ovc"]
    return import_module("openvino")
