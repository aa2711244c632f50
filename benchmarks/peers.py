"""The starter beside what an expert would write for the same network, and beside the machine's limit."""

from functools import partial

import numpy as np
import timm
import torch
from PIL import Image
from torch.utils.data import DataLoader
from torch.utils.flop_counter import FlopCounterMode

import radgloss
from benchmarks import baselines
from benchmarks.timing import Result, call, command
from radgloss.hardware import has_fast_bfloat16
from radgloss.threads import CORES, batched

FILES, PEER_FILES = 3920, 384


def stock_network(spec):
    network = timm.create_model(spec.name.removeprefix("timm/"), img_size=spec.size, num_classes=baselines.CONCEPTS)
    network.blocks = network.blocks[: spec.blocks]
    return network.eval()


@torch.no_grad()
def _compiled_torch_seconds(network, size, files):
    """bfloat16 where the CPU has it, channels-last, torch.compile and loader workers. Compiling is left out."""
    dtype = torch.bfloat16 if has_fast_bfloat16(torch.device("cpu")) else torch.float32
    compiled = torch.compile(network.to(dtype, memory_format=torch.channels_last), options={"freezing": True})

    def predict(pixels):
        return compiled(pixels.to(dtype, memory_format=torch.channels_last))

    predict(baselines.load(files[: baselines.BATCH], size))
    loader = DataLoader(
        files,
        baselines.BATCH,
        num_workers=CORES,
        collate_fn=partial(baselines.load, size=size),
        multiprocessing_context="fork",
    )
    return call(lambda: list(map(predict, loader))).seconds / len(files)


def stock_session(network, size, files, scratch):
    import onnxruntime

    sample = baselines.load(files[: baselines.BATCH], size)
    torch.onnx.export(network, (sample,), scratch / "peer.onnx", input_names=["pixels"], verbose=False)
    return onnxruntime.InferenceSession(scratch / "peer.onnx")


def _onnx_runtime_seconds(network, size, files, scratch):
    session = stock_session(network, size, files, scratch)

    def predict(own):
        return session.run(None, {"pixels": baselines.load(own, size).numpy()})

    predict(files[: baselines.BATCH])
    return call(lambda: list(map(predict, batched(files, baselines.BATCH)))).seconds / len(files)


@torch.no_grad()
def _least_seconds(network, size, files):
    """Decoding alone, spread over the cores, plus the network's products at the rate of one large int8 product."""
    with FlopCounterMode(display=False) as counter:
        network(torch.zeros(1, 3, size, size))
    matrix = torch.ones(2048, 2048, dtype=torch.int8)
    rate = 2 * 2048**3 / call(lambda: torch._int_mm(matrix, matrix), 9).seconds
    decoding = call(lambda: [np.asarray(Image.open(file)) for file in files]).seconds / len(files) / CORES
    operations = counter.get_total_flops()
    about = f"{operations / 1e9:.1f} GOP at {rate / 1e9:,.0f} GOP/s, and {decoding * 1000:.1f} ms of decoding"
    return operations / rate + decoding, about


def measure(workspace):
    spec, files = radgloss.load().config.branches[0].encoder, workspace.originals[:PEER_FILES]
    ours = command("describe", workspace.figures(FILES), "--only", "concepts", "--out", workspace.scratch / "out.jsonl")
    least, about = _least_seconds(stock_network(spec), spec.size, files)
    for name, seconds in (
        ("stock ONNX Runtime", _onnx_runtime_seconds(stock_network(spec), spec.size, files, workspace.scratch)),
        ("compiled PyTorch", _compiled_torch_seconds(stock_network(spec), spec.size, files)),
        (f"the limit ({about})", least),
    ):
        yield Result(f"Concepts, {FILES:,} files", ours, name, seconds * FILES, FILES)
