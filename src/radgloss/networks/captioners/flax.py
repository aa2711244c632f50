"""Reads a Flax checkpoint, the form that ClinicalT5 is published in, which transformers 5 no longer does."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgpack
import torch

FLAX_WEIGHTS = "flax_model.msgpack"


def _tensor(_code: int, data: bytes) -> torch.Tensor:
    shape, dtype, values = msgpack.unpackb(data)
    return torch.frombuffer(bytearray(values), dtype=getattr(torch, dtype)).reshape(shape)


def _renamed(tree: dict[str, Any], path: str = "") -> Iterator[tuple[str, torch.Tensor]]:
    for name, value in tree.items():
        if isinstance(value, dict):
            yield from _renamed(value, f"{path}{name}.")
        else:
            yield f"{path}{'bias' if name == 'bias' else 'weight'}", value.T.contiguous() if name == "kernel" else value


def read_flax(file: Path) -> dict[str, torch.Tensor]:
    """Under PyTorch's names."""
    return dict(_renamed(msgpack.unpackb(file.read_bytes(), ext_hook=_tensor)))
