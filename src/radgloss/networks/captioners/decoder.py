"""The compact caption decoder: one LSTM layer over whole words, reading the image and its concepts at every step."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from radgloss.networks.specs import DecoderSpec


class CompactDecoder(nn.Module):
    def __init__(self, spec: DecoderSpec, features: int, concepts: int, words: int) -> None:
        super().__init__()
        self.read_image = nn.Sequential(nn.Dropout(spec.dropout), nn.Linear(features, spec.word_width, bias=False))
        self.read_concepts = nn.Linear(concepts + 1, spec.word_width)
        self.embed = nn.Embedding(words, spec.word_width)
        nn.init.normal_(self.embed.weight, std=0.1)
        self.lstm = nn.LSTM(2 * spec.word_width, spec.width, batch_first=True)
        self.project = nn.Linear(spec.width, spec.word_width)
        self.bias = nn.Parameter(torch.zeros(words))
        self.dropout = nn.Dropout(spec.dropout)

    def context(self, embedding: Tensor, concepts: Tensor) -> Tensor:
        """`concepts` ends with a flag that is 1 when there is an image; text without one trains the decoder too."""
        return torch.tanh(self.read_image(embedding) + self.read_concepts(concepts))

    def word_logits(self, hidden: Tensor, context: Tensor) -> Tensor:
        return functional.linear(self.project(self.dropout(hidden)) + context, self.embed.weight, self.bias)

    def forward(self, embedding: Tensor, concepts: Tensor, previous: Tensor) -> Tensor:
        context = self.context(embedding, concepts)[:, None].expand(-1, previous.shape[1], -1)
        hidden, _ = self.lstm(torch.cat([self.dropout(self.embed(previous)), context], 2))
        return self.word_logits(hidden, context)


class ContextGraph(nn.Module):
    def __init__(self, decoder: CompactDecoder) -> None:
        super().__init__()
        self.decoder = decoder

    def forward(self, embedding: Tensor, concepts: Tensor) -> dict[str, Tensor]:
        context = self.decoder.context(embedding, concepts)
        return {"state": functional.pad(context, (0, 2 * self.decoder.lstm.hidden_size))}


class StepGraph(nn.Module):
    """One word. The state is a single row (context, hidden, cell), so a search reorders it by indexing."""

    def __init__(self, decoder: CompactDecoder) -> None:
        super().__init__()
        self.decoder = decoder

    def forward(self, state: Tensor, previous: Tensor) -> dict[str, Tensor]:
        decoder, lstm = self.decoder, self.decoder.lstm
        context, hidden, cell = state.split([decoder.embed.embedding_dim, lstm.hidden_size, lstm.hidden_size], 1)
        input_weight, hidden_weight, input_bias, hidden_bias = lstm.parameters()
        gates = functional.linear(torch.cat([decoder.embed(previous), context], 1), input_weight, input_bias)
        admit, keep, candidate, emit = (gates + functional.linear(hidden, hidden_weight, hidden_bias)).chunk(4, 1)
        cell = keep.sigmoid() * cell + admit.sigmoid() * candidate.tanh()
        hidden = emit.sigmoid() * cell.tanh()
        return {
            "log_probabilities": decoder.word_logits(hidden, context).log_softmax(1),
            "next_state": torch.cat([context, hidden, cell], 1),
        }
