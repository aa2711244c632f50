"""A concept that a user added after training: a linear probe on the embedding."""

from collections.abc import Sequence
from typing import Any, Literal, Self

import numpy as np

from radgloss.heads.base import Context, Head, Outputs, Vote
from radgloss.heads.concepts import add_concepts
from radgloss.schema import Concept, Description


class TaughtHead(Head):
    kind: Literal["taught"] = "taught"
    network: None = None
    weights: list[float]
    bias: float

    def logits(self, outputs: Outputs) -> Any:
        embedding = outputs["embedding"]
        as_array = getattr(embedding, "new_tensor", np.array)  # torch, for a gradient
        return embedding @ as_array(self.weights)[:, None] + self.bias

    @classmethod
    def decide(cls, votes: Sequence[Vote[Self]], descriptions: Sequence[Description], context: Context) -> None:
        for head, scores, _ in votes:
            cui = head.labels[0]
            for description, score in zip(descriptions, scores[:, 0].tolist(), strict=True):
                if score >= 0.5:
                    add_concepts(description, [Concept(cui, context.names.get(cui, cui), round(score, 4))])
