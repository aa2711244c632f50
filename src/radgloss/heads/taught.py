"""A concept or a label that a user added after training: a linear probe on the embedding."""

from collections.abc import Sequence
from typing import Any, Literal, Self

import numpy as np

from radgloss.heads.base import Context, Head, Outputs, Vote
from radgloss.heads.concepts import add_concepts
from radgloss.schema import Attribute, Concept, Description


class TaughtHead(Head):
    kind: Literal["taught"] = "taught"
    network: None = None
    weights: list[float]
    bias: float
    is_attribute: bool = False  # a yes or a no under its own name, from the embedding as a unit vector

    def logits(self, outputs: Outputs) -> Any:
        embedding = outputs["embedding"]
        as_array = getattr(embedding, "new_tensor", np.array)  # torch, for a gradient
        length = (embedding**2).sum(1)[:, None] ** 0.5 if self.is_attribute else 1
        return embedding / length @ as_array(self.weights)[:, None] + self.bias

    @classmethod
    def decide(cls, votes: Sequence[Vote[Self]], descriptions: Sequence[Description], context: Context) -> None:
        for head, scores, _ in votes:
            label = head.labels[0]
            for description, score in zip(descriptions, scores[:, 0].tolist(), strict=True):
                if head.is_attribute:
                    description.attributes[label] = Attribute(
                        "yes" if score >= 0.5 else "no", round(max(score, 1 - score), 4)
                    )
                elif score >= 0.5:
                    add_concepts(description, [Concept(label, context.names.get(label, label), round(score, 4))])
