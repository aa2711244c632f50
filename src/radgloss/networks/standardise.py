"""Brings each feature to zero mean and about unit spread."""

import torch
from torch import Tensor, nn


class Standardise(nn.Module):
    centre: Tensor
    spread: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("spread", torch.ones(width))

    def standardise_like(self, vectors: Tensor) -> None:
        spread = vectors.std(0, correction=0)
        self.centre.copy_(vectors.mean(0))
        self.spread.copy_(spread + 0.1 * spread.mean() + 1e-12)

    def standardised(self, vectors: Tensor) -> Tensor:
        return (vectors - self.centre) / self.spread
