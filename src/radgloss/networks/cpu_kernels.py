"""Quicker forms of the two operations that hold back bfloat16 training on a CPU."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

_MASKED = -1e9


def _dropout(values: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """torch draws 64 bits for each value, on one core. Here a draw serves eight, so `p` is rounded to 256ths."""
    if not training or not 0 < (dropped := round(256 * p)) < 256:
        return functional.dropout(values, p, training, inplace)
    draws = torch.empty(-(-values.numel() // 8), dtype=torch.int64).random_(-(2**63), None).view(torch.uint8)
    kept = draws[: values.numel()].view(values.shape).ge_(dropped)
    return values * kept.to(values.dtype).mul_(256 / (256 - dropped))


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """torch's fused attention has a very slow backward pass, and its plain one widens everything to float32."""
    if enable_gqa:
        key, value = (part.repeat_interleave(query.shape[-3] // part.shape[-3], -3) for part in (key, value))
    scores = query * (scale or query.shape[-1] ** -0.5) @ key.mT
    if is_causal:
        attn_mask = torch.ones(scores.shape[-2:], dtype=torch.bool).tril()
    if attn_mask is not None:
        # Finite, so that a row of padding, which may attend to nothing, does not become NaN.
        penalty = ~attn_mask * _MASKED if attn_mask.dtype == torch.bool else attn_mask.clamp(min=_MASKED)
        scores = scores + penalty.to(scores.dtype)
    return _dropout(scores.softmax(-1), dropout_p) @ value


class QuickCpuKernels(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return _REPLACED.get(func, func)(*args, **(kwargs or {}))


_REPLACED: dict[Any, Any] = {functional.dropout: _dropout, functional.scaled_dot_product_attention: _attention}
