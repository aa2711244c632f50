"""DETR as a source of object features in VinVL's form."""

from typing import Any

import torch
from torch import Tensor, nn

from radgloss.networks.backbones import IMAGENET
from radgloss.networks.pretrained import loading
from radgloss.networks.specs import ObjectSpec

# As in VinVL, an image has ten boxes at least, and more where the detector is fairly sure.
_LEAST_BOXES = 10
_SURE = 0.2


def _overlap(low: Tensor, high: Tensor, cells: int) -> Tensor:
    """The share of each span that lies in each cell."""
    edges = torch.linspace(0, 1, cells + 1, device=low.device)
    inside = (torch.minimum(high[..., None], edges[1:]) - torch.maximum(low[..., None], edges[:-1])).clamp(min=0)
    return inside / (inside.sum(2, keepdim=True) + 1e-6)


def region_means(grid: Tensor, boxes: Tensor) -> Tensor:
    """`grid` is batch x width x rows x columns. Boxes are x1, y1, x2, y2, as fractions."""
    left, top, right, bottom = boxes.unbind(2)
    weights = _overlap(top, bottom, grid.shape[2])[..., None] * _overlap(left, right, grid.shape[3])[:, :, None]
    return weights.flatten(2) @ grid.flatten(2).transpose(1, 2)


class Detector(nn.Module):
    """Each box has the mean of the backbone's last grid inside it, its corners, and a 1. Padding is all zero."""

    mean: Tensor
    std: Tensor

    def __init__(self, spec: ObjectSpec) -> None:
        from transformers import DetrForObjectDetection

        super().__init__()
        assert spec.detector
        with loading(spec.detector):
            self.network: Any = DetrForObjectDetection.from_pretrained(spec.detector, attn_implementation="eager")
        self.most = min(spec.most, self.network.config.num_queries)
        for name, values in zip(("mean", "std"), IMAGENET, strict=True):
            self.register_buffer(name, torch.tensor(values) * 255)

    def forward(self, pixels: Tensor) -> dict[str, Tensor]:
        grids: list[Tensor] = []
        with self.network.model.input_projection.register_forward_pre_hook(lambda _, inputs: grids.extend(inputs)):
            found = self.network(pixel_values=((pixels.float() - self.mean) / self.std).permute(0, 3, 1, 2))
        scores, best = found.logits.float().softmax(2)[..., :-1].amax(2).topk(self.most)
        centres, sizes = found.pred_boxes.float().gather(1, best[..., None].expand(-1, -1, 4)).chunk(2, 2)
        boxes = torch.cat([centres - sizes / 2, centres + sizes / 2], 2).clamp(0, 1)
        kept = ((scores >= _SURE) | (torch.arange(self.most, device=pixels.device) < _LEAST_BOXES)).float()[..., None]
        return {"objects": torch.cat([region_means(grids[0].float(), boxes), boxes, kept], 2) * kept}
