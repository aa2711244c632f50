"""What the decoders learn from, and the losses that the one loop minimises."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from radgloss.captions.decoding import END
from radgloss.captions.prefix import Tokenizer, arrange, prompt_text
from radgloss.captions.writers import CompactInputs
from radgloss.datasets.examples import Example
from radgloss.networks.captioners.decoder import CompactDecoder
from radgloss.networks.captioners.language import LanguageCaptioner
from radgloss.networks.captioners.qformer import FirstStage
from radgloss.networks.specs import LanguageSpec
from radgloss.networks.standardise import Standardise
from radgloss.threads import batched
from radgloss.training.loop import RandomFor
from radgloss.training.presets import Schedule

_PADDING = -100
_TYPICAL_LENGTH = 20  # a fixed divisor, so that every token weighs the same in every batch

Batch = dict[str, np.ndarray]


@dataclass
class SplitInputs:
    """Train or valid. Examples past the end of `embeddings` are text without an image."""

    examples: Sequence[Example]
    embeddings: np.ndarray
    similar: Sequence[Sequence[str]]
    targets: dict[int, list[int]]  # by row, for those that have a caption; with END unless it was cut
    tokens: Any = None
    objects: Any = None


class CaptionTask:
    label = "Captioner"
    module: nn.Module

    def __init__(self, train: SplitInputs, valid: SplitInputs, share_shown: dict[str, float]) -> None:
        self.splits = {"train": train, "valid": valid if valid.targets else train}
        self.size, self._share_shown = len(train.targets), share_shown

    def inputs(self, split: SplitInputs, rows: np.ndarray, concepts: list[list[str]]) -> Batch:
        raise NotImplementedError

    def rates(self, schedule: Schedule) -> list[tuple[nn.Parameter, float]]:
        return [(weight, schedule.learning_rate) for weight in self.module.parameters() if weight.requires_grad]

    def plans(self, size: int, random: np.random.Generator) -> list[np.ndarray]:
        # Batches of roughly one length waste little on padding, yet still differ from epoch to epoch.
        targets = self.splits["train"].targets
        groups = list(batched(sorted(targets, key=lambda row: len(targets[row]) * random.uniform(0.6, 1.4)), size))
        return [np.array(groups[at]) for at in random.permutation(len(groups))]

    def _shown(self, example: Example, random: np.random.Generator) -> list[str]:
        return [cui for cui in example.cuis or () if random.random() < self._share_shown.get(cui, 0)]

    def load(self, rows: np.ndarray, random_for: RandomFor, name: str = "train") -> Batch:
        split = self.splits[name]
        following = np.full((len(rows), max(len(split.targets[row]) for row in rows)), _PADDING)
        for target, row in zip(following, rows, strict=True):
            target[: len(split.targets[row])] = split.targets[row]
        previous = np.column_stack([np.full(len(rows), END), following[:, :-1].clip(0)])
        concepts = [self._shown(split.examples[row], random_for(row)) for row in rows]
        return self.inputs(split, rows, concepts) | {"previous": previous, "following": following}

    def tensors(self, batch: Batch) -> dict[str, Tensor]:
        device = next(self.module.parameters()).device
        return {name: torch.from_numpy(values).to(device) for name, values in batch.items()}

    def loss(self, batch: Batch) -> Tensor:
        inputs = self.tensors(batch)
        following = inputs.pop("following")
        logits = self.module(**inputs).flatten(0, 1).float()
        return functional.cross_entropy(logits, following.flatten(), reduction="sum") / (
            _TYPICAL_LENGTH * len(following)
        )

    def validate(self) -> dict[str, float]:
        targets, total = self.splits["valid"].targets, 0.0
        for rows in batched(sorted(targets, key=lambda row: len(targets[row])), 32):
            total += len(rows) * float(self.loss(self.load(np.array(rows), np.random.default_rng, "valid")))
        return {"loss": total * _TYPICAL_LENGTH / sum(map(len, targets.values()))}


class CompactTask(CaptionTask):
    def __init__(self, decoder: CompactDecoder, inputs: CompactInputs, *data: Any) -> None:
        super().__init__(*data)
        self.module, self._inputs = decoder, inputs

    def inputs(self, split: SplitInputs, rows: np.ndarray, concepts: list[list[str]]) -> Batch:
        has_image = rows < len(split.embeddings)
        shown = self._inputs(concepts, [split.similar[row] if row < len(split.similar) else () for row in rows])
        shown[:, -1] = has_image
        return {"embedding": split.embeddings[np.where(has_image, rows, 0)] * has_image[:, None], "concepts": shown}


class LanguageTask(CaptionTask):
    def __init__(
        self, captioner: LanguageCaptioner, spec: LanguageSpec, tokenizer: Tokenizer, names: dict[str, str], *data: Any
    ) -> None:
        super().__init__(*data)
        self.module = self.captioner = captioner
        self._spec, self._tokenizer, self._names = spec, tokenizer, names

    def rates(self, schedule: Schedule) -> list[tuple[nn.Parameter, float]]:
        pretrained, slower = set(self.captioner.model.parameters()), schedule.pretrained_learning_rate
        return [
            (weight, slower if slower and weight in pretrained else rate) for weight, rate in super().rates(schedule)
        ]

    def inputs(self, split: SplitInputs, rows: np.ndarray, concepts: list[list[str]]) -> Batch:
        texts = []
        for row, cuis in zip(rows, concepts, strict=True):
            prompt, names = split.examples[row].prompt or self._spec.prompt, [self._names.get(cui, cui) for cui in cuis]
            texts.append(self._tokenizer.encode(prompt_text(prompt, names, split.similar[row])))
        objects = None if split.objects is None else split.objects[rows]
        return arrange(self._spec, split.tokens[rows], objects, texts, self.captioner.is_causal)


class FirstStageTask(CaptionTask):
    label = "Q-Former"

    def __init__(self, stage: FirstStage, standardise: Standardise, train: SplitInputs, valid: SplitInputs) -> None:
        super().__init__(train, valid, {})
        self.module, self._standardise = stage, standardise.standardised

    def plans(self, size: int, random: np.random.Generator) -> list[np.ndarray]:
        return [np.array(rows) for rows in batched(random.permutation(list(self.splits["train"].targets)), size)]

    def inputs(self, split: SplitInputs, rows: np.ndarray, concepts: list[list[str]]) -> Batch:
        return {"tokens": split.tokens[rows].astype(np.float32)}

    def loss(self, batch: Batch) -> Tensor:
        inputs = self.tensors(batch)
        return torch.stack([*self.module(self._standardise(inputs.pop("tokens")), **inputs).values()]).sum()
