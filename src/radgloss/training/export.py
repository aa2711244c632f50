"""Torch modules become ONNX graphs, and graphs become int8."""

import contextlib
import io
import logging
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from safetensors.torch import save
from torch import Tensor, nn

from radgloss.engines.graphs import OnnxGraph, has_bfloat16
from radgloss.errors import RadglossError
from radgloss.networks.attention import with_plain_attention
from radgloss.networks.encoders import Encoder, EncoderGraph
from radgloss.privacy import import_openvino
from radgloss.progress import log

_LEAST_AGREEMENT = 0.985
_LEAST_WHEN_REFITTED = 0.97
_LARGEST_GRAPH_BYTES = 1.9e9  # an ONNX file holds 2 GB
_PROBE_IMAGES = 16
_CALIBRATION_IMAGES = 32


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(logging.NOTSET)


def _store_as_halves(graph: onnx.GraphProto) -> None:
    """Halves the file. The arithmetic stays in float32."""
    for weight in graph.initializer:
        if weight.data_type == onnx.TensorProto.FLOAT and len(weight.dims) == 2:
            name, halves = weight.name, onnx.numpy_helper.to_array(weight).astype(np.float16)
            weight.CopyFrom(onnx.numpy_helper.from_array(halves, f"{name}.half"))
            graph.node.insert(0, onnx.helper.make_node("Cast", [weight.name], [name], to=onnx.TensorProto.FLOAT))


def export_graph(
    module: nn.Module, inputs: dict[str, Tensor], file: Path, halves: bool = True, axes: dict[str, Any] | None = None
) -> None:
    """Unless `axes` says otherwise, only each input's first axis may vary. The module returns its outputs by name."""
    module = module.cpu().eval()
    with torch.no_grad(), _quietly():
        program = torch.onnx.export(
            module,
            tuple(inputs.values()),
            input_names=list(inputs),
            output_names=list(module(*inputs.values())),
            dynamic_shapes=tuple(axes[name] if axes else {0: "batch"} for name in inputs),
            opset_version=18,
            verbose=False,
        )
    assert program
    model = program.model_proto
    graph = model.graph
    # The exporter's notes hold stack traces, with the paths of the machine that trained the model.
    part: Any
    for part in (model, graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
        del part.metadata_props[:]
    if halves:
        _store_as_halves(graph)
    file.parent.mkdir(exist_ok=True)
    onnx.save(model, file)


def save_weights(state: dict[str, Tensor], file: Path) -> None:
    # Not save_file, which makes a file that only its owner can read.
    file.write_bytes(save({name: value.cpu().contiguous().clone() for name, value in state.items()}))


def _quantised(model: onnx.ModelProto, samples: np.ndarray) -> onnx.ModelProto:
    import_openvino()
    nodes, weights = model.graph.node, {each.name for each in model.graph.initializer}
    # A quantised patch embedding ruins a transformer's features, and attention gains no speed from int8.
    exact = [node.name for node in nodes if node.op_type == "Conv"][:1]
    exact += [node.name for node in nodes if node.op_type == "MatMul" and node.input[1] not in weights]
    with _quietly():
        import nncf

        settings = nncf.AdvancedQuantizationParameters(
            overflow_fix=nncf.OverflowFix.ENABLE,  # seven-bit weights: eight overflow on CPUs without VNNI
            smooth_quant_alphas=nncf.AdvancedSmoothQuantParameters(matmul=0.5),
            disable_bias_correction=True,
        )
        return nncf.quantize(
            model,
            nncf.Dataset([{"pixels": sample[None]} for sample in samples]),
            model_type=nncf.ModelType.TRANSFORMER if any(node.op_type == "Softmax" for node in nodes) else None,
            ignored_scope=nncf.IgnoredScope(names=exact),
            advanced_parameters=settings,
        )


def agreement(features: np.ndarray, exact: np.ndarray) -> float:
    """1 less the squared error, as a share of how much images differ from each other."""
    variance = np.square(exact - exact.mean(0)).sum() + 1e-6 * np.square(exact).sum()
    return float(1 - np.square(features - exact).sum() / (variance + 1e-30))


def export_encoder(encoder: Encoder, samples: np.ndarray, file: Path, int8: bool, refitted: bool) -> bool:
    """Writes the fastest graph that keeps the network's features, and returns whether bfloat16 does too.

    Heads that are `refitted` to the graph's own features tolerate more change from int8.
    """
    network = with_plain_attention(EncoderGraph(encoder.cpu().eval()))
    is_huge = 4 * sum(weight.numel() for weight in network.parameters()) > _LARGEST_GRAPH_BYTES
    export_graph(network, {"pixels": torch.from_numpy(samples[:2])}, file, halves=is_huge)
    probe = samples[:_PROBE_IMAGES]
    with torch.no_grad():
        exact = encoder(torch.from_numpy(probe)).numpy()

    def features(graph: Path, reduced_precision: bool = False) -> np.ndarray:
        return OnnxGraph(graph, ["features"], reduced_precision)(pixels=probe)["features"]

    if agreement(features(file), exact) < _LEAST_AGREEMENT:
        raise RadglossError("the exported encoder does not agree with its PyTorch network")
    least = _LEAST_AGREEMENT
    if int8 and not is_huge:
        candidate = file.with_stem("int8")
        onnx.save(_quantised(onnx.load(file), samples[-_CALIBRATION_IMAGES:]), candidate)
        if agreement(features(candidate), exact) >= (for_int8 := _LEAST_WHEN_REFITTED if refitted else least):
            candidate.replace(file)
            least = for_int8
        else:
            candidate.unlink()
            log.info("int8 would change this encoder's features, so it stays in floating point")
    return has_bfloat16() and agreement(features(file, reduced_precision=True), exact) >= least
