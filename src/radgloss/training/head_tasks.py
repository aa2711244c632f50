"""Training the heads: on cached features, or together with the encoder."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from radgloss.images.preprocessing import prepare
from radgloss.images.reader import read_image
from radgloss.images.sources import Source
from radgloss.networks.encoders import Encoder
from radgloss.networks.heads import Heads
from radgloss.threads import batched, ordered_map
from radgloss.training.augmentation import augment
from radgloss.training.loop import RandomFor
from radgloss.training.presets import Loss, Preset, Schedule
from radgloss.training.rules import THRESHOLD_GRID
from radgloss.training.targets import Targets


class Batch(NamedTuple):
    rows: np.ndarray
    inputs: np.ndarray


def concept_loss(logits: Tensor, truth: Tensor, loss: Loss) -> Tensor:
    """One value a label."""
    truth = truth * (1 - loss.smoothing) + loss.smoothing / 2
    if loss.kind == "bce":
        return functional.binary_cross_entropy_with_logits(logits, truth, reduction="none")
    # Ridnik et al. 2021, with their settings: no focus on positives, a focus of 4 on negatives and a margin of 0.05.
    shifted = (logits.sigmoid() - 0.05).clamp(min=0)
    return -truth * functional.logsigmoid(logits) - (1 - truth) * shifted.pow(4) * torch.log1p(-shifted)


class _HeadTask:
    """Sides are "train" and "valid". Only the heads in `names` are trained."""

    label: str
    module: nn.Module

    def __init__(self, heads: Heads, names: Sequence[str], targets: dict[str, Targets], preset: Preset) -> None:
        self.heads, self.names, self.targets, self.preset = heads, names, targets, preset
        self.device = heads.centre.device
        train = targets["train"]
        self.size = len(train.labels["domain"].rows) if "domain" in names else train.examples

    def inputs(self, side: str, rows: np.ndarray, random_for: RandomFor | None) -> np.ndarray:
        raise NotImplementedError

    def features(self, inputs: Tensor) -> Tensor:
        return inputs.float()

    def rates(self, schedule: Schedule) -> list[tuple[nn.Parameter, float]]:
        return [
            (weight, schedule.learning_rate) for name in self.names for weight in self.heads.heads[name].parameters()
        ]

    def plans(self, size: int, random: np.random.Generator) -> list[np.ndarray]:
        # Even sizes: batch norm cannot learn from a last batch of one.
        return np.array_split(random.permutation(self.size), -(-self.size // size))

    def load(self, rows: np.ndarray, random_for: RandomFor) -> Batch:
        return Batch(rows, self.inputs("train", rows, random_for))

    def _logits(self, batch: Batch) -> dict[str, Tensor]:
        features = self.features(torch.from_numpy(batch.inputs).to(self.device))
        return {name: logits.float() for name, logits in self.heads(features, self.names).items()}

    def _loss(self, side: str, rows: np.ndarray, logits: dict[str, Tensor]) -> Tensor:
        total = torch.zeros((), device=self.device)
        for name in self.names:
            labels = self.targets[side].labels[name]
            truth = torch.from_numpy(labels.dense(rows)).to(self.device).float()
            each = concept_loss(logits[name], truth, self.preset.loss if name == "concepts" else Loss())
            weight = self.preset.loss.word_weight if name == "words" else 1
            total = total + weight * (each.sum(1) * torch.from_numpy(labels.known[rows]).to(self.device)).mean()
        return total

    def loss(self, batch: Batch) -> Tensor:
        return self._loss("train", batch.rows, self._logits(batch))

    def validate(self) -> dict[str, float]:
        valid = self.targets["valid"]
        loss, hits, sizes = 0.0, np.zeros(len(THRESHOLD_GRID)), np.zeros(len(THRESHOLD_GRID))
        plans = map(np.array, batched(range(valid.examples), 32))
        for batch in ordered_map(lambda rows: Batch(rows, self.inputs("valid", rows, None)), plans):
            logits = self._logits(batch)
            loss += float(self._loss("valid", batch.rows, logits)) * len(batch.rows) / valid.examples
            if "concepts" in self.names:
                labels = valid.labels["concepts"]
                scores = logits["concepts"].sigmoid().cpu().numpy() * labels.known[batch.rows, None]
                chosen = scores >= THRESHOLD_GRID[:, None, None]
                hits += (chosen & labels.dense(batch.rows)).sum((1, 2))
                sizes += chosen.sum((1, 2)) + labels.sizes[batch.rows].sum()
        micro_f1 = {"micro-f1": float((2 * hits / sizes.clip(1)).max())} if "concepts" in self.names else {}
        return {"loss": loss} | micro_f1


class CachedFeatureTask(_HeadTask):
    label = "Heads"

    def __init__(
        self,
        heads: Heads,
        names: Sequence[str],
        targets: dict[str, Targets],
        preset: Preset,
        features: dict[str, np.ndarray],
    ) -> None:
        super().__init__(heads, names, targets, preset)
        self.module, self._features = heads, features

    def inputs(self, side: str, rows: np.ndarray, random_for: RandomFor | None) -> np.ndarray:
        return self._features[side][rows]


class FineTuningTask(_HeadTask):
    label = "Encoder"

    def __init__(
        self,
        heads: Heads,
        targets: dict[str, Targets],
        preset: Preset,
        encoder: Encoder,
        images: dict[str, list[Source]],
    ) -> None:
        assert preset.tuning
        self.tuning = preset.tuning
        super().__init__(heads, list(heads.heads) if self.tuning.joint else ["concepts"], targets, preset)
        self.encoder, self._images = encoder, images
        self.module = nn.ModuleList([encoder, heads]).to(memory_format=torch.channels_last)
        if self.tuning.blocks != "all":
            encoder.tune_last(self.tuning.blocks)

    def inputs(self, side: str, rows: np.ndarray, random_for: RandomFor | None) -> np.ndarray:
        spec, pictures = self.preset.encoder, (read_image(self._images[side][row]).pixels for row in rows)
        if random_for and self.tuning.augment:
            pictures = (augment(pixels, random_for(row)) for pixels, row in zip(pictures, rows, strict=True))
        return np.stack([prepare(pixels, spec.steps, spec.size) for pixels in pictures])

    def features(self, inputs: Tensor) -> Tensor:
        return self.encoder(inputs)

    def rates(self, schedule: Schedule) -> list[tuple[nn.Parameter, float]]:
        stages = self.encoder.backbone.stages()
        from_last = {weight: len(stages) - 1 - at for at, stage in enumerate(stages) for weight in stage.parameters()}
        peak, depth, rates = schedule.pretrained_learning_rate or schedule.learning_rate, len(stages), []
        for weight in self.encoder.backbone.parameters():
            depth = from_last.get(weight, depth)  # a stem sits below the first stage, a final norm with the last
            if weight.requires_grad:
                rates.append((weight, peak * schedule.layer_decay**depth))
        pooling = [(weight, schedule.learning_rate) for weight in self.encoder.parameters(recurse=False)]
        return rates + pooling + super().rates(schedule)
