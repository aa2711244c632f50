"""The default engine: runs a model folder's ONNX graphs with OpenVINO."""

import io
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from radgloss.errors import InputError, RadglossError
from radgloss.models.folder import ModelFolder
from radgloss.privacy import import_openvino
from radgloss.progress import log
from radgloss.storage.cache import cache_folder, checksum
from radgloss.storage.files import atomic_file, text_digest
from radgloss.threads import CORES, WORKERS

_WORTH_CACHING_BYTES = 1024**2


class Graph(Protocol):
    def __call__(self, **inputs: np.ndarray) -> dict[str, np.ndarray]: ...


class Engine(Protocol):
    device: str
    exact: bool  # float32 throughout

    def graph(self, name: str, outputs: Sequence[str] = (), reduced_precision: bool = False) -> Graph: ...


@cache
def _core() -> Any:
    return import_openvino().Core()


def has_bfloat16() -> bool:
    return "BF16" in _core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


class OnnxGraph:
    """Safe to call from several threads at once: each gets a request, and a share of the cores, of its own."""

    def __init__(self, file: Path, outputs: Sequence[str] = (), reduced_precision: bool = False, digest: str = ""):
        settings = {
            "INFERENCE_PRECISION_HINT": "bf16" if reduced_precision and has_bfloat16() else "f32",
            "NUM_STREAMS": WORKERS,
            "INFERENCE_NUM_THREADS": CORES,
            "ENABLE_CPU_PINNING": False,
        }
        if digest and file.stat().st_size > _WORTH_CACHING_BYTES:
            processor = [
                _core().get_property("CPU", name) for name in ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES")
            ]
            key = text_digest("checked", "probed", digest, outputs, settings, processor, import_openvino().__version__)
            self._compiled = _cached(cache_folder() / "graphs" / f"{key}.blob", file, outputs, settings)
        else:
            self._compiled = _compile(file, outputs, settings)
        self._names = list(outputs) or [min(port.names, key=len) for port in self._compiled.outputs]
        self._local = threading.local()

    def __call__(self, **inputs: np.ndarray) -> dict[str, np.ndarray]:
        if not hasattr(self._local, "request"):
            self._local.request = self._compiled.create_infer_request()
        results = self._local.request.infer(inputs, share_inputs=True)
        return dict(zip(self._names, results.to_tuple(), strict=True))


def _lacks_int8_kernels(compiled: Any) -> bool:
    """With only AVX2, OpenVINO's int8 product is no faster than float32, and in some processes half as fast."""
    kinds = (node.get_rt_info()["primitiveType"].astype(str) for node in compiled.get_runtime_model().get_ops())
    if has_bfloat16() or "undef_i8" not in kinds or len(compiled.inputs) > 1:
        return False
    request, pixels = compiled.create_infer_request(), compiled.input()
    request.infer([np.zeros((1, *pixels.partial_shape.get_min_shape()[1:]), pixels.element_type.to_dtype())])
    kernels = {node.exec_type for node in request.profiling_info}  # chosen at the first run
    return "jit_gemm_i8" in kernels and not any("avx512" in name or "vnni" in name for name in kernels)


def _compile(file: Path, outputs: Sequence[str], settings: dict[str, Any]) -> Any:
    try:
        model = _core().read_model(file)
        if outputs:
            results = [model.get_results()[model.get_result_index(model.output(name))] for name in outputs]
            model = import_openvino().Model(results, model.get_parameters())
        compiled = _core().compile_model(model, "CPU", settings)
        if _lacks_int8_kernels(compiled):
            with suppress(RuntimeError):  # this setting is not among those that OpenVINO promises to keep
                return _core().compile_model(model, "CPU", settings | {"LP_TRANSFORMS_MODE": False})
        return compiled
    except RuntimeError as error:
        raise InputError(f"{file}: cannot be run ({' '.join(str(error).split())[-300:]})") from None


def _cached(blob: Path, file: Path, outputs: Sequence[str], settings: dict[str, Any]) -> Any:
    """OpenVINO runs a damaged blob without complaint, so each ends with its checksum."""
    with suppress(OSError, RuntimeError):
        data = np.fromfile(blob, np.uint8)
        if checksum(data[:-4]) == data[-4:].tobytes():
            return _core().import_model(import_openvino().Tensor(data[:-4]), "CPU", settings)
        log.warning("%s: this cached graph is damaged, so it is compiled again", blob)
    compiled = _compile(file, outputs, settings)
    with suppress(OSError, RadglossError), atomic_file(blob) as temporary:  # a read-only home only costs time
        compiled.export_model(stream := io.BytesIO())
        temporary.write_bytes(stream.getvalue() + checksum(stream.getbuffer()))
    return compiled


class OnnxEngine:
    device = "cpu"

    def __init__(self, folder: ModelFolder, exact: bool = False) -> None:
        self._folder, self.exact = folder, exact

    def graph(self, name: str, outputs: Sequence[str] = (), reduced_precision: bool = False) -> Graph:
        file = self._folder.file(f"{name}.onnx")
        digest = self._folder.config.checksums[f"{name}.onnx"]
        return OnnxGraph(file, outputs, reduced_precision and not self.exact, digest)
