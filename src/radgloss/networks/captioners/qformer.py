"""The Q-Former of BLIP-2 (Li et al., 2023), and its first-stage objectives."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from radgloss.networks.specs import QFormerSpec

_HEAD_WIDTH = 64
_CONTRAST_WIDTH = 256


def _feed_forward(width: int, dropout: float) -> nn.Module:
    return nn.Sequential(
        nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width), nn.Dropout(dropout)
    )


class _Attention(nn.Module):
    def __init__(self, width: int, source_width: int, dropout: float) -> None:
        super().__init__()
        self.heads = math.gcd(width, max(1, width // _HEAD_WIDTH))
        self.norm, self.query = nn.LayerNorm(width), nn.Linear(width, width)
        self.key, self.value = nn.Linear(source_width, width), nn.Linear(source_width, width)
        self.out = nn.Sequential(nn.Linear(width, width), nn.Dropout(dropout))

    def forward(self, hidden: Tensor, source: Tensor | None = None, allowed: Tensor | None = None) -> Tensor:
        normed = self.norm(hidden)
        source = normed if source is None else source
        parts = self.query(normed), self.key(source), self.value(source)
        query, key, value = (part.unflatten(2, (self.heads, -1)).transpose(1, 2) for part in parts)
        mixed = functional.scaled_dot_product_attention(query, key, value, allowed)
        return hidden + self.out(mixed.transpose(1, 2).flatten(2))


class _Layer(nn.Module):
    def __init__(self, width: int, image_width: int | None, dropout: float) -> None:
        super().__init__()
        self.mix = _Attention(width, width, dropout)
        self.look = _Attention(width, image_width, dropout) if image_width else None
        self.feed = _feed_forward(width, dropout)

    def read(self, queries: Tensor, image: Tensor) -> Tensor:
        queries = self.look(queries, image) if self.look else queries
        return queries + self.feed(queries)


class QFormer(nn.Module):
    """Learned queries attend to each other, and in every other layer to the image."""

    def __init__(self, spec: QFormerSpec, image_width: int, dropout: float) -> None:
        super().__init__()
        self.queries = nn.Parameter(torch.randn(1, spec.queries, spec.width) * 0.1)
        self.layers = nn.ModuleList(
            _Layer(spec.width, None if number % 2 else image_width, dropout) for number in range(spec.layers)
        )
        self.norm = nn.LayerNorm(spec.width)

    def forward(self, image: Tensor) -> Tensor:
        queries = self.queries.expand(image.shape[0], -1, -1)
        layer: _Layer
        for layer in self.layers:  # type: ignore[assignment]
            queries = layer.read(layer.mix(queries), image)
        return self.norm(queries)


class FirstStage(nn.Module):
    """A text side that shares the Q-Former's self-attention. Each objective masks that attention in its own way."""

    def __init__(self, qformer: QFormer, subwords: int, most_tokens: int, dropout: float) -> None:
        super().__init__()
        _, self.count, width = qformer.queries.shape
        self.qformer = qformer
        self.embed = nn.Parameter(torch.randn(subwords, width) * 0.05)
        self.places = nn.Parameter(torch.randn(most_tokens, width) * 0.02)
        self.feeds = nn.ModuleList(_feed_forward(width, dropout) for _ in qformer.layers)
        self.norm, self.match = nn.LayerNorm(width), nn.Linear(width, 1)
        self.image_direction, self.text_direction = nn.Linear(width, _CONTRAST_WIDTH), nn.Linear(width, _CONTRAST_WIDTH)
        self.log_scale = nn.Parameter(torch.tensor(math.log(1 / 0.07)))

    def _both(self, image: Tensor, text: Tensor, present: Tensor, objective: str) -> tuple[Tensor, Tensor]:
        place = torch.arange(self.count + text.shape[1], device=text.device)
        is_text = place >= self.count
        allowed = {
            "contrast": is_text[:, None] == is_text,
            "match": torch.ones_like(is_text[:, None] & is_text),
            "generate": ~is_text | (place[:, None] >= place),
        }[objective] & functional.pad(present, (self.count, 0), value=True)[:, None, None]
        queries, words = self.qformer.queries.expand(len(text), -1, -1), self.embed[text] + self.places[: text.shape[1]]
        layer: _Layer
        for layer, feed in zip(self.qformer.layers, self.feeds, strict=True):  # type: ignore[assignment]
            mixed = layer.mix(torch.cat([queries, words], 1), allowed=allowed)
            queries, words = layer.read(mixed[:, : self.count], image), mixed[:, self.count :]
            words = words + feed(words)
        return self.qformer.norm(queries), self.norm(words)

    def forward(self, image: Tensor, previous: Tensor, following: Tensor) -> dict[str, Tensor]:
        """The three losses. `following` is negative where it is padding."""
        present, own = following >= 0, torch.arange(len(image), device=image.device)
        words = self._both(image, previous, present, "generate")[1]
        losses = {"generate": functional.cross_entropy((words[present] @ self.embed.T).float(), following[present])}
        if len(image) == 1:
            return losses

        queries, words = self._both(image, previous, present, "contrast")
        images = functional.normalize(self.image_direction(queries).float(), dim=2)
        texts = functional.normalize(self.text_direction(words[:, 0]).float(), dim=1)
        similarity = (images @ texts.T).amax(1).float() * self.log_scale.exp().clamp(max=100)
        losses["contrast"] = functional.cross_entropy(torch.cat([similarity, similarity.T]), own.repeat(2))

        rivals = similarity.detach().clone().fill_diagonal_(-math.inf)
        hard_text, hard_image = (side.softmax(1).multinomial(1)[:, 0] for side in (rivals, rivals.T))
        image_rows, text_rows = torch.cat([own, own, hard_image]), torch.cat([own, hard_text, own])
        queries = self._both(image[image_rows], previous[text_rows], present[text_rows], "match")[0]
        verdicts = self.match(queries).mean((1, 2)).float()
        losses["match"] = functional.binary_cross_entropy_with_logits(verdicts, (image_rows == text_rows).float())
        return losses
