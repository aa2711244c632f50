"""Which device and precision torch should use here."""

import torch

from radgloss.errors import UsageError


def choose_device(name: str = "auto") -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name.partition(":")[0] not in ("cpu", "cuda"):
        raise UsageError(f"unknown device {name!r}; choose cpu or cuda")
    if name != "cpu" and not torch.cuda.is_available():
        raise UsageError("device cuda was asked for, but PyTorch finds no GPU")
    return torch.device(name)


def has_fast_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu._is_avx512_bf16_supported())
