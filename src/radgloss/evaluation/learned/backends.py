"""What the model-backed metrics share: loading, precision and batching."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from radgloss.hardware import choose_device, has_fast_bfloat16
from radgloss.networks import pretrained

_TOKENS_PER_BATCH = 2048


def loading(model: str) -> AbstractContextManager[None]:
    return pretrained.loading(model, ". --metric-model METRIC=NAME takes another")


class Backend:
    def __init__(self, device: str, exact: bool) -> None:
        self.device = choose_device(device)
        self.dtype = torch.bfloat16 if not exact and has_fast_bfloat16(self.device) else torch.float32
        self.precision = str(self.dtype).removeprefix("torch.")

    def prepare(self, network: Any) -> Any:
        """Only the matrix products lose precision. Rounding the norms and embeddings too would bias the scores."""
        for layer in network.float().modules():
            if isinstance(layer, torch.nn.Linear):
                layer.to(self.dtype)
        for name, weight in network.named_parameters():
            if name.endswith(("q_bias", "v_bias")):  # DeBERTa v1 masks with the least number of its queries' type
                weight.data = weight.data.to(self.dtype)
        return network.to(self.device).eval().requires_grad_(False)

    @contextmanager
    def running(self) -> Iterator[None]:
        with torch.inference_mode(), torch.autocast(self.device.type, torch.bfloat16, self.dtype != torch.float32):
            yield

    def padded(self, rows: Sequence[Sequence[int]], padding: int = 0) -> Tensor:
        return pad_sequence([torch.tensor(row) for row in rows], batch_first=True, padding_value=padding).to(
            self.device
        )

    def inputs(self, rows: Sequence[Sequence[int]], padding: int = 0) -> dict[str, Tensor]:
        return {
            "input_ids": self.padded(rows, padding),
            "attention_mask": self.padded([[1] * len(row) for row in rows]),
        }


def length_batches(rows: Sequence[Sequence[int]]) -> list[list[int]]:
    """Row numbers in groups of about one length and a fixed number of tokens, so little is spent on padding."""
    batches: list[list[int]] = []
    for number in sorted(range(len(rows)), key=lambda number: -len(rows[number])):
        longest = len(rows[batches[-1][0]]) if batches else 0
        if not batches or (len(batches[-1]) + 1) * longest > _TOKENS_PER_BATCH or len(rows[number]) < 0.75 * longest:
            batches.append([])
        batches[-1].append(number)
    return batches
