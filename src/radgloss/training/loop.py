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
Parts = list[tuple[Any, float]]  # of a batch, each with its share
Report = Callable[[dict[str, float], int], None]  # values by name, and the step or epoch
_SECONDS_BETWEEN_CHECKPOINTS = 20
_SHARE_SPENT_SAVING = 0.02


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


def best_epoch(history: History, schedule: Schedule) -> int:
    """Counted from 0."""
    if schedule.best_by in ("last", "late-mean"):
        return len(history) - 1
    by_f1 = schedule.best_by == "micro-f1" and "micro-f1" in history[0]
    return int(np.argmax([row["micro-f1"] if by_f1 else -row["loss"] for row in history]))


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
        self._losses: list[float] = []  # of the epoch that is under way
        self._report: Report = lambda values, step: None
        self._save_due = time.monotonic() + _SECONDS_BETWEEN_CHECKPOINTS

    def batches(self, epoch: int, first: int = 0) -> Iterator[Parts]:
        """This process's parts of each batch, from the `first` of an epoch on."""

        def load(rows: np.ndarray) -> Parts:
            parts = np.array_split(rows, min(self.schedule.accumulate, len(rows)))
            shares = [(part[self.processes.rank :: self.processes.size], part) for part in parts]
            return [
                (self.task.load(own if len(own) else part, random_for), len(own) / len(rows)) for own, part in shares
            ]

        def random_for(row: int) -> np.random.Generator:
            return np.random.default_rng([self.seed, epoch, row])

        plans = self.task.plans(self.schedule.batch_size, np.random.default_rng([self.seed, epoch]))
        return ordered_map(load, plans[first : int(self.steps - epoch * self.steps_per_epoch)])

    def step(self, parts: Parts, factor: float) -> float:
        for group in self.optimiser.param_groups:
            group["lr"] = group["peak"] * factor
        self.optimiser.zero_grad()
        losses = []
        for batch, share in parts:
            with self.autocast, self._kernels():
                loss = self._loss(batch) * share * self.processes.size
            self.scaler.scale(loss).backward()
            losses.append(loss.detach())
        if self.schedule.clip:
            self.scaler.unscale_(self.optimiser)
            nn.utils.clip_grad_norm_(self.weights, self.schedule.clip, foreach=True)
        self.scaler.step(self.optimiser)
        self.scaler.update()
        if not math.isfinite(value := float(sum(losses))):
            raise RadglossError(f"{self.task.label}: the loss is no longer finite; lower the learning rate")
        return value

    def _seed(self, step: int) -> None:
        """Seeding each step makes a resumed run equal an unbroken one."""
        seed = int(np.random.SeedSequence([self.seed, self.processes.rank, step]).generate_state(1)[0])
        torch.default_generator.manual_seed(seed)
        if self.processes.device.type == "cuda":
            torch.cuda.manual_seed(seed)

    def _train_epoch(self, epoch: int) -> float:
        first, done = epoch * self.steps_per_epoch, len(self._losses)
        count = int(min(self.steps_per_epoch, self.steps - first))
        label = f"{self.task.label}, epoch {epoch + 1} of {self.epochs}"
        self.task.module.train()
        for step, parts in enumerate(track(self.batches(epoch, done), label, count - done), first + done):
            self._seed(step)
            self._losses.append(self.step(parts, rate_factor(self.schedule, step, int(self.steps), epoch)))
            if self.schedule.averaging:
                decay = min(self.schedule.averaging, (1 + step) / (10 + step))
                get_ema_multi_avg_fn(decay)(self.average, [weight.detach() for weight in self.weights], None)
            self._report({f"{self.task.label}/step-loss": self._losses[-1]}, step)
            self._save()
        mean, self._losses = float(np.mean(self._losses)), []
        return mean

    def _swap_in_average(self) -> None:
        for weight, average in zip(self.weights, self.average, strict=False):
            weight.data, average.data = average.data, weight.data

    def _best_epoch(self) -> int:
        return len(self.history) - 1 if self._stop_after else best_epoch(self.history, self.schedule)

    def _keep_weights(self) -> None:
        latest, count = _snapshot(self.task.module), len(self.history) - self.epochs // 2
        if self.schedule.best_by == "late-mean" and count > 1:
            floats = (name for name, value in latest.items() if value.is_floating_point())
            latest |= {name: self.best[name].lerp(latest[name], 1 / count) for name in floats}
        self.best = latest

    def _finished(self) -> bool:
        if len(self.history) >= (self._stop_after or self.epochs):
            return True
        patience = self.schedule.patience
        return bool(self.history and patience and len(self.history) - 1 - self._best_epoch() >= patience)

    def _save(self, now: bool = False) -> None:
        if not self.processes.is_main or not (now or time.monotonic() > self._save_due):
            return
        started = time.monotonic()
        state: dict[str, Any] = {"module": trained_state(self.task.module), "optimiser": self.optimiser.state_dict()}
        state |= {"history": self.history, "best": self.best, "average": self.average, "losses": self._losses}
        with atomic_file(self._checkpoint) as temporary, temporary.open("wb") as file:
            torch.save(state | {"scaler": self.scaler.state_dict(), "epochs": self.epochs}, file)
        took = time.monotonic() - started
        self._save_due = time.monotonic() + max(_SECONDS_BETWEEN_CHECKPOINTS, took / _SHARE_SPENT_SAVING)

    def _resume(self) -> None:
        state = torch.load(self._checkpoint, map_location=self.weights[0].device, weights_only=True)
        if state["epochs"] > self.epochs:  # its rates were laid over a longer run
            return
        restore(self.task.module, state["module"])
        self.optimiser.load_state_dict(state["optimiser"])
        if state["scaler"]:
            self.scaler.load_state_dict(state["scaler"])
        self.history, self.best, self.average = state["history"], state["best"], state["average"]
        self._losses = state["losses"]
        log.info("%s: resuming after %d epochs and %d steps", self.task.label, len(self.history), len(self._losses))

    def fit(self, checkpoint: Path, stop_after: int | None = None, report: Report | None = None) -> History:
        """Leaves the module with its best weights, or with those of epoch `stop_after`, in evaluation mode."""
        self._checkpoint, self._stop_after, self._report = checkpoint, stop_after, report or self._report
        if self.processes.broadcast(checkpoint.exists()):
            self._resume()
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
            self._report(
                {f"{self.task.label}/{name}": own for name, own in self.history[-1].items()}, len(self.history)
            )
            self._save(now=self._finished())
        restore(self.task.module, self.best)
        self.task.module.eval()
        return self.history
