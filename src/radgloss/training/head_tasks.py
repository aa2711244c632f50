"""Training the heads: on cached features, or together with the encoder."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from radgloss.cases.reader import read_image
from radgloss.datasets.examples import Example
from radgloss.f1 import f1
from radgloss.heads.base import Head, Targets
from radgloss.heads.rules import THRESHOLD_GRID
from radgloss.networks.encoders import Encoder
from radgloss.networks.heads import Heads
from radgloss.ontology.attributes import kind_of
from radgloss.preprocessing.steps import prepare
from radgloss.threads import batched, ordered_map
from radgloss.training.augmentation.changes import augment
from radgloss.training.loop import RandomFor
from radgloss.training.presets import Preset, Schedule

_RARE_SHARE = 0.025  # of the images; a rarer value is drawn more often
_MOST_REPEATS = 5
_LARGE_GROUP = 20


class Batch(NamedTuple):
    rows: np.ndarray
    inputs: np.ndarray
    examples: list[Example]  # as augmentation left them
    targets: list[Targets]


def draw_rates(examples: Sequence[Example]) -> np.ndarray:
    """How often each example is drawn in an epoch: by the square root of how rare it is."""
    labels = [
        [(name, value) for name, values in each.attributes.items() if not kind_of(name).several for value in values]
        for each in examples
    ]
    counts, groups = Counter(label for own in labels for label in own), Counter(each.group for each in examples)
    rarity = np.array([max([1, *(_RARE_SHARE * len(examples) / counts[label] for label in own)]) for own in labels])
    crowding = np.array([groups[each.group] / _LARGE_GROUP if each.group else 1 for each in examples])
    return np.sqrt(rarity).clip(max=_MOST_REPEATS) / np.sqrt(crowding.clip(min=1))


class _HeadTask:
    """`examples` has the splits "train" and "valid"."""

    label: str
    module: nn.Module

    def __init__(
        self, network: Heads, heads: Sequence[Head], examples: Mapping[str, list[Example]], preset: Preset
    ) -> None:
        self.network, self.heads, self.examples, self.preset = network, heads, examples, preset
        self.device, self.names = network.centre.device, [head.name for head in heads]
        train = examples["train"]
        self.rates_of_draw = np.array(
            [any(head.labels_of(each) is not None for head in heads) for each in train], float
        )

    @property
    def size(self) -> int:
        return round(self.rates_of_draw.sum())

    def inputs(self, split: str, draws: np.ndarray, random_for: RandomFor | None) -> tuple[np.ndarray, list[Example]]:
        raise NotImplementedError

    def features(self, inputs: Tensor) -> Tensor:
        return inputs.float()

    def rates(self, schedule: Schedule) -> list[tuple[nn.Parameter, float]]:
        return [
            (weight, schedule.learning_rate) for name in self.names for weight in self.network.heads[name].parameters()
        ]

    def plans(self, size: int, random: np.random.Generator) -> list[np.ndarray]:
        """A row's second draw is the row plus the number of rows, so that it is augmented anew."""
        ends = self.rates_of_draw.cumsum()
        rows = np.searchsorted(ends, (np.arange(self.size) + random.random()) * ends[-1] / self.size)
        draws = rows + len(ends) * (np.arange(self.size) - np.searchsorted(rows, rows))
        # Even sizes: batch norm cannot learn from a last batch of one.
        return np.array_split(random.permutation(draws), -(-self.size // size))

    def load(self, rows: np.ndarray, random_for: RandomFor | None, split: str = "train") -> Batch:
        inputs, examples = self.inputs(split, rows, random_for)
        return Batch(
            rows % len(self.examples[split]), inputs, examples, [head.targets(examples) for head in self.heads]
        )

    def _outputs(self, batch: Batch) -> dict[str, Tensor]:
        features = self.features(torch.from_numpy(batch.inputs).to(self.device))
        return {name: values.float() for name, values in self.network(features, self.names).items()}

    def _loss(self, batch: Batch, outputs: Mapping[str, Tensor]) -> Tensor:
        losses = []
        for head, targets in zip(self.heads, batch.targets, strict=True):
            truth, known = (torch.from_numpy(part).to(self.device) for part in targets)
            losses.append(head.loss(outputs[head.name][known], truth[known].float(), self.preset.loss))
        return torch.stack(losses).sum() / len(batch.rows)

    def loss(self, batch: Batch) -> Tensor:
        return self._loss(batch, self._outputs(batch))

    def validate(self) -> dict[str, float]:
        count, loss, counts = len(self.examples["valid"]), 0.0, np.zeros((3, len(THRESHOLD_GRID)))
        for batch in ordered_map(lambda rows: self.load(np.array(rows), None, "valid"), batched(range(count), 32)):
            outputs = self._outputs(batch)
            loss += float(self._loss(batch, outputs)) * len(batch.rows) / count
            if "concepts" in self.names:
                truth, known = batch.targets[self.names.index("concepts")]
                chosen = outputs["concepts"].sigmoid().cpu().numpy() * known[:, None] >= THRESHOLD_GRID[:, None, None]
                true = sum(len(example.cuis or ()) for example in batch.examples)
                counts += np.broadcast_arrays((chosen & truth).sum((1, 2)), chosen.sum((1, 2)), true)
        return {"loss": loss} | ({"micro-f1": float(f1(*counts).max())} if counts.any() else {})


class CachedFeatureTask(_HeadTask):
    label = "Heads"

    def __init__(
        self,
        network: Heads,
        heads: Sequence[Head],
        examples: Mapping[str, list[Example]],
        preset: Preset,
        features: Mapping[str, np.ndarray],
    ) -> None:
        super().__init__(network, heads, examples, preset)
        self.module, self._features = network, features

    def inputs(self, split: str, draws: np.ndarray, random_for: RandomFor | None) -> tuple[np.ndarray, list[Example]]:
        return self._features[split][draws], [self.examples[split][row] for row in draws]


class FineTuningTask(_HeadTask):
    label = "Encoder"

    def __init__(
        self,
        network: Heads,
        heads: Sequence[Head],
        examples: Mapping[str, list[Example]],
        preset: Preset,
        encoder: Encoder,
        teacher_features: np.ndarray | None = None,
    ) -> None:
        assert preset.tuning
        self.tuning, self.encoder = preset.tuning, encoder
        super().__init__(network, [head for head in heads if self.tuning.joint or head.tunes_encoder], examples, preset)
        self.module = nn.ModuleList([encoder, network]).to(memory_format=torch.channels_last)
        if self.tuning.balance:
            self.rates_of_draw *= draw_rates(examples["train"])
        if self.tuning.blocks != "all":
            encoder.tune_last(self.tuning.blocks)
        self._teacher, self._to_teacher = None, nn.Sequential()
        if teacher_features is not None:
            self._teacher = (teacher_features - teacher_features.mean(0)) / (teacher_features.std(0) + 1e-6)
            self.module.append(
                self._to_teacher.append(nn.Linear(encoder.width, self._teacher.shape[1])).to(self.device)
            )

    def inputs(self, split: str, draws: np.ndarray, random_for: RandomFor | None) -> tuple[np.ndarray, list[Example]]:
        spec, listed, squares, examples = self.preset.encoder, self.examples[split], [], []
        for draw in draws:
            example = listed[draw % len(listed)]
            pixels = read_image(example.image).pixels
            if random_for and self.tuning.augment:
                pixels, example = augment(pixels, example, random_for(draw))
            squares.append(prepare(pixels, spec.steps, spec.size))
            examples.append(example)
        return np.stack(squares), examples

    def features(self, inputs: Tensor) -> Tensor:
        return self.encoder(inputs)

    def loss(self, batch: Batch) -> Tensor:
        loss = self._loss(batch, outputs := self._outputs(batch))
        if self._teacher is None:
            return loss
        seen = [example.source is not None for example in batch.examples]  # the teacher never saw a made-up scan
        wanted = torch.from_numpy(self._teacher[batch.rows[seen]]).to(self.device)
        error = functional.mse_loss(self._to_teacher(outputs["embedding"][seen]).float(), wanted, reduction="sum")
        return loss + self.tuning.teacher_weight * error / (len(seen) * wanted.shape[1])

    def rates(self, schedule: Schedule) -> list[tuple[nn.Parameter, float]]:
        stages = self.encoder.backbone.stages()
        from_last = {weight: len(stages) - 1 - at for at, stage in enumerate(stages) for weight in stage.parameters()}
        peak, depth, rates = schedule.pretrained_learning_rate or schedule.learning_rate, len(stages), []
        for weight in self.encoder.backbone.parameters():
            depth = from_last.get(weight, depth)  # a stem sits below the first stage, a final norm with the last
            if weight.requires_grad:
                rates.append((weight, peak * schedule.layer_decay**depth))
        new = [*self.encoder.parameters(recurse=False), *self._to_teacher.parameters()]
        return rates + [(weight, schedule.learning_rate) for weight in new] + super().rates(schedule)
