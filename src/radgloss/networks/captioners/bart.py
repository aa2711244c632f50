"""A BART captioner as two graphs for export.

Attention projects the query back through the key weights and mixes the unprojected states, which gives the same result.
So no keys or values are stored, and all of an image's beams read one copy of its states.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from radgloss.networks.captioners.language import LanguageCaptioner


class BartContextGraph(nn.Module):
    def __init__(self, captioner: LanguageCaptioner) -> None:
        super().__init__()
        self.captioner = captioner

    def forward(
        self, tokens: Tensor, text: Tensor, order: Tensor, mask: Tensor, objects: Tensor | None = None
    ) -> dict[str, Tensor]:
        prefix = self.captioner.prefix(tokens, text, order, objects)
        return {"memory": self.captioner.model.get_encoder()(inputs_embeds=prefix, attention_mask=mask)[0]}


class _Attention(nn.Module):
    keys: Tensor
    values: Tensor

    def __init__(self, original: Any) -> None:
        super().__init__()
        self.heads, self.query, self.out = original.num_heads, original.q_proj, original.out_proj
        keys, values = (
            part.weight.detach().unflatten(0, (self.heads, -1)) for part in (original.k_proj, original.v_proj)
        )
        self.register_buffer("keys", keys * original.scaling)  # the key's bias is the same for all, so it cancels
        self.register_buffer("values", values.transpose(1, 2).contiguous())
        self.value_bias = original.v_proj.bias

    def forward(self, hidden: Tensor, states: Tensor, penalty: Tensor | None = None) -> Tensor:
        """`hidden` is rows x width. `states` is groups x length x width, and equally many rows read each group."""
        width = hidden.shape[1]
        probes = (self.query(hidden).unflatten(1, (self.heads, -1)).transpose(0, 1) @ self.keys).transpose(0, 1)
        scores = probes.reshape(states.shape[0], -1, width) @ states.transpose(1, 2)
        mixed = (scores if penalty is None else scores + penalty).softmax(2) @ states
        values = mixed.reshape(-1, self.heads, width).transpose(0, 1) @ self.values
        return self.out(values.transpose(0, 1).flatten(1) + self.value_bias)


class BartStepGraph(nn.Module):
    """One token. `past` is layers x images x beams x length x width: each layer's earlier inputs, after one blank."""

    embeddings: Tensor
    outputs: Tensor
    output_bias: Tensor

    def __init__(self, captioner: LanguageCaptioner) -> None:
        super().__init__()
        model, head = captioner.model, captioner.model.get_output_embeddings()
        decoder = model.get_decoder()
        self.layers, self.places, self.norm = decoder.layers, decoder.embed_positions, decoder.layernorm_embedding
        self.own = nn.ModuleList(_Attention(layer.self_attn) for layer in self.layers)
        self.cross = nn.ModuleList(_Attention(layer.encoder_attn) for layer in self.layers)
        self.register_buffer("embeddings", decoder.embed_tokens(captioner.read_as).detach())
        self.register_buffer("outputs", head.weight[head.chosen].detach())
        self.register_buffer("output_bias", model.final_logits_bias[0].detach())

    def forward(self, previous: Tensor, place: Tensor, past: Tensor, memory: Tensor, mask: Tensor) -> dict[str, Tensor]:
        hidden = self.norm(self.embeddings[previous.flatten()] + self.places.weight[place + self.places.offset])
        penalty, inputs = (mask[:, None].float() - 1) * 1e9, []
        for layer, own, cross, earlier in zip(self.layers, self.own, self.cross, past.unbind(0), strict=True):
            inputs.append(hidden)
            states = torch.cat([earlier.flatten(0, 1), hidden[:, None]], 1)
            blank = (torch.arange(states.shape[1]) == 0).float() * -1e9
            hidden = layer.self_attn_layer_norm(hidden + own(hidden, states, blank))
            hidden = layer.encoder_attn_layer_norm(hidden + cross(hidden, memory, penalty))
            hidden = layer.final_layer_norm(hidden + layer.fc2(layer.activation_fn(layer.fc1(hidden))))
        logits = functional.linear(hidden, self.outputs, self.output_bias)
        return {"log_probabilities": logits.log_softmax(1), "inputs": torch.stack(inputs)}
