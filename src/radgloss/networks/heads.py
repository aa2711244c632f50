"""Heads that read an image's feature vector: their networks."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from radgloss.networks.specs import HeadSpec
from radgloss.networks.standardise import Standardise
from radgloss.networks.typicality import Typicality


class FeedForward(nn.Sequential):
    def start_at(self, frequencies: Tensor) -> None:
        """Starting at each label's base rate saves the epochs otherwise spent learning that labels are rare."""
        self.get_submodule(str(len(self) - 1)).get_parameter("bias").data.copy_(frequencies.logit(1e-5))


def _compact(inputs: int, outputs: int, spec: HeadSpec) -> FeedForward:
    return FeedForward(
        nn.Dropout(spec.dropout / 3),
        nn.Linear(inputs, spec.width),
        nn.GELU(),
        nn.Dropout(spec.dropout),
        nn.Linear(spec.width, outputs),
    )


def _three_layer(inputs: int, outputs: int, spec: HeadSpec) -> FeedForward:
    hidden = [
        layer
        for before, after in ((inputs, spec.width), (spec.width, spec.width // 2))
        for layer in (nn.Linear(before, after), nn.ReLU(), nn.Dropout(spec.dropout))
    ]
    return FeedForward(*hidden, nn.Linear(spec.width // 2, outputs))


def _linear(inputs: int, outputs: int, spec: HeadSpec) -> FeedForward:
    return FeedForward(nn.Linear(inputs, outputs))


class KClipMed(nn.Module):
    """The image attends over itself and its K nearest concepts, and is then compared with every concept."""

    def __init__(self, inputs: int, outputs: int, spec: HeadSpec) -> None:
        super().__init__()
        self.k = min(spec.k, outputs)
        self.project = nn.Linear(inputs, spec.width)
        self.concepts = nn.Parameter(torch.randn(outputs, spec.width) * 0.02)
        self.attention = nn.MultiheadAttention(spec.width, 8, batch_first=True)
        self.norm = nn.LayerNorm(spec.width)
        self.log_scale = nn.Parameter(torch.tensor(math.log(1 / 0.07)))
        self.bias = nn.Parameter(torch.zeros(outputs))

    def start_at(self, frequencies: Tensor) -> None:
        self.bias.data.copy_(frequencies.logit(1e-5))

    def forward(self, features: Tensor) -> Tensor:
        # Unit vectors keep the first logits small; the temperature alone sets their size.
        image, concepts = self.project(features), functional.normalize(self.concepts, dim=1)
        nearest = (image @ concepts.T).topk(self.k).indices
        query = image[:, None]
        context = torch.cat([query, concepts[nearest]], 1)
        fused = self.norm(image + self.attention(query, context, context)[0][:, 0])
        return self.log_scale.exp().clamp(max=100) * functional.normalize(fused, dim=1) @ concepts.T + self.bias


class Neighbours(nn.Module):
    """The nearest training images vote, weighted by similarity. Nothing is learned."""

    memory: Tensor
    centroids: Tensor
    labels: Tensor  # each image's concept numbers, padded with one past the last

    def __init__(self, inputs: int, outputs: int, spec: HeadSpec) -> None:
        super().__init__()
        self.k, self.outputs = spec.k, outputs
        self.remember(torch.zeros(1, inputs), torch.zeros(1, 1, dtype=torch.long))

    def remember(self, features: Tensor, labels: Tensor) -> None:
        self.register_buffer("memory", functional.normalize(features, dim=1))
        self.register_buffer("labels", labels)
        sums = features.new_zeros(self.outputs + 1, features.shape[1])
        for column in labels.T:
            sums.index_add_(0, column, self.memory)
        self.register_buffer("centroids", functional.normalize(sums[:-1], dim=1))

    def forward(self, features: Tensor) -> Tensor:
        query = functional.normalize(features, dim=1)
        similarity, nearest = (query @ self.memory.T).topk(min(self.k, len(self.memory)))
        labels = self.labels[nearest]
        weights = (similarity * 10).softmax(1)[..., None].expand_as(labels)
        votes = features.new_zeros(features.shape[0], self.outputs + 1).scatter_add(
            1, labels.flatten(1), weights.flatten(1)
        )
        # The centroids break ties, and keep a heat map from going blank when the vote is unanimous.
        return votes[:, :-1].logit(1e-3) + 0.25 * query @ self.centroids.T


_NETWORKS = {
    "compact": _compact,
    "linear": _linear,
    "three-layer": _three_layer,
    "kclip": KClipMed,
    "neighbours": Neighbours,
}


class Heads(Standardise):
    """Logits by name, from each head's spec and number of labels."""

    def __init__(self, width: int, heads: Mapping[str, tuple[HeadSpec, int]]) -> None:
        super().__init__(width)
        self.heads: Any = nn.ModuleDict(
            {name: _NETWORKS[spec.kind](width, size, spec) for name, (spec, size) in heads.items()}
        )
        self.read_raw_features = {
            name for name, (spec, _) in heads.items() if spec.kind not in ("compact", "neighbours")
        }
        self.typicality = Typicality(width)

    def forward(self, features: Tensor, names: Sequence[str] = ()) -> dict[str, Tensor]:
        """With `names`, only those heads run, and the domain logit is its head's alone."""
        standard = self.standardised(features)
        outputs = {
            name: self.heads[name](features if name in self.read_raw_features else standard)
            for name in names or self.heads
        }
        outputs["embedding"] = standard
        if not names:
            outputs["domain"] = outputs["domain"] + self.typicality(outputs)
        return outputs
