"""timm's attention, rewritten for export in the form that OpenVINO fuses into one kernel."""

import copy
from typing import Any

from timm.layers import Attention
from torch import Tensor, nn


class _PlainAttention(nn.Module):
    """Three projections in place of one, with the scale folded into the query's."""

    def __init__(self, original: Any) -> None:
        super().__init__()
        self.heads, self.project, joint = original.num_heads, original.proj, original.qkv
        self.parts = nn.ModuleList()
        for number, scale in enumerate((original.scale, 1, 1)):
            part = nn.Linear(joint.in_features, joint.out_features // 3, joint.bias is not None)
            part.load_state_dict({name: scale * value.chunk(3)[number] for name, value in joint.state_dict().items()})
            self.parts.append(part)

    def forward(self, tokens: Tensor, **_unused_masks: Any) -> Tensor:
        query, key, value = (part(tokens).unflatten(2, (self.heads, -1)) for part in self.parts)
        weights = (query.transpose(1, 2) @ key.permute(0, 2, 3, 1)).softmax(3)
        return self.project((weights @ value.transpose(1, 2)).transpose(1, 2).flatten(2))


def _is_plain(module: Any) -> bool:
    extras = (child for name, child in module.named_children() if name not in ("qkv", "proj"))
    return type(module) is Attention and all(isinstance(extra, nn.Identity | nn.Dropout) for extra in extras)


def with_plain_attention(network: nn.Module) -> nn.Module:
    """A copy that computes the same."""
    network = copy.deepcopy(network)
    for name, module in list(network.named_modules()):
        if _is_plain(module):
            network.set_submodule(name, _PlainAttention(module))
    return network
