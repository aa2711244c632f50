"""Grad-CAM, in PyTorch."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from radgloss.networks.encoders import Encoder


def grad_cam(encoder: Encoder, logit: Callable[[Tensor], Tensor], square: np.ndarray) -> np.ndarray:
    """Read at the last grid. A class token ignores that grid, so there it is the input of the last block."""
    seen: list[Tensor] = []

    def keep(_module: Any, _inputs: Any, output: Any) -> None:
        seen.append(output[0] if isinstance(output, tuple) else output)

    from_class_token = encoder.pooling == "cls"
    hook = encoder.backbone.stages()[-1].register_forward_pre_hook(lambda module, inputs: keep(module, None, inputs))
    with hook, torch.enable_grad():
        summary, grid = encoder.features(torch.from_numpy(square[None]))
        layer = seen[0] if from_class_token else grid
        gradient = torch.autograd.grad(logit(encoder.pool(summary, grid)[:, 0, 0]), layer)[0]
    layer = layer.detach()
    if from_class_token:
        # Tokens share no channel meaning as a convolution's cells do, so each keeps its own gradient.
        side = math.isqrt(layer.shape[1])
        return (gradient * (layer - layer.mean(1, keepdim=True))).sum(2)[0, -side * side :].reshape(side, side).numpy()
    return (gradient.mean((1, 2), keepdim=True) * layer).sum(3)[0].numpy()
