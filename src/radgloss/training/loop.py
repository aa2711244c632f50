"""The one training loop: schedules, precision, averaging, early stopping and resuming."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from radgloss.errors import RadglossError
from radgloss.hardware import has_fast_bfloat16, keep_freed_memory
from radgloss.networks.cpu_kernels import QuickCpuKernels
from radgloss.networks.state import restore, trained_state
from radgloss.progress import log, track
from radgloss.storage.files import atomic_file
from radgloss.threads import ordered_map
from radgloss.training.presets import Schedule
from radgloss.training.processes import Processes

History = list[dict[str, float]]
RandomFor = Callable[[int], np.random.Generator]  # an example's own, whichever process and batch it falls in
_SECONDS_BETWEEN_CHECKPOINTS = 5


class Task(Protocol):
    label: str
    module: nn.Module

    @property
    def size(self) -> int:
        """Examples in an epoch."""

    def rates(self, schedule: Schedule) -> Sequence[tuple[nn.Parameter, float]]:
        """Each trained weight with its learning rate."""

    def plans(self, size: int, random: np.random.Generator) -> Sequence[np.ndarray]:
        """The rows of each batch in an epoch."""

    def load(self, rows: np.ndarray, random_for: RandomFor) -> Any: ...

    def loss(self, batch: Any) -> Tensor:
        """The mean over its examples."""

    def validate(self) -> dict[str, float]:
        """Has "loss", and "micro-f1" where there are concepts."""


def _optimiser(task: Task, schedule: Schedule) -> torch.optim.Optimizer:
    groups: dict[tuple[float, float], list[nn.Parameter]] = {}
    for weight, rate in task.rates(schedule):
        groups.setdefault((rate, schedule.weight_decay if weight.ndim > 1 else 0), []).append(weight)
    kind = torch.optim.AdamW if schedule.optimiser == "adamw" else torch.optim.Adam
    settings = [{"params": weights, "peak": rate, "weight_decay": decay} for (rate, decay), weights in groups.items()]
    return kind(settings, fused=True)


def rate_factor(schedule: Schedule, step: int, steps: int, epoch: int) -> float:
    if schedule.decay == "step":
        return 0.1 ** (epoch // 5)
    if schedule.decay == "linear":
        return min((step + 1) / (0.08 * steps), 1, 1.3 * (steps - step) / steps)
    return 1


def _has_depthwise_convolutions(module: nn.Module) -> bool:
    """On a CPU these train more slowly in bfloat16 than in float32."""
    return any(isinstance(layer, nn.Conv2d) and layer.groups == layer.in_channels > 1 for layer in module.modules())


def half_precision(module: nn.Module, device: torch.device, has_bfloat16: bool) -> torch.dtype | None:
    """An older GPU has only float16, in which T5 overflows."""
    if has_bfloat16 or device.type != "cuda":
        return torch.bfloat16
    return None if any("T5" in type(layer).__name__ for layer in module.modules()) else torch.float16


def _snapshot(module: nn.Module) -> dict[str, Tensor]:
    return {name: value.detach().clone() for name, value in trained_state(module).items()}


class _Loss(nn.Module):
    """A task's loss as a module, which is what PyTorch averages gradients for."""

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.trained, self.forward = task.module, task.loss


class Trainer:
    def __init__(self, task: Task, schedule: Schedule, processes: Processes, seed: int) -> None:
        self.task, self.schedule, self.processes, self.seed = task, schedule, processes, seed
        device = processes.device
        self._loss = processes.averaging(_Loss(task))
        keep_freed_memory()
        self.optimiser = _optimiser(task, schedule)
        self.weights = [weight for weight, _ in task.rates(schedule)]
        self.average = [weight.detach().clone() for weight in self.weights] if schedule.averaging else []
        native = has_fast_bfloat16(device)
        gains = device.type == "cuda" or (native and not _has_depthwise_convolutions(task.module))
        half = half_precision(task.module, device, native)
        mixed = half is not None and (schedule.precision == "mixed" or (schedule.precision == "auto" and gains))
        self.autocast = torch.autocast(device.type, half, enabled=mixed)
        self._kernels: Any = QuickCpuKernels if mixed and device.type == "cpu" else nullcontext
        self.scaler = torch.amp.GradScaler(device.type, enabled=mixed and half == torch.float16)
        self.steps_per_epoch = math.ceil(task.size / schedule.batch_size)
        self.steps = min(schedule.epochs * self.steps_per_epoch, schedule.max_steps or math.inf)
        self.epochs = math.ceil(self.steps / self.steps_per_epoch)
        self.history: History = []
        self.best: dict[str, Tensor] = {}

    def batches(self, epoch: int) -> Iterator[tuple[Any, float]]:
        """This process's part of each batch, and the share of the batch that it is."""

        def load(rows: np.ndarray) -> tuple[Any, float]:
            own = rows[self.processes.rank :: self.processes.size]
            batch = self.task.load(
                own if len(own) else rows, lambda row: np.random.default_rng([self.seed, epoch, row])
            )
            return batch, len(own) / len(rows)

        plans = self.task.plans(self.schedule.batch_size, np.random.default_rng([self.seed, epoch]))
        return ordered_map(load, plans[: int(self.steps - epoch * self.steps_per_epoch)])

    def step(self, batch: Any, share: float, factor: float) -> float:
        for group in self.optimiser.param_groups:
            group["lr"] = group["peak"] * factor
        with self.autocast, self._kernels():
            loss = self._loss(batch) * share * self.processes.size
        self.optimiser.zero_grad()
        self.scaler.scale(loss).backward()
        if self.schedule.clip:
            self.scaler.unscale_(self.optimiser)
            nn.utils.clip_grad_norm_(self.weights, self.schedule.clip, foreach=True)
        self.scaler.step(self.optimiser)
        self.scaler.update()
        if not math.isfinite(value := loss.item()):
            raise RadglossError(f"{self.task.label}: the loss is no longer finite; lower the learning rate")
        return value

    def _train_epoch(self, epoch: int) -> float:
        # Seeding each epoch makes a resumed run equal an unbroken one.
        torch.manual_seed(self.seed * 10_000 + epoch + (self.processes.rank << 16))
        first = epoch * self.steps_per_epoch
        count = int(min(self.steps_per_epoch, self.steps - first))
        label = f"{self.task.label}, epoch {epoch + 1} of {self.epochs}"
        self.task.module.train()
        losses = []
        for step, (batch, share) in enumerate(track(self.batches(epoch), label, count), first):
            losses.append(self.step(batch, share, rate_factor(self.schedule, step, int(self.steps), epoch)))
            if self.schedule.averaging:
                decay = min(self.schedule.averaging, (1 + step) / (10 + step))
                get_ema_multi_avg_fn(decay)(self.average, [weight.detach() for weight in self.weights], None)
        return float(np.mean(losses))

    def _swap_in_average(self) -> None:
        for weight, average in zip(self.weights, self.average, strict=False):
            weight.data, average.data = average.data, weight.data

    def _best_epoch(self) -> int:
        if self.schedule.best_by in ("last", "late-mean"):
            return len(self.history) - 1
        by_f1 = self.schedule.best_by == "micro-f1" and "micro-f1" in self.history[0]
        return int(np.argmax([row["micro-f1"] if by_f1 else -row["loss"] for row in self.history]))

    def _keep_weights(self) -> None:
        latest, count = _snapshot(self.task.module), len(self.history) - self.epochs // 2
        if self.schedule.best_by == "late-mean" and count > 1:
            floats = (name for name, value in latest.items() if value.is_floating_point())
            latest |= {name: self.best[name].lerp(latest[name], 1 / count) for name in floats}
        self.best = latest

    def _finished(self) -> bool:
        if len(self.history) >= self.epochs:
            return True
        patience = self.schedule.patience
        return bool(self.history and patience and len(self.history) - 1 - self._best_epoch() >= patience)

    def _save(self, checkpoint: Path) -> None:
        state = {"module": trained_state(self.task.module), "optimiser": self.optimiser.state_dict()}
        with atomic_file(checkpoint) as temporary, temporary.open("wb") as file:
            torch.save(state | {"history": self.history, "best": self.best, "average": self.average}, file)

    def _resume(self, checkpoint: Path) -> None:
        state = torch.load(checkpoint, map_location=self.weights[0].device, weights_only=True)
        restore(self.task.module, state["module"])
        self.optimiser.load_state_dict(state["optimiser"])
        self.history, self.best, self.average = state["history"], state["best"], state["average"]
        log.info("%s: resuming after epoch %d", self.task.label, len(self.history))

    def fit(self, checkpoint: Path) -> History:
        """Leaves the module with its best weights, in evaluation mode."""
        if self.processes.broadcast(checkpoint.exists()):
            self._resume(checkpoint)
        saved = time.monotonic()
        while not self._finished():
            started = time.monotonic()
            train_loss = self._train_epoch(len(self.history))
            self._swap_in_average()
            self.task.module.eval()
            with torch.no_grad(), self.autocast:
                scores = self.processes.broadcast(self.task.validate())
            self.history.append({"train-loss": train_loss, **scores, "seconds": time.monotonic() - started})
            if self._best_epoch() == len(self.history) - 1:
                self._keep_weights()
            self._swap_in_average()
            shown = ", ".join(f"{name} {value:.4g}" for name, value in scores.items())
            log.info("%s, epoch %d of %d: valid %s", self.task.label, len(self.history), self.epochs, shown)
            if self.processes.is_main and (self._finished() or time.monotonic() - saved > _SECONDS_BETWEEN_CHECKPOINTS):
                self._save(checkpoint)
                saved = time.monotonic()
        restore(self.task.module, self.best)
        self.task.module.eval()
        return self.history
