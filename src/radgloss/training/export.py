"""Torch modules become ONNX graphs, and graphs become int8."""

import contextlib
import io
import logging
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
import torch
from safetensors.torch import save_file
from torch import Tensor, nn

from radgloss.errors import RadglossError
from radgloss.networks.encoders import Encoder, EncoderGraph
from radgloss.privacy import import_openvino
from radgloss.progress import log
from radgloss.runtime.graphs import OnnxGraph, has_bfloat16

_LEAST_AGREEMENT = 0.99


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(logging.NOTSET)


def export_graph(module: nn.Module, inputs: dict[str, Tensor], file: Path) -> None:
    """The first axis of every input is the batch. The module returns a dict, whose keys name the outputs."""
    module = module.cpu().eval()
    with torch.no_grad(), _quietly():
        program = torch.onnx.export(
            module,
            tuple(inputs.values()),
            input_names=list(inputs),
            output_names=list(module(*inputs.values())),
            dynamic_shapes=tuple({0: "batch"} for _ in inputs),
            opset_version=18,
            verbose=False,
        )
    assert program
    model = program.model_proto
    graph = model.graph
    # The exporter's notes hold stack traces, with the paths of the machine that trained the model.
    for part in (model, graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
        del part.metadata_props[:]
    file.parent.mkdir(exist_ok=True)
    onnx.save(model, file)


def save_weights(module: nn.Module, file: Path) -> None:
    save_file({name: value.cpu().contiguous().clone() for name, value in module.state_dict().items()}, file)


def _quantise(file: Path, samples: np.ndarray) -> None:
    import_openvino()
    with _quietly():
        import nncf

        # Seven-bit weights: eight overflow the integer instructions of CPUs without VNNI.
        settings = nncf.AdvancedQuantizationParameters(overflow_fix=nncf.OverflowFix.ENABLE)
        model = onnx.load(file)
        is_transformer = any(node.op_type == "Softmax" for node in model.graph.node)
        quantised = nncf.quantize(
            model,
            nncf.Dataset([{"pixels": sample[None]} for sample in samples]),
            model_type=nncf.ModelType.TRANSFORMER if is_transformer else None,
            subset_size=len(samples),
            advanced_parameters=settings,
        )
    onnx.save(quantised, file)


def agreement(features: np.ndarray, exact: np.ndarray) -> float:
    """1 less the squared error, as a share of how much images differ from each other."""
    variance = np.square(exact - exact.mean(0)).sum() + 1e-6 * np.square(exact).sum()
    return float(1 - np.square(features - exact).sum() / (variance + 1e-30))


def export_encoder(encoder: Encoder, samples: np.ndarray, file: Path, int8: bool) -> bool:
    """Checks the graph against the network, and returns whether bfloat16 keeps its features."""
    export_graph(EncoderGraph(encoder), {"pixels": torch.from_numpy(samples[:2])}, file)
    probe = samples[:16]
    with torch.no_grad():
        exact = encoder(torch.from_numpy(probe)).numpy()

    def run(reduced_precision: bool) -> np.ndarray:
        return OnnxGraph(file, ["features"], reduced_precision)(pixels=probe)["features"]

    if int8:
        _quantise(file, samples)
        log.info("int8 features agree with float32 to %.3f", agreement(run(False), exact))
        exact = run(False)
    if has_bfloat16() and agreement(run(True), exact) >= (0.97 if int8 else _LEAST_AGREEMENT):
        return True
    if agreement(run(False), exact) < _LEAST_AGREEMENT:
        raise RadglossError("the exported encoder does not agree with its PyTorch network")
    return False
