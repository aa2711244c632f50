"""A backbone with its input scaling and pooling."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from radgloss.errors import UsageError
from radgloss.networks.backbones import Architecture, build_backbone
from radgloss.networks.specs import EncoderSpec


def _mean(grid: Tensor) -> Tensor:
    return grid.mean((1, 2), keepdim=True)


def _mean_without_each_cell(grid: Tensor) -> Tensor:
    return (grid.sum((1, 2), keepdim=True) - grid) / max(1, grid.shape[1] * grid.shape[2] - 1)


class Encoder(nn.Module):
    """Square 8-bit RGB pixels in, one vector an image out."""

    mean: Tensor
    scale: Tensor

    def __init__(self, spec: EncoderSpec, architecture: Architecture | None = None) -> None:
        super().__init__()
        self.pooling = spec.pooling
        self.backbone = build_backbone(spec, architecture)
        mean, std = (torch.tensor(values).float() * 255 for values in self.backbone.mean_and_std)
        self.register_buffer("mean", mean)
        self.register_buffer("scale", 1 / std)
        self.gem_power = nn.Parameter(torch.tensor(3.0)) if spec.pooling == "gem" else None
        with torch.no_grad():
            self.width = int(self.eval()(torch.zeros(1, spec.size, spec.size, 3, dtype=torch.uint8)).shape[1])

    def features(self, pixels: Tensor) -> tuple[Tensor | None, Tensor]:
        # The permuted view is channels-last in memory, which is what convolutions run fastest on.
        return self.backbone(((pixels.float() - self.mean) * self.scale).permute(0, 3, 1, 2))

    def pool(self, summary: Tensor | None, grid: Tensor, average: Callable[[Tensor], Tensor] = _mean) -> Tensor:
        if self.gem_power is not None:
            return average(grid.float().clamp(min=1e-6).pow(self.gem_power)).pow(1 / self.gem_power)
        mean = average(grid.float())
        if self.pooling == "mean":
            return mean
        if summary is None:
            raise UsageError(f"this encoder has no class token, so encoder.pooling cannot be {self.pooling}; use mean")
        summary = summary.float()[:, None, None].expand(-1, mean.shape[1], mean.shape[2], -1)
        return summary if self.pooling == "cls" else torch.cat([summary, mean], 3)

    def forward(self, pixels: Tensor) -> Tensor:
        return self.pool(*self.features(pixels))[:, 0, 0]

    def tune_last(self, blocks: int) -> None:
        """Freezes all that comes before the last few blocks."""
        first = next(self.backbone.stages()[-blocks:][0].parameters())
        tuned = False
        for weight in self.backbone.parameters():
            tuned = tuned or weight is first
            weight.requires_grad_(tuned)


class EncoderGraph(nn.Module):
    """What is exported: the pooled vector, that vector without each cell for heat maps, and tokens for captions."""

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, pixels: Tensor) -> dict[str, Tensor]:
        summary, grid = self.encoder.features(pixels)
        cells = grid.flatten(1, 2)
        if summary is not None and summary.shape[1] == cells.shape[2]:
            cells = torch.cat([summary[:, None], cells], 1)
        return {
            "tokens": cells,
            "features": self.encoder.pool(summary, grid)[:, 0, 0],
            "without_cell": self.encoder.pool(summary, grid, _mean_without_each_cell),
        }
