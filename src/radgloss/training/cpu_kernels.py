"""Quicker forms of the two operations that hold back bfloat16 training on a CPU."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode


def _dropout(values: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """torch draws 64 bits for each value, on one core. Here a draw serves eight, so `p` is rounded to 256ths."""
    if not training or not 0 < (dropped := round(256 * p)) < 256:
        return functional.dropout(values, p, training, inplace)
    draws = torch.empty(-(-values.numel() // 8), dtype=torch.int64).random_(-(2**63), None).view(torch.uint8)
    kept = draws[: values.numel()].view(values.shape).ge_(dropped)
    return values * kept.to(values.dtype).mul_(256 / (256 - dropped))


class _QuickDropout(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return (_dropout if func is functional.dropout else func)(*args, **(kwargs or {}))


@contextmanager
def quick_cpu_kernels() -> Iterator[None]:
    """Fused attention has a very slow backward pass. The plain one is kept from widening its inputs to float32."""
    stayed_narrow = torch.backends.cuda.fp16_bf16_reduction_math_sdp_allowed()  # it governs the CPU too
    torch.backends.cuda.allow_fp16_bf16_reduction_math_sdp(True)
    try:
        with sdpa_kernel(SDPBackend.MATH), _QuickDropout():
            yield
    finally:
        torch.backends.cuda.allow_fp16_bf16_reduction_math_sdp(stayed_narrow)
