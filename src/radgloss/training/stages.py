"""The stages of one training run, each of which adds to the model folder."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from radgloss.cases.reader import read_image
from radgloss.datasets.examples import Example
from radgloss.engines.graphs import Graph, OnnxGraph
from radgloss.engines.pytorch import TorchGraph
from radgloss.errors import InputError, UsageError
from radgloss.hardware import keep_freed_memory
from radgloss.heads.base import Head
from radgloss.heads.kinds import HEAD_KINDS
from radgloss.models.config import BranchConfig
from radgloss.models.folder import FITTED_ON, ModelFolder, copy_files
from radgloss.networks.encoders import Encoder, EncoderGraph
from radgloss.networks.heads import FeedForward, Heads, KClipMed, Neighbours
from radgloss.networks.specs import EncoderSpec
from radgloss.preprocessing.steps import prepare
from radgloss.progress import log
from radgloss.storage.files import file_digest, text_digest
from radgloss.threads import batched
from radgloss.training.augmentation.off_topic import drawn
from radgloss.training.export import export_encoder, export_graph, save_weights
from radgloss.training.features import FeatureStore
from radgloss.training.head_tasks import CachedFeatureTask, FineTuningTask
from radgloss.training.loop import History, Report, Task, Trainer, best_epoch
from radgloss.training.presets import Preset, Schedule
from radgloss.training.processes import Processes
from radgloss.training.splits import Splits, content_hashes

BRANCH = "main"
_SAMPLE_IMAGES = 128
_BACKGROUND_IMAGES = 256
_LEAST_FOR_DOMAIN_CHECK = 400


def base_rates(head: Head, examples: Sequence[Example]) -> np.ndarray:
    sums = [(truth.sum(0), known.sum()) for truth, known in map(head.targets, batched(examples, 1024))]
    return np.sum([uses for uses, _ in sums], 0) / max(1, sum(known for _, known in sums))


def _spread_out[T](items: Sequence[T], count: int) -> list[T]:
    return [items[at] for at in np.unique(np.linspace(0, len(items) - 1, count).astype(int))]


class TrainingRun:
    """`examples` and `features` have the splits "train" and "valid". Train ends with further off-topic pictures.

    A refit takes its numbers of epochs, its calibration and its thresholds from the `earlier` model.
    """

    def __init__(
        self,
        preset: Preset,
        splits: Splits,
        processes: Processes,
        checkpoints: Path,
        earlier: ModelFolder | None = None,
    ) -> None:
        self.preset, self.splits, self.processes, self.device = preset, splits, processes, processes.device
        self._checkpoints, self._hashes = checkpoints, content_hashes(splits.train)
        new = (head for kind in HEAD_KINDS for head in kind.for_corpus(splits.train, splits.held_out, preset))
        self.heads: dict[str, Head] = {
            head.name: head for head in (earlier.config.branches[0].heads if earlier else new)
        }
        self._earlier, self.used_checkpoints = earlier, list[Path]()
        self.report: Report | None = None
        self._check_trainable()
        off_topic = [example for example in splits.train if example.off_topic]
        self._off_topic = off_topic + drawn(min(600, max(8, len(splits.train) // 16)))
        self.examples = {"train": splits.train + self._off_topic, "valid": splits.valid}
        self.curves: dict[str, History] = {}
        self.features: dict[str, np.ndarray] = {}
        self.tokens: dict[str, np.ndarray | None] = {}
        self._trained: list[str] = []
        labels = [(each.caption, each.cuis, each.prompt, each.attributes) for each in splits.train + splits.valid]
        self.inputs_digest = self._key = text_digest(
            self._hashes, content_hashes(splits.valid), labels, self.heads, preset.encoder, preset.loss, preset.seed
        )

        torch.manual_seed(preset.seed)
        self.encoder = Encoder(preset.encoder)
        specs = {name: (head.network, len(head.labels)) for name, head in self.heads.items() if head.network}
        self.network = Heads(self.encoder.width, specs)
        for name, layers in self.network.heads.items():
            if isinstance(layers, FeedForward | KClipMed) and (preset.head_starts_at_base_rates or name != "concepts"):
                layers.start_at(torch.from_numpy(base_rates(self.heads[name], self.examples["train"])))

    def _check_trainable(self) -> None:
        tunes_apart = self.preset.tuning and not self.preset.tuning.joint
        if not any(head.tunes_encoder for head in self.heads.values()) and (tunes_apart or "words" not in self.heads):
            raise InputError(
                f"there is nothing for preset {self.preset.name} to learn: the corpus has no concepts, "
                "and no captions or attributes that it can use. `radgloss link` makes concepts from captions"
            )
        if self.preset.tuning and self.preset.head.kind == "neighbours":
            raise UsageError("the neighbours head needs a frozen encoder; set tuning=false")

    def fit(self, task: Task, schedule: Schedule, *settings: object) -> None:
        """A checkpoint is named after all that led up to it, so a changed run never resumes a stale one."""
        name = text_digest(self._key, task.label, schedule.model_dump(exclude={"epochs"}), settings)
        self._key = text_digest(name, schedule.epochs)
        self.used_checkpoints.append(checkpoint := self._checkpoints / f"{name}.checkpoint")
        stop_after = best_epoch(self._earlier.record["curves"][task.label], schedule) + 1 if self._earlier else None
        trainer = Trainer(task, schedule, self.processes, self.preset.seed)
        self.curves[task.label] = trainer.fit(checkpoint, stop_after, self.report)

    def _sample_pixels(self) -> np.ndarray:
        spec, examples = self.preset.encoder, _spread_out(self.splits.train, _SAMPLE_IMAGES)
        return np.stack([prepare(read_image(each.image).pixels, spec.steps, spec.size) for each in examples])

    def teacher_features(self, spec: EncoderSpec) -> np.ndarray:
        keep_freed_memory()
        graph = TorchGraph(EncoderGraph(Encoder(spec)), self.device, ["features"], reduced_precision=True)
        store, images = FeatureStore(graph, spec, text_digest(spec)), [each.image for each in self.examples["train"]]
        return store.shared_out(images, self.processes)["features"]

    def tune_encoder(self) -> None:
        if not (tuning := self.preset.tuning):
            return
        self.encoder.to(self.device)
        self.network.to(self.device)
        with torch.no_grad():
            batches = torch.from_numpy(self._sample_pixels()).to(self.device).split(16)
            self.network.standardise_like(torch.cat([self.encoder(batch) for batch in batches]))
        teacher = self.teacher_features(tuning.teacher) if tuning.teacher else None
        task = FineTuningTask(self.network, [*self.heads.values()], self.examples, self.preset, self.encoder, teacher)
        self.fit(task, tuning.schedule, tuning.model_dump(exclude={"schedule"}))
        self._trained = task.names
        if "words" not in self.heads:  # at most the domain check is left to fit, and a sample will do for that
            sample = _spread_out(self.splits.train, max(_LEAST_FOR_DOMAIN_CHECK, len(self.splits.train) // 10))
            self.examples = self.examples | {"train": sample + self._off_topic}

    def encode(self, folder: Path, same_encoder: ModelFolder | None = None) -> bool:
        """Exports the encoder, and takes features from that graph, as inference will. True if bfloat16 is safe."""
        file = folder / BRANCH / "encoder.onnx"
        if same_encoder:
            copy_files(same_encoder, BRANCH, file.parent, file.name.__eq__)
            reduced_precision = same_encoder.config.branches[0].reduced_precision
        else:
            log.info("Exporting the encoder")
            samples = self._sample_pixels()
            reduced_precision = export_encoder(self.encoder, samples, file, self.preset.int8, not self._trained)
        outputs = ["features", "tokens"] if self.preset.captioner and self.preset.captioner.language else ["features"]
        graph: Graph = (
            OnnxGraph(file, outputs, reduced_precision)
            if self.device.type == "cpu"
            else TorchGraph(EncoderGraph(self.encoder), self.device, outputs, reduced_precision=True)
        )
        store = FeatureStore(graph, self.preset.encoder, file_digest(file))
        for split, examples in self.examples.items():
            stored = store.shared_out([example.image for example in examples], self.processes)
            self.features[split], self.tokens[split] = stored["features"], stored.get("tokens")
        self.encoder.cpu()
        return reduced_precision

    @property
    def _real_rows(self) -> list[int]:
        return [row for row, example in enumerate(self.examples["train"]) if not example.off_topic]

    def _remember_neighbours(self, layers: Neighbours) -> None:
        head, train = self.heads["concepts"], self.examples["train"]
        rows = [row for row, example in enumerate(train[: len(self.splits.train)]) if example.cuis is not None]
        columns = [torch.from_numpy(np.flatnonzero(head.targets([train[row]]).truth)) for row in rows]
        padded = torch.nn.utils.rnn.pad_sequence(columns, batch_first=True, padding_value=len(head.labels))
        layers.remember(self.network.standardised(torch.from_numpy(self.features["train"][rows])), padded)
        self._trained = ["concepts"]

    def fit_heads(self) -> None:
        real = torch.from_numpy(self.features["train"][self._real_rows])
        if self.network.read_raw_features.issuperset(self._trained):
            self.network.standardise_like(real)
        if isinstance(layers := getattr(self.network.heads, "concepts", None), Neighbours):
            self._remember_neighbours(layers)
        if left := [head for name, head in self.heads.items() if name not in self._trained]:
            task = CachedFeatureTask(self.network.to(self.device), left, self.examples, self.preset, self.features)
            self.fit(task, self.preset.schedule.for_corpus(len(real)), self.preset.int8)
        self.network.cpu().eval()
        self.network.typicality.fit(self.network.standardised(real), self._valid_outputs())
        outputs = self._valid_outputs()
        for name, head in () if self._earlier else self.heads.items():
            if rows := [row for row, example in enumerate(self.splits.valid) if head.labels_of(example) is not None]:
                valid = [self.splits.valid[row] for row in rows]
                self.heads[name] = head.fitted(outputs[name][rows].numpy(), valid, self.preset)

    @torch.no_grad()
    def _valid_outputs(self) -> dict[str, torch.Tensor]:
        parts = [self.network(batch) for batch in torch.from_numpy(self.features["valid"]).split(1024)]
        return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}

    def embeddings(self, split: str, rows: list[int] | slice) -> np.ndarray:
        return self.network.standardised(torch.from_numpy(self.features[split][rows])).numpy()

    def finish_branch(self, folder: Path, reduced_precision: bool) -> BranchConfig:
        export_graph(self.network, {"features": torch.zeros(2, self.encoder.width)}, folder / BRANCH / "heads.onnx")
        if self.preset.torch_weights:
            save_weights(self.encoder.state_dict(), folder / BRANCH / "encoder.safetensors")
            (folder / BRANCH / "architecture.json").write_text(json.dumps(self.encoder.backbone.architecture))
            save_weights(self.network.state_dict(), folder / BRANCH / "heads.safetensors")
        background = self.embeddings("train", _spread_out(self._real_rows, _BACKGROUND_IMAGES))
        np.save(folder / BRANCH / "background.npy", background.astype(np.float16))
        np.save(folder / BRANCH / FITTED_ON, np.unique(np.array(self._hashes, np.uint64)))
        heads: list[Any] = list(self.heads.values())
        return BranchConfig(name=BRANCH, encoder=self.preset.encoder, heads=heads, reduced_precision=reduced_precision)
