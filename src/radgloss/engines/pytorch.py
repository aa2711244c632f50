"""The second engine: rebuilds a model folder's networks in PyTorch, for a GPU and for gradients."""

import json
import threading
from collections.abc import Sequence

import numpy as np
import torch
from safetensors.torch import load_file
from torch import nn

from radgloss.engines.graphs import Graph
from radgloss.errors import UsageError
from radgloss.hardware import choose_device, has_fast_bfloat16
from radgloss.models.folder import ModelFolder
from radgloss.networks.captioners.decoder import CompactDecoder, ContextGraph, StepGraph
from radgloss.networks.encoders import Encoder, EncoderGraph
from radgloss.networks.heads import Heads, Neighbours
from radgloss.networks.specs import HeadSpec


def _weights(folder: ModelFolder, name: str) -> dict[str, torch.Tensor]:
    if not folder.has(f"{name}.safetensors"):
        raise UsageError(f"{folder.path}: holds ONNX graphs only, so PyTorch cannot run it (on a GPU or for gradients)")
    return load_file(folder.file(f"{name}.safetensors"))


def load_encoder(folder: ModelFolder, branch: str) -> Encoder:
    config = next(each for each in folder.config.branches if each.name == branch)
    weights = _weights(folder, f"{config.encoder_folder}/encoder")
    encoder = Encoder(
        config.encoder, json.loads(folder.file(f"{config.encoder_folder}/architecture.json").read_bytes())
    )
    encoder.load_state_dict(weights)
    return encoder.eval()


def load_heads(folder: ModelFolder, branch: str) -> Heads:
    weights = _weights(folder, f"{branch}/heads")
    config = next(each for each in folder.config.branches if each.name == branch)
    weights = {name.replace("familiarity.", "typicality."): value for name, value in weights.items()}  # version 1
    networks = {head.name: (head.network, len(head.labels)) for head in config.heads if head.network}
    if "heads.words.4.bias" in weights:  # version 1 does not list its labels
        networks["words"] = HeadSpec(), len(weights["heads.words.4.bias"])
    heads = Heads(len(weights["centre"]), networks)
    for name, head in heads.heads.items():
        if isinstance(head, Neighbours):
            head.remember(weights[f"heads.{name}.memory"], weights[f"heads.{name}.labels"])
    heads.load_state_dict(weights)
    return heads.eval()


def _load_decoder(folder: ModelFolder) -> CompactDecoder:
    weights = _weights(folder, "captioner/decoder")
    assert folder.config.captioner and folder.config.captioner.decoder
    features, concepts = weights["read_image.1.weight"].shape[1], weights["read_concepts.weight"].shape[1] - 1
    decoder = CompactDecoder(folder.config.captioner.decoder, features, concepts, len(weights["bias"]))
    decoder.load_state_dict(weights)
    return decoder.eval()


class TorchGraph:
    def __init__(
        self, module: nn.Module, device: torch.device, outputs: Sequence[str], reduced_precision: bool
    ) -> None:
        self._module, self._device, self._outputs = module.to(device).eval(), device, outputs
        self._lock = threading.Lock()  # hooks and caches make a module unsafe to share between threads
        self._mixed = reduced_precision and has_fast_bfloat16(device)

    def __call__(self, **inputs: np.ndarray) -> dict[str, np.ndarray]:
        with self._lock, torch.inference_mode(), torch.autocast(self._device.type, torch.bfloat16, enabled=self._mixed):
            results = self._module(**{name: torch.tensor(value, device=self._device) for name, value in inputs.items()})
        return {name: results[name].float().cpu().numpy() for name in self._outputs or results}


class TorchEngine:
    def __init__(self, folder: ModelFolder, device: str, exact: bool = False) -> None:
        self._folder, self._device, self.exact = folder, choose_device(device), exact
        self.device = str(self._device)

    def _module(self, name: str) -> nn.Module:
        owner, part = name.split("/")
        if owner == "captioner":
            return (ContextGraph if part == "context" else StepGraph)(_load_decoder(self._folder))
        return EncoderGraph(load_encoder(self._folder, owner)) if part == "encoder" else load_heads(self._folder, owner)

    def graph(self, name: str, outputs: Sequence[str] = (), reduced_precision: bool = False) -> Graph:
        return TorchGraph(self._module(name), self._device, outputs, reduced_precision and not self.exact)
